"""The spec: its sections, its YAML file, and how it is held to a graph that is reused."""
