"""Imports TensorFlow and tf.Transform without their side effects."""

import contextlib
import gc
import importlib
import os
import sys
from collections.abc import Iterator

_LEGACY_KERAS = "TF_USE_LEGACY_KERAS"


@contextlib.contextmanager
def _hushed() -> Iterator[None]:
    """Drops what native code prints as it loads, before any log level applies."""
    saved = os.dup(2)
    try:
        if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3":
            with open(os.devnull, "wb") as sink:
                os.dup2(sink.fileno(), 2)
        with collecting_seldom():
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


@contextlib.contextmanager
def collecting_seldom() -> Iterator[None]:
    """TensorFlow and Beam hold a million objects, which Python would walk again for every few that a job makes."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000, 20, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def import_tensorflow() -> None:
    if "tensorflow" not in sys.modules:
        with _hushed():
            importlib.import_module("tensorflow")


def import_transform() -> None:
    """Imports tf.Transform, which would otherwise turn the caller's `tf.keras` into Keras 2."""
    if "tensorflow_transform.beam" in sys.modules:
        return
    with _hushed():
        # The first use of `tf.keras` fixes its meaning.
        hasattr(importlib.import_module("tensorflow").keras, "version")
        was_set = _LEGACY_KERAS in os.environ
        importlib.import_module("tensorflow_transform.beam")
        if not was_set:
            os.environ.pop(_LEGACY_KERAS, None)
