"""TFRecords of Example or SequenceExample, with every checksum verified."""

from collections.abc import Iterator

import pyarrow as pa

from beam_pipeline.sources.base import File, Part, Source, block, open_part
from recordmill_core import files, record_files

_DECODED_AT_ONCE = 4096
_CLASSES_FILE = ".labels.txt"
_FEATURE_LISTS = "\x01feature_lists"  # No feature has this name.


class TFRecord(Source):
    """Reads TFRecord files of Examples or SequenceExamples."""

    has_schema = False
    wraps_values = True

    def class_names(self, file: File) -> dict[str, list[str]]:
        """tensorflow-datasets writes them beside the records."""
        folder = files.parent(file.path)
        names = [name for name in files.children(folder) if name.endswith(_CLASSES_FILE)]
        return {
            name.removesuffix(_CLASSES_FILE): files.read_text(files.join(folder, name)).splitlines() for name in names
        }

    def survey(self, stretch: Part) -> list[Part]:
        """Walks the whole file, since only a record's length says where the next one starts."""
        if not stretch.file.can_be_cut():
            return [stretch]
        parts, start = [], 0
        with open_part(stretch) as stream:
            for _, offsets, row in record_files.chunks(stream, self.block_bytes, str(stretch.file)):
                parts.append(Part(stretch.file, start, start + int(offsets[-1]), row))
                start += int(offsets[-1])
        return parts

    def read(self, part: Part) -> Iterator[pa.Table]:
        for payloads, row in verified_payloads(part, self.block_bytes):
            # The decoder makes a column of every feature that any record has, so memory goes with the square of this.
            for start in range(0, len(payloads), _DECODED_AT_ONCE):
                yield from _decode(payloads[start : start + _DECODED_AT_ONCE], row + start)


def verified_payloads(part: Part, block_bytes: int) -> Iterator[tuple[list[bytes], int]]:
    """Yields the contents of a part's records in chunks, each with the number of its first record."""
    with open_part(part) as stream:
        yield from record_files.verified(stream, part.size if part.end else block_bytes, str(part.file), part.first_row)


def _decode(payloads: list[bytes], row: int) -> Iterator[pa.Table]:
    """Decodes records, halving a batch in which one is not an Example or a feature changes its type."""
    # Imported here, as the trainer reads specs where tfx-bsl is not installed.
    from tfx_bsl.coders.sequence_example_coder import SequenceExamplesToRecordBatchDecoder

    try:
        # An Example is a SequenceExample with a context alone.
        table = pa.Table.from_batches([SequenceExamplesToRecordBatchDecoder(_FEATURE_LISTS).DecodeBatch(payloads)])
    except (RuntimeError, ValueError):
        if half := len(payloads) // 2:
            yield from _decode(payloads[:half], row)
            yield from _decode(payloads[half:], row + half)
        else:
            yield block(pa.table({}), row, 1, bad={0: ("the record is not an Example", repr(payloads[0][:200]))})
        return
    table = table.flatten()
    # A list keeps its prefix only where the context has a feature of the same name.
    context = set(table.column_names)
    names = [
        column[1:] if (bare := column.removeprefix(f"{_FEATURE_LISTS}.")) != column and bare in context else bare
        for column in table.column_names
    ]
    yield block(table.rename_columns(names), row, len(payloads))
