"""Types a block's cells, runs the steps, and finds the rows that cannot be used."""

import functools
import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.kinds.base import Coerced
from beam_pipeline.parsing.cells import is_written, single
from beam_pipeline.parsing.faults import Fault, Faults
from beam_pipeline.rows.layout import Layout
from beam_pipeline.rows.step_checks import as_in_training
from beam_pipeline.rows.steps import run_steps
from beam_pipeline.sources import sizes
from beam_pipeline.sources.base import FAULT, FILE, ORIGIN, File
from beam_pipeline.sources.frames import from_series
from recordmill_core import arrays
from recordmill_core.errors import Error, suggest
from recordmill_core.storage import Storage

_TYPED_BYTES = 32 << 20


def typed_blocks(
    blocks: Iterable[pa.Table], layout: Layout, files: Mapping[int, File], output_bytes: int = 0
) -> Iterator["TypedRows"]:
    """Yields the blocks' rows, typed and through the steps. `output_bytes` is what the caller will make of each."""
    for block in blocks:
        for rows in cut_to_size(block, layout, files, output_bytes):
            yield TypedRows(rows, layout, files).finish()


def cut_to_size(
    block: pa.Table, layout: Layout, files: Mapping[int, File], output_bytes: int = 0
) -> Iterator[pa.Table]:
    """Cuts a block whose rows will grow, as a path grows into an image."""
    added: np.ndarray | int = output_bytes
    for use in layout.uses:
        if use.source not in layout.derived:
            added = added + use.kind.added_bytes(arrays.whole(block[use.source]), _folders(block, files))
    return (block[rows] for rows in sizes.cuts(np.broadcast_to(added, len(block)), _TYPED_BYTES))


def _folders(block: pa.Table, files: Mapping[int, File]) -> Iterator[str]:
    for index in block[FILE].to_pylist():
        yield posixpath.dirname(files[index].path)


class TypedRows:
    """Every column keeps the block's length, and masks say which rows count.

    `files` are those that the block's rows come from, by their index.
    """

    def __init__(self, block: pa.Table, layout: Layout, files: Mapping[int, File]) -> None:
        self.block, self.files, self._layout = block, files, layout
        self.cells = dict(zip(block.schema.names, map(arrays.whole, block.columns), strict=True))
        self.good = ~arrays.mask(block[FAULT].is_valid())
        self.filtered = np.zeros(len(block), bool)
        self.faults: list[tuple[str, Fault]] = []
        """Each with its column. A row is in at most one."""
        self._coerced: dict[int, Coerced] = {}
        self._coerce(derived=False)

    def finish(self) -> "TypedRows":
        """Runs the steps, and then the checks that a step might have spared a row."""
        if self._layout.spec.steps:
            self.cells |= self.derive(self._layout.derived, *self.run_steps())
            self._coerce(derived=True)
        self._reject(after_steps=True)
        if self.decider is not None:
            missing = Fault(arrays.mask(self.decider.is_null()), "it decides the split, but is missing")
            self._add(self._layout.uses[-1].source, missing)
        return self

    def _coerce(self, derived: bool) -> None:
        for index, use in enumerate(self._layout.uses):
            if (use.source in self._layout.derived) == derived:
                self._coerced[index] = use.kind.coerce_beside(self.cells[use.source], _folders(self.block, self.files))
        self._reject(after_steps=False)

    def _reject(self, after_steps: bool) -> None:
        for index, coerced in self._coerced.items():
            use = self._layout.uses[index]
            for fault in coerced.faults:
                is_excused = self._layout.to_predict and (fault.is_read or use.field in self._layout.spec.labels)
                if fault.after_steps == after_steps and not is_excused:
                    self._add(use.source, fault)

    def _add(self, column: str, fault: Fault) -> None:
        if (rows := fault.rows & self.good).any():
            self.faults.append((column, fault._replace(rows=rows)))
            self.good &= ~rows

    def run_steps(self) -> tuple[np.ndarray, pd.DataFrame]:
        """Returns the rows that the steps keep, and what they made of them."""
        typed = {self._layout.uses[index].source: own.stored for index, own in reversed(self._coerced.items())}
        types = self._layout.spec.step_inputs
        columns = {
            name: typed[name] if name in typed else as_in_training(cells, types.get(name))
            for name, cells in self.cells.items()
            if name not in ORIGIN
        }
        given = np.flatnonzero(self.good)
        if len(given) < len(self.good):
            columns = {name: cells.take(given) for name, cells in columns.items()}
        fixed = [*typed, *(self._layout.derived & columns.keys())]
        kept, frame = run_steps(self._layout.spec.steps, self._layout.code, columns, fixed)
        self.filtered = self.good.copy()
        self.filtered[given[kept]] = False
        self.good &= ~self.filtered
        return given[kept], frame

    def derive(self, names: Collection[str], rows: np.ndarray, frame: pd.DataFrame) -> dict[str, pa.Array]:
        """Returns columns that the steps added, at the block's length."""
        if not len(rows):
            return dict.fromkeys(names, pa.nulls(len(self.good)))
        for name in names:
            if name not in frame.columns:
                raise Error(
                    f"{self._layout.spec.place_of_column(name)}: neither the source nor the steps give a column "
                    f"{name!r}. {suggest(name, map(str, frame.columns))}"
                )
        spread = arrays.spread(self.good)
        return {name: from_series(frame[name]).take(spread) for name in names}

    @property
    def decider(self) -> pa.Array | None:
        last = len(self._layout.uses) - 1
        return None if self._layout.uses[last].is_stored else self._coerced[last].values

    @property
    def has_faulty_label(self) -> np.ndarray:
        """Marks the rows in which a label is missing, cannot be read, or is not among its classes."""
        labels = [index for index, use in enumerate(self._layout.uses) if use.field in self._layout.spec.labels]
        faulty = [fault.rows for index in labels for fault in self._coerced[index].faults]
        return np.asarray(np.logical_or.reduce([np.zeros(len(self.good), bool), *faulty]))

    def fields(self) -> Iterator[tuple[str, pa.Array]]:
        """Yields the typed values of each feature and label."""
        for index, use in enumerate(self._layout.uses):
            if use.field is not None:
                yield use.field, self._coerced[index].values

    @functools.cached_property
    def stored(self) -> Mapping[str, tuple[pa.Array, Storage]]:
        """Where uses of a column disagree on what is missing, the value is stored, and the graph tells them apart."""
        stored = {}
        for name, indices in self._layout.groups.items():
            column, shared = self._layout.columns[name], [self._coerced[index].stored for index in indices]
            if column.kept and is_written(single(self.cells[column.source], Faults())):
                shared.reverse()  # Kept text is stored as it was written, and the graph spells it for the others.
            is_single = len(shared) == 1 or arrays.is_list(shared[0].type)
            stored[name] = (shared[0] if is_single else pc.coalesce(*shared), column)
        return stored
