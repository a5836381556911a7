"""Scores a model on rows. It runs outside the strategy, so each row counts once however many replicas train."""

from collections.abc import Iterable, Mapping

import keras
import tensorflow as tf

from recordmill_core.folder.graph import Tensors
from recordmill_core.folder.manifest import Manifest
from trainer.model.heads import row_losses
from trainer.model.metrics import SCORERS, Scorer


class Evaluator:
    """Is called with batches, and returns a scorer for each label."""

    def __init__(self, model: keras.Model, manifest: Manifest) -> None:
        self._targets = manifest.targets
        self.names = [*model.input, *manifest.targets]

        def score(batch: Tensors) -> Tensors:
            outputs = model({name: batch[name] for name in model.input}, training=False)
            return {
                name: (batch[name], logits, row_losses(self._targets[name], batch[name], logits))
                for name, logits in outputs.items()
            }

        specs = {
            name: tf.TensorSpec([None, *manifest.tensors[name].shape], manifest.tensors[name].dtype)
            for name in self.names
        }
        self._score = tf.function(score, input_signature=[specs], autograph=False)

    def __call__(self, batches: Iterable[Tensors], thresholds: Mapping[str, list[float]]) -> dict[str, Scorer]:
        scorers = {name: SCORERS[target.task](target) for name, target in self._targets.items()}
        for batch in batches:
            for name, tensors in self._score(batch).items():
                scorers[name].add(*(tensor.numpy() for tensor in tensors))
        for name, by_class in thresholds.items():
            scorers[name].thresholds = by_class
        return scorers
