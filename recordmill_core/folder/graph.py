"""Parses stored records and applies a folder's transform graph, with TensorFlow alone."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from recordmill_core.errors import Error
from recordmill_core.folder.contents import Contents
from recordmill_core.folder.manifest import Manifest
from recordmill_core.folder.tensors import Tensor
from recordmill_core.storage import Storage

FOLDER = "transform_fn"
DTYPES = {"bytes": tf.string, "float": tf.float32, "int64": tf.int64}
Tensors = dict[str, Any]
Encodes = Mapping[str, Callable[[tf.Tensor], tf.Tensor]]  # By tensor, a function of its texts or image files.


@functools.lru_cache(maxsize=4)
def load_saved_model(description: Contents, folder: str, inner: str) -> Any:
    """Loads a folder's SavedModel, once its files are known to be as they were written. Callers share it."""
    path = description.local_folder(folder, inner)
    try:
        return tf.saved_model.load(path)
    except (OSError, ValueError, LookupError, RuntimeError, DecodeError, tf.errors.OpError) as error:
        if description.checksums:
            raise
        raise Error(f"{folder}/{inner} cannot be loaded, so one of its files is damaged: {error}") from None


def feature_spec(storage: Storage) -> tf.io.FixedLenFeature | tf.io.RaggedFeature:
    """Returns how `tf.io.parse_example` must read a stored column."""
    if storage.is_list:
        return tf.io.RaggedFeature(DTYPES[storage.wire], row_splits_dtype=tf.int64)
    if storage.size:
        return tf.io.FixedLenFeature([storage.size], tf.float32, [storage.absent] * storage.size)
    return tf.io.FixedLenFeature([], DTYPES[storage.wire], storage.absent)


def parse(examples: tf.Tensor, columns: Mapping[str, Storage]) -> Tensors:
    """Parses a batch of serialized Examples into the graph's inputs."""
    return dict(tf.io.parse_example(examples, {name: feature_spec(storage) for name, storage in columns.items()}))


def absent(storage: Storage, count: tf.Tensor) -> tf.Tensor | tf.RaggedTensor:
    """Returns what records that lack a column are parsed to."""
    dtype = DTYPES[storage.wire]
    if storage.is_list:
        return tf.RaggedTensor.from_row_splits(tf.zeros([0], dtype), tf.zeros([count + 1], tf.int64), validate=False)
    return tf.fill([count, storage.size] if storage.size else [count], tf.constant(storage.absent, dtype))


def decoded(values: tf.Tensor, storage: Storage) -> tf.Tensor:
    """Turns the eight bytes that hold a float64 into the number."""
    if storage.type != "float64":
        return values
    is_whole = tf.equal(tf.strings.length(values), 8)
    return tf.reshape(tf.io.decode_raw(tf.where(is_whole, values, np.float64("nan").tobytes()), tf.float64), [-1])


def encoded(values: tf.Tensor, storage: Storage) -> tf.Tensor:
    """Undoes `decoded`."""
    if storage.type != "float64":
        return values
    every_byte = tf.constant([bytes([value]) for value in range(256)])
    return tf.strings.reduce_join(tf.gather(every_byte, tf.cast(tf.bitcast(values, tf.uint8), tf.int32)), 1)


def apply(graph: Any, raw: Tensors, manifest: Manifest, encode: Encodes | None = None) -> Tensors:
    """Runs a loaded graph on a batch of every stored column. `encode` makes tensors anew that the records hold."""
    outputs = dict(graph.transform_fn(*tf.nest.flatten(raw, expand_composites=True)))
    for name, function in (encode or {}).items():
        outputs[name] = function(outputs[str(manifest.tensors[name].companion)])
    for name in manifest.targets:
        # tf.Transform has no float64 outputs, so such a label goes round the graph.
        if manifest.tensors[name].dtype == "float64" and (column := manifest.column_of(name)) is not None:
            outputs[name] = decoded(raw[column], manifest.columns[column])
    if (weight := manifest.weight_tensor) is not None:
        outputs[weight] = next(raw[stored] for stored, column in manifest.columns.items() if column.is_weight)
    return shaped(outputs, manifest.tensors)


def shaped(outputs: Tensors, tensors: Mapping[str, Tensor]) -> Tensors:
    """Returns the described outputs, having told TensorFlow their shapes."""
    for name, tensor in tensors.items():
        outputs[name].set_shape([None, *tensor.shape])
    return {name: outputs[name] for name in tensors}


def _packing(tensors: Mapping[str, Tensor]) -> dict[str, dict[str, int]]:
    """Says how a materialized record holds tensors: by dtype and then by name, each with its size."""
    packed: dict[str, dict[str, int]] = {}
    for name in sorted(tensors, key=lambda name: (tensors[name].dtype, name)):
        packed.setdefault(tensors[name].dtype, {})[name] = math.prod(tensors[name].shape)
    return packed


def pack(batch: Tensors, tensors: Mapping[str, Tensor]) -> tf.Tensor:
    """Returns each row's tensors as raw bytes. Parsing them from an Example would take longer than all the rest."""
    parts = []
    for dtype, sizes in _packing(tensors).items():
        matrix = tf.concat([tf.reshape(batch[name], [-1, size]) for name, size in sizes.items()], 1)
        parts.append(tf.reshape(tf.bitcast(matrix, tf.uint8), [-1, sum(sizes.values()) * np.dtype(dtype).itemsize]))
    return tf.concat(parts, 1)


def unpack(records: tf.Tensor, tensors: Mapping[str, Tensor]) -> Tensors:
    """Undoes `pack`, for a batch of materialized records."""
    rest = tf.io.decode_raw(records, tf.uint8)
    batch: Tensors = {}
    for dtype, sizes in _packing(tensors).items():
        count, width = sum(sizes.values()), np.dtype(dtype).itemsize
        matrix, rest = (
            tf.bitcast(tf.reshape(rest[:, : count * width], [-1, count, width]), dtype),
            rest[:, count * width :],
        )
        batch |= dict(zip(sizes, tf.split(matrix, list(sizes.values()), 1), strict=True))
    return {name: tf.reshape(batch[name], [-1, *tensor.shape]) for name, tensor in tensors.items()}
