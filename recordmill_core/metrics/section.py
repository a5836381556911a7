"""Lays out what section.html shows of one label."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recordmill_core.folder.page import Chart
from recordmill_core.metrics.details import Details
from recordmill_core.metrics.outcomes import UNSEEN, ratio, sigmoid
from recordmill_core.metrics.scorers import ClassResult, ClassScorer, Scorer

_MATRIX_CLASSES, _CONFUSIONS, _CLASSES, _RESIDUAL_BINS = 15, 25, 2000, 15
_FEWEST_IN_BIN = 5


def described_thresholds(thresholds: Sequence[float]) -> str:
    """Says from what probability a class is chosen, given the logits that a model folder holds."""
    low, high = (f"{sigmoid(end(thresholds or [0.0])):.3g}" for end in (min, max))
    return f"threshold {low}" if low == high else f"thresholds {low} to {high}"


@dataclass(frozen=True)
class Section:
    """One label's part of a report."""

    scorer: Scorer
    details: Details
    thresholds: Sequence[float]

    @property
    def classes(self) -> list[ClassResult]:
        """The weakest first."""
        results = self.scorer.by_class() if isinstance(self.scorer, ClassScorer) else []
        return sorted(results, key=lambda result: (not result.rows, result.f1))[:_CLASSES]

    @property
    def class_thresholds(self) -> dict[str, float]:
        """For a set, the probability from which each class is chosen."""
        target = self.scorer.target
        return (
            dict(zip(target.classes, sigmoid(np.array(self.thresholds)), strict=False)) if target.task == "set" else {}
        )

    def _name(self, class_id: int) -> str:
        return "(a new class)" if class_id == UNSEEN else self.scorer.target.classes[class_id]

    @property
    def matrix(self) -> dict[str, list[int]]:
        """For each true class, the rows by predicted class, where there are few."""
        confusion, ids = self.details.confusion, range(len(self.scorer.target.classes))
        if not confusion or len(ids) > _MATRIX_CLASSES:
            return {}
        true_ids = [*ids, UNSEEN] if self.scorer.unseen else ids
        return {self._name(true): [confusion[true, predicted] for predicted in ids] for true in true_ids}

    @property
    def confusions(self) -> list[tuple[str, str, int]]:
        wrong = [(pair, rows) for pair, rows in self.details.confusion.most_common() if pair[0] != pair[1]]
        return [(self._name(true), self._name(predicted), rows) for (true, predicted), rows in wrong[:_CONFUSIONS]]

    @property
    def residuals(self) -> list[tuple[float, float, int, float]]:
        """Ranges, each with its rows and their share of the fullest's."""
        if not len(residuals := self.details.residuals[np.isfinite(self.details.residuals)]):
            return []
        counts, edges = np.histogram(residuals, _RESIDUAL_BINS)
        return list(zip(edges, edges[1:], counts.tolist(), counts / counts.max(), strict=False))

    @property
    def precision_recall(self) -> Chart | None:
        if self.details.by_score.ndim == 1 or not self.details.by_score[1].any():
            return None
        false, true = self.details.by_score[:, self.details.by_score.any(0)][:, ::-1].cumsum(1)
        precisions, metrics = ratio(true, true + false), self.scorer.metrics()
        curve = [(0, precisions[0]), *zip(true / true[-1], precisions, strict=True)]
        mark = {described_thresholds(self.thresholds): (metrics["recall"], metrics["precision"])}
        return Chart("recall", "precision", {"": curve}, marks=mark, x_range=(0, 1), y_range=(0, 1))

    @property
    def calibration(self) -> Chart | None:
        counts, predicted, actual = self.details.calibration[:, self.details.calibration[0] >= _FEWEST_IN_BIN]
        if not len(counts):
            return None
        points = list(zip(predicted / counts, actual / counts, strict=True))
        if self.scorer.target.task == "number":
            titles, ends = ("mean prediction", "mean truth"), (float(np.min(points)), float(np.max(points)))
        else:
            titles, ends = ("predicted probability", "share that was so"), (0, 1)
        return Chart(*titles, {"": points}, x_range=ends, y_range=ends, has_diagonal=True)
