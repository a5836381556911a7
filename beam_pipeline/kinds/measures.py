"""What kinds measure in a block of rows, in forms that add up across blocks."""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordmill_core import arrays


@dataclass(frozen=True)
class Moments:
    """Of numbers or, position by position, of vectors. Kept in float64 and about the mean, so nothing cancels."""

    count: int = 0
    mean: Any = 0.0
    squares: Any = 0.0
    low: Any = 0.0
    high: Any = 0.0

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        if not len(values):
            return cls()
        low, high = values.min(0), values.max(0)
        mean = np.clip(values.mean(0), low, high)
        return cls(len(values), mean, np.square(values - mean).sum(0), low, high)

    def __add__(self, other: "Moments") -> "Moments":
        if not self.count or not other.count:
            return self if self.count else other
        count, gap = self.count + other.count, other.mean - self.mean
        return Moments(
            count,
            self.mean + gap * (other.count / count),
            self.squares + other.squares + np.square(gap) * (self.count / count * other.count),
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
        )

    @property
    def std(self) -> Any:
        return np.sqrt(self.squares / max(1, self.count))

    def per_position(self, size: int) -> tuple[list[float], list[float]]:
        """Returns what to subtract from each position of a vector, and what to divide it by."""
        std = np.broadcast_to(self.std, size)
        return np.broadcast_to(self.mean, size).tolist(), np.where(std > 0, std, 1).tolist()


class Counts(NamedTuple):
    """Tokens, which may repeat, and how often each was seen."""

    tokens: pa.Array
    counts: np.ndarray

    @classmethod
    def of(cls, values: pa.Array | pa.ChunkedArray) -> Self:
        tokens, counts = pc.value_counts(values).flatten()
        if tokens.null_count:
            tokens, counts = tokens.drop_null(), counts.filter(tokens.is_valid())
        return cls(tokens, arrays.numpy(counts))


@dataclass
class Measure:
    """What a kind learns from some rows. Each kind fills the parts that it needs."""

    moments: Moments = field(default_factory=Moments)
    log_moments: Moments = field(default_factory=Moments)
    """Of the values' logarithms, where those are what is scaled."""
    bulk: Moments = field(default_factory=Moments)
    """Of some vectors, less their outliers."""
    rounding: float = 0
    """The most that storing has moved a value."""
    tokens: Counts | None = None
    """These are too many to add up in one place: they leave for the counting step."""
    lengths: collections.Counter[int] = field(default_factory=collections.Counter)
    """Rows by their number of items."""
    classes: collections.Counter[str] = field(default_factory=collections.Counter)
    """Rows by class."""
    calendar: set[tuple[str, int]] = field(default_factory=set)
    """The values that each calendar field took."""

    def add(self, other: "Measure") -> None:
        self.bulk += other.bulk
        self.calendar |= other.calendar
        self.moments += other.moments
        self.log_moments += other.log_moments
        self.rounding = max(self.rounding, other.rounding)
        self.lengths.update(other.lengths)
        self.classes.update(other.classes)

    def usual_length(self) -> int:
        """Returns a length that 99% of the rows have, or less. A few very long ones would make training that slow."""
        lengths, rows = np.array(sorted(self.lengths.items()) or [(0, 0)]).T
        return int(lengths[np.searchsorted(rows.cumsum(), 0.99 * rows.sum())])

    def padded_length(self, length: int | None, longest: int) -> tuple[int, list[str]]:
        """Returns the width to pad rows to, and a note if it cuts any."""
        width = length or max(1, min(longest, max(self.lengths, default=0)))
        cut = {items - width: rows for items, rows in self.lengths.items() if items > width}
        rows, items = sum(cut.values()), sum(excess * rows for excess, rows in cut.items())
        return width, [f"a length of {width:,} cuts {items:,} items off {rows:,} training rows."] if rows else []


class CountLimits(NamedTuple):
    """Which of the counted tokens make a vocabulary."""

    max_size: int
    min_count: int


class VocabularyRule(NamedTuple):
    """How a feature's tokens get their ids: by counting within `limits`, or else from those that are `given`."""

    limits: CountLimits | None
    given: Sequence[str]
    missing: Sequence[str]
    """The tokens that the graph must take for missing."""
    shares: str | None = None
    """The feature that its tokens are counted under, if that is another."""


@dataclass(frozen=True)
class Vocabulary:
    """The commonest tokens, and how many there were before the others were cut off."""

    tokens: pa.Array = field(default_factory=lambda: pa.array([], pa.string()))
    counts: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    distinct: int = 0
    occurrences: int = 0


class FieldStatistics(NamedTuple):
    """All that the job learned about one feature or label."""

    training: Measure
    by_split: Mapping[str, Measure]
    sample: pa.Array
    """Training rows, in random order."""
    vocabulary: Vocabulary
