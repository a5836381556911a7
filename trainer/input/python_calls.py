"""Calls Python, such as the user's, from inside a TensorFlow graph."""

import contextlib
import random
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from recordmill_core.errors import Error
from recordmill_core.folder.code import blamed_on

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
    """Returns a function's result as an array of the dtype, or raises a TypeError if it would not fit."""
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


@contextlib.contextmanager
def noting_failure() -> Iterator[None]:
    """Goes round Python that TensorFlow calls, and keeps its Error for `unwrapping_failures`."""
    try:
        yield
    except Error as error:
        _failures[:] = [error]
        raise


def call_python(
    body: Callable[..., Any], blamed: Any, inputs: list[tf.Tensor], dtypes: list[tf.DType]
) -> list[tf.Tensor]:
    """`tf.numpy_function`, with faults that show the traceback of the user's function."""

    def guarded(*values: Any) -> Any:
        with noting_failure(), blamed_on(blamed):
            return body(*values)

    return list(tf.nest.flatten(tf.numpy_function(guarded, inputs, dtypes)))


@contextlib.contextmanager
def unwrapping_failures() -> Iterator[None]:
    """Raises the fault of such Python as itself, not as TensorFlow wraps it."""
    _failures.clear()
    try:
        yield
    except tf.errors.OpError:
        if _failures:
            raise _failures.pop() from None
        raise
