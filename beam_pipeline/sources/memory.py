"""A table that is already in this process, for the calls that start no job."""

from collections.abc import Iterator

import pyarrow as pa

from beam_pipeline.sources.base import Part, Source, block
from beam_pipeline.sources.parquet import decoded


class InMemory(Source):
    """Reads a `File` that holds its own `table`."""

    def survey(self, stretch: Part) -> list[Part]:
        return [stretch]

    def read(self, part: Part) -> Iterator[pa.Table]:
        whole, row = part.file.table, 0
        assert whole is not None
        step = max(1, self.block_bytes * len(whole) // max(1, whole.get_total_buffer_size()))
        for start in range(0, len(whole), step):
            for table in decoded(whole[start : start + step], part.file, start, self.block_bytes):
                yield block(table, row, len(table))
                row += len(table)
