"""Reads a data folder's records back as Arrow, through the TFRecord source."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from beam_pipeline.parsing import cells, dates
from beam_pipeline.sources.base import File, Part
from beam_pipeline.sources.columns import ColumnSelection
from beam_pipeline.sources.options import SourceOptions
from beam_pipeline.sources.reader import Reader, ReadLog
from recordmill_core import arrays, files
from recordmill_core.storage import Storage

_TYPES = {"text": pa.string(), "bytes": pa.large_binary(), "float32": pa.float32(), "boolean": pa.bool_()}
_WIRE_ITEMS = {"bytes": pa.large_binary(), "float": pa.float32(), "int64": pa.int64()}


def wire_type(storage: Storage) -> pa.DataType:
    """Returns the Arrow type of a column as an Example holds it."""
    return pa.large_list(_WIRE_ITEMS[storage.wire])


def shard_part(path: str) -> Part:
    """Returns a whole shard, to be read as any TFRecord source is."""
    return Part(File(path, files.size(path) or 0, "tfrecord"))


def wire_blocks(parts: Iterable[Part], columns: Mapping[str, Storage]) -> Iterator[dict[str, pa.Array]]:
    """Yields the columns as an Example holds them: lists, null where absent."""
    reader = Reader(SourceOptions(), ColumnSelection(tuple(columns), frozenset(columns)))
    for block in reader.blocks(parts, ReadLog()):
        yield {name: arrays.whole(block[name]).cast(wire_type(storage)) for name, storage in columns.items()}


def _typed(lists: pa.Array, storage: Storage) -> pa.Array:
    """Gives a stored column its own type."""
    if storage.type == "text" and storage.is_list:
        items, lengths = arrays.unnest(lists)
        return arrays.nest(items.cast(pa.string()), lengths)
    if storage.is_list and storage.size:
        items, lengths = arrays.unnest(lists)
        return arrays.nest(
            pa.FixedSizeListArray.from_arrays(items, storage.size), lengths // storage.size, lengths == 0
        )
    if storage.is_list or storage.size:
        return lists
    values = cells.single(lists, cells.Faults())
    if storage.type == "float64":
        numbers = np.frombuffer(arrays.unpack(values.fill_null(bytes(8)))[0].tobytes(), "<f8")
        return pa.array(numbers, mask=arrays.nulls(values))
    return values.cast(_TYPES.get(storage.type, dates.INSTANT))


def tables(parts: Iterable[Part], columns: Mapping[str, Storage]) -> Iterator[pa.Table]:
    """Yields the rows of shards, or of parts of them, with each column in its own type."""
    for block in wire_blocks(parts, columns):
        yield pa.table({name: _typed(lists, columns[name]) for name, lists in block.items()})


def no_rows(columns: Mapping[str, Storage]) -> pa.Table:
    """Returns a table like those of `tables`, but empty."""
    return pa.table({name: _typed(pa.array([], wire_type(storage)), storage) for name, storage in columns.items()})
