"""Turns blocks of cells into typed rows and rejects, the same way for `prepare` and `predict`."""
