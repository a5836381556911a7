"""Parquet, by row group, reading only the columns and nested fields that are needed."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from beam_pipeline.sources import class_labels, sizes
from beam_pipeline.sources.base import File, Part, Source, block, naming_file
from recordmill_core import arrays, limits
from recordmill_core.errors import Error

_MOST_ROWS = 1 << 16
_LEAST_VALUE_BYTES = 6
_LONG_ENTRY_BYTES = 256


class Parquet(Source):
    """Reads Parquet, which is cut between row groups."""

    def class_names(self, file: File) -> dict[str, list[str]]:
        with _open(file) as opened:
            return class_labels.names_in(pyarrow.parquet.read_schema(opened))

    def survey(self, stretch: Part) -> list[Part]:
        if not stretch.file.can_be_cut():
            return [stretch]
        with _open(stretch.file) as opened:
            metadata = pyarrow.parquet.read_metadata(opened)
        parts, row, size, total = [], 0, stretch.file.size, metadata.num_rows
        for group in range(metadata.num_row_groups):
            if count := metadata.row_group(group).num_rows:
                parts.append(Part(stretch.file, row * size // total, (row + count) * size // total, row, plan=[group]))
                row += count
        return parts

    def read(self, part: Part) -> Iterator[pa.Table]:
        with _open(part.file) as opened:
            parquet, row = pyarrow.parquet.ParquetFile(opened), part.first_row
            paths = self._paths(schema := parquet.schema_arrow, part.file)
            for group in part.plan or range(parquet.num_row_groups):
                for batch in self._batches(opened, parquet.metadata, group, paths):
                    batch.validate(full=True)
                    cells = class_labels.without_unlabelled(pa.Table.from_batches([batch]), schema)
                    for table in decoded(cells, part.file, row, self.block_bytes):
                        yield block(table, row, len(table))
                        row += len(table)

    def _paths(self, schema: pa.Schema, file: File) -> list[str]:
        """Returns the dotted paths of what is needed: whole columns, or fields inside them."""
        self.selection.to_read(schema.names, file, file.values)
        paths = set()
        for column, *steps in self.selection.find(schema.names, file).values():
            path, kind = [column], schema.field(column).type
            while steps and pa.types.is_struct(kind) and steps[0] in kind.names:
                path.append(steps.pop(0))
                kind = kind.field(path[-1]).type
            paths.add(tuple(path))
        outermost = [path for path in paths if not any(path[:count] in paths for count in range(1, len(path)))]
        return [".".join(path) for path in sorted(outermost, key=lambda path: (schema.get_field_index(path[0]), path))]

    def _batches(
        self, opened: pa.NativeFile, metadata: pyarrow.parquet.FileMetaData, group: int, paths: Sequence[str]
    ) -> Iterator[pa.RecordBatch]:
        """A file's sizes are those of encoded values, so long texts that it repeats are left in their dictionary."""

        def batches(count: int, columns: Sequence[str], encoded: Sequence[str]) -> Iterator[pa.RecordBatch]:
            parquet = pyarrow.parquet.ParquetFile(
                opened,
                metadata=metadata,
                read_dictionary=encoded,
                buffer_size=1 << 20,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # In nanoseconds, Spark's year 9999 would wrap round.
            )
            return iter(parquet.iter_batches(count, [group], columns, use_threads=False))

        row_group, selected = metadata.row_group(group), set(paths)
        if not row_group.num_rows:
            return iter(())
        chunks = [row_group.column(index) for index in range(row_group.num_columns)]
        chunks = [chunk for chunk in chunks if not selected.isdisjoint(_prefixes(chunk.path_in_schema))]
        size = sum(max(chunk.total_uncompressed_size, _LEAST_VALUE_BYTES * chunk.num_values) for chunk in chunks)
        count = min(_MOST_ROWS, max(1, self.block_bytes * row_group.num_rows // max(1, size)))
        texts = [chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page]
        encoded = [chunk.path_in_schema for chunk in texts if chunk.total_uncompressed_size > _LONG_ENTRY_BYTES]
        if encoded and count * size > self.block_bytes:
            # One row brings each whole dictionary with it. Those of short texts are faster to read decoded.
            first = next(batches(1, encoded, encoded))
            short = {name for name in first.schema.names if _has_short_entries(first[name])}
            encoded = [path for path in encoded if path not in short]
        return batches(count, paths, encoded)


def decoded(table: pa.Table, file: File, first_row: int, block_bytes: int) -> Iterator[pa.Table]:
    """Yields the rows without dictionaries or views, in tables of about a block's size."""
    # Arrow cannot take rows of a view.
    without_views, schema = _plain_schemas(table.schema)
    table = table if without_views == table.schema else table.cast(without_views)
    if schema == table.schema and table.get_total_buffer_size() <= 2 * block_bytes:
        yield table
        return
    row_bytes = sizes.row_bytes(table)
    if row_bytes.max() > limits.ROW_BYTES:
        is_over = sizes.row_bytes(table, over_limit=False) > limits.ROW_BYTES
        if is_over.any():
            raise Error(
                f"{file}, row {first_row + is_over.argmax() + 1} is over {limits.ROW_BYTES >> 20} MiB, the limit."
            )
    for rows in sizes.cuts(row_bytes, 2 * block_bytes):
        yield table.take(np.arange(rows.start, rows.stop)).cast(schema)


def _prefixes(path: str) -> list[str]:
    steps = path.split(".")
    return [".".join(steps[:count]) for count in range(1, len(steps) + 1)]


def _has_short_entries(cells: pa.Array) -> bool:
    if not pa.types.is_dictionary(cells.type) or not len(cells.dictionary):
        return False
    return bool(sizes.cell_bytes(cells.dictionary).max() <= _LONG_ENTRY_BYTES)


def _plain_schemas(schema: pa.Schema) -> list[pa.Schema]:
    """Returns it without views, and without dictionaries too."""
    if all(kind == pa.string() or pa.types.is_primitive(kind) for kind in schema.types):
        return [schema, schema]
    return [
        pa.schema(field.with_type(_replaced(field.type, replace)) for field in schema)
        for replace in (_without_view, _without_view_or_dictionary)
    ]


def _without_view(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_view(kind.value_type), kind.ordered)
    if pa.types.is_string_view(kind):
        return pa.large_string()
    return pa.large_binary() if pa.types.is_binary_view(kind) else kind


def _without_view_or_dictionary(kind: pa.DataType) -> pa.DataType:
    return _without_view(kind.value_type if pa.types.is_dictionary(kind) else kind)


def _replaced(kind: pa.DataType, replace: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """Replaces the types of single values, however deep they lie."""
    if pa.types.is_map(kind):
        return pa.map_(_replaced(kind.key_type, replace), _replaced(kind.item_type, replace))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_replaced(field.type, replace)) for field in kind])
    if arrays.is_list(kind):
        return kind if (items := _replaced(kind.value_type, replace)) == kind.value_type else pa.large_list(items)
    return replace(kind)


@contextlib.contextmanager
def _open(file: File) -> Iterator[pa.NativeFile]:
    with naming_file(file, "read as Parquet"), file.open() as opened:
        yield opened
