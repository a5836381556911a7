"""Types a block's cells, runs the steps, and finds the rows that cannot be used."""

import functools
import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.kinds.readers import TypedColumn
from beam_pipeline.parsing.cells import is_written, single
from beam_pipeline.parsing.faults import Fault, Faults
from beam_pipeline.rows import step_pool
from beam_pipeline.rows.layout import ColumnRequest, Layout
from beam_pipeline.rows.step_checks import as_in_training
from beam_pipeline.sources import mixed, sizes
from beam_pipeline.sources.base import FAULT, FILE, ORIGIN, File
from beam_pipeline.sources.frames import from_series
from recordmill_core import arrays
from recordmill_core.errors import Error, suggest
from recordmill_core.storage import Storage

_TYPED_BYTES = 32 << 20
_NEEDED = {
    "label": "the label is missing",
    "weight": "the weight is missing",
    "split": "it decides the split, but is missing",
}
Files = Mapping[int, File]
"""The files that a block's rows come from, by their index."""


def typed_blocks(
    blocks: Iterable[pa.Table], layout: Layout, files: Files, output_bytes: int = 0
) -> Iterator["TypedRows"]:
    """Yields the blocks' rows, typed and through the steps. `output_bytes` is what the caller will make of each."""
    for block in blocks:
        for smaller in cut_to_size(block, layout, files, output_bytes):
            yield TypedRows(smaller, layout, files).finish()


def cut_to_size(block: pa.Table, layout: Layout, files: Files, output_bytes: int = 0) -> Iterator[pa.Table]:
    """Cuts a block whose rows will grow, as a path grows into an image."""
    added: np.ndarray | int = output_bytes
    for request in layout.requests:
        if request.source not in layout.derived:
            for part in mixed.parts(arrays.whole(block[request.source])):
                added = added + request.kind.reader.added_bytes(part, _folders(block, files))
    return (block[rows] for rows in sizes.cuts(np.broadcast_to(added, len(block)), _TYPED_BYTES))


def _folders(block: pa.Table, files: Files) -> Iterator[str]:
    for index in block[FILE].to_pylist():
        yield posixpath.dirname(files[index].path)


class TypedRows:
    """A block whose columns have been read by their kinds. Each keeps its length; masks say which rows count."""

    def __init__(self, block: pa.Table, layout: Layout, files: Files) -> None:
        self.block, self.files, self._layout = block, files, layout
        self._given: dict[str, pa.Array] = {}
        self.cells: dict[str, pa.Array] = {}
        """Each column before it is typed. One whose cells differ in shape is text here."""
        self._take(dict(zip(block.schema.names, map(arrays.whole, block.columns), strict=True)))
        self.good = arrays.nulls(self.cells[FAULT]).copy()
        """Marks the rows that are neither rejected nor filtered."""
        self.filtered = np.zeros(len(block), bool)
        """Marks the rows that a step dropped."""
        self.faults: list[tuple[str, Fault]] = []
        """Each with its column. A row is in at most one."""
        self._typed: dict[ColumnRequest, TypedColumn] = {}
        self._read(request for request in layout.requests if request.source not in layout.derived)

    def finish(self) -> Self:
        """Runs the steps, and then the checks that a step might have spared a row."""
        layout = self._layout
        if layout.spec.steps:
            self._take(self.derived_columns(layout.derived, self.run_steps()))
            self._read(request for request in layout.requests if request.source in layout.derived)
        self._reject(after_steps=True)
        return self

    def _take(self, columns: Mapping[str, pa.Array]) -> None:
        self._given.update(columns)
        self.cells |= {name: mixed.shown(cells) for name, cells in columns.items()}

    def _read(self, requests: Iterable[ColumnRequest]) -> None:
        for request in requests:
            column = request.kind.reader.read(self._given[request.source], _folders(self.block, self.files))
            may_be_missing = request.purpose == "split" and self._layout.spec.splitter.stratify is not None
            if request.purpose in _NEEDED and not may_be_missing:
                column.faults.add(arrays.nulls(column.values), _NEEDED[request.purpose], after_steps=True)
            self._typed[request] = column
        self._reject(after_steps=False)

    def _reject(self, after_steps: bool) -> None:
        for request, column in self._typed.items():
            for fault in column.faults:
                is_excused = self._layout.to_predict and (fault.is_read or request.purpose in ("label", "weight"))
                if fault.after_steps == after_steps and not is_excused and (rows := fault.rows & self.good).any():
                    self.faults.append((request.source, fault._replace(rows=rows)))
                    self.good &= ~rows

    def run_steps(self) -> pd.DataFrame:
        """Returns what the steps made of the good rows, and marks those that they dropped."""
        spec = self._layout.spec
        typed = {request.source: column.stored for request, column in reversed(self._typed.items())}
        columns = {
            name: typed[name] if name in typed else as_in_training(cells, spec.step_inputs.get(name))
            for name, cells in self.cells.items()
            if name not in ORIGIN
        }
        offered = np.flatnonzero(self.good)
        if len(offered) < len(self.good):
            columns = {name: cells.take(offered) for name, cells in columns.items()}
        unchangeable = [*typed, *(self._layout.derived & columns.keys())]
        kept, frame = step_pool.run(self._layout.step_pool, spec.steps, self._layout.code, columns, unchangeable)
        self.filtered = self.good.copy()
        self.filtered[offered[kept]] = False
        self.good &= ~self.filtered
        return frame

    def derived_columns(self, names: Collection[str], frame: pd.DataFrame) -> dict[str, pa.Array]:
        """Returns columns of what `run_steps` gave, at the block's length."""
        if not len(frame):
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
    def split_values(self) -> pa.Array | None:
        """The column that decides the split, if one does."""
        if (field := self._layout.spec.stratum_field) is not None:
            return self.fields[field]
        request = self._layout.split_request
        return self._typed[request].values if request else None

    @property
    def weights(self) -> TypedColumn | None:
        """The spec's `weight`, if it has one."""
        request = self._layout.weight_request
        return self._typed[request] if request else None

    @property
    def has_faulty_label(self) -> np.ndarray:
        """Marks the rows in which a label is missing, cannot be read, or is not among its classes."""
        lacking = [~column.has_value for request, column in self._typed.items() if request.purpose == "label"]
        return np.asarray(np.logical_or.reduce([np.zeros(len(self.good), bool), *lacking]))

    @property
    def columns(self) -> dict[str, TypedColumn]:
        """Each feature and label, as its kind read it."""
        return {request.field: self._typed[request] for request in self._layout.requests if request.field is not None}

    @property
    def crossed(self) -> dict[str, TypedColumn]:
        """Each source column that a cross is made from."""
        return {
            request.source: self._typed[request] for request in self._layout.requests if request.purpose == "crossed"
        }

    @property
    def fields(self) -> dict[str, pa.Array]:
        """The typed values of each feature and label."""
        return {name: column.values for name, column in self.columns.items()}

    @functools.cached_property
    def stored(self) -> Mapping[str, tuple[pa.Array, Storage]]:
        """The values of each stored column. One that any request needs is stored, and the graph tells them apart."""
        stored = {}
        for name, requests in self._layout.requests_by_column.items():
            column = self._layout.columns[name]
            if column.kept and is_written(single(self.cells[column.source], Faults())):
                # Kept text is stored as it was written, and the graph spells it for the others.
                requests = [request for request in requests if request.purpose == "kept"]
            first, *others = (self._typed[request].stored for request in requests)
            stored[name] = (pc.coalesce(first, *others) if others and not column.is_list else first, column)
        return stored
