"""Scores a model on rows. It runs outside the strategy, so each row counts once however many replicas train."""

import collections
import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from recordmill_core.folder.graph import Tensors
from recordmill_core.metrics.details import Details
from recordmill_core.metrics.importance import importance, sample_rows
from recordmill_core.metrics.scorers import Scorer, scorer_for
from trainer.input.datasets import SplitDataset
from trainer.input.folders import DataFolders
from trainer.input.records import Selection
from trainer.model.heads import Network, outcomes_of, row_losses
from trainer.model.thresholds import ThresholdSearch, is_searched

Thresholds = Mapping[str, list[float]]
_EVAL_ROWS, _EVAL_BYTES = 50_000, 128 << 20
_FEWEST_SHUFFLED, _SHUFFLED_BYTES = 32, 64 << 20


class _Result(NamedTuple):
    """Of one batch and one label."""

    label: str
    truth: np.ndarray
    outputs: np.ndarray
    losses: np.ndarray
    weight: np.ndarray | None


class Evaluator:
    """Runs a model on the splits of some data. Its batches hold the tensors in `names`."""

    def __init__(self, model: Network, data: DataFolders) -> None:
        self._data, self._manifest, self._targets = data, data.manifest, data.manifest.targets
        self._weight = data.manifest.weight_tensor
        self.names = [*model.input, *self._targets, *filter(None, [self._weight])]

        def score(batch: Tensors) -> Tensors:
            outputs = model({name: batch[name] for name in model.input}, training=False)
            return {
                name: (logits, row_losses(self._targets[name], batch[name], logits)) for name, logits in outputs.items()
            }

        tensors = data.manifest.tensors
        specs = {name: tf.TensorSpec([None, *tensors[name].shape], tensors[name].dtype) for name in self.names}
        self._score = tf.function(score, input_signature=[specs], autograph=False)

    def batches(self, split: str, selection: Selection | None = None, shuffle: bool = False) -> tf.data.Dataset:
        """Returns one pass over a split, or some of it."""
        size, seeds = self._manifest.batch_rows, tf.data.Dataset.range(1)
        batches = SplitDataset(self._data, split).epochs(seeds, size, shuffle, selection or Selection(), self.names)
        return batches.rebatch(size).prefetch(2)

    def watched(self, held_out: float = 0) -> list[Tensors]:
        """Returns the rows to choose by: all of eval, or an even sample of it that fits in memory.

        Given a share that is `held_out`, they are those rows of train instead.
        """
        data = self._data
        if (split := "train" if held_out else data.eval_split) is None:
            return []
        most = min(_EVAL_ROWS, _EVAL_BYTES // data.manifest.tensor_bytes)
        share = min(held_out or 1, max(most / data.splits[split], 1 / 1024))
        batches = self.batches(split, Selection(between=(0, data.point_after(share) if held_out else share)))
        return list(batches.take(2 * most // data.manifest.batch_rows + 1))  # One group may be very large.

    def _results(self, batches: Iterable[Tensors]) -> Iterator[_Result]:
        for batch in batches:
            weight = None if self._weight is None else batch[self._weight].numpy() / self._data.mean_weight
            for name, (outputs, losses) in self._score(batch).items():
                yield _Result(name, batch[name].numpy(), outputs.numpy(), losses.numpy(), weight)

    def loss_and_thresholds(self, batches: Iterable[Tensors]) -> tuple[float, dict[str, list[float]]]:
        """Returns the sum of the labels' mean losses, and the thresholds that suit these rows."""
        searches = {name: ThresholdSearch(target) for name, target in self._targets.items() if is_searched(target)}
        total, rows = 0.0, 0.0
        for name, truth, outputs, losses, weight in self._results(batches):
            weight = np.ones(len(truth)) if weight is None else weight.astype(np.float64)
            total, rows = total + weight @ losses, rows + weight.sum()
            if name in searches:
                searches[name].add(truth, outputs, weight)
        even = {name: [0.0] if target.task == "boolean" else [] for name, target in self._targets.items()}
        loss = float(total * len(self._targets) / (rows or 1))
        return loss, even | {name: found.best() for name, found in searches.items()}

    def scorers(
        self, batches: Iterable[Tensors], thresholds: Thresholds, details: Mapping[str, Details] | None = None
    ) -> dict[str, Scorer]:
        """Returns each label's scorer, and fills in any `details`."""
        scorers = {name: scorer_for(target) for name, target in self._targets.items()}
        for name, truth, outputs, losses, weight in self._results(batches):
            outcomes = outcomes_of(self._targets[name], truth, outputs, losses, thresholds.get(name, []))
            outcomes = outcomes._replace(weight=weight)
            if details:
                details[name].add(outcomes, functools.partial(_numbered, first=scorers[name].rows + 1))
            scorers[name].add(outcomes)
        return scorers

    def importance(self, split: str, thresholds: Thresholds) -> dict[str, float]:
        """Shuffles all of a feature's tensors together, on a random sample of a split."""
        size, features = self._manifest.batch_rows, len(self._manifest.spec["features"])
        affordable = max(_FEWEST_SHUFFLED, _SHUFFLED_BYTES // features // self._manifest.tensor_bytes)
        most_rows = min(sample_rows(features), affordable)
        taken = list(itertools.islice(self.batches(split, shuffle=True), math.ceil(most_rows / size)))
        sample = (
            {name: np.concatenate([batch[name] for batch in taken])[:most_rows] for name in self.names} if taken else {}
        )
        rows, tensors_of = len(sample.get(self.names[0], ())), collections.defaultdict(list)
        for name in self.names:
            if self._manifest.tensors[name].is_input:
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
