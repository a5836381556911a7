"""Plain Python inside tf.data."""

import contextlib
import functools
import random
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from beam_pipeline.errors import Error, listed
from beam_pipeline.folder.code import blamed_on, title

_failures: list[Error] = []
_seeding = threading.Lock()


def to_python(value: Any) -> Any:
    """Gives text as `str`. Bytes that are not UTF-8, such as an image's, stay bytes."""
    with contextlib.suppress(UnicodeDecodeError):
        if isinstance(value, bytes):
            return value.decode()
        if isinstance(value, np.ndarray) and value.dtype == object:
            return np.array([item.decode() for item in value.flat], object).reshape(value.shape)[()]
    return value.copy()[()] if isinstance(value, np.ndarray) else value


def to_array(value: Any, dtype: tf.DType) -> np.ndarray:
    if dtype != tf.string:
        array = np.asarray(value)
        if array.size and not np.can_cast(array.dtype, dtype.as_numpy_dtype, "same_kind"):
            raise TypeError(f"the result {value!r} does not fit {dtype.name}")
        return array.astype(dtype.as_numpy_dtype, copy=False)
    array = np.array(value, object)
    if not all(isinstance(item, str | bytes) for item in array.flat):
        raise TypeError(f"the result {value!r} is not text")
    return np.array([item.encode() if isinstance(item, str) else item for item in array.flat], object).reshape(
        array.shape
    )


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seeds the global generators that plain functions draw on, and puts them back afterwards."""
    with _seeding:
        python_state, numpy_state = random.getstate(), np.random.get_state()
        random.seed(seed)
        np.random.seed(seed % 2**32)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def call_python(
    body: Callable[..., Any], blamed: Any, inputs: list[tf.Tensor], dtypes: list[tf.DType]
) -> list[tf.Tensor]:
    """`tf.numpy_function`, with faults that show the traceback of the user's function."""

    def guarded(*values: Any) -> Any:
        try:
            with blamed_on(blamed):
                return body(*values)
        except Error as error:
            _failures[:] = [error]
            raise

    return list(tf.nest.flatten(tf.numpy_function(guarded, inputs, dtypes)))


@contextlib.contextmanager
def unwrapping_failures() -> Iterator[None]:
    """Raises the fault of a user's function as itself, not as TensorFlow wraps it."""
    _failures.clear()
    try:
        yield
    except tf.errors.OpError:
        if _failures:
            raise _failures.pop() from None
        raise


def python_map(dataset: tf.data.Dataset, fn: Callable[..., Any]) -> tf.data.Dataset:
    """Calls `fn` on each element, with NumPy values and `str`. The first result fixes the keys, dtypes and ranks.

    An element that is a tuple, such as (features, labels), is given as several arguments.
    """
    given = dataset.element_spec
    if not all(isinstance(spec, tf.TensorSpec) for spec in tf.nest.flatten(given)):
        raise Error("python_map needs dense tensors. Make ragged or sparse ones dense first, or map before batching.")

    def call(values: list[Any]) -> Any:
        element = tf.nest.pack_sequence_as(given, list(map(to_python, values)))
        return fn(*element) if type(element) is tuple else fn(element)

    if (first := next(dataset.take(1).as_numpy_iterator(), None)) is None:
        raise Error("python_map learns its types from the first element, but the dataset is empty.")
    with blamed_on(fn):
        results = _leaves(call(tf.nest.flatten(first)))
    if any(value is None for value in results.values()):
        raise Error(f"{title(fn)} returned None, where python_map needs a dict of values.")
    inputs = _leaves(first)
    known = {path: (spec, inputs[path]) for path, spec in _leaves(given).items()}
    specs = {
        path: _spec(np.asarray(value), isinstance(value, np.ndarray | np.generic), path, known)
        for path, value in results.items()
    }

    def body(*values: Any) -> list[np.ndarray]:
        found = _leaves(call(list(values)))
        if found.keys() != specs.keys():
            raise KeyError(
                f"its keys are not the first result's: {listed(path[-1] for path in found.keys() ^ specs.keys())}"
            )
        return [_checked(found[path], spec, path) for path, spec in specs.items()]

    def mapped(*element: Any) -> Any:
        tensors = call_python(body, fn, tf.nest.flatten(element), [spec.dtype for spec in specs.values()])
        return _nested(
            {path: tf.ensure_shape(own, specs[path].shape) for path, own in zip(specs, tensors, strict=True)}
        )

    return dataset.map(tf.autograph.experimental.do_not_convert(mapped))


_Path = tuple[Any, ...]


def _leaves(value: Any, path: _Path = ()) -> dict[_Path, Any]:
    """Flattens dicts, and a tuple at the top. A list is one value."""
    if not isinstance(value, Mapping) and not (isinstance(value, tuple) and not path):
        return {path: value}
    items = value.items() if isinstance(value, Mapping) else ((_Place(n), item) for n, item in enumerate(value))
    return functools.reduce(dict.__or__, (_leaves(item, (*path, key)) for key, item in items), {})


class _Place(int):
    """A position in a tuple, as opposed to a key."""


def _nested(leaves: dict[_Path, Any]) -> Any:
    if () in leaves:
        return leaves[()]
    keys = dict.fromkeys(path[0] for path in leaves)
    inner = {key: _nested({path[1:]: value for path, value in leaves.items() if path[0] == key}) for key in keys}
    return tuple(inner.values()) if all(isinstance(key, _Place) for key in keys) else inner


def _spec(
    array: np.ndarray, is_numpy: bool, path: _Path, known: Mapping[_Path, tuple[tf.TensorSpec, Any]]
) -> tf.TensorSpec:
    """Keras needs to know sizes. One is taken as fixed unless it may follow a size of the input that is not."""
    dtype = tf.string if array.dtype.kind in "OSU" else tf.as_dtype(array.dtype)
    if dtype == tf.float64 and not is_numpy:
        dtype = tf.float32
    if path in known and np.shape(known[path][1]) == array.shape and known[path][0].shape.rank is not None:
        return tf.TensorSpec(known[path][0].shape, dtype)
    varying = {
        size
        for spec, value in known.values()
        if spec.shape.rank
        for fixed, size in zip(spec.shape, np.shape(value), strict=True)
        if fixed is None
    }
    is_batched = all(spec.shape.rank and spec.shape[0] is None for spec, _ in known.values())
    is_numeric = is_numpy and dtype != tf.string
    sizes = [
        size if is_numeric and (size not in varying or (axis and is_batched)) else None
        for axis, size in enumerate(array.shape)
    ]
    return tf.TensorSpec(sizes, dtype)


def _checked(value: Any, spec: tf.TensorSpec, path: _Path) -> np.ndarray:
    array = to_array(value, spec.dtype)
    if not spec.shape.is_compatible_with(array.shape):
        raise ValueError(f"{path[-1:]} has the shape {array.shape}, but the first result fixed {spec.shape}")
    return array
