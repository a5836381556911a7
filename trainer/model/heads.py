"""What a model's outputs mean for each kind of label: their loss, and the predictions that they make."""

from collections.abc import Collection, Mapping
from typing import Protocol

import numpy as np
import tensorflow as tf

from recordmill_core.folder.tensors import Target
from recordmill_core.metrics.outcomes import Outcomes, sigmoid

_NO_CHANCE = -100.0


class Network(Protocol):
    """A model from a dict of features to a dict of [batch, width] logits; for a number, of z-scores."""

    @property
    def input(self) -> Collection[str]:
        """The names of the features that it takes."""

    def __call__(self, features: Mapping[str, tf.Tensor], training: bool) -> Mapping[str, tf.Tensor]: ...


def row_losses(target: Target, truth: tf.Tensor, outputs: tf.Tensor, balanced: bool = False) -> tf.Tensor:
    """Returns each row's loss, averaged over an ensemble's members. A number's is on its z-score."""
    outputs = outputs[:, None] if outputs.shape.rank == 2 else outputs
    counts = np.maximum(1, target.counts)
    weights = np.float32(counts.mean() / counts) if balanced and target.counts else None
    if target.task == "category":
        losses = -tf.reduce_sum(tf.one_hot(truth, target.width)[:, None] * tf.nn.log_softmax(outputs), 2)
    elif target.task == "number":
        losses = tf.square(tf.cast(outputs[:, :, 0], tf.float32) - _z_scores(target, truth)[:, None]) / 2
    else:
        hits = tf.reshape(truth, [-1, 1, target.width])
        each = tf.nn.softplus(outputs) - hits * outputs
        losses = tf.reduce_sum(
            each if weights is None or target.task != "set" else each * (1 + hits * (weights - 1)), 2
        )
    losses = tf.reduce_mean(losses, 1)
    return losses if weights is None or target.task == "set" else losses * tf.gather(weights, tf.cast(truth, tf.int32))


def without_classes(logits: tf.Tensor, classes: Collection[int] | None) -> tf.Tensor:
    """Takes some classes, which no row has, out of the loss."""
    return tf.where(np.isin(np.arange(logits.shape[-1]), list(classes)), _NO_CHANCE, logits) if classes else logits


def _z_scores(target: Target, truth: tf.Tensor) -> tf.Tensor:
    """One absurd label would outweigh all the others, so each is kept within the range of training."""
    mean, std, low, high = np.array([target.mean, target.std, target.low, target.high], truth.dtype.as_numpy_dtype)
    return tf.cast(((truth if target.low is None else tf.clip_by_value(truth, low, high)) - mean) / std, tf.float32)


def predictions(target: Target, outputs: tf.Tensor, thresholds: list[float]) -> tuple[tf.Tensor, tf.Tensor | None]:
    """Returns what is predicted, in the label's own terms, and its score. Thresholds are on logits."""
    if target.task == "number":
        return tf.cast(outputs[:, 0], tf.float64) * np.float64(target.std) + np.float64(target.mean), None
    if target.task == "category":
        return tf.gather(target.classes, tf.argmax(outputs, 1)), tf.reduce_max(tf.nn.softmax(outputs), 1)
    chosen, scores = outputs >= np.array(thresholds, np.float32), tf.sigmoid(outputs)
    if target.task == "boolean":
        return chosen[:, 0], scores[:, 0]
    rows, classes = tf.unstack(tf.where(chosen), axis=1)
    names = tf.RaggedTensor.from_value_rowids(tf.gather(target.classes, classes), rows, tf.shape(outputs, tf.int64)[0])
    return names.to_tensor(), scores


def outcomes_of(
    target: Target, truth: np.ndarray, outputs: np.ndarray, losses: np.ndarray, thresholds: list[float]
) -> Outcomes:
    """Returns what `predictions` would, as ids and flags, beside the truth."""
    if target.task == "number":
        predicted = outputs[:, 0].astype(np.float64) * target.std + target.mean
        return Outcomes(truth.astype(np.float64), predicted, predicted, losses)
    if target.task == "category":
        return Outcomes(truth, outputs.argmax(1), 1 / np.exp(outputs - outputs.max(1, keepdims=True)).sum(1), losses)
    chosen = outputs >= np.array(thresholds or [0.0], np.float32)
    return Outcomes(truth > 0, chosen.reshape(truth.shape), sigmoid(outputs).reshape(truth.shape), losses)
