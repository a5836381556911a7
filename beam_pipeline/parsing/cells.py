"""Reads cells of any Arrow type as single values or as text, and gathers the reasons why some cannot be."""

from collections.abc import Callable, Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays, limits

# These mean missing where text is not a possible value. In a category they are tokens like any other.
NOT_AVAILABLE = ("na", "n/a", "nan", "null", "none", "nat", "<na>", "#n/a")


def plain(cells: pa.Array) -> pa.Array:
    """Undoes dictionary encoding, extension types and string views."""
    if pa.types.is_dictionary(cells.type):
        return plain(cells.dictionary).take(cells.indices)
    if isinstance(cells, pa.ExtensionArray):
        return plain(cells.storage)
    return cells.cast(pa.string()) if arrays.is_text(cells.type) and cells.type != pa.string() else cells


def items_of(lists: pa.Array, faults: Faults) -> tuple[pa.Array, np.ndarray]:
    """Returns the items and the lengths. A list that is over the limit is faulted, and has no items to work on."""
    items, lengths = arrays.unnest(lists)
    if (too_long := lengths > limits.LIST_LENGTH).any():
        faults.add(too_long, limits.LIST_TOO_LONG)
        items, lengths = arrays.unnest(arrays.blank(lists, too_long))
    return plain(items), lengths


def single(cells: pa.Array, faults: Faults) -> pa.Array:
    """Unwraps lists of one, which is how an Example holds a single value. An empty list is missing."""
    cells = plain(cells)
    while arrays.is_list(cells.type):
        items, lengths = items_of(cells, faults)
        faults.add(lengths > 1, "it holds several values, not one")
        is_one = lengths == 1
        cells = items if is_one.all() else items.take(pa.array(arrays.offsets_of(lengths)[:-1], mask=~is_one))
    return cells


def is_written(values: pa.Array) -> bool:
    """Tells whether single values are text or bytes, as opposed to numbers, booleans or times."""
    return arrays.is_text(values.type) or arrays.is_bytes(values.type)


def refuse(cells: pa.Array, faults: Faults, reason: str, kind: pa.DataType) -> pa.Array:
    """Faults every cell that is not null, for a column whose type cannot be read at all."""
    faults.add(arrays.mask(cells.is_valid()), f"{reason} but {cells.type}")
    return pa.nulls(len(cells), kind)


def holds(text: pa.Array, character: str) -> bool:
    """Tells whether any of the texts holds an ASCII character, far faster than a search of each."""
    return bool((arrays.unpack(text)[0] == ord(character)).any())


def is_in(values: pa.Array, choices: Collection[str]) -> np.ndarray:
    """Marks the texts that are among the choices."""
    return arrays.mask(pc.is_in(values, pa.array(choices, pa.string())))


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Marks the texts in which a regular expression is found."""
    return arrays.mask(pc.match_substring_regex(text, pattern))


def changed(text: pa.Array, where: np.ndarray, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Changes the marked texts, each distinct one once."""
    if not where.any():
        return text
    encoded = text.filter(where).dictionary_encode()
    distinct = change(encoded.dictionary)
    if distinct.equals(encoded.dictionary):
        return text
    return pc.replace_with_mask(text, pa.array(where), distinct.take(encoded.indices))


def text(cells: pa.Array, faults: Faults, missing: Collection[str] = ()) -> pa.Array:
    """Returns single values as text, with nulls for empty text and the `missing` markers."""
    cells = single(cells, faults)
    if cells.type != pa.string():
        cells = _spelled(cells, faults)
    offsets = arrays.unpack(cells)[1]
    is_empty = offsets[1:] == offsets[:-1]
    if np.count_nonzero(is_empty) != cells.null_count or (cells.null_count and (is_empty != arrays.nulls(cells)).any()):
        cells = arrays.blank(cells, is_empty)
    return arrays.blank(cells, is_in(cells, missing)) if missing else cells


def _spelled(cells: pa.Array, faults: Faults) -> pa.Array:
    if pa.types.is_floating(cells.type):
        # pandas turns a column of integers with a gap into floats, and 7.0 must still be the token 7.
        floats = arrays.numpy(cells).astype(np.float64)
        is_whole = (np.abs(floats) < 2**63) & (floats == np.rint(floats))
        integers = pa.array(np.where(is_whole, floats, 0).astype(np.int64)).cast(pa.string())
        return arrays.blank(pc.if_else(is_whole, integers, cells.cast(pa.string())), np.isnan(floats))
    try:
        return cells.cast(pa.string())
    except pa.ArrowException:
        if not arrays.is_bytes(cells.type):
            return refuse(cells, faults, "it is not text", pa.string())
    raw = cells.to_pylist()
    wrong = np.array([value is not None and value.decode(errors="replace").encode() != value for value in raw])
    faults.add(wrong, "it is not UTF-8 text")
    return arrays.blank(cells, wrong).cast(pa.string())


def unmarked(values: pa.Array, missing: Collection[str]) -> pa.Array:
    """Returns text that is no token, such as a number or a path, with nulls for the `missing` markers."""
    values = pc.utf8_trim_whitespace(values)
    return arrays.blank(values, is_in(values, ["", *map(str.strip, missing)]))


def trimmed(values: pa.Array) -> pa.Array:
    """Returns text that should hold a number, boolean or date, without spaces around it or words for missing."""
    values = pc.utf8_trim_whitespace(values)
    return arrays.blank(values, is_in(pc.ascii_lower(values), ("", *NOT_AVAILABLE)))
