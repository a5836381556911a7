"""A uniform sample of rows that adds up across tasks: those with the lowest hashes of their place."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from beam_pipeline.kinds import Kind
from recordmill_core import arrays
from recordmill_core.hashing import mix

_MOST_ROWS, _FEWEST_ROWS, _CELLS = 10_000, 2_000, 2_000_000
_RANK = "\0rank"


@dataclass
class Sample:
    """Up to some thousands of rows, fewer where they are wide."""

    _tables: list[pa.Table] = field(default_factory=list)
    _bar: int = 2**64 - 1
    """No row with a higher rank can still get in."""

    def offer(self, values: pa.Table, kinds: Mapping[str, Kind], rows: np.ndarray, row_hashes: np.ndarray) -> None:
        """Offers some rows of a block, of which `values` holds the sampled fields."""
        ranks = mix(row_hashes[rows])
        chosen = np.flatnonzero(ranks <= self._bar)
        chosen = chosen[np.argsort(ranks[chosen])[: _size(values.num_columns)]]
        taken = zip(values.column_names, values.take(rows[chosen]).columns if values.num_columns else (), strict=True)
        columns = {name: kinds[name].sampled(arrays.whole(column)) for name, column in taken}
        self._extend([pa.table(columns | {_RANK: ranks[chosen]})])

    def add(self, other: "Sample") -> None:
        """Takes in another task's."""
        self._extend(other._tables)

    def _extend(self, tables: list[pa.Table]) -> None:
        self._tables += tables
        if self._tables and sum(map(len, self._tables)) >= 2 * _size(self._tables[0].num_columns - 1):
            self.compact()

    def compact(self) -> None:
        """Drops the rows that can no longer be in the sample."""
        if self._tables:
            table = pa.concat_tables(self._tables, promote_options="permissive")
            ranks, size = arrays.numpy(table[_RANK]), _size(table.num_columns - 1)
            order = np.argsort(ranks, kind="stable")[:size]
            self._tables = [table.take(order).combine_chunks()]
            self._bar = int(ranks[order[-1]]) if len(order) == size else self._bar

    def columns(self) -> dict[str, pa.Array]:
        """Returns the sampled fields' values, in random order."""
        self.compact()
        return {
            name: arrays.whole(table[name]) for table in self._tables for name in table.schema.names if name != _RANK
        }


def _size(columns: int) -> int:
    return min(_MOST_ROWS, max(_FEWEST_ROWS, _CELLS // max(1, columns)))
