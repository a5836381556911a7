"""The checkpoint from which a stopped run goes on: a tf.train.Checkpoint and the run's state, zipped into one file.

One file can be replaced whole, on a disk or in a bucket, so weights and state never come from different steps.
"""

import os
import tempfile
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import pydantic
from pydantic import Field

from recordmill_core import files
from recordmill_core.errors import Error, raise_if_passing

_FILE, _STATE, _PREFIX = "last.zip", "state.json", "weights"


class Round(pydantic.BaseModel):
    """The losses at the end of a round of steps."""

    step: int
    train_loss: float
    eval_loss: float | None


class State(pydantic.BaseModel):
    """All that a run must remember, beside its variables."""

    data: str
    """The fingerprint of the rows and the graph."""
    settings: dict[str, object]
    limits: dict[str, object] = Field(default_factory=dict)
    """The settings that decide when to stop. Until it has stopped, a run may go on with others."""
    job: str = ""
    launch: str = ""
    """The Vertex AI job that ran it, if one did."""
    step: int = 0
    best_step: int = 0
    warm_loss: float | None = None
    """The eval loss of the model that it started from, which the first rounds must beat for training to go on."""
    history: list[Round] = Field(default_factory=list)
    thresholds: dict[str, list[float]] = Field(default_factory=dict)
    held_out: dict[str, dict[str, float]] = Field(default_factory=dict)
    """The best metrics on the rows that stood in for an eval split."""
    last_step: int | None = None
    """Set once the best weights have been chosen."""


class Checkpoint:
    """A run's checkpoint, which may not exist yet."""

    def __init__(self, folder: str) -> None:
        self.path = files.join(folder, _FILE)

    def save(self, state: State, variables: Sequence[Any], best: Sequence[np.ndarray]) -> None:
        """`best` holds the best weights so far, if any are being kept."""
        import tensorflow as tf

        with tempfile.TemporaryDirectory() as folder, tf.device("CPU"):
            checkpoint = tf.train.Checkpoint(variables=list(variables), best=list(map(tf.Variable, best)))
            checkpoint.write(os.path.join(folder, _PREFIX))
            with files.create(self.path) as file, zipfile.ZipFile(file, "w") as archive:
                archive.writestr(_STATE, state.model_dump_json())
                for name in os.listdir(folder):
                    archive.write(os.path.join(folder, name), name)

    def state(self) -> State | None:
        """Returns None if there is no checkpoint. This needs no TensorFlow."""
        if not files.is_file(self.path):
            return None
        try:
            with files.open_input(self.path) as file, zipfile.ZipFile(file) as archive:
                return State.model_validate_json(archive.read(_STATE))
        except (ValueError, KeyError, OSError, EOFError, zipfile.BadZipFile) as error:
            raise_if_passing(error, self.path)
            raise Error(
                f"{self.path} is damaged, or was not written by recordmill. Move it, or choose another --out."
            ) from None

    def restore(self, variables: Sequence[Any], best_like: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Sets the variables, and returns the best weights so far, which have the shapes of `best_like`."""
        import tensorflow as tf

        try:
            with tempfile.TemporaryDirectory() as folder, tf.device("CPU"):
                files.copy(self.path, copy := os.path.join(folder, _FILE))
                with zipfile.ZipFile(copy) as archive:
                    archive.extractall(folder)
                best = list(map(tf.Variable, best_like))
                checkpoint = tf.train.Checkpoint(variables=list(variables), best=best)
                checkpoint.read(os.path.join(folder, _PREFIX)).assert_consumed()
                return [weight.numpy() for weight in best]
        except (ValueError, AssertionError, zipfile.BadZipFile, tf.errors.OpError):
            raise Error(f"{self.path} does not fit this model, or is damaged. Delete it to start afresh.") from None
