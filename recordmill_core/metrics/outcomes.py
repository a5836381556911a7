"""What a model said of some rows, beside the truth."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

UNSEEN = -1
"""The id of a true class that the model does not have."""


class Outcomes(NamedTuple):
    """For one label, with a row in each array for each row of data.

    label      truth, predicted    score
    number     the number          unused
    boolean    true or false       the probability of true
    category   the class's id      the probability of the predicted class
    set        a flag per class    a probability per class
    """

    truth: np.ndarray
    predicted: np.ndarray
    score: np.ndarray
    loss: np.ndarray
    """NaN where it is not known."""
    unseen: pa.Array | None = None
    """For each row, a list of its true classes that the model does not have, if any row has one."""
    weight: np.ndarray | None = None
    """How much each row counts, where that is not 1."""

    def take(self, rows: np.ndarray) -> "Outcomes":
        unseen = None if self.unseen is None else self.unseen.take(rows)
        weight = None if self.weight is None else self.weight[rows]
        return Outcomes(self.truth[rows], self.predicted[rows], self.score[rows], self.loss[rows], unseen, weight)

    def total(self, values: np.ndarray) -> np.ndarray:
        """Returns the weighted sum, over the rows, of a number or a vector for each."""
        return np.asarray(values.sum(0, np.float64) if self.weight is None else self.weight.astype(np.float64) @ values)


def sigmoid(logits: np.ndarray | float) -> np.ndarray:
    """Returns the probabilities that logits stand for."""
    return np.asarray(np.exp(-np.logaddexp(0, -np.asarray(logits, np.float64))))


def logit(probabilities: np.ndarray, largest: float) -> np.ndarray:
    """Undoes `sigmoid`, up to a size."""
    exact = probabilities.astype(np.float64)
    with np.errstate(divide="ignore"):
        return np.asarray((np.log(exact) - np.log1p(-exact)).clip(-largest, largest))


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Divides counts, and gives 0 for 0 of 0."""
    return np.asarray(top / np.maximum(bottom, 1e-12))
