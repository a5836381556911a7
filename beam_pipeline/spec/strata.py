"""`split.stratify`: deals each class's rows to the splits in their shares.

Of a small table, the job first takes a census: the class and the hash of every row. Each class is then cut at the
hashes that give each split its count. A large table is read once, and each task deals its own rows out evenly.
"""

import collections
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from beam_pipeline.spec.splits import Split, assign_by_hash, in_hash_order
from recordmill_core import arrays
from recordmill_core.hashing import hash_strings, mix

CENSUS_ROWS = 100_000
# Its multiples spread evenly over the range of a hash, however many there are.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Census(NamedTuple):
    """For each of some rows, its class and its own hash."""

    classes: np.ndarray
    hashes: np.ndarray


class Cuts(NamedTuple):
    """For each class, in order, the lowest hash in each split but the first."""

    classes: np.ndarray
    hashes: np.ndarray


def classes_of(values: pa.Array) -> np.ndarray:
    """Returns a number that stands for each row's class. Missing values are a class of their own."""
    return hash_strings(values.cast(pa.string()).fill_null(""))


def cuts_of(censuses: Iterable[Census], split: Split) -> Cuts:
    """Gives each split its share of each class, rounded up or down. Every class has a row in `train`."""
    empty = Census(np.empty(0, np.uint64), np.empty(0, np.uint64))
    classes, hashes = map(np.concatenate, zip(empty, *censuses, strict=True))
    hashes = split.seeded(hashes)
    hashes = np.append(hashes[np.lexsort((hashes, classes))], np.uint64(2**64 - 1))
    distinct, sizes = np.unique(classes, return_counts=True)
    # Each class rounds from another point, or many small ones would all leave the same split short.
    rounding = (np.arange(len(sizes), dtype=np.uint64) * _GOLDEN / 2.0**64 + 0.5) % 1
    shares = np.cumsum(list(in_hash_order(split.shares).values()))[:-1]
    counts = np.clip((sizes[:, None] * shares + rounding[:, None]).astype(int), 1, None)
    places = arrays.offsets_of(sizes)[:-1, None] + counts
    return Cuts(distinct, hashes[np.where(counts < sizes[:, None], places, -1)])


class Dealer:
    """Assigns one task's rows: by the `cuts`, if there was a census."""

    def __init__(self, split: Split, cuts: Cuts | None, task_name: str) -> None:
        self._split, self._cuts = split, cuts
        self._salt = split.seeded(hash_strings(pa.array([task_name])))
        self._dealt: collections.Counter[int] = collections.Counter()

    def assign(self, rows: Census) -> np.ndarray:
        """Returns each row's index among the split's names."""
        shares: Mapping[str, float] = self._split.shares
        if self._cuts is None or not len(self._cuts.classes):
            return assign_by_hash(mix(rows.classes ^ self._salt) + self._turns(rows.classes) * _GOLDEN, shares)
        cuts = self._cuts.hashes.take(np.searchsorted(self._cuts.classes, rows.classes), 0, mode="clip")
        places = (self._split.seeded(rows.hashes)[:, None] >= cuts).sum(1)
        return np.array([list(shares).index(name) for name in in_hash_order(shares)])[places]

    def _turns(self, classes: np.ndarray) -> np.ndarray:
        """Returns how many rows of its class came before each row."""
        distinct, counts = np.unique(classes, return_counts=True)
        before = np.array([self._dealt[known] for known in distinct.tolist()])
        self._dealt.update(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
        turns = np.empty(len(classes), np.uint64)
        turns[np.argsort(classes, kind="stable")] = np.repeat(before, counts) + arrays.ranks(counts)
        return turns
