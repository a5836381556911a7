"""Plain Python as a step of any tf.data pipeline."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from recordmill_core.errors import Error, listed
from recordmill_core.folder.code import blamed_on, title
from trainer.input.python_calls import call_python, to_array, to_python

_Path = tuple[Any, ...]
_PROBES = 32
_plainly = tf.autograph.experimental.do_not_convert


def python_map(dataset: tf.data.Dataset, fn: Callable[..., Any]) -> tf.data.Dataset:
    """Calls a plain Python function on each element of a dataset.

    Args:
        dataset: Any tf.data.Dataset that is not empty, batched or not.
        fn: Is given NumPy values and `str`. An element that is a tuple, such as (features, labels), comes as several
            arguments. It is tried on the first few elements, whose results fix the keys, dtypes and ranks.

    Returns:
        A dataset of what `fn` returns, with shapes that Keras can use.

    Raises:
        Error: The dataset is empty, or `fn` fails on the first elements.

    Example:
        >>> words = tf.data.Dataset.from_tensor_slices({"word": ["to", "mill"]})
        >>> sized = recordmill.python_map(words, lambda row: {**row, "size": len(row["word"])})
    """
    if not all(isinstance(spec, tf.TensorSpec) for spec in tf.nest.flatten(dataset.element_spec)):
        is_tuple = type(dataset.element_spec) is tuple
        dataset = dataset.map(_plainly(lambda *parts: tf.nest.map_structure(_dense, parts if is_tuple else parts[0])))
    given = dataset.element_spec

    def call(values: Sequence[Any]) -> dict[_Path, Any]:
        element = tf.nest.pack_sequence_as(given, list(map(to_python, values)))
        return _leaves(fn(*element) if type(element) is tuple else fn(element))

    if not (elements := list(dataset.take(_PROBES).as_numpy_iterator())):
        raise Error("python_map learns its types from the first element, but the dataset is empty.")
    with blamed_on(fn):
        results = [call(tf.nest.flatten(element)) for element in elements]
        if any(value is None for value in results[0].values()):
            raise Error(f"{title(fn)} returned None, where python_map needs a dict of values.")
        specs = _specs(_leaves(given), [_leaves(element) for element in elements], results)

    def body(*values: Any) -> list[np.ndarray]:
        found = call(values)
        if differing := [path[-1] for path in found.keys() ^ specs.keys()]:
            raise KeyError(f"its keys differ from the first result's in {listed(differing)}")
        return [_checked(found[path], spec, path) for path, spec in specs.items()]

    def mapped(*element: Any) -> Any:
        tensors = call_python(body, fn, tf.nest.flatten(element), [spec.dtype for spec in specs.values()])
        shaped = [tf.ensure_shape(tensor, spec.shape) for tensor, spec in zip(tensors, specs.values(), strict=True)]
        return _nested(dict(zip(specs, shaped, strict=True)))

    return dataset.map(_plainly(mapped))


def _dense(value: Any) -> tf.Tensor:
    if isinstance(value, tf.SparseTensor):
        return tf.sparse.to_dense(value)
    return value.to_tensor() if isinstance(value, tf.RaggedTensor) else value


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


def _specs(
    given: Mapping[_Path, tf.TensorSpec], inputs: Sequence[Mapping[_Path, Any]], results: Sequence[Mapping[_Path, Any]]
) -> dict[_Path, tf.TensorSpec]:
    """Keras needs to know sizes. One is fixed where the first results agree on it, unless it may follow the input."""
    shapes = {path: np.shape(value) for path, value in inputs[0].items()}
    open_sizes = {
        size for path, spec in given.items() for axis, size in enumerate(shapes[path]) if spec.shape[axis] is None
    }
    is_batched = all(spec.shape.rank and spec.shape[0] is None for spec in given.values())
    specs = {}
    for path, value in results[0].items():
        array, seen = np.asarray(value), [np.shape(result.get(path, value)) for result in results]
        dtype = tf.string if array.dtype.kind in "OSU" else tf.as_dtype(array.dtype)
        dtype = tf.float32 if dtype == tf.float64 and not isinstance(value, np.ndarray | np.generic) else dtype
        if (
            path in given
            and given[path].shape.rank is not None
            and seen == [np.shape(element[path]) for element in inputs]
        ):
            specs[path] = tf.TensorSpec(given[path].shape, dtype)
            continue
        sizes: list[int | None] = []
        for axis, size in enumerate(array.shape):
            may_follow = size in open_sizes and not (axis and is_batched)
            is_steady = dtype != tf.string and all(shape[axis : axis + 1] == (size,) for shape in seen)
            sizes.append(size if is_steady and not may_follow else None)
        specs[path] = tf.TensorSpec(sizes, dtype)
    return specs


def _checked(value: Any, spec: tf.TensorSpec, path: _Path) -> np.ndarray:
    array = to_array(value, spec.dtype)
    if not spec.shape.is_compatible_with(array.shape):
        raise ValueError(f"{path[-1:]} has the shape {array.shape}, but the first results fixed {spec.shape}")
    return array
