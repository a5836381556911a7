"""Moves between Arrow arrays and their NumPy parts, without copying where that is possible."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def whole(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Returns one contiguous array."""
    if not isinstance(values, pa.ChunkedArray):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def numpy(values: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Returns Arrow values as NumPy's, copying only if it must."""
    return np.asarray(values.to_numpy(zero_copy_only=False))


def mask(flags: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Returns Arrow booleans as a NumPy mask in which null is false."""
    return numpy(flags.fill_null(False) if flags.null_count else flags)


def nulls(values: pa.Array) -> np.ndarray:
    """Returns where the values are null."""
    if not values.null_count or values.null_count == len(values):
        return np.full(len(values), bool(values.null_count))
    bits = np.unpackbits(
        ~np.frombuffer(values.buffers()[0], np.uint8), count=values.offset + len(values), bitorder="little"
    )
    return bits[values.offset :].view(bool)


def blank(values: pa.Array, where: np.ndarray) -> pa.Array:
    """Returns the values with nulls where the mask is set."""
    return values.take(pa.array(np.arange(len(values)), mask=where)) if where.any() else values


def spread(where: np.ndarray) -> pa.Array:
    """Returns the indices with which `take` lays values out over the marked rows, with nulls in the others."""
    return pa.array(np.cumsum(where) - 1, mask=~where)


def take(values: pa.Array, rows: pa.Array) -> pa.Array:
    """Takes rows. Lists of floats are taken as bytes, which Arrow copies faster; a null one becomes empty."""
    if not is_list(values.type) or values.type.value_type != pa.float32():
        return values.take(rows)
    items, lengths = unnest(values)
    as_bytes = pack(numpy(items).view(np.uint8), offsets_of(lengths) * items.type.byte_width)
    return nest(pa.array(unpack(as_bytes.take(rows))[0].view(np.float32)), lengths[numpy(rows)])


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Returns where each of consecutive runs starts, and the last one ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def owners(lengths: np.ndarray) -> np.ndarray:
    """Returns, for each item of consecutive runs, the index of its run."""
    return np.repeat(np.arange(len(lengths)), lengths)


def ranks(lengths: np.ndarray) -> np.ndarray:
    """Returns, for each item of consecutive runs, its index within its run."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


def run_sums(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Returns the sum of each consecutive run of integers or flags."""
    return np.diff(offsets_of(values)[offsets_of(lengths)])


def is_list(kind: pa.DataType) -> bool:
    """Tells whether an Arrow type is a list, of any offset width or a fixed size."""
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_text(kind: pa.DataType) -> bool:
    """Tells whether an Arrow type is a string, in any layout."""
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_bytes(kind: pa.DataType) -> bool:
    """Tells whether an Arrow type is binary, in any layout."""
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or bool(pa.types.is_fixed_size_binary(kind))


def unnest(lists: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Returns the items of all lists, and each list's length; a null list has none."""
    return lists.flatten(), numpy(pc.list_value_length(lists).fill_null(0)).astype(np.int64)


def nest(items: pa.Array, lengths: np.ndarray, null: np.ndarray | None = None) -> pa.Array:
    """Returns lists of consecutive items, with these lengths. Those that `null` marks must have the length 0."""
    return pa.LargeListArray.from_arrays(offsets_of(lengths), items, mask=None if null is None else pa.array(null))


def unpack(strings: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Returns the bytes of a string or binary array, and where each value starts and the last one ends."""
    _, offsets, data = strings.buffers()
    if not len(strings):
        return np.empty(0, np.uint8), np.zeros(1, np.int32)
    width = np.int64 if strings.type in (pa.large_string(), pa.large_binary()) else np.int32
    bounds = np.frombuffer(offsets, width, len(strings) + 1, strings.offset * np.dtype(width).itemsize)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0] if bounds[0] else bounds


def pack(data: np.ndarray | bytes, offsets: np.ndarray) -> pa.Array:
    """Returns bytes, cut at the offsets, as a binary array."""
    kind = pa.binary() if offsets.dtype == np.int32 else pa.large_binary()
    return pa.Array.from_buffers(kind, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def nest_rows(matrix: np.ndarray) -> pa.Array:
    """Returns the rows of a matrix as lists."""
    return nest(pa.array(matrix.ravel()), np.full(len(matrix), matrix.shape[1]))
