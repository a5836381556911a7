"""Dates written as a count since 1970, whose unit shows only in its size. A missing count is NaN."""

import numpy as np
import pyarrow as pa

from beam_pipeline.parsing.dates import INSTANT

# Each with its length in microseconds.
UNITS = {"s": 1e6, "ms": 1e3, "us": 1.0, "ns": 1e-3}
# In seconds since 1970. A count from the first to the second is in one unit, or within seven weeks of 1970 in the next.
_YEAR_1973, _YEAR_2100, _YEAR_9999 = 1e8, 4_102_444_800, 253_402_300_800
_YEAR_2400 = 13_569_465_600
_FIVE_YEARS = 5 * 365 * 86_400


def _seconds(counts: np.ndarray, unit: str) -> np.ndarray:
    """Returns how far from 1970 each count lies, either way."""
    return np.abs(counts) * (UNITS[unit] / 1e6)


def usual_unit(counts: np.ndarray) -> str | None:
    """Returns the unit that puts the middle count from three to some four hundred years from 1970."""
    middle = np.median(np.abs(counts))
    return next((unit for unit in UNITS if _YEAR_1973 <= _seconds(middle, unit) < _YEAR_2400), None)


def instants(counts: np.ndarray, unit: str) -> pa.Array:
    """Returns the instants, with null for one past the year 9999."""
    usable = _seconds(counts, unit) < _YEAR_9999
    return pa.array(np.rint(np.where(usable, counts, 0) * UNITS[unit]).astype(np.int64), INSTANT, mask=~usable)


def in_any_unit(counts: np.ndarray, units: tuple[str, ...] = tuple(UNITS)) -> np.ndarray:
    """Marks the counts that are an ordinary date in one of the units."""
    marked = np.zeros(len(counts), bool)
    for unit in units:
        seconds = _seconds(counts, unit)
        marked |= (seconds >= _YEAR_1973) & (seconds <= _YEAR_2100)
    return marked


def in_coarser_unit(counts: np.ndarray, unit: str) -> np.ndarray:
    """Marks the counts that `unit` puts in 1970, but that are an ordinary date in a coarser unit, or as YYYYMMDD."""
    coarser = tuple(other for other in UNITS if UNITS[other] > UNITS[unit])
    return in_any_unit(counts, coarser) | ((counts >= 1900_01_01) & (counts <= 2099_12_31))


def around_1970(counts: np.ndarray, unit: str) -> np.ndarray:
    """Marks the counts that truly lie within five years of 1970. Zero is left out, as it often stands for no date."""
    return (_seconds(counts, unit) < _FIVE_YEARS) & (counts != 0) & ~in_coarser_unit(counts, unit)
