"""95% intervals for metrics, from one pass over the rows."""

import numpy as np

from recordmill_core.metrics.scorers import Scorer

GROUPS = 128
"""Rows are dealt at random into this many groups, and it is the groups that the bootstrap draws."""
_DRAWS = 1000
_Z = 1.959964


def _wilson(share: float, trials: float) -> list[float]:
    """Unlike a bootstrap, it stays wide where a few rows are all right or all wrong."""
    if not trials:
        return [0.0, 1.0]
    centre, half = share + _Z**2 / (2 * trials), _Z * np.sqrt(share * (1 - share) / trials + (_Z / (2 * trials)) ** 2)
    return [(centre + sign * half) / (1 + _Z**2 / trials) for sign in (-1, 1)]


def intervals(scorer: Scorer, sums_by_group: np.ndarray) -> dict[str, list[float]]:
    """Returns the low and the high end for each of the scorer's metrics. The groups' sums add up to the scorer's."""
    metrics, trials = scorer.metrics(), {} if scorer.is_weighted else scorer.trials()
    groups = sums_by_group[sums_by_group[:, 0] > 0]
    weights = np.random.default_rng(0).multinomial(len(groups), np.full(len(groups), 1 / len(groups)), _DRAWS)
    drawn = [scorer.metrics_of(weight @ groups) for weight in weights.astype(np.float64)]
    from_sums, found = scorer.metrics_of(scorer.sums), {}
    for name, value in metrics.items():
        if name in trials:
            low, high = _wilson(value, trials[name])
        else:
            values = [draw[name] for draw in drawn if name in draw]
            low, high = np.quantile(values, [0.025, 0.975]) + value - from_sums[name]
        most = np.inf if name in ("rmse", "mae", "loss") else 1
        least = -np.inf if name == "r2" else 0
        found[name] = [float(np.clip(low, least, value)), float(np.clip(high, value, max(most, value)))]
    return found
