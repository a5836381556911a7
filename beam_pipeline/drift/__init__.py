"""Compares new rows with the training rows, for `check` and for every job that reads rows under an old graph."""
