"""In-memory tables: frames and lists of dicts to Arrow and back, and the file that carries a frame to the workers."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from beam_pipeline.sources import class_labels
from beam_pipeline.sources.base import File
from beam_pipeline.sources.columns import ColumnSelection
from beam_pipeline.sources.objects import from_objects
from recordmill_core import arrays, files
from recordmill_core.errors import Error

_TITLE = "the data"
_GROUP_BYTES = 8 << 20
_PLAIN, _TEXT = (pa.bool_(), pa.float32(), pa.float64()), pd.StringDtype(na_value=np.nan)
_NULLABLE = {pa.bool_(): pd.BooleanDtype(), pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def from_series(series: pd.Series) -> pa.Array:
    """Returns a pandas column as Arrow cells."""
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        return pa.array(series.values, from_pandas=True)
    if isinstance(series.dtype, pd.StringDtype):
        return arrays.whole(series.array.__arrow_array__())
    if isinstance(series.dtype, pd.SparseDtype):
        series = series.sparse.to_dense()
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes = series.cat.codes.to_numpy()
        return from_series(series.cat.categories.to_series()).take(pa.array(codes, mask=codes < 0))
    if isinstance(series.dtype, pd.PeriodDtype | pd.IntervalDtype) or series.dtype.kind == "c":
        series = series.astype(str).mask(series.isna())
    return from_objects(series.tolist()) if series.dtype == object else arrays.whole(pa.array(series, from_pandas=True))


def to_frame(columns: Mapping[str, pa.Array]) -> pd.DataFrame:
    """Converts to pandas, keeping integers and booleans exact where some are missing. Sets become lists."""
    return pd.DataFrame({name: _to_pandas(values) for name, values in columns.items()})


def _to_pandas(values: pa.Array) -> object:
    """Plain numbers and text skip the Series, which would take a tenth of a Predictor's time."""
    if values.type in _PLAIN and not values.null_count:
        return arrays.numpy(values)
    if values.type == pa.string():
        return _TEXT.__from_arrow__(values)
    series = values.to_pandas(types_mapper=_NULLABLE.get if values.null_count else None, maps_as_pydicts="lossy")
    if arrays.is_list(values.type) and arrays.is_text(values.type.value_type):
        return pd.Series([None if tokens is None else tokens.tolist() for tokens in series], dtype=object)
    return series


def to_table(data: object, selection: ColumnSelection) -> pa.Table:
    """Converts the selected columns of a pandas DataFrame, a list of dicts, or anything that exports Arrow.

    Where one of them is absent, the other columns stay as nulls, for an error to suggest from.
    """
    if isinstance(data, pd.DataFrame):
        frame = data if all(isinstance(name, str) for name in data.columns.tolist()) else data.rename(columns=str)
        if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
            frame = frame.reset_index(levels).rename(columns=str)
        names, count = frame.columns.tolist(), len(frame)
        columns = {name: from_series(frame[name]) for name in selection.to_read(names, _TITLE)}
    elif hasattr(data, "__arrow_c_stream__") or hasattr(data, "__arrow_c_array__"):
        table = pa.table(data)
        table = class_labels.without_unlabelled(table, table.schema)
        names, count = table.column_names, len(table)
        columns = {name: table[name] for name in selection.to_read(names, _TITLE)}
    elif isinstance(data, list | tuple):
        names, columns, count = _keys_of(data), _columns_of(data, selection), len(data)
    else:
        expected = "a path, a DataFrame, a list of dicts or a table that exports Arrow"
        raise Error(f"data must be {expected}, not {type(data).__name__}.")
    if not names:
        raise Error("the data has no columns.")
    others = names if len(selection.find(list(columns), _TITLE)) < len(selection.names) else []
    return pa.table(dict.fromkeys(others, pa.nulls(count)) | columns)


def _keys_of(rows: Sequence[Any]) -> list[str]:
    for index, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise Error(f"data must be a list of dicts, but row {index + 1} is of the type {type(row).__name__}.")
    return list(dict.fromkeys(str(key) for row in rows for key in row))


def _columns_of(rows: Sequence[Mapping[Any, Any]], selection: ColumnSelection) -> dict[str, pa.Array]:
    """Each row's keys are its own header, so one may write `Plan` where another writes `plan`."""

    @functools.cache
    def keys_by_name(header: tuple[Any, ...]) -> dict[str, Any]:
        keys = {str(key): key for key in header}
        paths = selection.find(list(keys), _TITLE).items()
        return {name.rsplit(".", len(steps))[0]: keys[column] for name, (column, *steps) in paths}

    headers = [keys_by_name(tuple(row)) for row in rows]
    return {
        name: from_objects([row[keys[name]] if name in keys else None for row, keys in zip(rows, headers, strict=True)])
        for name in dict.fromkeys(name for keys in headers for name in keys)
    }


def held(table: pa.Table) -> File:
    """Returns a table as a file that only this process can read."""
    return File("", max(1, table.get_total_buffer_size()), "memory", title=_TITLE, table=table)


def spill(table: pa.Table, path: str) -> File:
    """Writes a table where workers can read it, so that its rows do not travel inside the job graph."""
    rows = max(1, _GROUP_BYTES * len(table) // max(1, table.nbytes))
    with files.create(path) as file:
        pyarrow.parquet.write_table(table, file, rows, use_dictionary=False, compression="none", write_statistics=False)
    return File(path, files.size(path) or 0, "parquet", title=_TITLE)
