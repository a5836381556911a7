"""Writes a Python value as the text that a CSV file would hold."""

import json
import numbers

import numpy as np

Listlike = list | tuple | set | frozenset | np.ndarray


def as_text(value: object) -> str | None:
    """Returns `true` for True, `7` for 7.0, JSON for a list or a dict, and None for None or NaN."""
    if value is None or (isinstance(value, float) and value != value):
        return None
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, numbers.Real) and not isinstance(value, numbers.Integral) and float(value).is_integer():
        return str(int(float(value)))
    if isinstance(value, Listlike | dict):
        return json.dumps(value if isinstance(value, dict) else list(value), default=_for_json, ensure_ascii=False)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _for_json(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)
