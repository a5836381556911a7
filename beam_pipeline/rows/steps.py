"""Runs the user's steps on a block, and works out which rows they kept and which columns they added."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from beam_pipeline.sources.frames import to_frame
from recordmill_core.errors import Error
from recordmill_core.folder.code import Code, blamed_on, title
from recordmill_core.options import FunctionRef

_ROW = "recordmill_row"


def run_steps(
    steps: Sequence[FunctionRef], code: Code, columns: Mapping[str, pa.Array], fixed: Collection[str]
) -> tuple[np.ndarray, pd.DataFrame]:
    """Returns the positions of the rows that are left, in order, and those rows. `fixed` columns may not change."""
    frame = to_frame(columns)
    rows = np.arange(len(frame))
    for step in steps:
        if len(frame):
            kept, result = _run(step, code, frame)
            _check_unchanged(step, frame, kept, result, fixed)
            rows, frame = rows[kept], result
    return rows, frame


def _run(step: FunctionRef, code: Code, frame: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    function = code.load(step, "steps")
    indexed = frame.set_axis(pd.RangeIndex(len(frame), name=_ROW))
    # The index says which rows came back. Where the step loses it, as a merge does, a column must say so instead.
    for is_second in (False, True):
        with blamed_on(step):
            result = function(frame.assign(**{_ROW: indexed.index}) if is_second else indexed.copy(deep=False))
        if not isinstance(result, pd.DataFrame):
            raise Error(f"the step {title(step)} returned {type(result).__name__}, but must return a DataFrame.")
        if result.index.name == _ROW or _ROW in result.columns:
            kept = pd.Index(result[_ROW] if _ROW in result.columns else result.index)
            if not kept.is_unique or not kept.isin(indexed.index).all():
                raise Error(f"the step {title(step)} added rows. A step may only add columns and drop rows.")
            order = kept.argsort()
            result = result.drop(columns=_ROW, errors="ignore").take(order).reset_index(drop=True)
            return kept.to_numpy(np.int64)[order], result
    raise Error(f"the step {title(step)} built a new DataFrame. Return the one it was given, with columns added.")


def _check_unchanged(
    step: FunctionRef, frame: pd.DataFrame, kept: np.ndarray, result: pd.DataFrame, fixed: Collection[str]
) -> None:
    if not result.columns.is_unique:
        raise Error(
            f"the step {title(step)} returned two columns named {result.columns[result.columns.duplicated()][0]!r}."
        )
    for name in fixed:
        if name not in result.columns:
            continue
        if name not in frame.columns or not result[name].equals(frame[name].take(kept).reset_index(drop=True)):
            raise Error(
                f"the step {title(step)} changed the source column {name!r}. A served model cannot run Python, "
                "so put the result in a new column, and name that one in the spec."
            )
