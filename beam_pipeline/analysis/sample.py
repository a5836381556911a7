"""A uniform sample of rows that adds up across tasks: those with the lowest hashes of their place."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from recordmill_core import arrays
from recordmill_core.hashing import mix

MOST_ROWS, _FEWEST_ROWS, _CELLS = 10_000, 2_000, 2_000_000
_RANK = "\0rank"


def sample_size(columns: int) -> int:
    """Returns some thousands of rows, fewer where they are wide."""
    return min(MOST_ROWS, max(_FEWEST_ROWS, _CELLS // max(1, columns)))


@dataclass
class Sample:
    """Some of the rows that it was offered."""

    _tables: list[pa.Table] = field(default_factory=list)
    _size: int = MOST_ROWS
    _bar: int = 2**64 - 1
    """No row with a higher rank can still get in."""

    def offer(
        self, rows: np.ndarray, row_hashes: np.ndarray, size: int, take: Callable[[np.ndarray], Mapping[str, pa.Array]]
    ) -> None:
        """Offers some rows of a block to a sample of `size`. `take` gives the columns of those that get in."""
        ranks = mix(row_hashes[rows])
        chosen = np.flatnonzero(ranks <= self._bar)
        if len(chosen := chosen[np.argsort(ranks[chosen])[:size]]):
            self._extend([pa.table({**take(rows[chosen]), _RANK: ranks[chosen]})], size)

    def add(self, other: "Sample") -> None:
        """Takes in another task's."""
        self._extend(other._tables, other._size)

    def _extend(self, tables: list[pa.Table], size: int) -> None:
        self._tables, self._size = self._tables + tables, min(self._size, size)
        if sum(map(len, self._tables)) >= 2 * self._size:
            self.compact()

    def compact(self) -> None:
        """Drops the rows that can no longer be in the sample."""
        if self._tables:
            table = pa.concat_tables(self._tables, promote_options="permissive")
            ranks = arrays.numpy(table[_RANK])
            order = np.argsort(ranks, kind="stable")[: self._size]
            self._tables = [table.take(order).combine_chunks()]
            self._bar = int(ranks[order[-1]]) if len(order) == self._size else self._bar

    def columns(self) -> dict[str, pa.Array]:
        """Returns the columns, in random order."""
        self.compact()
        return {
            name: arrays.whole(table[name]) for table in self._tables for name in table.schema.names if name != _RANK
        }
