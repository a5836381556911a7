"""The `prepare` job: from a spec to a data folder."""
