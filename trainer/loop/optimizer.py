"""Adam for dense weights, and Adagrad for embedding tables, on the rows that a batch touched and no others.

Keras's optimizers rewrite every row of a table at each step, which is most of the time on data with many ids.
"""

from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.99, 1e-7
_WARM_UP_STEPS = 20
_WIDEST_INPUT = 512  # Adam moves each weight alike, so past this a layer needs a lower rate to move as far.
_TABLE_RATE = 50.0  # As a multiple of Adam's.
_PRETRAINED_RATE, _PRETRAINED_WARM_UP_STEPS = 0.05, 200  # Until the layers above have settled, it must wait.
_LIST_WIDTH = 64  # Tables so wide are those of padded lists, most of whose places have no gradient.
_TABLE_START = 0.1  # Against the squared gradients of single rows, so that a rare id moves little.


class Optimizer(keras.optimizers.Optimizer):
    """Make and build it under the strategy's scope. Each replica updates its own copy of the weights."""

    def __init__(self, rate: float, batch_size: int, pretrained: Sequence[keras.Variable] = ()) -> None:
        super().__init__(learning_rate=rate)
        self._rate, self._table_start = rate, _TABLE_START / batch_size**2
        self._pretrained = set(map(id, pretrained))
        # Keras's own count is merged across replicas, which cannot be done in the branch that loss scaling opens.
        self.steps = self.add_variable((), dtype="int64", aggregation="none", name="steps")
        self._slots: dict[int, list[keras.Variable]] = {}

    def build(self, variables: Sequence[keras.Variable]) -> None:
        for weight in variables:
            starts = [self._table_start] if is_table(weight) and id(weight) not in self._pretrained else [0.0, 0.0]
            self._slots[id(weight)] = [
                self.add_variable(weight.shape, keras.initializers.Constant(start), "float32") for start in starts
            ]
        super().build(variables)

    def apply(self, grads: Sequence[Any], trainable_variables: Sequence[keras.Variable]) -> None:
        """Takes gradients that are already summed over the replicas."""
        step = tf.cast(self.steps.value.assign_add(1), tf.float32)
        rate = self._rate * tf.minimum(1.0, step / _WARM_UP_STEPS)
        gentle_rate = self._rate * _PRETRAINED_RATE * tf.minimum(1.0, step / _PRETRAINED_WARM_UP_STEPS)
        for weight, gradient in zip(trainable_variables, grads, strict=True):
            slots = [slot.value for slot in self._slots[id(weight)]]
            if id(weight) in self._pretrained:
                _adam(weight.value, gradient, gentle_rate, step, *slots)
            else:
                (_adagrad if is_table(weight) else _adam)(weight.value, gradient, rate, step, *slots)


def is_table(weight: keras.Variable) -> bool:
    """Tells whether a weight is an embedding's."""
    return bool(weight.name == "embeddings")


def _adam(
    weight: tf.Variable, gradient: Any, rate: tf.Tensor, step: tf.Tensor, mean: tf.Variable, square: tf.Variable
) -> None:
    tf.raw_ops.ResourceApplyAdam(
        var=weight.handle,
        m=mean.handle,
        v=square.handle,
        beta1_power=_BETA_1**step,
        beta2_power=_BETA_2**step,
        lr=rate * min(1.0, _WIDEST_INPUT / weight.shape[0]) if weight.shape.rank == 2 else rate,
        beta1=_BETA_1,
        beta2=_BETA_2,
        epsilon=_EPSILON,
        grad=tf.convert_to_tensor(gradient),
    )


def _adagrad(weight: tf.Variable, gradient: Any, rate: tf.Tensor, step: tf.Tensor, squares: tf.Variable) -> None:
    common = {"var": weight.handle, "accum": squares.handle, "lr": rate * _TABLE_RATE}
    if not isinstance(gradient, tf.IndexedSlices):
        tf.raw_ops.ResourceApplyAdagrad(**common, grad=gradient)
        return
    ids, values = gradient.indices, gradient.values
    if weight.shape[1] >= _LIST_WIDTH:
        moved = tf.where(tf.reduce_any(values != 0, 1))[:, 0]
        ids, values = tf.gather(ids, moved), tf.gather(values, moved)
    rows, which = tf.unique(ids)
    summed = tf.math.unsorted_segment_sum(values, which, tf.size(rows))
    tf.raw_ops.ResourceSparseApplyAdagrad(**common, grad=summed, indices=rows)
