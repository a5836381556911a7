"""How a column's values are stored in a tf.train.Example."""

from typing import Literal

import pydantic

# An int64 has no NaN, so the graph is told of a missing value by one that no cell can give.
MISSING_BOOLEAN, MISSING_TIMESTAMP = -1, -(2**63)


class Entry(pydantic.BaseModel):
    """A value that never changes, and is stored as JSON."""

    model_config = pydantic.ConfigDict(frozen=True, defer_build=True)


class Storage(Entry):
    """How a column's values are stored in an Example."""

    type: Literal["text", "bytes", "float32", "float64", "boolean", "timestamp"]
    size: int | None = None
    """How many floats make one value, where that is a vector."""
    is_list: bool = False

    @property
    def wire(self) -> Literal["bytes", "float", "int64"]:
        """Which of an Example's three lists holds it."""
        return "float" if self.type == "float32" else "int64" if self.type in ("boolean", "timestamp") else "bytes"

    @property
    def absent(self) -> bytes | float | int:
        """What the graph is given where a record lacks the column."""
        if self.wire == "int64":
            return MISSING_BOOLEAN if self.type == "boolean" else MISSING_TIMESTAMP
        return float("nan") if self.wire == "float" else b""


TEXT = Storage(type="text")
