"""Statistics, vocabularies and the transform graph."""
