"""Measures rows by the memory that they take once decoded, and cuts blocks by that."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill_core import arrays, limits


def cell_bytes(cells: pa.Array, over_limit: bool = True) -> np.ndarray:
    """Returns the size of each cell's values. Unless `over_limit`, a list that is too long to be read has none."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        sizes = np.append(cell_bytes(cells.dictionary), 0)
        return np.asarray(sizes[arrays.numpy(cells.indices.cast(pa.int64()).fill_null(len(cells.dictionary)))])
    if isinstance(cells, pa.ExtensionArray):
        return cell_bytes(cells.storage, over_limit)
    if pa.types.is_map(kind):
        return cell_bytes(cells.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))), over_limit)
    if arrays.is_list(kind):
        items, lengths = arrays.unnest(cells)
        sizes = (
            lengths * _width(items.type)
            if _is_fixed(items.type)
            else arrays.run_sums(cell_bytes(items, over_limit), lengths)
        )
        return sizes if over_limit else np.where(lengths > limits.LIST_LENGTH, 0, sizes)
    if pa.types.is_struct(kind):
        return sum((cell_bytes(field, over_limit) for field in cells.flatten()), np.zeros(len(cells), np.int64))
    if _is_fixed(kind):
        return np.full(len(cells), _width(kind), np.int64)
    return arrays.numpy(pc.binary_length(cells.cast(pa.large_binary())).fill_null(0))


def _is_fixed(kind: pa.DataType) -> bool:
    return bool(pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind))


def _width(kind: pa.DataType) -> int:
    return 0 if pa.types.is_null(kind) else max(1, int(kind.bit_width) // 8)


def row_bytes(table: pa.Table, over_limit: bool = True) -> np.ndarray:
    """Returns about how many bytes each row holds."""
    return sum((cell_bytes(arrays.whole(cells), over_limit) for cells in table.columns), np.zeros(len(table), np.int64))


def cuts(sizes: np.ndarray, budget: int) -> Iterator[slice]:
    """Yields consecutive slices of rows whose sizes add up to no more than the budget, or that hold one row."""
    totals, start = arrays.offsets_of(sizes), 0
    while start < len(sizes):
        end = max(start + 1, int(np.searchsorted(totals, totals[start] + budget, "right")) - 1)
        yield slice(start, end)
        start = end
