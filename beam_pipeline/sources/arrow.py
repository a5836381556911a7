"""Arrow's own files and streams, which are also Feather's and those of Hugging Face's data sets."""

import contextlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.ipc

from beam_pipeline.sources import class_labels
from beam_pipeline.sources.base import File, Part, Source, block, naming_file
from beam_pipeline.sources.parquet import decoded
from recordmill_core import arrays

_FILE_MAGIC = b"ARROW1"


class Arrow(Source):
    """Reads record batches. A file has an index of them, and is cut between them; a stream has none."""

    def class_names(self, file: File) -> dict[str, list[str]]:
        with _open(file) as batches:
            return class_labels.names_in(batches.schema)

    def survey(self, stretch: Part) -> list[Part]:
        if not (file := stretch.file).can_be_cut():
            return [stretch]
        with _open(file, [0]) as batches:
            if not isinstance(batches, pyarrow.ipc.RecordBatchFileReader):
                return [stretch]
            counts = [batches.get_batch(index).num_rows for index in range(batches.num_record_batches)]
        rows, parts, first = arrays.offsets_of(np.array(counts, int)).tolist(), [], 0
        places = [row * file.size // max(1, rows[-1]) for row in rows]
        for end in range(1, len(rows)):
            if rows[end] > rows[first] and (rows[end] == rows[-1] or places[end] - places[first] >= self.block_bytes):
                parts.append(Part(file, places[first], places[end], rows[first], plan=range(first, end)))
                first = end
        return parts

    def read(self, part: Part) -> Iterator[pa.Table]:
        with _open(part.file) as batches:
            schema, row = batches.schema, part.first_row
        names = set(self.selection.to_read(schema.names, part.file, part.file.values))
        with _open(part.file, [index for index, name in enumerate(schema.names) if name in names]) as batches:
            if isinstance(batches, pyarrow.ipc.RecordBatchFileReader):
                batches = map(batches.get_batch, part.plan or range(batches.num_record_batches))
            for batch in filter(len, batches):
                batch.validate(full=True)
                cells = class_labels.without_unlabelled(pa.Table.from_batches([batch]), schema)
                for table in decoded(cells, part.file, row, self.block_bytes):
                    yield block(table, row, len(table))
                    row += len(table)


@contextlib.contextmanager
def _open(
    file: File, fields: list[int] | None = None
) -> Iterator[pyarrow.ipc.RecordBatchFileReader | pa.RecordBatchReader]:
    options = pyarrow.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
    with naming_file(file, "read as Arrow"), file.open() as opened:
        is_file = opened.read(len(_FILE_MAGIC)) == _FILE_MAGIC
        opened.seek(0)
        yield (pyarrow.ipc.open_file if is_file else pyarrow.ipc.open_stream)(opened, options=options)
