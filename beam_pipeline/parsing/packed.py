"""Cells that are raw bytes: finds the numbers in those that have a header in front."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays

# By their numbers in TensorFlow's types.proto.
_DTYPES = {1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 9: "int64", 19: "float16"}
_DTYPE_TAG, _SHAPE_TAG, _CONTENT_TAG = 0x08, 0x12, 0x22
_NPY = b"\x93NUMPY"


def _tensor_headers(raw: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Returns the size of each cell's TensorProto header, or 0 where it has none, and the number of its dtype."""
    data, offsets = arrays.unpack(raw)
    starts, ends = offsets[:-1], offsets[1:]
    sizes = np.zeros(len(raw), np.int64)
    if not len(data):
        return sizes, sizes

    def at(places: np.ndarray) -> np.ndarray:
        return data.take(places, mode="clip").astype(np.int64)

    tag = starts + 4 + at(starts + 3)
    is_open = (at(starts) == _DTYPE_TAG) & (at(starts + 2) == _SHAPE_TAG) & (at(tag) == _CONTENT_TAG)
    length = 0
    # The content's length is a varint, and must reach the end of the cell exactly.
    for index in range(4 if is_open.any() else 0):
        byte, content = at(tag + 1 + index), tag + 2 + index
        length = length + ((byte & 0x7F) << 7 * index)
        sizes = np.where(is_open & (byte < 0x80) & (content + length == ends), content - starts, sizes)
        is_open &= byte >= 0x80
    return sizes, at(starts + 1)


def tensor_dtype(raw: pa.Array) -> str | None:
    """Returns the dtype of the first cell that `tf.io.serialize_tensor` wrote, if any did."""
    sizes, numbers = _tensor_headers(raw.cast(pa.large_binary()))
    return _DTYPES.get(numbers[sizes.argmax()]) if sizes.any() else None


def contents(raw: pa.Array, dtype: str, faults: Faults) -> pa.Array:
    """Returns each cell without the header that `tf.io.serialize_tensor` puts first."""
    faults.add(arrays.mask(pc.starts_with(raw, _NPY)), "it is a .npy file; store the array's `tobytes()`")
    sizes, numbers = _tensor_headers(raw)
    if not sizes.any():
        return raw
    for number in np.unique(numbers[sizes > 0]).tolist():
        if (found := _DTYPES.get(number, "another dtype")) != dtype:
            faults.add((sizes > 0) & (numbers == number), f"it is a serialized tensor of {found}; see `packed`")
    data, offsets = arrays.unpack(raw)
    cuts = np.insert(offsets, np.arange(1, len(offsets)), offsets[:-1] + sizes)
    return arrays.pack(data, cuts).take(np.arange(1, 2 * len(raw), 2))
