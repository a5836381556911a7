"""Turns cells into values: tokens, numbers, dates and words. Nothing here knows of a spec."""
