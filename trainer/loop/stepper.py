"""Takes training steps under a strategy, and keeps a running average of the weights."""

import functools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from recordmill_core.folder.graph import Tensors
from recordmill_core.folder.tensors import FIRST_ID, UNKNOWN_ID
from recordmill_core.folder.training import Training
from trainer.input.folders import Data
from trainer.loop.optimizer import Optimizer
from trainer.loop.strategies import Cluster
from trainer.model import network
from trainer.model.heads import row_losses

_HIDE_RARE, _HIDE_ANY = 0.5, 0.01
_FLOAT16_SCALE = 256.0


class Stepper:
    """`averaged` is a twin of the model outside the strategy, in float32. It is what is evaluated and exported."""

    def __init__(self, data: Data, training: Training, cluster: Cluster, batch_size: int, rate: float) -> None:
        self._manifest, self._training, self._cluster, self._batch_size = data.manifest, training, cluster, batch_size
        with cluster.strategy.scope():
            self._model = network.build(data, training, training.precision).members
            tables = _read_by_rows(self._model)
            trained = self._model.trainable_variables
            self._weights = [weight.value for weight in trained]
            self._optimizer = Optimizer(self._weights, [id(weight) in tables for weight in trained], rate, batch_size)
        self.averaged = network.build(data, training).whole
        has_one_gpu = len(tf.config.list_logical_devices("GPU")) == 1
        xla = has_one_gpu if training.xla is None else training.xla
        self._gradients = tf.function(self._differentiate, jit_compile=xla and not cluster.is_tpu, autograph=False)
        self._run, self._average = (
            tf.function(self._loop, autograph=False),
            tf.function(self._move_average, autograph=False),
        )
        self.average(1.0)

    @property
    def variables(self) -> list[tf.Variable]:
        """All that a checkpoint must hold."""
        return [*(own.value for own in (*self._model.variables, *self.averaged.variables)), *self._optimizer.variables]

    def run(self, batches: Iterator[Any], steps: int) -> float:
        """Returns the mean loss."""
        return float(self._run(batches, tf.constant(steps))) / steps

    def average(self, share: float) -> None:
        self._average(tf.constant(share))

    def restart_from(self, weights: list[np.ndarray]) -> None:
        self._model.set_weights(weights)
        self.averaged.set_weights(weights)

    def _move_average(self, share: tf.Tensor) -> None:
        for average, weight in zip(self.averaged.weights, self._model.weights, strict=True):
            if tf.as_dtype(average.dtype).is_floating:
                tf.raw_ops.ResourceApplyGradientDescent(
                    var=average.value.handle, alpha=share, delta=average.value - weight.value
                )
            else:
                average.value.assign(weight.value)

    def _loop(self, batches: Iterator[Any], steps: tf.Tensor) -> tf.Tensor:
        strategy = self._cluster.strategy

        def body(step: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            return step + 1, total + strategy.reduce("SUM", strategy.run(self._step, (next(batches),)), None)

        return tf.while_loop(lambda step, total: step < steps, body, (0, 0.0), parallel_iterations=1)[1]

    def _step(self, batch: Tensors) -> tf.Tensor:
        replica = tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int64)
        loss, gradients = self._gradients(
            batch, tf.stack([self._training.seed + 7919 * replica, self._optimizer.steps])
        )
        self._optimizer.apply(gradients)
        return loss

    def _differentiate(self, batch: Tensors, seed: tf.Tensor) -> tuple[tf.Tensor, list[Any]]:
        tf.random.set_seed(self._training.seed)  # While a function is traced, this is the seed of that function alone.
        scale = _FLOAT16_SCALE if self._training.precision == "mixed_float16" else 1.0
        features = self._with_unknowns({name: batch[name] for name in self._model.input}, seed)
        with tf.GradientTape() as tape:
            outputs = self._model(features, training=True)
            balanced = self._training.class_weights == "balanced"
            losses = [
                row_losses(target, batch[name], outputs[name], balanced)
                for name, target in self._manifest.targets.items()
            ]
            loss = tf.reduce_sum(losses) / self._batch_size
            loss += (
                sum(tf.cast(own, tf.float32) for own in self._model.losses)
                / self._cluster.strategy.num_replicas_in_sync
            )
            scaled = loss * scale
        gradients = tape.gradient(scaled, self._weights)
        if self._cluster.is_tpu:  # It needs fixed shapes, which the distinct rows of a batch are not.
            gradients = [None if own is None else tf.convert_to_tensor(own) for own in gradients]
        return loss, gradients if scale == 1 else [_unscaled(own, scale) for own in gradients]

    def _with_unknowns(self, features: Tensors, seed: tf.Tensor) -> Tensors:
        """Every training token is in the vocabulary, so the unknown id is learned by hiding some: mostly rare ones."""
        groups: dict[tuple[int, ...], dict[str, int]] = {}
        for name in features:
            if (tensor := self._manifest.tensors[name]).first_rare_id is not None:
                groups.setdefault(tuple(tensor.shape), {})[name] = tensor.first_rare_id
        for index, (shape, firsts) in enumerate(groups.items()):
            ids = tf.stack([features[name] for name in firsts])
            is_rare = ids >= np.reshape(list(firsts.values()), [-1, *[1] * (1 + len(shape))])
            draws = tf.random.stateless_uniform(tf.shape(ids), seed + np.array([index << 20, 0]))
            is_hidden = (ids >= FIRST_ID) & (draws < tf.where(is_rare, _HIDE_RARE, _HIDE_ANY))
            features = features | dict(
                zip(firsts, tf.unstack(tf.where(is_hidden, np.int64(UNKNOWN_ID), ids)), strict=True)
            )
        return features


def _read_by_rows(model: keras.Model) -> set[int]:
    """Makes embeddings read only the rows they need, and returns their tables' identities.

    Keras reads a whole table first, and TensorFlow copies one that is updated row by row each time it is read whole.
    """

    def rows(layer: keras.layers.Embedding, inputs: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(layer.embeddings.value, tf.cast(inputs, tf.int32)), layer.compute_dtype)

    embeddings = [
        layer for layer in model._flatten_layers() if type(layer) is keras.layers.Embedding and not layer.lora_enabled
    ]
    for layer in embeddings:
        layer.call = functools.partial(rows, layer)
    return {id(layer.embeddings) for layer in embeddings}


def _unscaled(gradient: Any, scale: float) -> Any:
    """Undoes the scaling that keeps small float16 gradients from vanishing, and drops those that overflowed."""
    if isinstance(gradient, tf.IndexedSlices):
        return tf.IndexedSlices(_unscaled(gradient.values, scale), gradient.indices, gradient.dense_shape)
    return None if gradient is None else tf.where(tf.math.is_finite(gradient), gradient / scale, 0.0)
