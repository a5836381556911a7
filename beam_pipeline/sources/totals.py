"""The row of totals that a spreadsheet leaves below its data."""

import re
from collections.abc import Iterable, Sequence

REASON = "it is a row of totals, below the data"
_WORD = r"(?i)\W*(grand )?(totals?|sum)\b"
_FIGURE = r"[\W\d]*"


def is_totals(last_row: Sequence[str], rows_above: Iterable[str]) -> bool:
    """Takes a file's last cells, and how the rows above begin. Where those say Total too, it is a value."""
    first, *others = [cell.strip() for cell in last_row if cell.strip()] or [""]
    is_like_one = re.fullmatch(f"{_WORD}:?", first) and others and all(re.fullmatch(_FIGURE, cell) for cell in others)
    return bool(is_like_one) and not any(re.match(_WORD, text) for text in rows_above)
