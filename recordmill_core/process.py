"""Uses TensorFlow, tf.Transform and Beam without leaving their side effects in the caller's process."""

import contextlib
import gc
import importlib
import logging
import os
import random
import sys
import threading
import types
from collections.abc import Iterator

_LEGACY_KERAS, _LOG_LEVEL = "TF_USE_LEGACY_KERAS", "TF_CPP_MIN_LOG_LEVEL"
PROCESS_LOCK = threading.RLock()
"""Held while something that all threads share, such as stderr, is changed for a moment."""
_jobs: list[object] = []
_undo = contextlib.ExitStack()


@contextlib.contextmanager
def borrowing_process() -> Iterator[None]:
    """Sets the process up for a job. The last of the jobs that run at once puts it back as the first found it."""
    with PROCESS_LOCK:
        if not _jobs:
            _undo.enter_context(_set_up_for_jobs())
        _jobs.append(object())
    try:
        yield
    finally:
        with PROCESS_LOCK:
            _jobs.pop()
            if not _jobs:
                _undo.close()


@contextlib.contextmanager
def _set_up_for_jobs() -> Iterator[None]:
    thresholds, handlers, random_state = gc.get_threshold(), list(logging.root.handlers), random.getstate()
    is_alone = all(thread.daemon or thread is threading.current_thread() for thread in threading.enumerate())
    # TensorFlow and Beam hold a million objects, which Python would walk again for every few that a job makes.
    gc.set_threshold(200_000, 20, 100)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        if not handlers:  # Beam calls logging.basicConfig, after which the caller's own call would do nothing.
            logging.root.handlers.clear()
        if is_alone:  # Beam's shuffles draw on it. Going back would make other threads repeat their numbers.
            random.setstate(random_state)


@contextlib.contextmanager
def _environment_kept(*names: str) -> Iterator[None]:
    unset = [name for name in names if name not in os.environ]
    try:
        yield
    finally:
        for name in unset:
            os.environ.pop(name, None)


@contextlib.contextmanager
def _hushed() -> Iterator[None]:
    """Drops what native code prints as it loads, before any log level applies."""
    saved = os.dup(2)
    try:
        with borrowing_process(), _environment_kept(_LOG_LEVEL, _LEGACY_KERAS):
            if os.environ.setdefault(_LOG_LEVEL, "3") == "3":
                with open(os.devnull, "wb") as sink:
                    os.dup2(sink.fileno(), 2)
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def import_quietly(module: str) -> types.ModuleType:
    """Imports TensorFlow, or a package that is built on it, without its chatter."""
    with PROCESS_LOCK, contextlib.nullcontext() if module in sys.modules else _hushed():
        return importlib.import_module(module)


def import_tensorflow() -> None:
    """Does that for TensorFlow itself."""
    import_quietly("tensorflow")


def import_transform() -> None:
    """Imports tf.Transform, which would otherwise turn the caller's `tf.keras` into Keras 2."""
    with PROCESS_LOCK:
        if "tensorflow_transform.beam" not in sys.modules:
            with _hushed():
                # The first use of `tf.keras` fixes its meaning.
                hasattr(importlib.import_module("tensorflow").keras, "version")
                importlib.import_module("tensorflow_transform.beam")
