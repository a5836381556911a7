"""A Keras model that the user trained on `load`, behind the interface of recordmill's own."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from recordmill_core.errors import Error, listed
from recordmill_core.folder.graph import Tensors
from recordmill_core.folder.tensors import Target

_LEAST_PROBABILITY, _MOST_PROBABILITY = 1e-30, 1 - 2.0**-24
_TOLERANCE = 1e-2  # Enough for probabilities in half precision.
_RESHAPING = ("Identity", "Cast", "Reshape", "Squeeze", "ExpandDims", "StridedSlice")


class UsersModel:
    """`features` are the tensors that `load` gave it: one alone, or some as a dict."""

    def __init__(
        self, model: keras.Model, features: str | list[str], targets: Mapping[str, Target], from_logits: bool
    ) -> None:
        self._model, self._targets, self._from_logits = model, targets, from_logits
        self._single = features if isinstance(features, str) else None
        self.input = [features] if isinstance(features, str) else features
        declared = getattr(model, "input", None)
        if isinstance(declared, Mapping) and self._single is None and declared.keys() <= set(self.input):
            self.input = list(declared)

    def __call__(self, features: Mapping[str, tf.Tensor], training: bool = False) -> Tensors:
        outputs = self.own_outputs(features)
        return {name: self._as_logits(outputs[name], target) for name, target in self._targets.items()}

    def own_outputs(self, features: Mapping[str, tf.Tensor]) -> Tensors:
        """Returns what the model gives, by label, with a second dimension where it has none."""
        given = {name: features[name] for name in self.input} if self._single is None else features[self._single]
        outputs = _by_label(
            self._model(given, training=False), getattr(self._model, "output_names", ()), list(self._targets)
        )
        return {name: values[:, None] if values.shape.rank == 1 else values for name, values in outputs.items()}

    def _as_logits(self, outputs: tf.Tensor, target: Target) -> tf.Tensor:
        if target.task == "number":  # In float64, so that the number comes back as it was.
            return (tf.cast(outputs, tf.float64) - np.float64(target.mean)) / np.float64(target.std)
        outputs = tf.cast(outputs, tf.float32)
        if self._from_logits:
            return outputs
        chances = tf.clip_by_value(outputs, _LEAST_PROBABILITY, _MOST_PROBABILITY)
        return tf.math.log(chances) - (0 if target.task == "category" else tf.math.log1p(-chances))

    def check(self, batch: Tensors) -> None:
        """Refuses a model whose outputs on a batch do not fit the labels, or contradict `from_logits`."""
        try:
            outputs = self.own_outputs(batch)
            traced = tf.function(self.own_outputs, autograph=True).get_concrete_function(batch).graph.structured_outputs
        except Error:
            raise
        except Exception as error:
            raise Error(
                f"the model cannot be run on {listed(self.input)}. Pass the `features` that you passed to `load`. "
                f"It raised {type(error).__name__}: {error}"
            ) from error
        for name, target in self._targets.items():
            values = np.asarray(tf.cast(outputs[name], tf.float64))
            if values.shape[1:] != (target.width,):
                raise Error(
                    f"the model's outputs for {name!r} have the shape {['batch', *values.shape[1:]]}, but that "
                    f"{target.task} label needs a width of {target.width}."
                )
            if not np.isfinite(values).all():
                raise Error(f"the model's outputs for {name!r} are not all finite.")
            if target.task != "number":
                self._check_meaning(name, values, _last_operation(traced[name]), target)

    def _check_meaning(self, label: str, values: np.ndarray, operation: str, target: Target) -> None:
        may_be = values.min() >= 0 and values.max() <= 1 + 1e-6
        if target.task == "category":
            may_be = are = may_be and np.allclose(values.sum(1), 1, atol=_TOLERANCE)
        else:
            are = may_be and values.min() < 0.1 and values.max() > 0.9
        if self._from_logits and (are or operation in ("Sigmoid", "Softmax")):
            raise Error(f"from_logits is True, but the model's outputs for {label!r} are probabilities.")
        if not self._from_logits and (not may_be or operation in ("BiasAdd", "MatMul")):
            total = " that add up to 1" if target.task == "category" else ""
            raise Error(f"from_logits is False, but the model's outputs for {label!r} are not probabilities{total}.")


def _by_label(outputs: Any, output_names: Sequence[str], labels: Sequence[str]) -> Tensors:
    if isinstance(outputs, list | tuple) and len(outputs) == len(output_names):
        outputs = dict(zip(output_names, outputs, strict=True))
    if len(labels) == 1 and len(flat := tf.nest.flatten(outputs)) == 1:
        return {labels[0]: tf.convert_to_tensor(flat[0])}
    if not isinstance(outputs, Mapping) or not outputs.keys() >= set(labels):
        raise Error(
            f"the model must give a dict with the keys {listed(labels)}. If it predicts only some of those, "
            "pass the `labels` that you passed to `load`."
        )
    return {name: tf.convert_to_tensor(outputs[name]) for name in labels}


def _last_operation(tensor: tf.Tensor) -> str:
    """Returns the type of the operation that gave a traced tensor its values."""
    while tensor.op.type in _RESHAPING:
        tensor = tensor.op.inputs[0]
    return str(tensor.op.type)
