"""`evaluate` and `check`: whether a model still works on new rows, and whether those are like its training rows."""
