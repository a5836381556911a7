"""In-memory tables: pandas and Python objects to Arrow and back, and the file that carries a frame to the workers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from beam_pipeline.sources.base import File
from beam_pipeline.sources.columns import ColumnSelection
from recordmill_core import arrays, files
from recordmill_core.errors import Error
from recordmill_core.values import Listlike, as_text

_TITLE = "the data"
_GROUP_BYTES = 8 << 20
_DEEPEST, _MOST_FIELDS = 32, 100
_PLAIN, _TEXT = (pa.bool_(), pa.float32(), pa.float64()), pd.StringDtype(na_value=np.nan)
_NULLABLE = {pa.bool_(): pd.BooleanDtype(), pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}


def _is_null(value: object) -> bool:
    return value is None or value is pd.NA or value is pd.NaT or (isinstance(value, float) and value != value)


def from_objects(values: Sequence[Any], depth: int = 0) -> pa.Array:
    """Converts Python values exactly. Where their types disagree, they become text, as they would in a CSV file."""
    present = [value for value in values if not _is_null(value)]
    types = set(map(type, present))
    if types and depth < _DEEPEST and all(issubclass(kind, dict) for kind in types):
        keys = list(dict.fromkeys(key for value in present for key in value))
        if len(keys) > _MOST_FIELDS and sum(map(len, present)) < len(keys) * len(present) / 2:
            return _as_map(values, depth)
        fields = [
            from_objects([None if _is_null(value) else value.get(key) for value in values], depth + 1) for key in keys
        ]
        if keys:
            return pa.StructArray.from_arrays(fields, list(map(str, keys)), mask=pa.array(map(_is_null, values)))
    elif types and depth < _DEEPEST and all(issubclass(kind, Listlike) for kind in types):
        lengths = np.array([0 if _is_null(value) else len(value) for value in values])
        return arrays.nest(_items(present, types, depth), lengths, np.array(list(map(_is_null, values))))
    elif depth < _DEEPEST and (len(types) < 2 or types == {int, float}):
        try:
            return arrays.whole(pa.array(values, from_pandas=True))
        except (pa.ArrowException, OverflowError, UnicodeEncodeError):
            pass
    texts = [None if _is_null(value) else as_text(value) for value in values]
    try:
        return pa.array(texts, pa.string())
    except UnicodeEncodeError:  # Half of a surrogate pair. As bytes, it faults its own row alone.
        return pa.array([text and text.encode(errors="surrogatepass") for text in texts], pa.binary())


def _as_map(dicts: Sequence[Any], depth: int) -> pa.Array:
    """Converts dicts whose keys are data, such as user ids. A field for each key would take the square of the room."""
    is_null = np.array(list(map(_is_null, dicts)))
    present = [pairs for pairs, null in zip(dicts, is_null, strict=True) if not null]
    lengths = np.zeros(len(dicts), int)
    lengths[~is_null] = list(map(len, present))
    keys = pa.array([str(key) for pairs in present for key in pairs], pa.string())
    items = from_objects([item for pairs in present for item in pairs.values()], depth + 1)
    return pa.MapArray.from_arrays(arrays.offsets_of(lengths).astype(np.int32), keys, items, mask=pa.array(is_null))


def _items(lists: Sequence[Any], types: set[type], depth: int) -> pa.Array:
    are_alike = types == {np.ndarray} and len({(value.dtype, value.shape[1:]) for value in lists}) == 1
    if are_alike and lists[0].dtype.kind in "biuf":
        joined = np.concatenate(lists)
        items = pa.array(joined.ravel())
        for size in reversed(joined.shape[1:]):
            items = pa.FixedSizeListArray.from_arrays(items, size)
        return items
    ordered = (sorted(value, key=str) if isinstance(value, set | frozenset) else value for value in lists)
    return from_objects([item for value in ordered for item in value], depth + 1)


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
        names, count = table.column_names, len(table)
        columns = {name: table[name] for name in selection.to_read(names, _TITLE)}
    elif isinstance(data, list | tuple) and all(isinstance(row, Mapping) for row in data):
        keys, count = {str(key): key for row in data for key in row}, len(data)
        names = list(keys)
        columns = {
            name: from_objects([row.get(keys[name]) for row in data]) for name in selection.to_read(names, _TITLE)
        }
    else:
        expected = "a path, a DataFrame, a list of dicts or a table that exports Arrow"
        raise Error(f"data must be {expected}, not {type(data).__name__}.")
    if not names:
        raise Error("the data has no columns.")
    others = names if len(selection.find(names, _TITLE)) < len(selection.names) else []
    return pa.table(dict.fromkeys(others, pa.nulls(count)) | columns)


def held(table: pa.Table) -> File:
    """Returns a table as a file that only this process can read."""
    return File("", max(1, table.get_total_buffer_size()), "memory", title=_TITLE, table=table)


def spill(table: pa.Table, path: str) -> File:
    """Writes a table where workers can read it, so that its rows do not travel inside the job graph."""
    rows = max(1, _GROUP_BYTES * len(table) // max(1, table.nbytes))
    with files.create(path) as file:
        pyarrow.parquet.write_table(table, file, rows, use_dictionary=False, compression="none", write_statistics=False)
    return File(path, files.size(path) or 0, "parquet", title=_TITLE)
