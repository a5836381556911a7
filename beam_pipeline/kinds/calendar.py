"""The calendar fields of an instant, kept to those that training saw.

Every row that is scored is later than training. A field that went round its cycle in training, as the hour does in a
week, goes on turning. One that did not, as the month, said no more than the instant, and so stops with it.
"""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from recordmill_core import arrays
from recordmill_core.storage import MISSING_TIMESTAMP

if TYPE_CHECKING:
    import tensorflow as tf

HOUR, DAY = 3600, 86_400
_DAYS_IN_400_YEARS = 146_097
_QUARTER_HOUR = 900
_WHOLE_CYCLE = 0.9  # The share of a cycle that training must span.


class Field(NamedTuple):
    """A part of the calendar, such as the hour."""

    suffix: str
    size: int
    """How many values it has, from 0."""
    cycle_seconds: int


FIELDS = (
    Field("_hour", 24, DAY),
    Field("_weekday", 7, 7 * DAY),
    Field("_day", 31, 31 * DAY),
    Field("_month", 12, 365 * DAY),
)


@functools.cache
def _offsets(timezone: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the seconds since 1970 at which a zone's offset from UTC changes, and the offset from each on."""
    grid = pd.date_range("1950", "2100" if timezone != "UTC" else "1950", freq="30min", unit="s")
    offsets = grid.tz_localize("UTC").tz_convert(timezone).tz_localize(None).asi8 - grid.asi8
    changes = np.flatnonzero(np.diff(offsets)) + 1
    return np.append(MISSING_TIMESTAMP, grid.asi8[changes]), offsets[np.append(0, changes)]


def values_seen(seconds: np.ndarray, timezone: str) -> set[tuple[str, int]]:
    """Returns each field's suffix with each value that it takes among the instants."""
    # Every zone's hours begin on a quarter of an hour, so one instant can stand for each quarter.
    quarters = arrays.numpy(pa.array(seconds // _QUARTER_HOUR).unique())
    columns = _fields(quarters * _QUARTER_HOUR, timezone)
    return {(field.suffix, value) for field in FIELDS for value in np.unique(columns[field.suffix]).tolist()}


def nearest_seen(field: Field, seen: Collection[tuple[str, int]]) -> list[int]:
    """Returns, for each value of a field, the nearest on its cycle that was seen: for a Saturday, perhaps Friday."""
    known = np.array(sorted(value for suffix, value in seen if suffix == field.suffix) or [0])
    gaps = np.abs(np.arange(field.size)[:, None] - known)
    return list(known[np.minimum(gaps, field.size - gaps).argmin(1)].tolist())


def fields_in_training(
    seconds: tf.Tensor, timezone: str, span: tuple[int, int], nearest: dict[str, list[int]]
) -> tf.Tensor:
    """Returns int64 [batch, fields]. `span` is training's first and last second, and `nearest` is by suffix."""
    import tensorflow as tf

    first, last = span
    turning, stopped = (_fields(instants, timezone) for instants in (seconds, tf.clip_by_value(seconds, first, last)))
    columns = []
    for field in FIELDS:
        went_round = last - first >= _WHOLE_CYCLE * field.cycle_seconds
        columns.append(tf.gather(np.array(nearest[field.suffix]), (turning if went_round else stopped)[field.suffix]))
    return tf.stack(columns, 1)


def _fields(seconds: tf.Tensor | np.ndarray, timezone: str) -> dict[str, tf.Tensor]:
    import tensorflow as tf

    changes, offsets = _offsets(timezone)
    local = seconds + tf.gather(offsets, tf.searchsorted(changes, seconds, side="right") - 1)
    days = local // DAY
    # The calendar repeats every 400 years, so the months of one such cycle serve every date.
    starts = np.arange("1970-01", "2370-01", dtype="datetime64[M]").astype("datetime64[D]").astype(np.int64)
    in_cycle = days % _DAYS_IN_400_YEARS
    months = tf.searchsorted(starts, in_cycle, side="right", out_type=tf.int64) - 1
    return {
        "_hour": local % DAY // HOUR,
        "_weekday": (days + 3) % 7,
        "_day": in_cycle - tf.gather(starts, months),
        "_month": months % 12,
    }
