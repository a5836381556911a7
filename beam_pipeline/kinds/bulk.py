"""Finds the bulk of a column: the values that are left without those far from all the rest, such as one 1e10."""

from typing import NamedTuple, Self

import numpy as np

_FENCE = 100  # In spreads from the centre.
_SWAMPED = 10  # Outliers swamp a column when they make its standard deviation this many times the bulk's.
_TRIMMED_SHARE, _FEWEST_TO_TRIM = 0.001, 100


class Bulk(NamedTuple):
    """Of numbers or, position by position, of vectors."""

    centre: np.ndarray
    spread: np.ndarray
    """The median distance from the centre, among the values that are not at it."""
    is_inside: np.ndarray
    """Marks the values that belong to the bulk."""
    values: np.ndarray
    """The values, with the centre in place of the others."""

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        """Takes at least one value. A repeated one counts for less, so that a filler such as -999 is not the bulk."""
        ordered = np.sort(values, 0)
        places = np.arange(len(values)).reshape(-1, *[1] * (values.ndim - 1))
        repeats = places - np.maximum.accumulate(np.where(ordered != np.roll(ordered, 1, 0), places, 0))
        weights = np.sqrt(repeats + 1) - np.sqrt(repeats)  # So n equal values weigh as much as √n different ones.
        centre = _weighted_median(ordered, weights)
        distances = np.abs(ordered - centre)
        spread = _weighted_median(distances, weights * (distances > 0))
        is_inside = np.abs(values - centre) <= _FENCE * spread
        return cls(centre, spread, is_inside, np.where(is_inside, values, centre))


def _weighted_median(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    order = np.argsort(values, 0)
    totals = np.take_along_axis(weights, order, 0).cumsum(0)
    middle = (totals >= totals[-1] / 2).argmax(0, keepdims=True)
    return np.asarray(np.take_along_axis(values, np.take_along_axis(order, middle, 0), 0)[0])


def is_swamped(std: np.ndarray | float, bulk_std: np.ndarray | float) -> bool:
    """Tells whether scaling by the standard deviation would squeeze the bulk, at any position, into a point."""
    return bool(np.any((std > _SWAMPED * bulk_std) & (bulk_std > 0)))


def trimmed(values: np.ndarray) -> np.ndarray:
    """Draws in the few most extreme values: a model learns too little from those to be trusted there."""
    if len(values) < _FEWEST_TO_TRIM:
        return values
    low = np.quantile(values, _TRIMMED_SHARE, 0, method="higher")
    return np.asarray(values.clip(low, np.quantile(values, 1 - _TRIMMED_SHARE, 0, method="lower")))
