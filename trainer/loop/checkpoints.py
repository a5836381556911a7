"""The checkpoint: one file of plain arrays, replaced whole, from which a stopped run goes on."""

import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np
import pydantic
from pydantic import Field

from recordmill_core import files
from recordmill_core.errors import Error

_FILE = "last.npz"


class Round(pydantic.BaseModel):
    step: int
    train_loss: float
    eval_loss: float | None


class State(pydantic.BaseModel):
    data: str
    """The fingerprint of the rows and the graph."""
    settings: dict[str, object]
    limits: dict[str, object] = Field(default_factory=dict)
    """The settings that decide when to stop. Until it has stopped, a run may go on with others."""
    job: str = ""
    step: int = 0
    best_step: int = 0
    history: list[Round] = Field(default_factory=list)
    thresholds: dict[str, list[float]] = Field(default_factory=dict)
    held_out: dict[str, dict[str, float]] = Field(default_factory=dict)
    """The best metrics on the rows that stood in for an eval split."""
    last_step: int | None = None
    """Set once the best weights have been chosen."""


class Checkpoint:
    def __init__(self, folder: str) -> None:
        self.path = files.join(folder, _FILE)

    def save(self, state: State, variables: Sequence[Any], best: Sequence[np.ndarray]) -> None:
        with files.create(self.path) as file:
            arrays = [*(variable.numpy() for variable in variables), *best]
            np.savez(file, *arrays, state=np.frombuffer(state.model_dump_json().encode(), np.uint8))

    def state(self) -> State | None:
        if not files.is_file(self.path):
            return None
        try:
            with files.open_input(self.path) as file, np.load(file) as arrays:
                return State.model_validate_json(arrays["state"].tobytes())
        except (ValueError, KeyError, OSError, EOFError, zipfile.BadZipFile):
            raise Error(
                f"{self.path} is damaged, or was not written by recordmill. Move it, or choose another --out."
            ) from None

    def restore(self, variables: Sequence[Any]) -> list[np.ndarray]:
        """Sets the variables, and returns the best weights so far."""
        try:
            with files.open_input(self.path) as file, np.load(file) as arrays:
                for index, variable in enumerate(variables):
                    variable.assign(arrays[f"arr_{index}"])
                return [arrays[f"arr_{index}"] for index in range(len(variables), len(arrays) - 1)]
        except (ValueError, KeyError, zipfile.BadZipFile):
            raise Error(f"{self.path} does not fit this model, or is damaged. Delete it to start afresh.") from None
