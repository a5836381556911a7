"""Writes TensorBoard's scalars. tf.summary.scalar would need TensorBoard itself to be installed."""

import contextlib
import time
from collections.abc import Callable, Iterator

import tensorflow as tf

from recordmill_core import files

_UPLOAD_SECONDS = 30


@contextlib.contextmanager
def logger(folder: str | None) -> Iterator[Callable[[dict[str, float], int], None]]:
    """Gives a function that logs values at a step. A bucket gets the events now and then, and at the end."""
    if folder is None:
        yield lambda values, step: None
        return
    with files.built_locally(folder) as local, contextlib.closing(tf.summary.create_file_writer(local)) as writer:
        uploaded = time.monotonic()

        def log(values: dict[str, float], step: int) -> None:
            nonlocal uploaded
            summary = tf.compat.v1.Summary(value=[{"tag": tag, "simple_value": value} for tag, value in values.items()])
            with writer.as_default():
                tf.summary.experimental.write_raw_pb(summary.SerializeToString(), step)
            writer.flush()
            if local != folder and time.monotonic() > uploaded + _UPLOAD_SECONDS:
                files.copy_tree(local, folder)
                uploaded = time.monotonic()

        yield log
