"""Numbers written as text, with either decimal mark and with or without thousands separators."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.parsing import cells
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays

_OTHER = {".": ",", ",": "."}
_SPACERS = " '’\u00a0\u202f\u2009"
_BOOLEANS, _DIGITS = pa.array(["false", "true"]), pa.array(["0", "1"])


def _pattern(mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{_OTHER[mark]}{_SPACERS}]\d{{3}})+"
    grouped += r"|[1-9]\d?(?:,\d\d)+,\d{3}" if mark == "." else ""  # As in India: 1,23,456.
    return rf"^[-+−]?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$"


def _reads(values: pa.Array, mark: str) -> np.ndarray:
    return arrays.mask(pc.match_substring_regex(values, _pattern(mark)))


def _all_read(values: pa.Array, mark: str) -> bool:
    return bool(_reads(values, mark).sum() == len(values) - values.null_count)


def _sign_first(text: pa.Array) -> pa.Array:
    text = pc.replace_substring_regex(text, r"[.,]-+$", "")  # A price with no cents, as in 3,-
    return pc.replace_substring_regex(text, r"^\((.+)\)$|^(.+)-$", r"-\1\2")


def _tidied(values: pa.Array) -> pa.Array:
    """Trims cells, and puts the sign first in negatives as accountants write them: (12) and 12-."""
    values = cells.trimmed(values)
    values = cells.changed(
        values,
        cells.matches(values, "[-)]$"),
        _sign_first,
    )
    # A column of booleans is read as 1 and 0, so the file that it was saved to must be too.
    return pc.coalesce(_DIGITS.take(pc.index_in(pc.ascii_lower(values), _BOOLEANS)), values)


def evidence(values: pa.Array) -> tuple[dict[str, int], dict[str, str]]:
    """Returns, per mark, how many cells read with it alone, and a cell like 1,234 that reads both ways."""
    if not cells.holds(values, ".") and not cells.holds(values, ","):
        return {".": 0, ",": 0}, {}
    values = _tidied(values)
    dot, comma = _reads(values, "."), _reads(values, ",")
    either = values.filter(dot & comma)
    doubtful = {mark: either.filter(pc.match_substring(either, mark))[:1].to_pylist() for mark in _OTHER}
    counts = {".": int((dot & ~comma).sum()), ",": int((comma & ~dot).sum())}
    return counts, {mark: found[0] for mark, found in doubtful.items() if found}


def parse(values: pa.Array, faults: Faults, mark: str | None = ".", is_stated: bool = True) -> pa.Array:
    """Reads text as float64. With no `mark`, a point is decimal, and nothing is assumed of a comma.

    Unless the mark `is_stated`, a cell that is a number only with the other mark is read with that one.
    """
    if mark != "," or not cells.holds(values, "."):
        with contextlib.suppress(pa.ArrowInvalid):
            return (pc.replace_substring(values, ",", ".") if mark == "," else values).cast(pa.float64())
    if mark and cells.holds(values, _OTHER[mark]) and _all_read(values, mark):
        with contextlib.suppress(pa.ArrowInvalid):
            return pc.replace_substring(pc.replace_substring(values, _OTHER[mark], ""), mark, ".").cast(pa.float64())
    encoded = values.dictionary_encode()
    distinct, distinct_faults = _tidied(encoded.dictionary), Faults()
    reads = {point: _reads(distinct, point) for point in _OTHER}
    expected = reads[mark] if mark else reads["."] & ~arrays.mask(pc.match_substring(distinct, ","))
    numbers = _read_with(distinct, expected, mark or ".")
    if (unread := ~expected & arrays.mask(distinct.is_valid())).any():
        for point, other in _OTHER.items():
            one_way = unread & reads[point] & ~reads[other]
            reason = f"it is a number only with {point!r} as the decimal mark; set `decimal`"
            distinct_faults.add(one_way, reason, contradicts_sample=not is_stated, is_read=not is_stated)
            numbers = numbers if is_stated else pc.coalesce(numbers, _read_with(distinct, one_way, point))
        reason = "its comma could be a decimal mark or a thousands separator; set `decimal`"
        distinct_faults.add(unread & reads["."] & reads[","], reason, contradicts_sample=True)
        distinct_faults.add(unread & ~reads["."] & ~reads[","], "it is not a number")
    for fault in distinct_faults:
        faults.add_for(arrays.mask(pa.array(fault.rows).take(encoded.indices)), fault)
    return numbers.take(encoded.indices)


def _read_with(text: pa.Array, where: np.ndarray, mark: str) -> pa.Array:
    """Reads the marked texts, which all have this decimal mark, and gives null for the others."""
    digits = pc.replace_substring_regex(arrays.blank(text, ~where), f"[{_OTHER[mark]}{_SPACERS}+]", "")
    return pc.replace_substring(pc.replace_substring(digits, mark, "."), "−", "-").cast(pa.float64())


def floats(values: pa.Array, faults: Faults) -> pa.Array:
    """Reads single values that are not text as float64."""
    kind = values.type
    if pa.types.is_duration(kind):
        return pc.divide(
            values.cast(pa.duration("us"), safe=False).cast(pa.int64()).cast(pa.float64(), safe=False), 1e6
        )
    if pa.types.is_temporal(kind) or pa.types.is_nested(kind):
        return cells.refuse(values, faults, "it is not a number", pa.float64())
    return (values.cast(pa.string()) if pa.types.is_decimal(kind) else values).cast(pa.float64(), safe=False)
