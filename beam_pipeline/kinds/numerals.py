"""Numbers written as text, with either decimal mark and with or without thousands separators."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline import arrays
from beam_pipeline.kinds import cells
from beam_pipeline.kinds.cells import Faults

_OTHER = {".": ",", ",": "."}
_SPACERS = " '’\u00a0\u202f\u2009"
_BOOLEANS, _DIGITS = pa.array(["false", "true"]), pa.array(["0", "1"])


def _pattern(mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:[{_OTHER[mark]}{_SPACERS}]\d{{3}})+"
    return rf"^[-+−]?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?$"


def _reads(values: pa.Array, mark: str) -> np.ndarray:
    return arrays.mask(pc.match_substring_regex(values, _pattern(mark)))


def _tidied(values: pa.Array) -> pa.Array:
    """Trims cells, and puts the sign first in negatives as accountants write them: (12) and 12-."""
    values = pc.replace_substring_regex(cells.trimmed(values), r"^\((.+)\)$|^(.+)-$", r"-\1\2")
    # A column of booleans is read as 1 and 0, so the file that it was saved to must be too.
    return pc.coalesce(_DIGITS.take(pc.index_in(pc.ascii_lower(values), _BOOLEANS)), values)


def _holds(values: pa.Array, mark: str) -> bool:
    return bool((arrays.unpack(values)[0] == ord(mark)).any())


def evidence(values: pa.Array) -> tuple[dict[str, int], dict[str, str]]:
    """Returns, per mark, how many cells read with it alone, and a cell like 1,234 that reads both ways."""
    if not _holds(values, ".") and not _holds(values, ","):
        return {".": 0, ",": 0}, {}
    values = _tidied(values)
    dot, comma = _reads(values, "."), _reads(values, ",")
    either = values.filter(dot & comma)
    doubtful = {mark: either.filter(pc.match_substring(either, mark))[:1].to_pylist() for mark in _OTHER}
    counts = {".": int((dot & ~comma).sum()), ",": int((comma & ~dot).sum())}
    return counts, {mark: found[0] for mark, found in doubtful.items() if found}


def parse(values: pa.Array, faults: Faults, mark: str | None = ".", is_stated: bool = True) -> pa.Array:
    """Reads text as float64. With no `mark`, a point is decimal, and nothing is assumed of a comma."""
    if mark != "," or not _holds(values, "."):
        with contextlib.suppress(pa.ArrowInvalid):
            return (pc.replace_substring(values, ",", ".") if mark == "," else values).cast(pa.float64())
    encoded = values.dictionary_encode()
    distinct, inner = _tidied(encoded.dictionary), Faults()
    point = mark or "."
    good = _reads(distinct, point)
    if mark is None:
        good &= ~arrays.mask(pc.match_substring(distinct, ","))
    bad = ~good & arrays.mask(distinct.is_valid())
    if bad.any():
        other = bad & (_reads(distinct, ".") | _reads(distinct, ","))
        inner.add(other, f"it does not have {point!r} as its decimal mark; set `decimal`", misled=not is_stated)
        inner.add(bad & ~other, "it is not a number")
    digits = pc.replace_substring_regex(arrays.blank(distinct, ~good), f"[{_OTHER[point]}{_SPACERS}+]", "")
    digits = pc.replace_substring(pc.replace_substring(digits, point, "."), "−", "-")
    for fault in inner:
        faults.add(arrays.mask(pa.array(fault.rows).take(encoded.indices)), fault.reason, fault.misled)
    return digits.cast(pa.float64()).take(encoded.indices)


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
