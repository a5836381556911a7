"""A Keras model that the user trained on `load`, behind the interface of recordmill's own."""

import functools
from collections.abc import Mapping, Set
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from recordmill_core.errors import Error, listed
from recordmill_core.folder.graph import Tensors
from recordmill_core.folder.tensors import Target

_LEAST_PROBABILITY, _MOST_PROBABILITY = 1e-30, 1 - 2.0**-24
_TOLERANCE = 1e-2  # Enough for probabilities in half precision.
_SQUASHING, _UNBOUNDED = {"Sigmoid", "Softmax"}, {"BiasAdd", "MatMul", "BatchMatMulV2", "Einsum", "Log", "LogSoftmax"}


class UsersModel:
    """`features` are the tensors that `load` gave it: one alone, or some as a dict. It must not give `other_labels`."""

    def __init__(
        self,
        model: keras.Model,
        features: str | list[str],
        targets: Mapping[str, Target],
        from_logits: bool,
        other_labels: Set[str],
    ) -> None:
        self._model, self._targets, self._from_logits = model, targets, from_logits
        self._other_labels = other_labels
        # Unlike recordmill's own functions, this needs AutoGraph, as it had in `fit`.
        self._call = tf.function(functools.partial(model, training=False), reduce_retracing=True)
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
        outputs = self._by_label(self._call(self._given(features)))
        return {name: values[:, None] if values.shape.rank == 1 else values for name, values in outputs.items()}

    def _given(self, features: Mapping[str, tf.Tensor]) -> Any:
        return {name: features[name] for name in self.input} if self._single is None else features[self._single]

    def _by_label(self, outputs: Any) -> Tensors:
        labels, names = list(self._targets), getattr(self._model, "output_names", ())
        if not isinstance(outputs, Mapping) and len(tf.nest.flatten(outputs)) == len(names):
            outputs = dict(zip(names, tf.nest.flatten(outputs), strict=True))
        is_anothers = isinstance(outputs, Mapping) and outputs.keys() & self._other_labels
        if len(labels) == 1 == len(tf.nest.flatten(outputs)) and not is_anothers:
            return {labels[0]: tf.nest.flatten(outputs)[0]}
        if not isinstance(outputs, Mapping) or not outputs.keys() >= set(labels):
            raise Error(
                f"the model must give a dict with the keys {listed(labels)}. If it predicts others, or only some of "
                "those, pass the `labels` that you passed to `load`."
            )
        return {name: outputs[name] for name in labels}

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
            traced = self._by_label(self._call.get_concrete_function(self._given(batch)).structured_outputs)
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
                self._check_meaning(name, values, _deciding_operations(traced[name]), target)

    def _check_meaning(self, label: str, values: np.ndarray, operations: set[str], target: Target) -> None:
        may_be = values.min() >= 0 and values.max() <= 1 + 1e-6
        if target.task == "category":
            may_be = are = may_be and np.allclose(values.sum(1), 1, atol=_TOLERANCE)
        else:
            are = may_be and values.min() < 0.1 and values.max() > 0.9
        if self._from_logits and (are or (may_be and operations and operations <= _SQUASHING)):
            raise Error(f"from_logits is True, but the model's outputs for {label!r} are probabilities.")
        if not self._from_logits and not may_be:
            total = " that add up to 1" if target.task == "category" else ""
            raise Error(f"from_logits is False, but the model's outputs for {label!r} are not probabilities{total}.")


def _deciding_operations(tensor: tf.Tensor) -> set[str]:
    """Goes back from a traced tensor, as far as the operations that decide whether its values lie from 0 to 1."""
    found, pending, seen = set(), [tensor.op], set()
    while pending:
        if (operation := pending.pop()).type in _SQUASHING | _UNBOUNDED:
            found.add(operation.type)
        elif operation not in seen and operation.type not in ("Shape", "Size"):
            seen.add(operation)
            pending += [given.op for given in operation.inputs]
    return found
