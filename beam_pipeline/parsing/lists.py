"""Lists that are written as text: between separators, or printed as JSON, Python or NumPy prints them."""

import ast
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.parsing import cells
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays, limits
from recordmill_core.values import as_text

SEPARATORS = "|;,"
BAR = "|"
_PRINTED_ITEM = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|-?[\d.]+|[Tt]rue|[Ff]alse"""
# How a column of lists looks once it has been saved as CSV.
PRINTED_LIST = rf"^\[\s*(?:(?:{_PRINTED_ITEM}|None|null)[\s,]*)*\]$"


def separators_in(text: pa.Array) -> list[str]:
    """Returns the usual separators that the texts hold, outside printed lists."""
    delimited = arrays.blank(text, _is_printed(text))
    return [mark for mark in SEPARATORS if cells.holds(delimited, mark)]


def split(text: pa.Array, separator: str | None, is_stated: bool, faults: Faults) -> pa.Array:
    """Returns each text's items. Unless the separator `is_stated`, a text that holds another one is faulted."""
    is_printed = _is_printed(text)
    delimited = arrays.blank(text, is_printed)
    if not is_stated:
        _fault_other_separators(delimited, separator, faults)
    items, lengths = arrays.unnest(pc.split_pattern(delimited, separator or BAR))
    cut = arrays.nest(pc.utf8_trim_whitespace(items), lengths)
    if not is_printed.any():
        return cut
    printed = _within_limit(arrays.blank(text, ~is_printed), faults).dictionary_encode()
    parsed = pa.array(map(_printed_items, printed.dictionary.to_pylist()), cut.type)
    return pc.if_else(is_printed, parsed.take(printed.indices), cut)


def without_nulls(items: pa.Array, lengths: np.ndarray) -> pa.Array:
    """Returns the items as lists of those lengths, less the null ones."""
    if items.null_count:
        items, lengths = items.drop_null(), arrays.run_sums(~arrays.nulls(items), lengths)
    return arrays.nest(items, lengths)


def _is_printed(text: pa.Array) -> np.ndarray:
    may_be = arrays.mask(pc.starts_with(text, "["))
    return arrays.mask(pc.match_substring_regex(text, PRINTED_LIST)) if may_be.any() else may_be


def _within_limit(printed: pa.Array, faults: Faults) -> pa.Array:
    """Faults and blanks the lists that are too long, before Python spends a minute on each."""
    if len(arrays.unpack(printed)[0]) < limits.LIST_LENGTH:
        return printed
    too_long = arrays.mask(pc.greater_equal(pc.count_substring(printed, ","), limits.LIST_LENGTH))
    faults.add(too_long, limits.LIST_TOO_LONG)
    return arrays.blank(printed, too_long)


def _printed_items(text: str) -> list[str | None]:
    items = []
    for item in re.findall(_PRINTED_ITEM, text, re.DOTALL):
        try:
            items.append(as_text(json.loads(item) if item.startswith('"') else ast.literal_eval(item)))
        except (ValueError, SyntaxError):
            items.append(item.strip("'\""))
    return items


def _fault_other_separators(text: pa.Array, separator: str | None, faults: Faults) -> None:
    for mark in SEPARATORS:
        if mark != separator and cells.holds(text, mark):
            # A comma or a semicolon may be part of a token. A bar, where nothing else separates, is not.
            is_read = not separator and mark == BAR
            reason = f"{mark!r} may stand between its tokens; set `separator`"
            faults.add(arrays.mask(pc.match_substring(text, mark)), reason, contradicts_sample=True, is_read=is_read)
