"""What is said of a column whose new rows are not like its training rows."""

from collections.abc import Sequence
from typing import NamedTuple

Bar = tuple[str, float, float]
"""A range or a token, with its share of the training rows and of the new ones."""


class Change(NamedTuple):
    """One way in which a column differs."""

    size: float
    """The share of the rows that it touches."""
    predicate: str
    """The sentence that follows the column's name, with both figures."""
    bars: Sequence[Bar] = ()


class Finding(NamedTuple):
    """The change that best explains a column."""

    column: str | None
    """None where it is whole rows that cannot be read."""
    change: Change

    @property
    def message(self) -> str:
        return f"{'The data' if self.column is None else self.column} {self.change.predicate}."

    def as_dict(self) -> dict[str, str | None]:
        return {"column": self.column, "message": self.message}
