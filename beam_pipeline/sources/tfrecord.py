"""TFRecords of Example or SequenceExample, with every checksum verified."""

import struct
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from beam_pipeline.sources.base import File, Part, Source, block, can_be_cut, open_part
from recordmill_core import limits, records
from recordmill_core.errors import Error

_LENGTH = struct.Struct("<Q")
_DECODED_AT_ONCE = 4096
_FEATURE_LISTS = "\x01feature_lists"  # No feature has this name.


class TFRecord(Source):
    """Reads TFRecord files of Examples or SequenceExamples."""

    has_schema = False
    wraps_values = True

    def survey(self, stretch: Part) -> list[Part]:
        """Walks the whole file, since only a record's length says where the next one starts."""
        if not can_be_cut(stretch.file):
            return [stretch]
        parts, start = [], 0
        for _, offsets, row in _chunks(stretch, self.block_bytes):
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
    for data, offsets, row in _chunks(part, block_bytes):
        payloads = records.payloads_of(data, offsets)
        word_at = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))
        lengths, which = np.unique(np.diff(offsets) - records.FRAME_BYTES, return_inverse=True)
        heads = records.checksums([_LENGTH.pack(length) for length in lengths])[which]
        tails = records.checksums(payloads)
        wrong = (word_at[offsets[:-1] + 8] != heads) | (records.tails_of(data, offsets) != tails)
        if wrong.any():
            raise _damaged(part.file, row + int(wrong.argmax()))
        yield payloads, row


def _damaged(file: File, row: int) -> Error:
    return Error(f"{file}, record {row + 1}: the checksum is wrong. The file is damaged, or is not a TFRecord file.")


def _extended(rest: bytes, stream: pa.NativeFile, size: int) -> memoryview | None:
    """Returns `rest` and up to `size` more bytes, read in place into memory that Arrow recycles; None at the end."""
    data = memoryview(pa.allocate_buffer(len(rest) + size)).cast("B")
    data[: len(rest)] = rest
    return data[: len(rest) + count] if (count := stream.readinto(data[len(rest) :])) else None


def _chunks(part: Part, block_bytes: int) -> Iterator[tuple[memoryview, np.ndarray, int]]:
    """Yields bytes, the offsets of the whole records in them, and the number of the first of those."""
    rest, row, size = b"", part.first_row, part.size if part.end else block_bytes
    with open_part(part) as stream:
        while data := _extended(rest, stream, max(size, len(rest))):
            offsets = records.offsets_in(data)
            if len(offsets) > 1:
                yield data, offsets, row
            rest, row = bytes(data[offsets[-1] :]), row + len(offsets) - 1
            if len(rest) >= records.HEAD_BYTES:
                if records.checksums([rest[:8]]).astype("<u4").tobytes() != rest[8:12]:
                    raise _damaged(part.file, row)
                if _LENGTH.unpack_from(rest)[0] > limits.ROW_BYTES:
                    raise Error(f"{part.file}, record {row + 1} is over {limits.ROW_BYTES >> 20} MiB, the limit.")
    if rest:
        raise Error(f"{part.file} is cut short in record {row + 1}.")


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
