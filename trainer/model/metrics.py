"""Metrics for each kind of label, added up batch by batch in memory that does not grow with the rows."""

import abc
import collections
from typing import NamedTuple

import numpy as np

from recordmill_core.folder.tensors import Target

Metrics = dict[str, dict[str, dict[str, float]]]  # By split, label and name.
_RARE_SHARE = 0.1
_EVIDENCE = 20  # With this many true rows, a class's own best threshold counts for half against the common one.
_RESIDUALS = 20_000


class ClassResult(NamedTuple):
    """How well one class is predicted."""

    name: str
    rows: int
    precision: float
    recall: float
    f1: float


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.asarray(top / np.maximum(bottom, 1e-12))


class Scorer(abc.ABC):
    """Adds up one label's metrics, batch by batch."""

    def __init__(self, target: Target) -> None:
        self.target, self.rows, self._loss = target, 0, 0.0
        self.thresholds: list[float] = []
        """On logits, for labels whose classes are each chosen or not."""

    def add(self, truth: np.ndarray, outputs: np.ndarray, losses: np.ndarray) -> None:
        self.rows += len(truth)
        self._loss += float(losses.sum(dtype=np.float64))
        self._add(truth, outputs)

    @property
    def loss(self) -> float:
        return self._loss / self.rows

    def metrics(self) -> dict[str, float]:
        """Returns the metrics that have a value. JSON has no word for one that is infinite."""
        metrics = self._metrics() | {"loss": self.loss}
        return {name: float(value) for name, value in metrics.items() if np.isfinite(value)}

    def best_thresholds(self) -> list[float]:
        return []

    @abc.abstractmethod
    def _add(self, truth: np.ndarray, outputs: np.ndarray) -> None: ...

    @abc.abstractmethod
    def _metrics(self) -> dict[str, float]: ...


class NumberScorer(Scorer):
    """Scores a number label in its own unit."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._sums = np.zeros(4)
        self.residuals = np.empty(0)
        """Those of the first rows."""

    def _add(self, truth: np.ndarray, outputs: np.ndarray) -> None:
        centred = truth.astype(np.float64) - self.target.mean
        errors = outputs[:, 0].astype(np.float64) * self.target.std - centred
        self._sums += [np.abs(errors).sum(), np.square(errors).sum(), centred.sum(), np.square(centred).sum()]
        self.residuals = np.concatenate([self.residuals, errors[: _RESIDUALS - len(self.residuals)]])

    def _metrics(self) -> dict[str, float]:
        absolute, squared, mean, square = self._sums / self.rows
        spread = square - mean**2
        return {"r2": 1 - squared / spread if spread > 1e-12 * square else 0, "rmse": np.sqrt(squared), "mae": absolute}


class ClassScorer(Scorer):
    """Scores a label that has classes."""

    @abc.abstractmethod
    def counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns, per class, the rows that are rightly chosen, chosen, and true."""

    def by_class(self) -> list[ClassResult]:
        right, chosen, true = self.counts()
        columns = (true, _ratio(right, chosen), _ratio(right, true), _ratio(2 * right, chosen + true))
        return [
            ClassResult(*row)
            for row in zip(self.target.classes[-len(true) :], *(column.tolist() for column in columns), strict=True)
        ]

    def _macro_f1(self) -> float:
        right, chosen, true = self.counts()
        return float(_ratio(2 * right, chosen + true).sum() / max(1, np.count_nonzero(chosen + true)))


class CategoryScorer(ClassScorer):
    """Scores a label with one class to a row."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.confusion: collections.Counter[tuple[int, int]] = collections.Counter()
        """Rows by true class and chosen class."""

    def _add(self, truth: np.ndarray, outputs: np.ndarray) -> None:
        self.confusion.update(zip(truth.tolist(), outputs.argmax(1).tolist(), strict=True))

    def counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        (true, chosen), rows = np.array(list(self.confusion)).T, np.array(list(self.confusion.values()))
        right, chosen, true = (
            np.bincount(classes, weights, self.target.width).astype(int)
            for classes, weights in ((true, rows * (true == chosen)), (chosen, rows), (true, rows))
        )
        return right, chosen, true

    def _metrics(self) -> dict[str, float]:
        return {"accuracy": self.counts()[0].sum() / self.rows, "macro_f1": self._macro_f1()}


class SetScorer(ClassScorer):
    """Keeps a histogram of each class's logits. Thresholds are among its edges, so counts at them are exact."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        half = 1 << 15 if target.width == 1 else 128
        self._edges = np.arange(-half, half + 1, dtype=np.float32) * np.float32((32 if target.width == 1 else 8) / half)
        self._histogram = np.zeros((2, target.width, len(self._edges) + 1), np.int64)
        self.thresholds = [0.0] * target.width

    def _add(self, truth: np.ndarray, outputs: np.ndarray) -> None:
        sides, bins = truth.reshape(outputs.shape).astype(np.intp), np.searchsorted(self._edges, outputs, "right")
        np.add.at(self._histogram, (sides, np.arange(self.target.width), bins), 1)

    def _curves(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns `counts` for a threshold at every edge."""
        wrong, right = self._histogram[:, :, ::-1].cumsum(2)[:, :, ::-1]
        return right[:, 1:], (right + wrong)[:, 1:], right[:, :1]

    def counts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        right, chosen, true = self._curves()
        at = np.arange(self.target.width), np.searchsorted(self._edges, np.array(self.thresholds, np.float32))
        return right[at], chosen[at], true[:, 0]

    def _best_edge(self, f1: np.ndarray) -> np.ndarray:
        """Returns, for each curve, the middle of the thresholds that do about as well as its best."""
        is_good = f1 >= 0.98 * f1.max(-1, keepdims=True)
        return np.asarray((is_good * self._edges).sum(-1) / is_good.sum(-1))

    def best_thresholds(self) -> list[float]:
        right, chosen, true = self._curves()
        common = self._best_edge(_ratio(2 * right.sum(0), (chosen + true).sum(0))) if true.any() else 0
        trust = true[:, 0] / (true[:, 0] + _EVIDENCE)
        best = common + trust * (self._best_edge(_ratio(2 * right, chosen + true)) - common)
        return list(self._edges.take(np.searchsorted(self._edges, best), mode="clip").tolist())

    def _metrics(self) -> dict[str, float]:
        right, chosen, true = (by_class.sum() for by_class in self.counts())
        return {
            "micro_f1": float(_ratio(2 * right, chosen + true)),
            "macro_f1": self._macro_f1(),
            "precision": float(_ratio(right, chosen)),
            "recall": float(_ratio(right, true)),
        }


class BooleanScorer(SetScorer):
    """Scores yes or no, as a set of one class."""

    def best_thresholds(self) -> list[float]:
        """An even chance gives the best accuracy. Only where true is rare does that find too few of them."""
        return super().best_thresholds() if self.target.counts[1] < _RARE_SHARE * sum(self.target.counts) else [0.0]

    @property
    def confusion(self) -> dict[tuple[int, int], int]:
        right, chosen, true = (int(by_class[0]) for by_class in self.counts())
        return {(1, 1): right, (1, 0): true - right, (0, 1): chosen - right, (0, 0): self.rows - true - chosen + right}

    def _metrics(self) -> dict[str, float]:
        (result,), (false, true) = self.by_class(), self._histogram[:, 0].astype(np.float64)
        metrics = {"accuracy": (self.confusion[0, 0] + self.confusion[1, 1]) / self.rows}
        if false.any() and true.any():
            metrics["auc"] = (true * (false.cumsum() - false / 2)).sum() / (true.sum() * false.sum())
            precisions = _ratio(true[::-1].cumsum(), (true + false)[::-1].cumsum())
            metrics["average_precision"] = (precisions * true[::-1]).sum() / true.sum()
        return metrics | {"f1": result.f1, "precision": result.precision, "recall": result.recall}


SCORERS: dict[str, type[Scorer]] = {
    "number": NumberScorer,
    "category": CategoryScorer,
    "set": SetScorer,
    "boolean": BooleanScorer,
}
