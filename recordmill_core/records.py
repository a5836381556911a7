"""Encodes Arrow columns as framed tf.train.Example records, a block at a time.

Every record is a row of pieces: the frame's head, a header and a payload for each column, and the frame's checksum.
A header depends only on its column and its payload's length, so few exist. One `take` lays all the pieces out.

For a text column `city` that holds "Oslo", null and "Rome", the pieces and the records are:

    0  (empty)                 3  (empty payload)        6  head of a record that holds nothing
    1  room for the checksum   4  "Rome"                 7  head of a record that holds that header and 4 bytes
    2  "Oslo"                  5  header: `city`, 4 bytes

    record 0 = 7 5 2 1         record 1 = 6 0 0 1        record 2 = 7 5 4 1

Python runs once for each distinct length, not for each row. Only the checksums are then computed row by row.
"""

import functools
import struct
from collections.abc import Callable, Iterator, Mapping

import google_crc32c
import numpy as np
import pyarrow as pa

from recordmill_core import arrays
from recordmill_core.storage import Storage

HEAD_BYTES, TAIL_BYTES = 12, 4
FRAME_BYTES = HEAD_BYTES + TAIL_BYTES
_LENGTH = struct.Struct("<Q")
_LIST_FIELD = {"bytes": 1, "float": 2, "int64": 3}
_EMPTY, _TAIL = 0, 1  # The first two pieces of every block.
_ABSENT = -1
_SLICE_BYTES = 2 << 20


def masked(checksums: np.ndarray) -> np.ndarray:
    """Applies the mask that TFRecord puts on a CRC-32C."""
    return ((checksums >> 15) | (checksums << 17)) + np.uint32(0xA282EAD8)


def checksums(payloads: np.ndarray | list[bytes]) -> np.ndarray:
    """Returns TFRecord's masked CRC-32C of each payload."""
    return masked(np.fromiter(map(google_crc32c.value, payloads), np.uint32, len(payloads)))


def _field(number: int, length: int) -> bytes:
    """Returns the tag and length that open a length-delimited protobuf field."""
    encoded = bytearray([number << 3 | 2])
    while length > 127:
        encoded.append(length & 127 | 128)
        length >>= 7
    return bytes([*encoded, length])


@functools.lru_cache(maxsize=1 << 17)
def _header(name: str, list_field: int, opens_value: bool, length: int) -> bytes:
    """Returns all of a Features map entry that comes before its payload."""
    if length == _ABSENT:
        return b""
    header = _field(1, length) if opens_value else b""
    for number in (list_field, 2):
        header = _field(number, len(header) + length) + header
    key = name.encode()
    header = _field(1, len(key)) + key + header
    return _field(1, len(header) + length) + header


@functools.lru_cache(maxsize=1 << 17)
def _head(opens_example: bool, length: int) -> bytes:
    opening = _field(1, length) if opens_example else b""
    size = _LENGTH.pack(len(opening) + length)
    return size + checksums([size]).astype("<u4").tobytes() + opening


class _Pieces:
    """A growing list of byte strings, to be laid out by index."""

    def __init__(self) -> None:
        self._data = [np.zeros(TAIL_BYTES, np.uint8)]
        self._lengths = [np.array([0, TAIL_BYTES])]
        self._count, self._longest_made = 2, TAIL_BYTES

    def add(self, data: np.ndarray, lengths: np.ndarray) -> int:
        """Adds consecutive pieces, and returns the index of the first."""
        self._data.append(data)
        self._lengths.append(lengths)
        self._count += len(lengths)
        return self._count - len(lengths)

    def add_by_length(self, lengths: np.ndarray, make: Callable[[int], bytes]) -> tuple[np.ndarray, np.ndarray]:
        """Adds one piece per distinct length, and returns the index and the size of each row's piece."""
        if len(lengths) == 1:  # As a Predictor's often are.
            piece = make(int(lengths[0]))
            self._longest_made, sizes = max(self._longest_made, len(piece)), np.array([len(piece)], np.int32)
            return np.array([self.add(np.frombuffer(piece, np.uint8), sizes)]), sizes
        low, high = int(lengths.min()), int(lengths.max())
        if high - low < 16:
            distinct, which = np.arange(low, high + 1), lengths - low
        else:
            encoded = pa.array(lengths).dictionary_encode()
            distinct, which = arrays.numpy(encoded.dictionary), arrays.numpy(encoded.indices)
        made = [make(length) for length in distinct.tolist()]
        sizes = np.array([len(piece) for piece in made], np.int32)
        self._longest_made = max(self._longest_made, int(sizes.max()))
        return which + self.add(np.frombuffer(b"".join(made), np.uint8), sizes), sizes.take(which)

    def joined(self, uses: int) -> pa.Array:
        """Returns all the pieces, ready for a `take` of that many."""
        lengths = np.concatenate([[0], *self._lengths], dtype=np.int32)
        # Narrow offsets are faster, and a block is far from their limit unless its rows are near theirs.
        is_small = sum(map(len, self._data)) + uses * self._longest_made < 2**31
        return arrays.pack(np.concatenate(self._data), np.cumsum(lengths, dtype=np.int32 if is_small else np.int64))


def delimited(strings: pa.Array, number: int) -> tuple[np.ndarray, np.ndarray]:
    """Encodes strings as a repeated protobuf field. Returns the bytes, and how many each string took."""
    data, offsets = arrays.unpack(strings)
    lengths = np.diff(offsets)
    if not len(strings):
        return data, lengths
    pieces = _Pieces()
    tags, sizes = pieces.add_by_length(lengths, functools.partial(_field, number))
    indices = np.stack([tags, pieces.add(data, lengths) + np.arange(len(strings))], 1).ravel()
    return arrays.unpack(pieces.joined(len(indices)).take(indices))[0], sizes + lengths


def _varints(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    unsigned = values.astype(np.int64).view(np.uint64)
    width = max(1, -(-int(unsigned.max(initial=0)).bit_length() // 7))
    groups = unsigned[:, None] >> np.arange(0, 7 * width, 7, dtype=np.uint64)
    used = groups > 0
    used[:, 0] = True
    encoded = groups.astype(np.uint8) & 127 | (groups > 127).astype(np.uint8) << 7
    return encoded[used], used.sum(1)


def _payloads(values: pa.Array, storage: Storage) -> tuple[np.ndarray, np.ndarray]:
    """Returns the encoded values of all rows, and how many bytes each row takes."""
    items, counts = arrays.unnest(values) if arrays.is_list(values.type) else (values, None)
    if storage.type in ("text", "bytes"):
        if counts is None:
            data, offsets = arrays.unpack(items)
            return data, offsets[1:] - offsets[:-1]
        data, sizes = delimited(items, 1)
    elif storage.wire == "int64":
        data, sizes = _varints(arrays.numpy(items.cast(pa.int64()).fill_null(0)))
    else:
        with np.errstate(over="ignore"):  # The job stops later, and says which column needs float64.
            floats = np.ascontiguousarray(arrays.numpy(items), "<f4" if storage.type == "float32" else "<f8")
        return floats.view(np.uint8), np.full(len(values), floats.itemsize) if counts is None else counts * 4
    return data, sizes if counts is None else arrays.run_sums(sizes, counts)


class Framer:
    """Lays out chosen rows as framed records, whose bytes in sequence are a TFRecord file."""

    def __init__(self, pieces: _Pieces, indices: np.ndarray, totals: np.ndarray, opens_example: bool) -> None:
        """`indices` has a column for each row, with its first and last places left for the frame."""
        indices[0], sizes = pieces.add_by_length(totals, functools.partial(_head, opens_example))
        indices[-1] = _TAIL
        self._pieces, self._indices, self._sizes = pieces.joined(indices.size), indices, sizes + totals + TAIL_BYTES

    def framed(self, rows: np.ndarray) -> pa.Array:
        data = arrays.unpack(self._pieces.take(self._indices.take(rows, 1).T.ravel()))[0]
        offsets = arrays.offsets_of(self._sizes[rows])
        tails = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))
        tails[offsets[1:] - TAIL_BYTES] = checksums(payloads_of(data, offsets))
        return arrays.pack(data, offsets)

    def in_slices(self, rows: np.ndarray) -> Iterator[pa.Array]:
        """Yields few enough records at a time that they are summed and written while still in the cache."""
        step = max(1, int(_SLICE_BYTES / self._sizes.mean()))
        return (self.framed(rows[start : start + step]) for start in range(0, len(rows), step))


def examples(columns: Mapping[str, tuple[pa.Array, Storage]]) -> Framer:
    """Encodes columns, of at least one row, as Examples. A null is an absent feature."""
    count = len(next(iter(columns.values()))[0])
    pieces, rows = _Pieces(), np.arange(count, dtype=np.int32)
    indices = np.empty((2 * len(columns) + 2, count), np.int32)
    totals = np.zeros(count, np.int64)
    for slot, (name, (values, storage)) in enumerate(columns.items()):
        data, lengths = _payloads(values, storage)
        payloads = np.add(rows, pieces.add(data, lengths), out=indices[2 * slot + 2])
        if values.null_count:
            null = arrays.nulls(values)
            payloads *= ~null  # Makes them _EMPTY.
            lengths = np.where(null, _ABSENT, lengths)
            totals += null  # Makes up for adding _ABSENT below.
        # A list of strings brings a tag for each of its items; any other payload is one field.
        opens_value = not (storage.is_list and storage.wire == "bytes")
        header = functools.partial(_header, name, _LIST_FIELD[storage.wire], opens_value)
        indices[2 * slot + 1], sizes = pieces.add_by_length(lengths, header)
        totals += sizes + lengths
    return Framer(pieces, indices, totals, opens_example=True)


def serialized(columns: Mapping[str, tuple[pa.Array, Storage]], rows: np.ndarray) -> list[bytes]:
    """Returns some rows as Examples without their frames."""
    return payloads_of(*arrays.unpack(examples(columns).framed(rows))) if len(rows) else []


def frame(payloads: pa.Array) -> pa.Array:
    """Returns byte strings, of which there is at least one, as TFRecord records."""
    data, offsets = arrays.unpack(payloads)
    pieces, rows, lengths = _Pieces(), np.arange(len(payloads)), np.diff(offsets)
    indices = np.stack([rows, rows + pieces.add(data, lengths), rows])
    return Framer(pieces, indices, lengths, opens_example=False).framed(rows)


def payloads_of(data: np.ndarray | bytes | memoryview, offsets: np.ndarray) -> list[bytes]:
    """Returns what the framed records between the offsets hold."""
    bounds = np.stack([offsets[:-1] + HEAD_BYTES, offsets[1:] - TAIL_BYTES], 1).ravel()
    # Every other slot is the framing between two payloads, and is marked null so that it is not copied.
    valid = pa.py_buffer(b"\x55" * (len(bounds) // 8 + 1))
    slots = pa.Array.from_buffers(pa.large_binary(), len(bounds) - 1, [valid, pa.py_buffer(bounds), pa.py_buffer(data)])
    return list(arrays.numpy(slots)[::2].tolist())


def tails_of(data: np.ndarray | memoryview, offsets: np.ndarray) -> np.ndarray:
    """Returns the checksum that ends each of the framed records between the offsets."""
    return np.ndarray(len(data) - 3, "<u4", data, strides=(1,))[offsets[1:] - TAIL_BYTES]


def offsets_in(data: bytes | memoryview) -> np.ndarray:
    """Returns where each whole record starts, and the last one ends."""
    offsets, end, last, unpack = [], 0, len(data) - _LENGTH.size, _LENGTH.unpack_from
    while end <= last:
        offsets.append(end)
        end += unpack(data, end)[0] + FRAME_BYTES
    return np.array([*offsets, end] if end <= len(data) else offsets, np.int64)
