"""How much a model leans on each feature: what it loses when that feature's values are shuffled among the rows."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from recordmill_core.metrics.scorers import Scorer

_MOST_ROWS, _FEWEST_ROWS, _ROWS_SCORED = 4000, 100, 150_000


def sample_rows(features: int) -> int:
    """Returns how many rows to shuffle, given that they are scored once for each feature."""
    return min(_MOST_ROWS, max(_FEWEST_ROWS, _ROWS_SCORED // features))


def importance(
    features: Iterable[str], rows: int, score: Callable[[str | None, np.ndarray], Mapping[str, Scorer]]
) -> dict[str, float]:
    """Returns the fall in each label's main metric, averaged over the labels; largest first.

    `score` scores the sample with one feature's rows, or none's, in the given order.
    """
    order = np.random.default_rng(0).permutation(rows)
    before = {}
    for label, scorer in score(None, order).items():
        if name := scorer.main_metric(metrics := scorer.metrics()):
            before[label] = name, metrics[name]
    falls = {}
    for feature in features if before else ():
        after = score(feature, order)
        falls[feature] = float(
            np.mean([value - after[label].metrics()[name] for label, (name, value) in before.items()])
        )
    return dict(sorted(falls.items(), key=lambda pair: -pair[1]))
