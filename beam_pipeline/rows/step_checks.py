"""Keeps what the steps derive for a row from depending on the row's source, or on the rows beside it."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Literal

import numpy as np
import pyarrow as pa

from beam_pipeline.kinds import Datetime, Number
from beam_pipeline.kinds.boolean import Boolean
from beam_pipeline.parsing import cells
from beam_pipeline.parsing.faults import Faults
from beam_pipeline.sources import mixed
from recordmill_core import arrays
from recordmill_core.errors import Error

CellType = Literal["text", "integer", "number", "boolean", "datetime"]
_READERS = {
    "integer": Number(dtype="float64"),
    "number": Number(dtype="float64"),
    "boolean": Boolean(),
    "datetime": Datetime(),
}


def cell_type(kind: pa.DataType) -> CellType | None:
    """Returns the name under which a model records a column's type, if it is one that steps must get again."""
    tests: dict[CellType, Callable[[pa.DataType], bool]] = {
        "text": arrays.is_text,
        "integer": pa.types.is_integer,
        "number": pa.types.is_floating,
        "boolean": pa.types.is_boolean,
        "datetime": pa.types.is_timestamp,
    }
    return next((name for name, test in tests.items() if test(kind)), None)


def as_in_training(column: pa.Array, trained_on: CellType | None) -> pa.Array:
    """Gives a column that the spec does not name the type that the steps first saw: text where that was a CSV file."""
    given = cell_type(column.type)
    if trained_on is None or given is None or (given == "text") == (trained_on == "text"):
        return column
    if trained_on == "text":
        return cells.text(column, Faults())
    values = _READERS[trained_on].read(column, faults := Faults())
    if trained_on == "integer":
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.trimmed(column).cast(pa.int64())
    return column if faults else values


def check_rows_stand_alone(derive: Callable[[pa.Table], Mapping[str, pa.Array]], block: pa.Table) -> None:
    """Refuses steps that give a row other values in other company. `derive` runs them on a block."""
    if len(block) < 2:
        return
    some = np.arange(len(block) // 2, len(block), 2)
    among_all = derive(block)
    try:
        among_some, again = derive(block.take(some)), derive(block)
    except Error:  # A step may need a kind of row that these lack.
        return
    for name in sorted(among_all.keys() & among_some.keys() & again.keys()):
        is_random = _differ(among_all[name], again[name])
        if not is_random and _differ(among_all[name].take(some), among_some[name]):
            raise Error(
                f"steps: a row's {name!r} depends on the other rows in its block, so it would differ from job to job "
                "and in `predict`. Work such statistics out in `transform`, or beforehand."
            )


def _differ(one: pa.Array, other: pa.Array) -> bool:
    """Compares the rows that have a value both times, since a step may drop rows by their neighbours."""
    both = ~arrays.nulls(one) & ~arrays.nulls(other)
    one, other = mixed.shown(one.filter(both)), mixed.shown(other.filter(both))
    while arrays.is_list(one.type) and arrays.is_list(other.type):
        one, other = one.flatten(), other.flatten()
    if len(one) != len(other):
        return True
    if pa.types.is_floating(one.type) and pa.types.is_floating(other.type):
        return not np.allclose(arrays.numpy(one), arrays.numpy(other), rtol=1e-3, atol=1e-4, equal_nan=True)
    return one.type == other.type and not one.equals(other)
