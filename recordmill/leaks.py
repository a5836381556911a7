"""Finds the columns of a sample that give the label away, and so would make a model that is useless on new rows."""

import numpy as np
import pyarrow as pa

from recordmill_core import arrays

_FEWEST_ROWS, _ROWS_PER_GROUP = 20, 10
_PURE, _CHANCE = 0.99, 1e-9


def why_leaks(feature: pa.Array, label: pa.Array) -> str:
    """Takes both as their kinds read them. Returns what gives the label away, or nothing."""
    if arrays.is_list(label.type) or len(truth := label.drop_null()) < _FEWEST_ROWS:
        return ""
    given = feature.filter(label.is_valid())
    if not arrays.is_list(given.type) and (_is_in_line(given, truth) or _settles(given, truth)):
        return "it gives"
    is_gap = arrays.unnest(given)[1] == 0 if arrays.is_list(given.type) else arrays.nulls(given)
    return "its gaps give" if _gaps_tell(is_gap, truth) else ""


def _codes(values: pa.Array) -> np.ndarray:
    return arrays.numpy(values.dictionary_encode("encode").indices).astype(np.int64)


def _is_in_line(given: pa.Array, truth: pa.Array) -> bool:
    if not pa.types.is_floating(given.type) or not pa.types.is_floating(truth.type):
        return False
    pairs = np.stack([arrays.numpy(given), arrays.numpy(truth)])[:, arrays.mask(given.is_valid())]
    return bool(pairs.shape[1] >= _FEWEST_ROWS and pairs.std(1).all() and abs(np.corrcoef(pairs)[0, 1]) > 0.9999)


def _settles(given: pa.Array, truth: pa.Array) -> bool:
    """Tells whether each value has one class, in more rows than its rarity explains."""
    groups, classes = _codes(given), _codes(truth)
    distinct = len(np.unique(groups))
    is_pure = len(np.unique(groups * len(groups) + classes)) == distinct
    return bool(classes.any() and distinct <= len(groups) / _ROWS_PER_GROUP and is_pure)


def _gaps_tell(is_gap: np.ndarray, truth: pa.Array) -> bool:
    """A column that is filled in only once the outcome is known is there, or not, for some classes alone."""
    if min(is_gap.sum(), (~is_gap).sum()) < _FEWEST_ROWS // 2:
        return False
    classes = _codes(truth)
    sizes = np.bincount(classes)
    if len(sizes) > len(classes) / _ROWS_PER_GROUP and pa.types.is_floating(truth.type):
        amounts = arrays.numpy(truth)
        return bool(amounts[is_gap].max() < amounts[~is_gap].min() or amounts[~is_gap].max() < amounts[is_gap].min())
    if len(sizes) > len(classes) / _ROWS_PER_GROUP:
        return False
    for side in (is_gap, ~is_gap):
        counts = np.bincount(classes[side], minlength=len(sizes))
        is_own = counts >= sizes / 2  # The classes that are mostly on this side.
        chance = (sizes[is_own].sum() / len(classes)) ** side.sum()
        if side.mean() <= 0.5 and counts[is_own].sum() >= _PURE * side.sum() and chance < _CHANCE:
            return True
    return False
