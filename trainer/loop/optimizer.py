"""Adam for dense weights, and Adagrad for embedding tables, on the rows that a batch touched and no others.

Keras's optimizers rewrite every row of a table at each step, which is most of the time on data with many ids.
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.99, 1e-7
_WARM_UP_STEPS = 20
_WIDEST_INPUT = 512  # Adam moves each weight alike, so past this a layer needs a lower rate to move as far.
_TABLE_RATE = 50.0  # As a multiple of Adam's.
_TABLE_START = 0.1  # Against the squared gradients of single rows, so that a rare id moves little.


class Optimizer:
    """Make it under the strategy's scope."""

    def __init__(self, weights: Sequence[tf.Variable], is_table: Sequence[bool], rate: float, batch_size: int) -> None:
        self._weights, self._is_table, self._rate = weights, is_table, rate
        self.steps = tf.Variable(0, False, dtype=tf.int64, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)
        self._slots = [
            [
                tf.Variable(tf.fill(weight.shape, start), False)
                for start in ([_TABLE_START / batch_size**2] if own else [0.0, 0.0])
            ]
            for weight, own in zip(weights, is_table, strict=True)
        ]

    @property
    def variables(self) -> list[tf.Variable]:
        return [self.steps, *tf.nest.flatten(self._slots)]

    def apply(self, gradients: Sequence[Any]) -> None:
        """Takes one replica's gradients of the global batch's mean loss."""
        tf.distribute.get_replica_context().merge_call(self._apply_summed, (list(gradients),))

    def _apply_summed(self, strategy: tf.distribute.Strategy, gradients: list[Any]) -> None:
        used = [index for index, gradient in enumerate(gradients) if gradient is not None]
        summed = strategy.extended.batch_reduce_to("SUM", [(gradients[index], self._weights[index]) for index in used])
        step = tf.cast(self.steps.assign_add(1), tf.float32)
        rate = self._rate * tf.minimum(1.0, step / _WARM_UP_STEPS)
        for index, gradient in zip(used, summed, strict=True):
            update = _adagrad if self._is_table[index] else _adam
            strategy.extended.update(self._weights[index], update, (gradient, rate, step, *self._slots[index]))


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
    rows, which = tf.unique(gradient.indices)
    summed = tf.math.unsorted_segment_sum(gradient.values, which, tf.size(rows))
    tf.raw_ops.ResourceSparseApplyAdagrad(**common, grad=summed, indices=rows)
