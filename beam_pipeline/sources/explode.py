"""Turns records that hold lists of equal length into one row per item."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.sources import sizes
from beam_pipeline.sources.base import FAULT, ROW_HASH
from recordmill_core import arrays, limits
from recordmill_core.hashing import mix


def explode(table: pa.Table, wraps_values: bool, block_bytes: int) -> Iterator[pa.Table]:
    """Other columns are repeated beside the items. So are lists of one, in a format that has nothing but lists."""
    lists = {name: arrays.unnest(arrays.whole(table[name])) for name in table.schema.names if _is_list(table, name)}
    if not lists:
        yield table
        return
    lengths = np.stack([lengths for _, lengths in lists.values()])
    counts = lengths.max(0)
    is_absent = np.stack([arrays.mask(table[name].is_null()) for name in lists])
    uneven = ~((lengths == counts) | is_absent | (wraps_values & (lengths <= 1))).all(0)
    faults = pc.coalesce(
        table[FAULT], pc.if_else(pa.array(uneven), "its lists differ in length", pa.scalar(None, "str"))
    )
    too_long = pc.if_else(pa.array(counts > limits.LIST_LENGTH), limits.LIST_TOO_LONG, pa.scalar(None, "str"))
    faults = pc.coalesce(faults, too_long)
    is_bad = arrays.mask(faults.is_valid())
    counts = np.where(is_bad, 1, counts)
    repeated = table.drop_columns(list(lists)).drop_columns(FAULT).append_column(FAULT, faults)
    item_bytes = sizes.row_bytes(repeated)
    for items, lengths_of_list in lists.values():
        item_bytes += arrays.run_sums(sizes.cell_bytes(items), lengths_of_list) // np.maximum(1, lengths_of_list)
    all_owners, all_ranks = arrays.owners(counts), arrays.ranks(counts)
    for rows in sizes.cuts(item_bytes[all_owners], block_bytes):
        owners, ranks = all_owners[rows], all_ranks[rows]
        columns = dict(zip(repeated.column_names, repeated.take(owners).columns, strict=True))
        for name, (items, lengths_of_list) in lists.items():
            index = arrays.offsets_of(lengths_of_list)[owners] + np.minimum(ranks, lengths_of_list[owners] - 1)
            columns[name] = items.take(pa.array(index, mask=((lengths_of_list == 0) | is_bad)[owners]))
        columns[ROW_HASH] = pa.array(mix(arrays.numpy(columns[ROW_HASH]) + ranks.astype(np.uint64)))
        yield pa.table(columns)


def _is_list(table: pa.Table, name: str) -> bool:
    return arrays.is_list(table.schema.field(name).type)
