"""The spec's `transform`: the user's own tf.Transform code, whose outputs join the features."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import tensorflow as tf
from tensorflow_metadata.proto.v0 import schema_pb2

from beam_pipeline.kinds.numeric import Numeric
from beam_pipeline.parsing.spelling import spell_all
from beam_pipeline.parsing.spelling_ops import spell
from beam_pipeline.spec.spec import Spec
from recordmill_core.errors import Error, suggest
from recordmill_core.folder.code import Code, blamed_on
from recordmill_core.folder.graph import Tensors
from recordmill_core.folder.manifest import Column
from recordmill_core.folder.tensors import Tensor

_MOST_IDS = 10_000_000


class _Inputs(dict[str, tf.Tensor]):
    def __missing__(self, name: str) -> tf.Tensor:
        raise KeyError(f"{name!r} is not stored; name it under features or keep. {suggest(name, self)}")


def run(spec: Spec, code: Code, columns: Mapping[str, Column], inputs: Tensors) -> Tensors:
    """Returns the function's outputs, less the inputs that it merely passed on."""
    if not (function := spec.transform):
        return {}
    inputs = {
        name: _as_stored(values, columns[name], spec)
        for name, values in inputs.items()
        if columns[name].encodes is None
    }
    with blamed_on(function):
        outputs = code.load(function, "transform")(_Inputs(inputs))
    if not isinstance(outputs, Mapping):
        raise Error(f"transform: the function returned {type(outputs).__name__}, but must return a dict of tensors.")
    return {name: _dense(name, tensor) for name, tensor in outputs.items() if tensor is not inputs.get(name)}


def _as_stored(values: tf.Tensor | tf.RaggedTensor, column: Column, spec: Spec) -> tf.Tensor | tf.RaggedTensor:
    """Makes a column that comes by serving what the records would hold: spelled, and without `missing` markers."""
    kinds = [spec.fields[name] for name in column.fields]
    if column.type == "text":
        values = tf.ragged.map_flat_values(spell, values)
    if column.is_plain or len({tuple(kind.missing) for kind in kinds}) != 1 or not kinds[0].missing:
        return values
    if column.type == "text":
        is_marker = tf.reduce_any(tf.equal(tf.expand_dims(values, -1), spell_all(kinds[0].missing)), -1)
        return tf.ragged.boolean_mask(values, ~is_marker) if column.is_list else tf.where(is_marker, "", values)
    if isinstance(kinds[0], Numeric):
        markers = np.array(kinds[0].markers, values.dtype.as_numpy_dtype)
        return tf.where(tf.reduce_any(tf.equal(values[:, None], markers), 1), tf.constant(np.nan, values.dtype), values)
    return values


def _dense(name: str, tensor: tf.Tensor) -> tf.Tensor:
    if not isinstance(tensor, tf.Tensor) or not tensor.shape.rank or not tensor.shape[1:].is_fully_defined():
        raise Error(
            f"transform: the output {name!r} must be a dense tensor with a row for each input and a fixed shape, as "
            "accelerators need. End with tf.ensure_shape or, for a ragged one, .to_tensor(shape=[None, width])."
        )
    if tensor.dtype.is_floating:
        floats = tf.cast(tensor, tf.float32)
        return tf.where(tf.math.is_finite(floats), floats, 0.0)
    return tensor if tensor.dtype == tf.string else tf.cast(tensor, tf.int64)


def check_outputs(outputs: Tensors, taken: Collection[str], labels: Tensors) -> None:
    """Refuses an output that has a name that is taken, or that is made from a label."""
    if clashes := sorted(outputs.keys() & taken):
        raise Error(f"transform: the output {clashes[0]!r} has the name of a feature or label. Give it another.")
    label_of = {
        part.op: name for name, label in labels.items() for part in tf.nest.flatten(label, expand_composites=True)
    }
    for name, tensor in outputs.items():
        if used := next((label_of[op] for op in _ancestors(tensor) if op in label_of), None):
            raise Error(
                f"transform: the output {name!r} is made from the label {used!r}, which gives the model the answer."
            )


def _ancestors(tensor: tf.Tensor) -> Iterator[tf.Operation]:
    pending, seen = [tensor.op], set()
    while pending:
        if (op := pending.pop()) not in seen:
            seen.add(op)
            yield op
            pending += [source.op for source in op.inputs]


def described(feature: schema_pb2.Feature) -> Tensor:
    """Describes an output from the schema that tf.Transform inferred for it."""
    shape, domain = [dim.size for dim in feature.shape.dim], feature.int_domain
    if domain.is_categorical and domain.HasField("max") and domain.max < _MOST_IDS:
        # One more row serves for -1, which is tf.Transform's unknown id.
        return Tensor(feature=feature.name, role="codes", dtype="int64", shape=shape, ids=domain.max + 2)
    dtype = {schema_pb2.INT: "int64", schema_pb2.FLOAT: "float32"}.get(feature.type, "string")
    return Tensor.model_validate({"feature": feature.name, "role": "other", "dtype": dtype, "shape": shape})
