"""The one test behind every finding: whether a share of the new rows differs from that of the training rows."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

_FALSE_ALARMS = 0.01
# A change of less than the first, plus the second times the share's smaller side, is no finding in any number of rows.
_LEAST_CHANGE, _LEAST_RELATIVE_CHANGE = 0.01, 0.1


class Share(NamedTuple):
    """A share of some rows; or an array of shares, each of the same rows."""

    value: Any
    rows: float

    def __str__(self) -> str:
        is_near_end = 0 < self.value < 0.095 or 0.905 < self.value < 1
        return f"{min(max(self.value, 0.001), 0.999):.1%}" if is_near_end else f"{self.value:.0%}"


def _divergence(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    one, other = one.clip(1e-12, 1 - 1e-12), other.clip(1e-12, 1 - 1e-12)
    return np.asarray(one * np.log(one / other) + (1 - one) * np.log((1 - one) / (1 - other)))


def as_common(share: Share) -> Any:
    """Returns how many values could have as large a share: one that stands out was picked from among so many."""
    return 1 / np.maximum(share.value, 1 / share.rows)


@dataclass(frozen=True)
class Judge:
    """Tests shares, so strictly that sound rows seldom raise an alarm in any of a table's many tests."""

    tests: int

    def change(self, new: Share, old: Share, among: Any = 1, is_total: bool = False) -> Any:
        """Returns how far the share has risen, or fallen below 0; and 0 where that is small, or could be chance.

        Args:
            new: Of the new rows.
            old: Of the training rows.
            among: How many shares this one was picked from.
            is_total: Whether a change of any size counts, as it does where a column has lost all its values.
        """
        if not new.rows or not old.rows:
            return np.zeros_like(new.value)
        before, change = np.asarray(old.value, float), np.asarray(new.value - old.value, float)
        tolerated = 0 if is_total else _LEAST_CHANGE + _LEAST_RELATIVE_CHANGE * np.minimum(before, 1 - before)
        after = before + np.sign(change) * np.maximum(0, np.abs(change) - tolerated)
        # Rows come in bursts of like ones, so a great many say little more than as many as training had.
        rows = min(new.rows, old.rows)
        pooled = (rows * after + old.rows * before) / (rows + old.rows)
        # Two samples of one population lie this far apart with a chance of at most about exp(-evidence).
        evidence = rows * _divergence(after, pooled) + old.rows * _divergence(before, pooled)
        return change * (evidence > np.log(self.tests * among / _FALSE_ALARMS))
