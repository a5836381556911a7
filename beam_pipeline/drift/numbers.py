"""Numbers, times and lengths: how training spread them, and how new ones differ."""

from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from beam_pipeline.drift.finding import Bar, Change
from beam_pipeline.drift.shares import Judge, Share, as_common
from recordmill_core.folder.page import figure
from recordmill_core.storage import Entry

_POINTS, _BARS = 40, 8
_TOO_LATE_SECONDS = 50 * 365 * 86_400
Show = Callable[[float], str]


def _counts(points: np.ndarray, values: np.ndarray) -> np.ndarray:
    cells = np.searchsorted(points, values, "left") + np.searchsorted(points, values, "right")
    return np.bincount(cells, minlength=2 * len(points) + 1)


def _rounded_down(values: np.ndarray) -> np.ndarray:
    """Keeps three digits."""
    steps = 10 ** (np.floor(np.log10(np.abs(values).clip(1e-300))) - 2)
    return np.minimum(values, np.floor(values / steps) * steps)


class Spread(Entry):
    """A sample's quantiles, with exact counts, so that a value that many rows share stands apart."""

    points: list[float]
    counts: list[int]
    """Of the values below the first point, at it, between it and the next, and so on to those above the last."""
    median: float

    @classmethod
    def of(cls, values: np.ndarray, is_private: bool = False) -> Self | None:
        """Where the column `is_private`, the points are rounded, so that none is a row's own value."""
        if not len(values):
            return None
        ordered, (distinct, repeats) = np.sort(values), np.unique(values, return_counts=True)
        # A value counts for less the more it repeats, so that a column of mostly zeros keeps its detail.
        mass = np.sqrt(repeats).cumsum()
        evenly = distinct.take(np.searchsorted(mass, np.linspace(0, mass[-1], _POINTS)), mode="clip")
        points = distinct if len(distinct) <= _POINTS else np.union1d(evenly, distinct[repeats > len(values) / _POINTS])
        median = ordered[len(values) // 2]
        if is_private:
            points, median = np.union1d(_rounded_down(points), -_rounded_down(-points[-1:])), _rounded_down(median)
        return cls(points=points.tolist(), counts=_counts(points, values).tolist(), median=median)

    @property
    def shares(self) -> Share:
        return Share(np.array(self.counts) / sum(self.counts), sum(self.counts))

    def shares_of(self, values: np.ndarray) -> Share:
        return Share(_counts(np.array(self.points), values) / len(values), len(values))

    def without(self, point: float) -> "Spread":
        """Returns the spread of the other values. Their median is then known only to the nearest point."""
        counts = np.array(self.counts)
        counts[2 * self.points.index(point) + 1] = 0
        median = self.points[int(np.searchsorted(counts.cumsum(), counts.sum() / 2)) // 2]
        return Spread(points=self.points, counts=counts.tolist(), median=median)

    def named(self, first: int, last: int, show: Show) -> str:
        """Says which values lie in a run of cells."""
        if first == last and first % 2:
            return f"at {show(self.points[first // 2])}"
        ends = []
        if first > 0:
            ends.append(f"{'from' if first % 2 else 'above'} {show(self.points[(first - 1) // 2])}")
        if last < len(self.counts) - 1:
            ends.append(f"{'up to' if last % 2 else 'below'} {show(self.points[last // 2])}")
        if len(ends) == 2 and first % 2:
            return f"{ends[0]} {ends[1].replace('up to', 'to').replace('below', 'to under')}"
        return " and ".join(ends) or "anywhere"

    def bars(self, values: np.ndarray, show: Show) -> list[Bar]:
        """Compares in a few ranges, with one for what lies beyond each end of training's."""
        old, new, count = self.shares.value, self.shares_of(values).value, len(self.counts)
        starts = np.unique(np.linspace(0, len(self.points) - 1, _BARS).astype(int))
        starts = np.arange(count) if len(self.points) <= _BARS else np.array([0, *(2 * starts[:-1] + 1), count - 1])
        ends = [*starts[1:].tolist(), count]
        bars = [
            (self.named(start, end - 1, show), old[start:end].sum(), new[start:end].sum())
            for start, end in zip(starts.tolist(), ends, strict=True)
        ]
        return [(name, float(before), float(after)) for name, before, after in bars if before or after]


def _repeated(old: Spread, values: np.ndarray, rows: int, judge: Judge, show: Show) -> Iterator[Change]:
    """Finds one value in too many of the `rows`: a default, or a column gone constant."""
    if not len(values):
        return
    distinct, repeats = np.unique(values, return_counts=True)
    value, new = distinct[repeats.argmax()], Share(repeats.max() / rows, rows)
    cell = int(old.shares_of(np.array([value])).value.argmax())
    before = Share(old.shares.value[cell], old.shares.rows)
    if (rise := judge.change(new, before, as_common(before), is_total=new.value == 1)) > 0:
        bound = "" if cell % 2 or not before.value else "at most "
        yield Change(rise, f"is {show(value)} in {new} of its values, against {bound}{before} in training")


def _shifted(old: Spread, values: np.ndarray, judge: Judge, noun: str) -> Iterator[Change]:
    """Finds the range whose share has changed the most."""
    first, end = np.triu_indices(len(old.counts) + 1, 1)

    def in_ranges(shares: Share) -> Share:
        below = np.append(0, shares.value.cumsum())
        return Share(below[end] - below[first], shares.rows)

    before, after = in_ranges(old.shares), in_ranges(old.shares_of(values))
    changes = judge.change(after, before, len(old.counts))
    sizes = np.abs(changes)
    if not sizes.any():
        return
    median = float(np.sort(values)[len(values) // 2])
    cell = old.shares_of(np.array([median])).value.argmax()
    has_moved = old.shares.value[:cell].sum() > 0.6 or old.shares.value[: cell + 1].sum() < 0.4
    if has_moved and figure(median) != figure(old.median):
        yield Change(sizes.max(), f"has a median {noun} of {figure(median)}, against {figure(old.median)} in training")
        return
    # Where the rows went says more than where they left, if it is most of them. Of like ranges, the narrowest.
    best = np.argmax((changes if 2 * changes.max() >= sizes.max() else sizes) - 1e-6 * (end - first))
    shares = [Share(side.value[best].clip(0, 1), side.rows) for side in (after, before)]
    where = old.named(first[best], end[best] - 1, figure)
    yield Change(sizes.max(), f"has its {noun} {where} in {shares[0]} of the rows, against {shares[1]} in training")


def number_changes(old: Spread, values: np.ndarray, judge: Judge) -> list[Change]:
    """Compares a column's numbers."""
    changes = list(_repeated(old, values, len(values), judge, figure))
    # In a column of mostly zeros, a new unit shows only in the few other rows.
    if 0.5 < old.shares.value.max() < 1:
        usual = old.points[old.shares.value.argmax() // 2]
        if len(others := values[values != usual]):
            among_others = _shifted(old.without(usual), others, judge, f"value, where it is not {figure(usual)},")
            changes += [change._replace(size=change.size * len(others) / len(values)) for change in among_others]
    changes += _shifted(old, values, judge, "value")
    return [change._replace(bars=old.bars(values, figure)) for change in changes]


def trait_changes(old: Spread, values: np.ndarray, judge: Judge, noun: str) -> list[Change]:
    """Compares something that was measured of each value, such as its length."""
    return [change._replace(bars=old.bars(values, figure)) for change in _shifted(old, values, judge, noun)]


def _date(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s")).replace("T", " ").removesuffix(" 00:00:00")


def time_changes(old: Spread, seconds: np.ndarray, judge: Judge) -> list[Change]:
    """Compares instants. New rows are expected to be later, and to span less time."""
    first, last = old.points[0], old.points[-1]
    # One day's rows may well share a date, also the last one that training saw.
    is_recent = (seconds >= last) & (seconds <= last + _TOO_LATE_SECONDS)
    changes = list(_repeated(old, seconds[~is_recent], len(seconds), judge, _date))
    for word, end, is_beyond in (
        ("before", first, seconds < first),
        ("decades after", last, seconds > last + _TOO_LATE_SECONDS),
    ):
        new = Share(is_beyond.mean(), len(seconds))
        if rise := judge.change(new, Share(0, old.shares.rows)):
            changes.append(Change(rise, f"lies {word} {_date(end)} in {new} of its values, against 0% in training"))
    return [change._replace(bars=old.bars(seconds, _date)) for change in changes]


def moment_changes(mean: float, std: float, values: np.ndarray, judge: Judge) -> list[Change]:
    """Compares with a mean and a standard deviation alone, by Cantelli's bound on how many can lie far to one side."""
    distances = np.array([0.5, 1, 1.5, 2, 3, 5, 10])
    most, changes = Share(1 / (1 + distances**2), 1e9), []
    for side in (-1, 1):
        new = Share((side * (values[:, None] - mean) / std >= distances).mean(0), len(values))
        if (rise := judge.change(new, most, len(distances)).max()) > 0:
            changes.append(Change(rise, f"has a mean of {figure(values.mean())}, against {figure(mean)} in training"))
    return changes
