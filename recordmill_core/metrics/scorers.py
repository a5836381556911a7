"""Metrics for each kind of label. Each is a function of sums over the rows, so batches, tasks and slices add up."""

import abc
from typing import ClassVar, NamedTuple

import numpy as np

from recordmill_core import arrays
from recordmill_core.folder.tensors import Target
from recordmill_core.metrics import ranking
from recordmill_core.metrics.outcomes import UNSEEN, Outcomes, ratio

Metrics = dict[str, dict[str, dict[str, float]]]  # By split, label and name.
_COMMON_SUMS = 3  # The weight of the rows, and of those with a known loss; their loss.
_COARSE_BINS = {"largest": 16, "steps": 32}


class ClassResult(NamedTuple):
    """How well one class is predicted."""

    name: str
    rows: int
    precision: float
    recall: float
    f1: float


class Scorer(abc.ABC):
    """Adds up one label's metrics."""

    MAIN: ClassVar[tuple[str, ...]]
    """The first of these that has a value speaks for the label. More is better."""

    def __init__(self, target: Target) -> None:
        self.target, self.rows, self.is_weighted = target, 0, False
        self.sums = np.zeros(1)  # Adding the first rows gives it its length.
        self.unseen: set[str] = set()
        """The true classes that the model does not have."""

    def add(self, outcomes: Outcomes) -> None:
        self.rows += len(outcomes.truth)
        self.is_weighted |= outcomes.weight is not None
        self.sums = self.sums + self.sums_of(outcomes)
        if outcomes.unseen is not None:
            self.unseen.update(outcomes.unseen.flatten().unique().to_pylist())

    def merge(self, other: "Scorer") -> None:
        self.rows, self.sums, self.unseen = self.rows + other.rows, self.sums + other.sums, self.unseen | other.unseen
        self.is_weighted |= other.is_weighted

    def sums_of(self, outcomes: Outcomes) -> np.ndarray:
        """Returns all that `metrics_of` needs to know of some rows."""
        is_known = ~np.isnan(outcomes.loss)
        common = map(outcomes.total, (np.ones_like(is_known), is_known, np.where(is_known, outcomes.loss, 0)))
        return np.concatenate([list(common), self._sums(outcomes)])

    def metrics(self) -> dict[str, float]:
        return self.metrics_of(self.sums)

    def metrics_of(self, sums: np.ndarray) -> dict[str, float]:
        """Returns the metrics that have a value. JSON has no word for one that is infinite."""
        if not sums[0]:
            return {}
        rows, with_loss, loss = sums[:_COMMON_SUMS]
        metrics = self._metrics(rows, sums[_COMMON_SUMS:]) | {"loss": loss / with_loss if with_loss else np.nan}
        return {name: float(value) for name, value in metrics.items() if np.isfinite(value)}

    def main_metric(self, metrics: dict[str, float]) -> str | None:
        return next((name for name in self.MAIN if name in metrics), None)

    def trials(self) -> dict[str, float]:
        """Returns, for each metric that is a share of rows, how many rows it is a share of."""
        return {}

    @abc.abstractmethod
    def _sums(self, outcomes: Outcomes) -> np.ndarray: ...

    @abc.abstractmethod
    def _metrics(self, rows: float, sums: np.ndarray) -> dict[str, float]: ...


class NumberScorer(Scorer):
    """Scores a number label in its own unit."""

    MAIN = ("r2",)

    def _sums(self, outcomes: Outcomes) -> np.ndarray:
        centred, errors = outcomes.truth - self.target.mean, outcomes.predicted - outcomes.truth
        return np.array(list(map(outcomes.total, (np.abs(errors), np.square(errors), centred, np.square(centred)))))

    def _metrics(self, rows: float, sums: np.ndarray) -> dict[str, float]:
        absolute, squared, mean, square = sums / rows
        spread = square - mean**2
        return {"r2": 1 - squared / spread if spread > 1e-12 * square else 0, "rmse": np.sqrt(squared), "mae": absolute}


class ClassScorer(Scorer):
    """Scores a label that has classes."""

    def _counts(self, sums: np.ndarray) -> np.ndarray:
        """Returns, per class, the rows that are rightly chosen, chosen, and true."""
        return sums[: 3 * self.target.width].reshape(3, -1)

    def by_class(self) -> list[ClassResult]:
        right, chosen, true = self._counts(self.sums[_COMMON_SUMS:])
        columns = (true.round().astype(int), ratio(right, chosen), ratio(right, true), ratio(2 * right, chosen + true))
        names = self.target.classes[-len(true) :]
        return [ClassResult(*row) for row in zip(names, *(column.tolist() for column in columns), strict=True)]

    def _macro_f1(self, sums: np.ndarray) -> float:
        """Averages over the classes that are true or chosen in some row."""
        right, chosen, true = self._counts(sums)
        return float(ratio(2 * right, chosen + true).sum() / max(1, np.count_nonzero(chosen + true) + len(self.unseen)))


class CategoryScorer(ClassScorer):
    """Scores a label with one class to a row."""

    MAIN = ("accuracy",)

    def _sums(self, outcomes: Outcomes) -> np.ndarray:
        truth, predicted = outcomes.truth, outcomes.predicted
        weight = np.ones(len(truth)) if outcomes.weight is None else outcomes.weight
        counted = [(predicted, truth == predicted), (predicted, slice(None)), (truth, truth != UNSEEN)]
        return np.concatenate([np.bincount(ids[rows], weight[rows], self.target.width) for ids, rows in counted])

    def _metrics(self, rows: float, sums: np.ndarray) -> dict[str, float]:
        return {"accuracy": self._counts(sums)[0].sum() / rows, "macro_f1": self._macro_f1(sums)}

    def trials(self) -> dict[str, float]:
        return {"accuracy": self.rows}


class SetScorer(ClassScorer):
    """Scores a label with any number of classes to a row."""

    MAIN = ("micro_f1",)

    def _sums(self, outcomes: Outcomes) -> np.ndarray:
        flags = (outcomes.truth & outcomes.predicted, outcomes.predicted, outcomes.truth)
        unseen = 0 if outcomes.unseen is None else outcomes.total(arrays.unnest(outcomes.unseen)[1])
        return np.concatenate([*map(outcomes.total, flags), [unseen]])

    def _metrics(self, rows: float, sums: np.ndarray) -> dict[str, float]:
        right, chosen, true = self._counts(sums).sum(1)
        true += sums[-1]
        return {
            "micro_f1": float(ratio(2 * right, chosen + true)),
            "macro_f1": self._macro_f1(sums),
            "precision": float(ratio(right, chosen)),
            "recall": float(ratio(right, true)),
        }


class BooleanScorer(ClassScorer):
    """Scores yes or no. Its sums give the areas under its curves closely, and its `Ranking` gives them exactly."""

    MAIN = ("auc", "accuracy")

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._ranking = ranking.Ranking()

    def add(self, outcomes: Outcomes) -> None:
        super().add(outcomes)
        self._ranking.add(outcomes.score, outcomes.truth, outcomes.weight)

    def merge(self, other: Scorer) -> None:
        assert isinstance(other, BooleanScorer)
        super().merge(other)
        self._ranking.merge(other._ranking)

    def _sums(self, outcomes: Outcomes) -> np.ndarray:
        flags = (outcomes.truth & outcomes.predicted, outcomes.predicted, outcomes.truth)
        bins = ranking.binned(outcomes.score, outcomes.truth, outcomes.weight, **_COARSE_BINS)
        return np.concatenate([list(map(outcomes.total, flags)), bins.ravel()])

    def metrics(self) -> dict[str, float]:
        exact = ranking.areas(self._ranking.counts()) if self.rows else {}
        return super().metrics() | {name: float(area) for name, area in exact.items()}

    def _metrics(self, rows: float, sums: np.ndarray) -> dict[str, float]:
        right, chosen, true = sums[:3]
        return {
            "accuracy": (rows - chosen - true + 2 * right) / rows,
            **ranking.areas(sums[3:].reshape(2, -1)),
            "f1": float(ratio(2 * right, chosen + true)),
            "precision": float(ratio(right, chosen)),
            "recall": float(ratio(right, true)),
        }

    def trials(self) -> dict[str, float]:
        _, chosen, true = self._counts(self.sums[_COMMON_SUMS:])[:, 0]
        return {"accuracy": self.rows, "precision": chosen, "recall": true}


_SCORERS: dict[str, type[Scorer]] = {
    "number": NumberScorer,
    "category": CategoryScorer,
    "set": SetScorer,
    "boolean": BooleanScorer,
}


def scorer_for(target: Target, *outcomes: Outcomes) -> Scorer:
    """Returns the scorer for a kind of label, with any outcomes added."""
    scorer = _SCORERS[target.task](target)
    for some in outcomes:
        scorer.add(some)
    return scorer
