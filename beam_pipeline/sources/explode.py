"""Turns records that hold lists of equal length into one row per item."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline import arrays
from beam_pipeline.hashing import mix
from beam_pipeline.sources.base import FAULT, PLACE


def explode(table: pa.Table, wraps_values: bool) -> pa.Table:
    """Other columns are repeated beside the items. So are lists of one, in a format that has nothing but lists."""
    lists = {name: arrays.unnest(arrays.whole(table[name])) for name in table.schema.names if _is_list(table, name)}
    if not lists:
        return table
    lengths = np.stack([lengths for _, lengths in lists.values()])
    counts = lengths.max(0)
    is_absent = np.stack([arrays.mask(table[name].is_null()) for name in lists])
    uneven = ~((lengths == counts) | is_absent | (wraps_values & (lengths <= 1))).all(0)
    faults = pc.coalesce(
        table[FAULT], pc.if_else(pa.array(uneven), "its lists differ in length", pa.scalar(None, "str"))
    )
    is_bad = arrays.mask(faults.is_valid())
    counts = np.where(is_bad, 1, counts)
    owners, ranks = arrays.owners(counts), arrays.ranks(counts)
    columns = {name: table[name].take(owners) for name in table.schema.names if name not in lists}
    for name, (items, own) in lists.items():
        index = arrays.offsets_of(own)[owners] + np.minimum(ranks, own[owners] - 1)
        columns[name] = items.take(pa.array(index, mask=((own == 0) | is_bad)[owners]))
    columns[FAULT] = faults.take(owners)
    columns[PLACE] = pa.array(mix(arrays.numpy(columns[PLACE]) + ranks.astype(np.uint64)))
    return pa.table(columns)


def _is_list(table: pa.Table, name: str) -> bool:
    return arrays.is_list(table.schema.field(name).type)
