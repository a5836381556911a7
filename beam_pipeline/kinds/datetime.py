"""The `datetime` kind."""

from __future__ import annotations

import functools
import zoneinfo
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pydantic
from pydantic.json_schema import SkipJsonSchema

from beam_pipeline import arrays
from beam_pipeline.errors import Error, suggest
from beam_pipeline.folder.manifest import FIRST_ID, MISSING_TIMESTAMP, Storage, Tensor
from beam_pipeline.kinds import cells, dates, epochs, numerals, spelling
from beam_pipeline.kinds.base import FLAG, Bound, Fitted, Graph, Hints, Kind
from beam_pipeline.kinds.cells import Faults
from beam_pipeline.kinds.measures import Findings, Measure, Moments

if TYPE_CHECKING:
    import tensorflow as tf

_STORAGE = Storage(type="timestamp")
_DAY = 86_400
_CALENDAR = {"_hour": 24, "_weekday": 7, "_day": 31, "_month": 12}


class Datetime(Kind):
    """An instant, stored as microseconds since 1970 in UTC."""

    kind: Literal["datetime"] = "datetime"
    format: str | None = None
    """A strptime format; `day-first` or `month-first`; or `s`, `ms`, `us` or `ns` for a count since 1970."""
    timezone: str = "UTC"
    """The zone of times that name none, and of the calendar features."""
    is_far_from_1970: SkipJsonSchema[bool] = False
    """Whether the counts in the sample were. A count that lands in the first weeks of 1970 is then in another unit."""

    reading_options = ("format", "timezone", "missing")

    @pydantic.field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        if zone != "UTC" and zone not in (zones := zoneinfo.available_timezones()):
            raise ValueError(f"{zone!r} is not a time zone. {suggest(zone, sorted(zones))}")
        return zone

    @pydantic.field_validator("format")
    @classmethod
    def _known_format(cls, format: str) -> str:
        if "%" in format:
            dates.by_format(pa.array(["x"]), format, "UTC")
        elif format not in (*dates.ORDERS, *epochs.UNITS):
            raise ValueError(f"{format!r} is not a format. Write one such as %d/%m/%Y, day-first, month-first or s.")
        return format

    @property
    def value_storage(self) -> Storage:
        return _STORAGE

    def _text(self, values: pa.Array, faults: Faults) -> pa.Array:
        return cells.trimmed(spelling.tokens(values, faults, self.missing))

    def settle(self, sample: pa.Array, hints: Hints) -> Self:
        sample = cells.single(sample, Faults())
        if self.format or pa.types.is_temporal(sample.type):
            return self
        text = self._text(sample, Faults()).drop_null().unique()
        unread = text.filter(dates.parse(text, None, self.timezone).is_null())
        counts = arrays.numpy(numerals.parse(unread, Faults()).drop_null())
        if 2 * len(counts) > len(text):
            if not (unit := epochs.usual_unit(counts)):
                raise Error(f"{unread[0].as_py()!r} could be many dates. Set `format`, such as %Y or s.")
            is_far = not epochs.around_1970(counts, unit).any()
            return self.inferring(format=unit).model_copy(update={"is_far_from_1970": is_far})
        day, month = (dates.parse(unread, order, self.timezone) for order in dates.ORDERS)
        if day.null_count != month.null_count:
            return self.inferring(format=dates.ORDERS[month.null_count < day.null_count])
        if day.null_count == len(unread):
            return self
        example = unread.filter(day.is_valid() if day.equals(month) else pc.not_equal(day, month).fill_null(True))[0]
        raise Error(
            f"{example.as_py()!r} could have the day or the month first. "
            "Set `format` to day-first, month-first, or a pattern such as %d/%m/%Y."
        )

    def read(self, raw: pa.Array, faults: Faults) -> pa.Array:
        values = cells.single(raw, faults)
        if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
            return dates.localized(values, self.timezone)
        text, format = self._text(values, faults), self.format or ""
        if "%" in format:
            instants = dates.by_format(text, format, self.timezone)
        elif format in epochs.UNITS:
            instants = self._read_counts(text, format, faults)
        else:
            instants = dates.parse(text, self.format, self.timezone)
        if instants.null_count > text.null_count and self.is_open("format"):
            unread = arrays.blank(text, ~arrays.nulls(instants))
            instants = pc.coalesce(instants, self._read_unlike_sample(unread, faults))
        reason = f"it is not a date in the format {format}" if "%" in format else "it is not a date"
        faults.add(arrays.nulls(instants) & ~arrays.nulls(text), reason)
        return instants

    def _read_counts(self, text: pa.Array, unit: str, faults: Faults) -> pa.Array:
        numbers = numerals.parse(text, Faults())
        counts = arrays.numpy(numbers)
        instants = epochs.instants(counts, unit)
        strays = epochs.in_coarser_unit(counts, unit) & self.is_open("format")
        # Among birthdays, a few such counts are just what they seem. More than all those near them are not.
        if self.is_far_from_1970 or strays.sum() > epochs.around_1970(counts, unit).sum():
            reason = f"it is not a count of {unit} like the sample's, or it lies in 1970; set `format`"
            faults.add(strays, reason, contradicts_sample=True, is_read=not self.is_far_from_1970)
        if numbers.null_count == text.null_count:
            return instants
        return pc.coalesce(instants, dates.parse(arrays.blank(text, ~arrays.nulls(numbers)), None, self.timezone))

    def _read_unlike_sample(self, text: pa.Array, faults: Faults) -> pa.Array:
        """Faults the texts that another `format` would read, and reads those that have only one reading."""
        day_first, month_first = (dates.parse(text, order, self.timezone) for order in dates.ORDERS)
        two_ways = arrays.mask(pc.not_equal(day_first, month_first))
        instants = arrays.blank(pc.coalesce(day_first, month_first), two_ways)
        is_count = epochs.in_any_unit(arrays.numpy(numerals.parse(text, Faults())))
        reason = "it is not written like the dates in the sample; set `format`"
        faults.add(~arrays.nulls(instants), reason, contradicts_sample=True, is_read=True)
        faults.add(two_ways, "it could have the day or the month first; set `format`", contradicts_sample=True)
        faults.add(is_count, "it could be a count since 1970, in a new unit; set `format`", contradicts_sample=True)
        return instants

    def measure(self, values: pa.ChunkedArray) -> Measure:
        return Measure(Moments.of(arrays.numpy(values.drop_null().cast(pa.int64())) / 1e6))

    def fit(self, findings: Findings) -> Fitted:
        moments = findings.measure.moments
        tensors = {"": Tensor(role="vector", shape=[1 + 2 * len(_CALENDAR)])} | FLAG
        tensors |= {suffix: Tensor(role="id", dtype="int64", ids=FIRST_ID + size) for suffix, size in _CALENDAR.items()}
        return Fitted(tensors=tensors, constants={"mean": float(moments.mean), "std": float(moments.std) or _DAY})

    def transform(self, bound: Bound, graph: Graph) -> Sequence[tf.Tensor]:
        """Gives the scaled instant with a sine and cosine for each calendar field, and each field as an id."""
        import tensorflow as tf

        present = tf.not_equal(bound.values, np.int64(MISSING_TIMESTAMP))
        seconds = bound.values // 1_000_000
        changes, offsets = _offsets(self.timezone)
        local = seconds + tf.gather(offsets, tf.searchsorted(changes, seconds, side="right") - 1)
        days = local // _DAY
        # The calendar repeats every 400 years, so the months of one such cycle serve every date.
        starts = np.arange("1970-01", "2370-01", dtype="datetime64[M]").astype("datetime64[D]").astype(np.int64)
        in_cycle = days % 146_097
        months = tf.searchsorted(starts, in_cycle, side="right", out_type=tf.int64) - 1
        fields = tf.stack([local % _DAY // 3600, (days + 3) % 7, in_cycle - tf.gather(starts, months), months % 12], 1)
        angles = tf.cast(fields, tf.float32) * np.float32(2 * np.pi / np.array(list(_CALENDAR.values())))
        scaled = (tf.cast(seconds, tf.float64) - bound.fitted.constants["mean"]) / bound.fitted.constants["std"]
        vector = tf.concat([tf.cast(scaled, tf.float32)[:, None], tf.sin(angles), tf.cos(angles)], 1)
        ids = (fields + FIRST_ID) * tf.cast(present[:, None], tf.int64)
        return [tf.where(present[:, None], vector, 0.0), tf.cast(~present, tf.float32), *tf.unstack(ids, axis=1)]


@functools.cache
def _offsets(timezone: str) -> tuple[np.ndarray, np.ndarray]:
    """Returns the seconds since 1970 at which a zone's offset from UTC changes, and the offset from each on."""
    grid = pd.date_range("1950", "2100" if timezone != "UTC" else "1950", freq="30min", unit="s")
    offsets = grid.tz_localize("UTC").tz_convert(timezone).tz_localize(None).asi8 - grid.asi8
    changes = np.flatnonzero(np.diff(offsets)) + 1
    return np.append(MISSING_TIMESTAMP, grid.asi8[changes]), offsets[np.append(0, changes)]
