"""A column of Python or JSON values that differ in shape, such as `"a"` beside `["a"]` or `1`.

An Arrow column has one type, and a cell must be read alike whatever stands beside it. So such a column is a struct
with a field for each shape, in which the other rows are null. Unlike a union, it can be written to Parquet.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from recordmill_core import arrays
from recordmill_core.values import as_text

_PREFIX = "\x01shape"  # No field of a user's has this name.


def of(parts: Sequence[pa.Array]) -> pa.Array:
    """Joins arrays of one length, of which at most one has a value in each row."""
    if len(parts) == 1:
        return parts[0]
    is_null = np.all([arrays.nulls(part) for part in parts], 0)
    names = [f"{_PREFIX}{index}" for index in range(len(parts))]
    return pa.StructArray.from_arrays(parts, names, mask=pa.array(is_null))


def is_mixed(kind: pa.DataType) -> bool:
    """Tells whether a column was made by `of`."""
    return bool(pa.types.is_struct(kind) and kind.num_fields and kind.field(0).name.startswith(_PREFIX))


def parts(cells: pa.Array) -> list[pa.Array]:
    """Returns an array for each shape in any column."""
    return [inner for part in cells.flatten() for inner in parts(part)] if is_mixed(cells.type) else [cells]


def merged(cells: pa.Array, readings: Sequence[pa.Array]) -> pa.Array:
    """Takes what was made of each of a column's `parts`, and returns each row's own."""
    if len(readings) == 1:
        return readings[0]
    which = np.argmin([arrays.nulls(part) for part in parts(cells)], 0)
    return pa.concat_arrays(readings).take(which * len(cells) + np.arange(len(cells)))


def shown(cells: pa.Array) -> pa.Array:
    """Returns a mixed column as text, for what no kind reads, and any other as it is."""
    if not is_mixed(cells.type):
        return cells
    return merged(cells, [pa.array(map(as_text, part.to_pylist()), pa.string()) for part in parts(cells)])


def for_sample(cells: pa.Array) -> list[pa.Array]:
    """Returns a column's parts, for inferring how it is written. Numbers and times join the text beside them."""
    are_singles = not any(pa.types.is_nested(part.type) or arrays.is_bytes(part.type) for part in parts(cells))
    return [shown(cells)] if are_singles else parts(cells)
