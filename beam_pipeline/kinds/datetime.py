"""The `datetime` kind."""

from __future__ import annotations

import zoneinfo
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic
from pydantic.json_schema import SkipJsonSchema

from beam_pipeline.kinds import bulk, calendar
from beam_pipeline.kinds.base import MAIN, MISSING, MISSING_FLAG, Fitted, FittedField, Graph, Hints, Kind, Outputs
from beam_pipeline.kinds.measures import FieldStatistics, Measure, Moments
from beam_pipeline.parsing import cells, dates, epochs, numerals, spelling
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays
from recordmill_core.errors import Error, suggest
from recordmill_core.folder.tensors import FIRST_ID, Tensor
from recordmill_core.storage import MISSING_TIMESTAMP, Storage

if TYPE_CHECKING:
    import tensorflow as tf

_STORAGE = Storage(type="timestamp")
_FIRST_YEAR_IN_FORMAT_1 = 1969


def _may_be_year_first(text: pa.Array) -> bool:
    """Tells whether distinct dates such as 24/03/01 all fit that order, with fewer years than the other one gives."""
    fields = pc.extract_regex(text, r"^(?P<first>\d\d)[-/.](?:0[1-9]|1[0-2])[-/.](?P<last>0[1-9]|[12]\d|3[01])\b")
    firsts, lasts = (len(field.unique()) for field in fields.flatten())
    return not fields.null_count and firsts < lasts


class Datetime(Kind):
    """An instant, stored as microseconds since 1970 in UTC."""

    kind: Literal["datetime"] = "datetime"
    format: str | None = None
    """A strptime format; `day-first` or `month-first`; or `s`, `ms`, `us` or `ns` for a count since 1970."""
    timezone: str = "UTC"
    """The zone of times that name none, and of the calendar features."""
    first_year: Annotated[int, pydantic.Field(ge=1000, le=9899)] | None = None
    """The earliest year that two digits stand for. Without it, they must all be under 50, and are of this century."""
    is_far_from_1970: SkipJsonSchema[bool] = False
    """Whether the counts in the sample were. A count that lands in the first weeks of 1970 is then in another unit."""

    @property
    def reading_options(self) -> tuple[object, ...]:
        return self.format, self.timezone, self.first_year, self.missing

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
            dates.by_format(pa.array(["x"]), format, dates.Setting())
        elif format not in (*dates.ORDERS, *epochs.UNITS):
            raise ValueError(f"{format!r} is not a format. Write one such as %d/%m/%Y, day-first, month-first or s.")
        return format

    @property
    def storage(self) -> Storage:
        return _STORAGE

    def _text(self, values: pa.Array, faults: Faults) -> pa.Array:
        return cells.trimmed(spelling.tokens(values, faults, self.missing))

    @property
    def _setting(self) -> dates.Setting:
        return dates.Setting(self.timezone, self.first_year or (_FIRST_YEAR_IN_FORMAT_1 if self.verbatim else None))

    def infer_options(self, sample: pa.Array, hints: Hints) -> Self:
        sample = cells.single(sample, Faults())
        if self.format or pa.types.is_temporal(sample.type):
            return self
        text = self._text(sample, Faults()).drop_null().unique()
        unread = text.filter(dates.parse(text, None, dates.ANY_YEAR).is_null())
        for format in dates.COMPACT:
            if 10 * dates.by_format(unread, format, dates.ANY_YEAR).null_count < len(unread) > len(text) / 2:
                return self.with_inferred(format=format)
        if _may_be_year_first(text):
            raise Error(f"{text[0].as_py()!r} could have the year first. Set `format`, such as %y/%m/%d or day-first.")
        counts = arrays.numpy(numerals.parse(unread, Faults()).drop_null())
        if 2 * len(counts) > len(text):
            if not (unit := epochs.usual_unit(counts)):
                raise Error(f"{unread[0].as_py()!r} could be many dates. Set `format`, such as %Y or s.")
            is_far = not epochs.around_1970(counts, unit).any()
            return self.with_inferred(format=unit).model_copy(update={"is_far_from_1970": is_far})
        day, month = (dates.parse(unread, order, dates.ANY_YEAR) for order in dates.ORDERS)
        if day.null_count != month.null_count:
            return self.with_inferred(format=dates.ORDERS[month.null_count < day.null_count])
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
        instants = self._parse(text, faults, self._setting)
        if instants.null_count > text.null_count and not self._setting.first_year:
            with_any_year = self._parse(arrays.blank(text, ~arrays.nulls(instants)), Faults(), dates.ANY_YEAR)
            reason = "its year could be in either century; set `first_year`"
            faults.add(~arrays.nulls(with_any_year), reason, contradicts_sample=True)
        if instants.null_count > text.null_count and not self.is_stated("format"):
            unread = arrays.blank(text, ~arrays.nulls(instants))
            instants = pc.coalesce(instants, self._read_unlike_sample(unread, faults))
        reason = f"it is not a date in the format {format}" if "%" in format else "it is not a date"
        faults.add(arrays.nulls(instants) & ~arrays.nulls(text), reason)
        return instants

    def _parse(self, text: pa.Array, faults: Faults, setting: dates.Setting) -> pa.Array:
        if self.format in epochs.UNITS:
            return self._read_counts(text, self.format, faults)
        if self.format and "%" in self.format:
            return dates.by_format(text, self.format, setting)
        return dates.parse(text, self.format, setting)

    def _read_counts(self, text: pa.Array, unit: str, faults: Faults) -> pa.Array:
        is_compact = not self.is_stated("format") and cells.matches(text, dates.COMPACT[dates.SURE_COMPACT])
        numbers = numerals.parse(arrays.blank(text, np.asarray(is_compact)), Faults())
        counts = arrays.numpy(numbers)
        instants = epochs.instants(counts, unit)
        strays = epochs.in_coarser_unit(counts, unit) & (not self.is_stated("format"))
        # Among birthdays, a few such counts are just what they seem. More than all those near them are not.
        if self.is_far_from_1970 or strays.sum() > epochs.around_1970(counts, unit).sum():
            reason = f"it is not a count of {unit} like the sample's, or it lies in 1970; set `format`"
            faults.add(strays, reason, contradicts_sample=True, is_read=not self.is_far_from_1970)
        if numbers.null_count == text.null_count:
            return instants
        return pc.coalesce(instants, dates.parse(arrays.blank(text, ~arrays.nulls(numbers)), None, self._setting))

    def _read_unlike_sample(self, text: pa.Array, faults: Faults) -> pa.Array:
        """Faults the texts that another `format` would read, and reads those that have only one reading."""
        day_first, month_first = (dates.parse(text, order, self._setting) for order in dates.ORDERS)
        two_ways = arrays.mask(pc.not_equal(day_first, month_first))
        instants = arrays.blank(pc.coalesce(day_first, month_first), two_ways)
        is_count = epochs.in_any_unit(arrays.numpy(numerals.parse(text, Faults())))
        reason = "it is not written like the dates in the sample; set `format`"
        faults.add(~arrays.nulls(instants), reason, contradicts_sample=True, is_read=True)
        faults.add(two_ways, "it could have the day or the month first; set `format`", contradicts_sample=True)
        faults.add(is_count, "it could be a count since 1970, in a new unit; set `format`", contradicts_sample=True)
        return instants

    def measure(self, values: pa.ChunkedArray) -> Measure:
        seconds = arrays.numpy(values.drop_null().cast(pa.int64())) // 1_000_000
        return Measure(Moments.of(seconds.astype(np.float64)), calendar=calendar.values_seen(seconds, self.timezone))

    def fit(self, statistics: FieldStatistics) -> Fitted:
        moments, seen = statistics.training.moments, statistics.training.calendar
        constants = {
            "mean": float(moments.mean),
            "std": float(moments.std) or calendar.DAY,
            "span": (int(moments.low), int(moments.high)),
            "nearest": {field.suffix: calendar.nearest_seen(field, seen) for field in calendar.FIELDS},
        }
        # Without a single date, the model is held to the zeros that stand for a missing one.
        sample = arrays.numpy(statistics.sample.drop_null().cast(pa.int64()))
        vectors = self._outputs(sample if len(sample) else np.array([MISSING_TIMESTAMP]), constants)[MAIN].numpy()
        vectors = bulk.trimmed(vectors.astype(np.float64))
        instants, usual = bulk.Bulk.of(vectors[:, 0]).values, Moments.of(vectors)
        vector = Tensor(
            role="vector",
            shape=[vectors.shape[1]],
            mean=[instants.mean(), *usual.mean[1:]],
            std=[instants.std() or 1, *np.ones(2 * len(calendar.FIELDS))],
            low=usual.low,
            high=usual.high,
        )
        ids = {field.suffix: Tensor(role="id", dtype="int64", ids=FIRST_ID + field.size) for field in calendar.FIELDS}
        return Fitted(tensors={MAIN: vector, MISSING: MISSING_FLAG} | ids, constants=constants)

    def transform(self, field: FittedField, graph: Graph) -> Outputs:
        return self._outputs(field.values, field.fitted.constants)

    def _outputs(self, microseconds: tf.Tensor | np.ndarray, constants: Mapping[str, Any]) -> Outputs:
        """Gives the scaled instant with a sine and cosine for each calendar field, and each field as an id."""
        import tensorflow as tf

        present = tf.not_equal(microseconds, np.int64(MISSING_TIMESTAMP))
        seconds = tf.convert_to_tensor(microseconds) // 1_000_000
        fields = calendar.fields_in_training(seconds, self.timezone, constants["span"], constants["nearest"])
        angles = tf.cast(fields, tf.float32) * [2 * np.pi / field.size for field in calendar.FIELDS]
        instants = tf.cast(tf.clip_by_value(seconds, *constants["span"]), tf.float64)
        scaled = (instants - np.float64(constants["mean"])) / np.float64(constants["std"])
        vector = tf.concat([tf.cast(scaled, tf.float32)[:, None], tf.sin(angles), tf.cos(angles)], 1)
        ids = (fields + FIRST_ID) * tf.cast(present[:, None], tf.int64)
        by_suffix = dict(zip((part.suffix for part in calendar.FIELDS), tf.unstack(ids, axis=1), strict=True))
        return {MAIN: tf.where(present[:, None], vector, 0.0), MISSING: tf.cast(~present, tf.float32)} | by_suffix
