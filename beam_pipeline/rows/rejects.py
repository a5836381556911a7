"""Rejected rows: where each came from, why it was rejected, and whether there are too many."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.parsing.faults import Fault
from beam_pipeline.rows.typed import TypedRows
from beam_pipeline.sources.base import FAULT, FILE, LINE, RAW, ROW
from recordmill_core import arrays
from recordmill_core.errors import Error, brief
from recordmill_core.values import as_text

Reject = dict[str, Any]
_VALUE_CHARACTERS = 200
_REASONS_SHOWN = 5


def rejects_of(rows: TypedRows) -> dict[int, Reject]:
    """Describes each rejected row, by its index, in the order of the block."""
    rejects = dict(_unread(rows))
    for column, fault in rows.faults:
        indices = np.flatnonzero(fault.rows)
        rejects.update(_described(rows, indices, column, [fault.reason] * len(indices)))
    return dict(sorted(rejects.items()))


def _unread(rows: TypedRows) -> Iterator[tuple[int, Reject]]:
    if len(unread := np.flatnonzero(~arrays.nulls(rows.cells[FAULT]))):
        yield from _described(rows, unread, None, rows.cells[FAULT].take(unread).to_pylist())


def _first_of(rows: TypedRows, column: str, fault: Fault) -> Reject:
    return next(_described(rows, np.flatnonzero(fault.rows)[:1], column, [fault.reason]))[1]


def _described(
    rows: TypedRows, where: np.ndarray, column: str | None, reasons: list[str]
) -> Iterator[tuple[int, Reject]]:
    values = _shown(rows.cells[RAW if column is None else column].take(where))
    for index, place, value, reason in zip(where.tolist(), places(rows, where), values, reasons, strict=True):
        yield index, {**place, "column": column, "value": value, "reason": reason}


def places(rows: TypedRows, where: np.ndarray) -> Iterator[dict[str, Any]]:
    """Yields the `file`, and the `line` or the `row`, of each of some rows."""
    for file, line, row in zip(*(rows.cells[name].take(where).to_pylist() for name in (FILE, LINE, ROW)), strict=True):
        yield {"file": str(rows.files[file]), **({"row": row + 1} if line is None else {"line": line})}


def _shown(values: pa.Array) -> Iterator[str | None]:
    for value in (
        pc.list_slice(values, 0, _VALUE_CHARACTERS, return_fixed_size_list=False)
        if arrays.is_list(values.type)
        else values
    ).to_pylist():
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        text = as_text(value[:_VALUE_CHARACTERS] if isinstance(value, list | bytes) else value)
        yield text and text[:_VALUE_CHARACTERS]


def where(reject: Reject) -> str:
    """Returns the file, and the line or row."""
    return f"{reject['file']}, " + (f"line {reject['line']}" if "line" in reject else f"row {reject['row']}")


def why(reject: Reject) -> str:
    """Returns the reason, with the cell."""
    cell = "" if reject["value"] is None else f" holds {brief(reject['value'])}"
    return reject["reason"] if reject["column"] is None else f"column {reject['column']!r}{cell}: {reject['reason']}"


def stop_if_sample_contradicted(rows: TypedRows) -> None:
    """Raises an Error about the first cell that contradicts an inferred option."""
    for column, fault in rows.faults:
        if fault.contradicts_sample:
            reject = _first_of(rows, column, fault)
            raise Error(
                f"{where(reject)}, {why(reject)}. The option was inferred from a sample that was not like this."
            )


@dataclass
class Reasons:
    """How often each reason was given, with a row that it was given for."""

    counts: collections.Counter[tuple[str | None, str]] = field(default_factory=collections.Counter)
    examples: dict[tuple[str | None, str], Reject] = field(default_factory=dict)

    def count_all(self, rows: TypedRows) -> None:
        """Counts a block's rejects."""
        for _, reject in _unread(rows):
            self.count(reject)
        for column, fault in rows.faults:
            self.count(_first_of(rows, column, fault), int(fault.rows.sum()))

    def count(self, reject: Reject, rows: int = 1) -> None:
        key = (reject["column"], reject["reason"])
        self.counts[key] += rows
        self.examples.setdefault(key, reject)

    def add(self, other: "Reasons") -> None:
        self.counts.update(other.counts)
        for key, example in other.examples.items():
            self.examples[key] = min(self.examples.get(key, example), example, key=_order)

    def commonest(self, most: int) -> list[tuple[int, Reject]]:
        return [(count, self.examples[key]) for key, count in self.counts.most_common(most)]

    def error(self, headline: str) -> Error:
        lines = [f"  {count:,} like {where(row)}, {why(row)}" for count, row in self.commonest(_REASONS_SHOWN)]
        return Error("\n".join([f"{headline} The commonest reasons:", *lines]))


def _order(reject: Reject) -> tuple[str, int]:
    return reject["file"], reject.get("line") or reject["row"]
