"""Reads a stream of TFRecord records in large chunks. `title` is what to call it in an error."""

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from recordmill_core import limits, records
from recordmill_core.errors import Error

_LENGTH = struct.Struct("<Q")


def verified(stream: Any, size: int, title: str, row: int = 0) -> Iterator[tuple[list[bytes], int]]:
    """Yields the contents of the records, once verified, in chunks: each with the number of its first record."""
    for data, offsets, first_row in chunks(stream, size, title, row):
        payloads = records.payloads_of(data, offsets)
        word_at = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))
        lengths, which = np.unique(np.diff(offsets) - records.FRAME_BYTES, return_inverse=True)
        heads = records.checksums([_LENGTH.pack(length) for length in lengths])[which]
        tails = records.checksums(payloads)
        wrong = (word_at[offsets[:-1] + 8] != heads) | (records.tails_of(data, offsets) != tails)
        if wrong.any():
            raise _damaged(title, first_row + int(wrong.argmax()))
        yield payloads, first_row


def chunks(stream: Any, size: int, title: str, row: int = 0) -> Iterator[tuple[memoryview, np.ndarray, int]]:
    """Yields about `size` bytes, the offsets of the whole records in them, and the number of the first of those."""
    rest = b""
    while data := _extended(rest, stream, max(size, len(rest))):
        offsets = records.offsets_in(data)
        if len(offsets) > 1:
            yield data, offsets, row
        rest, row = bytes(data[offsets[-1] :]), row + len(offsets) - 1
        if len(rest) >= records.HEAD_BYTES:
            if records.checksums([rest[:8]]).astype("<u4").tobytes() != rest[8:12]:
                raise _damaged(title, row)
            if _LENGTH.unpack_from(rest)[0] > limits.ROW_BYTES:
                raise Error(f"{title}, record {row + 1} is over {limits.ROW_BYTES >> 20} MiB, the limit.")
    if rest:
        raise Error(f"{title} is cut short in record {row + 1}.")


def _damaged(title: str, row: int) -> Error:
    return Error(f"{title}, record {row + 1}: the checksum is wrong. The file is damaged, or is not a TFRecord file.")


def _extended(rest: bytes, stream: Any, size: int) -> memoryview | None:
    """Returns `rest` and up to `size` more bytes, read in place into memory that Arrow recycles; None at the end."""
    data = memoryview(pa.allocate_buffer(len(rest) + size)).cast("B")
    data[: len(rest)] = rest
    return data[: len(rest) + count] if (count := stream.readinto(data[len(rest) :])) else None
