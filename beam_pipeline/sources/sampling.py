"""Draws rows from all over a source, since its first ones say little where it is sorted."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from beam_pipeline.sources.base import ROW_HASH, File, Part
from beam_pipeline.sources.reader import Reader, ReadLog
from recordmill_core import arrays
from recordmill_core.hashing import mix

_FILES, _PARTS = 256, 256
_READ_BYTES = 64 << 20
"""A file that is larger than its share of this is read in parts, if it can be cut."""
_MOST_DECODED_BYTES = 2 << 30
_ROWS, _KEPT_BYTES = 20_000, 16 << 20


class Sample(NamedTuple):
    """Blocks of rows, in the order of the source."""

    blocks: list[pa.Table]
    log: ReadLog
    """Counts the rows that they were drawn from."""
    is_whole: bool
    """Whether they are all the rows there are."""


def draw(reader: Reader, sources: Sequence[File]) -> Sample:
    """Returns up to 20,000 rows, at random but repeatably."""
    filled = [file for file in sources if file.size]
    chosen = filled[:: -(-len(filled) // _FILES) or 1]
    blocks, log, share, is_whole = list[pa.Table](), ReadLog(), 1.0, len(chosen) == len(filled)
    for file in chosen:
        parts, decoded = _parts(reader, file, len(chosen)), 0
        is_whole &= parts == [Part(file)]
        for part in parts:
            for block in reader.blocks([part], log):
                blocks.append(_thinned(block, share))
                while (excess := _excess(blocks)) > 1:
                    share *= 0.8 / excess
                    blocks = [thinner for kept in blocks if len(thinner := _thinned(kept, share))] or [block[:1]]
                if (decoded := decoded + block.get_total_buffer_size()) > _MOST_DECODED_BYTES / len(chosen):
                    is_whole, decoded = False, 0
                    break
    return Sample(list(filter(len, blocks)), log, is_whole and share == 1)


def _parts(reader: Reader, file: File, file_count: int) -> list[Part]:
    if file.table is not None or file.size <= _READ_BYTES // file_count:
        return [Part(file)]
    count = max(2, _PARTS // file_count)
    return dataclasses.replace(reader, block_bytes=_READ_BYTES // _PARTS // 4).source(file).scattered(file, count)


def _excess(blocks: Sequence[pa.Table]) -> float:
    """Returns how many times too large the sample is."""
    rows = sum(map(len, blocks))
    return max(rows / _ROWS, sum(block.nbytes for block in blocks) / _KEPT_BYTES) if rows > 1 else 0


def _thinned(block: pa.Table, share: float) -> pa.Table:
    return block if share == 1 else block.filter(mix(arrays.numpy(block[ROW_HASH])) < share * 2.0**64)
