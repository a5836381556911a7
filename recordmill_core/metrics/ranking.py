"""How well scores put true rows above false ones, in memory that does not grow with the rows."""

import numpy as np

from recordmill_core.metrics.outcomes import logit, ratio, sigmoid

_EXACT_SCORES = 50_000
_LARGEST_LOGIT, _STEPS_PER_LOGIT = 32, 1024


def binned(scores: np.ndarray, truth: np.ndarray, weight: np.ndarray | None, largest: int, steps: int) -> np.ndarray:
    """Counts false rows, then true ones, in `steps` bins for each unit of logit from -`largest` to `largest`."""
    count = 2 * largest * steps + 1
    bins = np.floor((logit(scores, largest) + largest) * steps).astype(np.intp)
    return np.bincount(bins + count * truth, weight, minlength=2 * count).reshape(2, count)


def areas(counts: np.ndarray) -> dict[str, float]:
    """Takes the false and the true rows at each score, lowest first. The areas need some of both."""
    false, true = counts.astype(np.float64)
    if not false.any() or not true.any():
        return {}
    precisions = ratio(true[::-1].cumsum(), (true + false)[::-1].cumsum())
    return {
        "auc": (true * (false.cumsum() - false / 2)).sum() / (true.sum() * false.sum()),
        "average_precision": (precisions * true[::-1]).sum() / true.sum(),
    }


class Ranking:
    """Rows by score and side. Beyond 50,000 distinct scores, those within a thousandth in their logit count as tied."""

    def __init__(self) -> None:
        self._parts: list[tuple[np.ndarray, np.ndarray]] = []
        """Each has some scores, and the false and the true rows at each."""
        self._waiting, self._is_rounded = 0, False

    def add(self, scores: np.ndarray, truth: np.ndarray, weight: np.ndarray | None = None) -> None:
        sides = np.stack([~truth, truth])
        self._extend([(scores, sides if weight is None else sides * weight)])

    def merge(self, other: "Ranking") -> None:
        self._is_rounded |= other._is_rounded
        self._extend(other._parts)

    def _extend(self, parts: list[tuple[np.ndarray, np.ndarray]]) -> None:
        self._parts += parts
        self._waiting += sum(len(scores) for scores, _ in parts)
        if self._waiting > _EXACT_SCORES:
            self.counts()

    def counts(self) -> np.ndarray:
        """Returns the false and the true rows at each distinct score, lowest first."""
        scores, counts = (np.concatenate(pieces, axis=-1) for pieces in zip(*self._parts, strict=True))
        if not self._is_rounded:
            distinct, which = np.unique(scores, return_inverse=True)
            self._is_rounded = len(distinct) > _EXACT_SCORES
        if self._is_rounded:
            steps, which = np.unique(np.round(logit(scores, _LARGEST_LOGIT) * _STEPS_PER_LOGIT), return_inverse=True)
            distinct = sigmoid(steps / _STEPS_PER_LOGIT)
        counts = np.stack([np.bincount(which, side) for side in counts])
        self._parts, self._waiting = [(distinct, counts)], 0
        return counts
