"""Bounds on input, set well above real use, so that a broken file is refused before it exhausts memory."""

ROW_BYTES = 64 << 20
UNPACKED_BYTES, UNPACKED_RATIO = 1 << 30, 1000
COLUMNS = 20_000
LIST_LENGTH = 10_000_000
LIST_TOO_LONG = f"the list is longer than {LIST_LENGTH:,}, the limit"
IMAGE_PIXELS = 100_000_000
CLASSES = 100_000
SPLITS = 100
SPEC_BYTES = 4 << 20
SPEC_DEPTH = 20
SPEC_VALUES = 500_000
