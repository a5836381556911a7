"""Scores a model on rows. It runs outside the strategy, so each row counts once however many replicas train."""

import collections
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping

import keras
import numpy as np
import tensorflow as tf

from recordmill_core.folder.graph import Tensors
from recordmill_core.folder.manifest import Manifest
from recordmill_core.metrics.details import Details
from recordmill_core.metrics.importance import importance
from recordmill_core.metrics.scorers import Scorer, scorer_for
from trainer.model.heads import outcomes_of, row_losses
from trainer.model.thresholds import ThresholdSearch, is_searched

Thresholds = Mapping[str, list[float]]


class Evaluator:
    """Runs the model on batches that hold the tensors in `names`."""

    def __init__(self, model: keras.Model, manifest: Manifest) -> None:
        self._manifest = manifest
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

    def _results(self, batches: Iterable[Tensors]) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray]]:
        """Yields, for each batch and label, its name, the truth, the model's outputs and the losses."""
        for batch in batches:
            for name, (truth, outputs, losses) in self._score(batch).items():
                yield name, truth.numpy(), outputs.numpy(), losses.numpy()

    def loss_and_thresholds(self, batches: Iterable[Tensors]) -> tuple[float, dict[str, list[float]]]:
        """Returns the sum of the labels' mean losses, and the thresholds that suit these rows."""
        searches = {name: ThresholdSearch(target) for name, target in self._targets.items() if is_searched(target)}
        total, rows = 0.0, 0
        for name, truth, outputs, losses in self._results(batches):
            total, rows = total + losses.sum(dtype=np.float64), rows + len(truth)
            if name in searches:
                searches[name].add(truth, outputs)
        even = {name: [0.0] if target.task == "boolean" else [] for name, target in self._targets.items()}
        return float(total * len(self._targets) / rows), even | {name: found.best() for name, found in searches.items()}

    def scorers(
        self, batches: Iterable[Tensors], thresholds: Thresholds, details: Mapping[str, Details] | None = None
    ) -> dict[str, Scorer]:
        """Returns each label's scorer, and fills in any `details`."""
        scorers = {name: scorer_for(target) for name, target in self._targets.items()}
        for name, truth, outputs, losses in self._results(batches):
            outcomes = outcomes_of(self._targets[name], truth, outputs, losses, thresholds.get(name, []))
            if details:
                details[name].add(outcomes, functools.partial(_numbered, first=scorers[name].rows + 1))
            scorers[name].add(outcomes)
        return scorers

    def importance(self, batches: Iterable[Tensors], thresholds: Thresholds, most_rows: int) -> dict[str, float]:
        """Shuffles all of a feature's tensors together, on the first rows."""
        size = self._manifest.batch_rows
        taken = list(itertools.islice(batches, math.ceil(most_rows / size)))
        sample = (
            {name: np.concatenate([batch[name] for batch in taken])[:most_rows] for name in self.names} if taken else {}
        )
        rows, tensors_of = len(sample.get(self.names[0], ())), collections.defaultdict(list)
        for name in self.names:
            if name not in self._targets:
                tensors_of[self._manifest.tensors[name].feature].append(name)
        starts = range(0, rows, size)
        whole = [
            {name: tf.constant(values[start : start + size]) for name, values in sample.items()} for start in starts
        ]

        def score(feature: str | None, order: np.ndarray) -> dict[str, Scorer]:
            names = tensors_of[feature] if feature is not None else []
            shuffled = (
                batch | {name: tf.constant(sample[name][order[start : start + size]]) for name in names}
                for start, batch in zip(starts, whole, strict=True)
            )
            return self.scorers(shuffled, thresholds)

        return importance(list(tensors_of), rows, score)


def _numbered(rows: np.ndarray, first: int) -> list[dict[str, str]]:
    return [{"row of the split": f"{first + row:,}"} for row in rows.tolist()]
