"""Parquet, by row group, reading only the columns that are needed."""

import contextlib
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet

from beam_pipeline import files
from beam_pipeline.errors import Error
from beam_pipeline.sources.base import File, Part, Source, block

_MOST_ROWS = 1 << 16
_LEAST_CELL_BYTES = 6


class Parquet(Source):
    def survey(self, stretch: Part) -> list[Part]:
        with _open(stretch.file) as parquet:
            counts = [parquet.metadata.row_group(group).num_rows for group in range(parquet.num_row_groups)]
        parts, row, size, total = [], 0, stretch.file.size, sum(counts)
        for group, count in enumerate(counts):
            if count:
                start, end = row * size // total, (row + count) * size // total
                parts.append(Part(stretch.file, start, end, row, plan=[group]))
            row += count
        return parts

    def read(self, part: Part) -> Iterator[pa.Table]:
        with _open(part.file) as parquet:
            names = self.wanted.to_read(parquet.schema_arrow.names, part.file)
            if not parquet.metadata.num_rows:
                return
            group = parquet.metadata.row_group(part.plan[0] if part.plan else 0)
            row_bytes = max(group.total_byte_size // max(1, group.num_rows), _LEAST_CELL_BYTES * len(names), 1)
            count, row = min(_MOST_ROWS, max(1, self.block_bytes // row_bytes)), part.first_row
            for batch in parquet.iter_batches(count, part.plan, names, use_threads=False):
                batch.validate(full=True)
                yield block(pa.Table.from_batches([batch]), row, len(batch))
                row += len(batch)


@contextlib.contextmanager
def _open(file: File) -> Iterator[pyarrow.parquet.ParquetFile]:
    try:
        with files.open_input(file.path) as opened:
            yield pyarrow.parquet.ParquetFile(opened, buffer_size=1 << 20, page_checksum_verification=True)
    except (OSError, pa.ArrowException) as error:
        raise Error(f"{file} cannot be read as Parquet; it may be damaged or cut short: {error}") from None
