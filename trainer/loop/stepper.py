"""Takes training steps under a strategy, and keeps a running average of the weights."""

from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from recordmill_core.folder.graph import Tensors
from recordmill_core.folder.manifest import Sizing
from recordmill_core.folder.tensors import FIRST_ID, UNKNOWN_ID
from recordmill_core.folder.training import Training
from trainer.input.earlier import EarlierModel
from trainer.input.folders import DataFolders
from trainer.loop.optimizer import Optimizer, is_table
from trainer.loop.schedule import Schedule
from trainer.loop.strategies import Cluster
from trainer.model import network
from trainer.model.growing import grown_weights, structure_of
from trainer.model.heads import row_losses, without_classes

_HIDE_RARE, _HIDE_ANY = 0.5, 0.01


class Stepper:
    """`averaged` is a twin of the model outside the strategy, in float32. It is what is evaluated and exported."""

    def __init__(
        self, data: DataFolders, training: Training, cluster: Cluster, schedule: Schedule, earlier: EarlierModel | None
    ) -> None:
        batch_size, rate = schedule.batch_size, schedule.rate
        self.sizing = (
            earlier.sizing if earlier else Sizing(rows=data.splits["train"], output_width=data.manifest.output_width)
        )
        # Rows that lack a class are no evidence against what an earlier model learned of it.
        self._spared = {label: classes for label, classes in data.untrained.items() if classes and earlier}
        self._manifest, self._training, self._cluster, self._batch_size = data.manifest, training, cluster, batch_size
        self._mean_weight = data.mean_weight
        with cluster.strategy.scope():
            self._model = network.build(data, training, self.sizing, for_training=True)
            self._weights = self._model.trainable_variables
            self._optimizer = Optimizer(rate, batch_size, network.pretrained_weights(self._model))
            self._steps = self._optimizer.steps
            if training.precision == "mixed_float16":
                self._optimizer = keras.optimizers.LossScaleOptimizer(self._optimizer)
            self._optimizer.build(self._weights)
        self.averaged = network.build(data, training, self.sizing)
        if training.model and not earlier:
            self.sizing = self.sizing.model_copy(update={"structure": structure_of(self.averaged)})
        has_one_gpu = len(tf.config.list_logical_devices("GPU")) == 1
        xla = has_one_gpu if training.xla is None else training.xla
        self._gradients = tf.function(self._differentiate, jit_compile=xla and not cluster.is_tpu, autograph=False)
        self._run, self._average = (
            tf.function(self._loop, autograph=False),
            tf.function(self._move_average, autograph=False),
        )
        self.average(1.0)
        if earlier:
            self.restart_from(grown_weights(earlier, self.averaged, data.manifest.tensors))

    @property
    def variables(self) -> list[tf.Variable]:
        """All that a checkpoint must hold."""
        variables = [*self._model.variables, *self.averaged.variables, *self._optimizer.variables]
        return [variable.value for variable in variables]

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
        replica = tf.distribute.get_replica_context()
        stream = self._training.seed + 7919 * tf.cast(replica.replica_id_in_sync_group, tf.int64)
        loss, gradients = self._gradients(batch, tf.stack([stream, self._steps.value]))
        used = {index: gradient for index, gradient in enumerate(gradients) if gradient is not None}
        if replica.num_replicas_in_sync > 1:
            used = replica.all_reduce("SUM", used)
        self._optimizer.apply(list(used.values()), [self._weights[index] for index in used])
        return loss

    def _differentiate(self, batch: Tensors, seed: tf.Tensor) -> tuple[tf.Tensor, list[Any]]:
        """Returns this replica's share of the global batch's mean loss, and of its gradients."""
        tf.random.set_seed(self._training.seed)  # While a function is traced, this is the seed of that function alone.
        features = self._with_unknowns({name: batch[name] for name in self._model.input}, seed)
        with tf.GradientTape(persistent=bool(self._spared)) as tape:
            outputs = self._model(features, training=True)
            loss = self._loss(batch, outputs)
            scaled = self._optimizer.scale_loss(loss)
            if self._spared:
                spared = {name: without_classes(logits, self._spared.get(name)) for name, logits in outputs.items()}
                sparing = self._optimizer.scale_loss(self._loss(batch, spared))
        variables = [weight.value for weight in self._weights]
        gradients = tape.gradient(scaled, variables)
        if self._spared:
            # The ids in these rows may learn that they are not of a spared class. A layer that all ids share may not.
            choices = zip(self._weights, gradients, tape.gradient(sparing, variables), strict=True)
            gradients = [for_table if is_table(weight) else for_layer for weight, for_table, for_layer in choices]
        if self._cluster.is_tpu:  # It needs fixed shapes, which the distinct rows of a batch are not.
            gradients = [None if gradient is None else tf.convert_to_tensor(gradient) for gradient in gradients]
        return loss, gradients

    def _loss(self, batch: Tensors, outputs: Tensors) -> tf.Tensor:
        balanced, targets = self._training.class_weights == "balanced", self._manifest.targets
        losses = [row_losses(target, batch[name], outputs[name], balanced) for name, target in targets.items()]
        if (weight := self._manifest.weight_tensor) is not None:
            losses = [row_loss * (batch[weight] / self._mean_weight) for row_loss in losses]
        penalties = sum(tf.cast(penalty, tf.float32) for penalty in self._model.losses)
        return tf.reduce_sum(losses) / self._batch_size + penalties / self._cluster.strategy.num_replicas_in_sync

    def _with_unknowns(self, features: Tensors, seed: tf.Tensor) -> Tensors:
        """Every training token is in the vocabulary, so the unknown id is learned by hiding some: mostly rare ones."""
        groups: dict[tuple[int, ...], dict[str, int]] = {}
        for name in features:
            if (tensor := self._manifest.tensors[name]).first_rare_id is not None:
                groups.setdefault(tuple(tensor.shape), {})[name] = tensor.first_rare_id
        for index, (shape, firsts) in enumerate(groups.items()):
            ids = tf.stack([features[name] for name in firsts])
            is_rare = ids >= np.reshape(list(firsts.values()), [-1, *[1] * (1 + len(shape))])
            if any(ranges := [self._manifest.tensors[name].common_ids or [] for name in firsts]):
                is_rare &= ~tf.stack(
                    [_is_within(features[name], own) for name, own in zip(firsts, ranges, strict=True)]
                )
            draws = tf.random.stateless_uniform(tf.shape(ids), seed + np.array([index << 20, 0]))
            is_hidden = (ids >= FIRST_ID) & (draws < tf.where(is_rare, _HIDE_RARE, _HIDE_ANY))
            features = features | dict(
                zip(firsts, tf.unstack(tf.where(is_hidden, np.int64(UNKNOWN_ID), ids)), strict=True)
            )
        return features


def _is_within(ids: tf.Tensor, ranges: Sequence[tuple[int, int]]) -> tf.Tensor:
    starts, ends = np.array(ranges, np.int64).reshape(-1, 2).T
    return tf.reduce_any((ids[..., None] >= starts) & (ids[..., None] < ends), -1)
