"""What a report shows of one label beyond its metrics, added up in memory that does not grow with the rows."""

import collections
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from recordmill_core.errors import listed
from recordmill_core.folder.tensors import Target
from recordmill_core.metrics import ranking
from recordmill_core.metrics.outcomes import UNSEEN, Outcomes

CURVE_BINS = {"largest": 12, "steps": 8}
_CALIBRATION_BINS, _MISTAKES, _RESIDUALS = 10, 20, 20_000
_Z_RANGE = 5  # A number's calibration bins span this many of its standard deviations.
Describe = Callable[[np.ndarray], Sequence[dict[str, str]]]
"""Says which rows are at some indices, as cells for a table."""


class Mistake(NamedTuple):
    """A row that the model got wrong."""

    size: float
    """The probability that it gave to what is not so; for a number, how far off it was."""
    true: str
    predicted: str
    about: dict[str, str]


class Details:
    """The confusions, curves and worst mistakes of one label."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.confusion: collections.Counter[tuple[int, int]] = collections.Counter()
        """Rows by true class and predicted class."""
        self.calibration = np.zeros((3, _CALIBRATION_BINS))
        """For each range of predictions: how many there are, their sum, and the sum of what was so."""
        self.by_score = np.zeros(1)
        """The false and the true rows by their score, for a boolean or, over all its classes, a set."""
        self.residuals = np.empty(0)
        """Those of the first rows."""
        self.mistakes: list[Mistake] = []

    def add(self, outcomes: Outcomes, describe: Describe) -> None:
        truth, predicted, score, task = outcomes.truth, outcomes.predicted, outcomes.score, self.target.task
        if task == "number":
            self._add_residuals(predicted - truth)
            self._calibrate((predicted - self.target.mean) / self.target.std / _Z_RANGE + 0.5, predicted, truth)
            return self._note_mistakes(np.abs(predicted - truth), outcomes, describe)
        if task != "set":
            pairs, rows = np.unique((truth + 1).astype(np.int64) << 32 | predicted, return_counts=True)
            self.confusion.update(
                {
                    ((pair >> 32) - 1, pair & 0xFFFFFFFF): count
                    for pair, count in zip(pairs.tolist(), rows.tolist(), strict=True)
                }
            )
        if task == "category":
            self._calibrate(score, score, truth == predicted)
            return self._note_mistakes(score * (truth != predicted), outcomes, describe)
        self._calibrate(score.ravel(), score.ravel(), truth.ravel())
        weight = None if outcomes.weight is None else np.repeat(outcomes.weight, self.target.width)
        self.by_score = self.by_score + ranking.binned(score.ravel(), truth.ravel(), weight, **CURVE_BINS)
        sizes = np.where(truth, 1 - score, score) * (truth != predicted)
        self._note_mistakes(sizes.reshape(len(sizes), -1).max(1), outcomes, describe)

    def merge(self, other: "Details") -> None:
        self.confusion.update(other.confusion)
        self.calibration += other.calibration
        self.by_score = self.by_score + other.by_score
        self._add_residuals(other.residuals)
        self._keep_worst(other.mistakes)

    def _add_residuals(self, residuals: np.ndarray) -> None:
        self.residuals = np.concatenate([self.residuals, residuals[: _RESIDUALS - len(self.residuals)]])

    def _calibrate(self, places: np.ndarray, predicted: np.ndarray, truth: np.ndarray) -> None:
        """`places` go from 0 to 1."""
        bins = (places * _CALIBRATION_BINS).clip(0, _CALIBRATION_BINS - 1).astype(np.intp)
        self.calibration += [np.bincount(bins, values, _CALIBRATION_BINS) for values in (None, predicted, truth)]

    def _note_mistakes(self, sizes: np.ndarray, outcomes: Outcomes, describe: Describe) -> None:
        least = self.mistakes[-1].size if len(self.mistakes) == _MISTAKES else 0
        rows = np.flatnonzero(sizes > least)
        rows = rows[np.argsort(-sizes[rows], kind="stable")[:_MISTAKES]]
        mistakes = []
        for row, about in zip(rows.tolist(), describe(rows), strict=True):
            unseen = [] if outcomes.unseen is None else outcomes.unseen[row].as_py()
            true, predicted = self._shown(outcomes.truth[row], unseen), self._shown(outcomes.predicted[row], [])
            mistakes.append(Mistake(float(sizes[row]), true, predicted, about))
        self._keep_worst(mistakes)

    def _keep_worst(self, mistakes: list[Mistake]) -> None:
        self.mistakes = sorted([*self.mistakes, *mistakes], key=lambda mistake: -mistake.size)[:_MISTAKES]

    def _shown(self, value: np.ndarray, unseen: list[str]) -> str:
        classes = self.target.classes
        if self.target.task == "number":
            return f"{value:,.6g}"
        if self.target.task == "set":
            return listed([*(classes[index] for index in np.flatnonzero(value)), *unseen]) or "(none)"
        return unseen[0] if value == UNSEEN else classes[int(value)]
