"""Chooses the logit from which each class of a set, or a boolean's true, is predicted."""

import math
from collections.abc import Mapping

import numpy as np

from recordmill_core.errors import Error, suggest
from recordmill_core.folder.tensors import Target
from recordmill_core.folder.training import Training
from recordmill_core.metrics.outcomes import ratio

_RARE_SHARE = 0.1
_EVIDENCE = 20  # With this many true rows, a class's own best threshold counts for half against the common one.


def with_stated(
    thresholds: Mapping[str, list[float]], training: Training, targets: Mapping[str, Target]
) -> dict[str, list[float]]:
    """Returns the thresholds with those of `train.thresholds`, which are probabilities, in their place."""
    merged = dict(thresholds)
    for label, stated in training.thresholds.items():
        if label not in targets:
            continue
        classes = targets[label].classes[-targets[label].width :]
        by_class = stated if isinstance(stated, dict) else dict.fromkeys(classes, stated)
        for name in by_class.keys() - set(classes):
            raise Error(f"train.thresholds: {label!r} has no class {name!r}. {suggest(name, classes)}")
        chosen = zip(classes, merged.get(label) or [0.0] * len(classes), strict=True)
        merged[label] = [
            math.log(by_class[name] / (1 - by_class[name])) if name in by_class else own for name, own in chosen
        ]
    return merged


def is_searched(target: Target) -> bool:
    """An even chance gives a boolean the best accuracy. Only where true is rare does that find too few of them."""
    return target.task == "set" or (target.task == "boolean" and target.counts[1] < _RARE_SHARE * sum(target.counts))


class ThresholdSearch:
    """Keeps a histogram of each class's logits, and looks among its edges for the best F1."""

    def __init__(self, target: Target) -> None:
        half = 1 << 15 if target.width == 1 else 128
        self._edges = np.arange(-half, half + 1, dtype=np.float32) * np.float32((32 if target.width == 1 else 8) / half)
        self._histogram = np.zeros((2, target.width, len(self._edges) + 1))

    def add(self, truth: np.ndarray, logits: np.ndarray, weight: np.ndarray | None = None) -> None:
        sides, bins = truth.reshape(logits.shape).astype(np.intp), np.searchsorted(self._edges, logits, "right")
        np.add.at(
            self._histogram, (sides, np.arange(logits.shape[1]), bins), 1.0 if weight is None else weight[:, None]
        )

    def best(self) -> list[float]:
        wrong, right = self._histogram[:, :, ::-1].cumsum(2)[:, :, ::-1]
        right, chosen, true = right[:, 1:], (right + wrong)[:, 1:], right[:, :1]
        common = self._best_edge(ratio(2 * right.sum(0), (chosen + true).sum(0))) if true.any() else 0
        trust = true[:, 0] / (true[:, 0] + _EVIDENCE)
        best = common + trust * (self._best_edge(ratio(2 * right, chosen + true)) - common)
        return list(self._edges.take(np.searchsorted(self._edges, best), mode="clip").tolist())

    def _best_edge(self, f1: np.ndarray) -> np.ndarray:
        """Returns, for each curve, the middle of the thresholds that do about as well as its best."""
        is_good = f1 >= 0.98 * f1.max(-1, keepdims=True)
        return np.asarray((is_good * self._edges).sum(-1) / is_good.sum(-1))
