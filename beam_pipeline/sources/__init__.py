"""Sources turn files into blocks of Arrow cells. A new format is one file here and one line in formats.py."""
