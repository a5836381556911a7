"""Python values, from a frame, a list of dicts or JSON, as Arrow cells."""

import contextlib
import datetime
import decimal
import functools
import numbers
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from beam_pipeline.sources import mixed
from recordmill_core import arrays
from recordmill_core.values import Listlike, as_text

_DEEPEST, _MOST_FIELDS = 32, 100
# Any other value, such as a boolean, reads the same as its text does. A number does not, where commas are decimal.
_FAMILIES: dict[str, Any] = {
    "text": bool | np.bool_,
    "number": numbers.Real | decimal.Decimal,
    "dict": dict,
    "list": Listlike,
    "bytes": bytes,
    "time": datetime.datetime,
    "date": datetime.date,
    "duration": datetime.timedelta,
}
_EMPTY: Hashable = frozenset()
_Convert = Callable[[Sequence[Any], int], pa.Array]


def _is_null(value: object) -> bool:
    return value is None or value is pd.NA or value is pd.NaT or (isinstance(value, float) and value != value)


@functools.cache
def _family(kind: type) -> str:
    return next((name for name, members in _FAMILIES.items() if issubclass(kind, members)), "text")


def _families(values: Iterable[Any]) -> set[str]:
    return set(map(_family, set(map(type, values)) - {type(None)}))


def _shape(value: Any) -> Hashable:
    """Is equal for values that can share an Arrow type without changing how any of them is read."""
    family = _family(value.__class__)
    if family == "time":
        return family, value.tzinfo is None
    if family != "list":
        return family
    if isinstance(value, np.ndarray) and value.dtype != object:
        return frozenset(["list" if value.ndim > 1 else _family(value.dtype.type)])
    return frozenset(_families(value))


def from_objects(values: Sequence[Any]) -> pa.Array:
    """Converts a column exactly. Where its values differ in shape, it is a mixed one."""
    return _column(_with_nones(values), 0)


def _column(values: Sequence[Any], depth: int) -> pa.Array:
    """Here and below, a missing value is None."""
    if _families(values) in (set(), {"text"}, {"number"}):
        return _singles(values)
    shapes = [None if value is None else _shape(value) for value in values]
    distinct = [shape for shape in dict.fromkeys(shapes) if shape is not None]
    if _EMPTY in distinct and (lists := [shape for shape in distinct if isinstance(shape, frozenset) and shape]):
        distinct.remove(_EMPTY)
        shapes = [lists[0] if shape == _EMPTY else shape for shape in shapes]
    groups = [
        [value if own == shape else None for value, own in zip(values, shapes, strict=True)] for shape in distinct
    ]
    return mixed.of([_of_one_type(group, depth, _column) for group in groups])


def _items(values: Sequence[Any], depth: int) -> pa.Array:
    """Converts what lies inside lists, where values of different shapes become text."""
    return _of_one_type(values, depth, _items)


def _of_one_type(values: Sequence[Any], depth: int, convert_field: _Convert) -> pa.Array:
    present = [value for value in values if value is not None]
    families = _families(present)
    if depth < _DEEPEST and families == {"dict"} and any(present):
        return _dicts(values, present, depth, convert_field)
    if depth < _DEEPEST and families == {"list"}:
        lengths = np.array([0 if value is None else len(value) for value in values])
        return arrays.nest(_flattened(present, depth), lengths, np.array([value is None for value in values]))
    return _texts(values) if len(families) > 1 or families & {"dict", "list"} else _singles(values)


def _singles(values: Sequence[Any]) -> pa.Array:
    types = set(map(type, values)) - {type(None)}
    if len(types) < 2 or types <= {int, float, np.float64} or _families(values) == {"time"}:
        with contextlib.suppress(pa.ArrowException, OverflowError, UnicodeEncodeError):
            return arrays.whole(pa.array(values, from_pandas=True))
    return _texts(values)


def _texts(values: Sequence[Any]) -> pa.Array:
    texts = list(map(as_text, values))
    try:
        return pa.array(texts, pa.string())
    except UnicodeEncodeError:  # Half of a surrogate pair. As bytes, it faults its own row alone.
        return pa.array([text and text.encode(errors="surrogatepass") for text in texts], pa.binary())


def _with_nones(values: Iterable[Any]) -> list[Any]:
    return [None if _is_null(value) else value for value in values]


def _dicts(values: Sequence[Any], present: Sequence[dict[Any, Any]], depth: int, convert_field: _Convert) -> pa.Array:
    keys = list(dict.fromkeys(key for pairs in present for key in pairs))
    is_null = pa.array([value is None for value in values])
    if len(keys) <= _MOST_FIELDS or sum(map(len, present)) >= len(keys) * len(present) / 2:
        fields = [convert_field(_with_nones((pairs or {}).get(key) for pairs in values), depth + 1) for key in keys]
        return pa.StructArray.from_arrays(fields, list(map(str, keys)), mask=is_null)
    # The keys are data, such as user ids. A field for each would take the square of the room.
    offsets = arrays.offsets_of(np.array([len(pairs or ()) for pairs in values])).astype(np.int32)
    names = pa.array([str(key) for pairs in present for key in pairs], pa.string())
    items = _items(_with_nones(item for pairs in present for item in pairs.values()), depth + 1)
    return pa.MapArray.from_arrays(offsets, names, items, mask=is_null)


def _flattened(lists: Sequence[Any], depth: int) -> pa.Array:
    are_arrays = set(map(type, lists)) == {np.ndarray}
    if are_arrays and len({(value.dtype, value.shape[1:]) for value in lists}) == 1 and lists[0].dtype.kind in "biuf":
        joined = np.concatenate(lists)
        items = pa.array(joined.ravel())
        for size in reversed(joined.shape[1:]):
            items = pa.FixedSizeListArray.from_arrays(items, size)
        return items
    ordered = (sorted(value, key=str) if isinstance(value, set | frozenset) else value for value in lists)
    return _items(_with_nones(item for value in ordered for item in value), depth + 1)
