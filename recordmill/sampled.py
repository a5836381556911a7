"""The sample that a spec is drafted from, column by column."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from beam_pipeline.parsing import numerals
from beam_pipeline.parsing.faults import Faults
from beam_pipeline.rows.inference import join_samples
from beam_pipeline.sources import mixed, sampling, whole_files
from beam_pipeline.sources.base import FAULT, ORIGIN, ROW, File
from beam_pipeline.sources.columns import ColumnSelection, descend, leaves
from beam_pipeline.sources.options import SourceOptions
from beam_pipeline.sources.reader import Reader
from recordmill_core import arrays
from recordmill_core.errors import Error, listed, suggest

_FIGURE = re.compile(r"[-+$€£]?[.,]?\d[\d.,:/ +-]*([eE][-+]?\d+|%)?")
_SPARK_VECTOR = ["type", "size", "indices", "values"]


@dataclass(frozen=True)
class SampledTable:
    """Every column, with nested fields under dotted names."""

    columns: dict[str, pa.Array]
    places: np.ndarray
    """Each row's place in its file."""
    rows_read: int
    """How many rows they were drawn from."""
    is_whole: bool
    faulty: int
    """How many could not be read."""
    class_names: dict[str, list[str]]
    made_names: list[str]
    """The columns of a source that has no header."""
    is_of_files: bool
    """Whether each row is a file."""

    @classmethod
    def of(cls, options: SourceOptions, sources: Sequence[File], labels: Sequence[str]) -> Self:
        reader = Reader(options, ColumnSelection(tuple(labels), frozenset(labels), others=True), 8 << 20)
        first = next((file for file in sources if file.size), None)
        rows = reader.source(first).first_rows(first) if first and not options.columns else []
        made_names = [f"column_{number + 1}" for number in range(len(rows[0]))] if _lacks_header(rows, labels) else []
        if made_names:
            reader = dataclasses.replace(reader, options=options.model_copy(update={"columns": made_names}))
        blocks, log, is_whole = sampling.draw(reader, sources)
        if not first or not blocks:
            raise Error("the data has no rows.")
        columns = _columns(blocks)
        for label in labels:
            _check_label(label, [name for name in columns if name != label or label in log.found], bool(made_names))
        places = np.concatenate([arrays.numpy(block[ROW]) for block in blocks])
        faulty = len(places) - sum(block[FAULT].null_count for block in blocks)
        return cls(
            columns,
            places,
            log.rows,
            is_whole,
            faulty,
            reader.source(first).class_names(first),
            made_names,
            first.format == whole_files.FORMAT,
        )

    @property
    def rows(self) -> int:
        return len(self.places)

    @property
    def has_decimal_commas(self) -> bool:
        samples = (sample[:1000].cast(pa.string()) for sample in self.columns.values() if arrays.is_text(sample.type))
        counts = (numerals.evidence(sample)[0] for sample in samples)
        return any(votes[","] > max(votes["."], min(1000, self.rows) // 20) for votes in counts)


def holds_file_bytes(cell_type: pa.DataType) -> bool:
    """Tells whether cells are structs with `bytes`, as Hugging Face writes images and sounds."""
    return pa.types.is_struct(cell_type) and "bytes" in cell_type.names


def _columns(blocks: Sequence[pa.Table]) -> dict[str, pa.Array]:
    found: dict[str, list[pa.Array]] = collections.defaultdict(list)
    for index, block in enumerate(blocks):
        for column in (name for name in block.column_names if name not in ORIGIN):
            cells = arrays.whole(block[column])
            for name in _fields_of(column, cells):
                found[name] += [pa.nulls(len(earlier)) for earlier in blocks[len(found[name]) : index]]
                found[name].append(descend(cells, name.removeprefix(column).split(".")[1:]) or pa.nulls(len(block)))
    return {name: _joined(pieces) for name, pieces in found.items()}


def _joined(pieces: Sequence[pa.Array]) -> pa.Array:
    """Keeps the rows in line with the other columns', where a block in which all are missing has no type."""
    kind = join_samples(pieces).type
    return pa.concat_arrays([cells if cells.type == kind else _as_type(cells, kind) for cells in pieces])


def _as_type(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    return next((part for part in mixed.for_sample(cells) if part.type == kind), pa.nulls(len(cells), kind))


def _fields_of(column: str, cells: pa.Array) -> list[str]:
    if pa.types.is_struct(cells.type) and cells.type.names == _SPARK_VECTOR:
        is_dense = cells.field("indices").null_count == len(cells)  # Else its values mean nothing alone.
        return [f"{column}.values" if is_dense else column]
    return [column] if holds_file_bytes(cells.type) else leaves(column, cells.type)


def _check_label(label: str, names: Sequence[str], has_made_names: bool) -> None:
    if label in names:
        return
    if inner := [name for name in names if name.startswith(f"{label}.")]:
        raise Error(f"--label {label}: it has fields of its own. Name one of them: {listed(inner)}.")
    if has_made_names:
        raise Error(f"--label {label}: the data has no header, so its columns are called {names[0]} to {names[-1]}.")
    raise Error(f"--label: the data has no column {label!r}. {suggest(label, names)}")


def _lacks_header(rows: Sequence[Sequence[str]], labels: Sequence[str]) -> bool:
    """Tells whether the first row is like those below it, in some columns, and unlike them in none."""
    if len(rows) < 2:
        return False
    columns = [[cell.strip() for cell in column] for column in itertools.zip_longest(*rows, fillvalue="")]
    votes = [
        _is_like(first, list(filter(None, below)), is_label=first in labels)
        for first, *below in columns
        if first not in ("", "?", "NA", "\\N")
    ]
    # Years, or the 0, 1, 2 that pandas gives, do name columns.
    steps = np.diff([int(first) for first in rows[0] if first.isascii() and first.isdigit()])
    are_counted = len(steps) + 2 >= len(rows[0]) > 2 and (steps == 1).all()
    return votes.count(True) > 9 * votes.count(False) and not are_counted and len(columns) > 1


def _is_like(first: str, below: Sequence[str], is_label: bool) -> bool | None:
    """Tells whether a cell could be one more of a column's; None where the column has no pattern to go by."""
    if first in below:
        return True
    figures = list(filter(_is_figure, below))
    if is_label or 2 * len(figures) <= len(below):
        return False if is_label or 5 * len(set(below)) < len(below) else None
    numbers = arrays.numpy(numerals.parse(pa.array([first, *figures]), Faults()))
    if np.isnan(numbers[1:]).all():
        return _is_figure(first)
    low, high = np.nanmin(numbers[1:]), np.nanmax(numbers[1:])
    return bool(abs(numbers[0] - (low + high) / 2) <= 3 * (high - low))


def _is_figure(cell: str) -> bool:
    return bool(_FIGURE.fullmatch(cell))
