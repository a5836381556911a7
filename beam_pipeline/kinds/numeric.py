"""What a number feature and a number label share: reading the cells, and choosing between float32 and float64."""

from __future__ import annotations

import contextlib
import dataclasses
from typing import Annotated, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from beam_pipeline.kinds.base import Hints, Kind
from beam_pipeline.kinds.bulk import Bulk
from beam_pipeline.kinds.measures import Measure, Moments
from beam_pipeline.parsing import cells, numerals, units
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays
from recordmill_core.errors import Error, listed
from recordmill_core.storage import Storage

FLOAT32_MAX = float(np.finfo(np.float32).max)
LARGEST = 1e150  # Its square, summed over any number of rows, is still a float64.
# Float32 blurs a column when rounding moves a value by this share of the standard deviation. The job is more lenient
# than the sample, so that a column near the line does not stop it.
BLUR_IN_SAMPLE, BLUR_IN_JOB = 1e-3, 1e-2
_STORAGES = {name: Storage(type=name) for name in ("float32", "float64")}


def rounded_to_float32(values: np.ndarray) -> np.ndarray:
    """Returns, as float64, what float32 would hold of the values."""
    return values.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32).astype(np.float64)


class Numeric(Kind):
    """One number a row."""

    kind: Literal["number"] = "number"
    dtype: Literal["float32", "float64"] | None = None
    decimal: Literal[".", ","] | None = None
    unit: Annotated[str, Field(min_length=1)] | None = None
    """What may stand before or after a number in a cell that is text: a currency, or `%` for hundredths."""

    @property
    def storage(self) -> Storage:
        return _STORAGES[self.dtype or "float32"]

    @property
    def reading_options(self) -> tuple[object, ...]:
        return self.decimal, self.unit

    @property
    def markers(self) -> list[float]:
        """The `missing` markers that are numbers, so that -999 also stands for -999.0."""
        found = []
        for marker in self.missing:
            with contextlib.suppress(ValueError):
                found.append(float(marker))
        return found

    def infer_options(self, sample: pa.Array, hints: Hints) -> Self:
        kind, values = self, cells.single(sample, Faults())
        text = self._text(values, Faults()) if cells.is_written(values) else None
        if text is not None and not self.unit and (unit := _unit_in(text)):
            kind = self.with_inferred(unit=unit)
        if hints.decimal and not self.is_stated("decimal"):
            still_inferred = [option for option in kind.inferred if option != "decimal"]
            kind = kind.model_copy(update={"decimal": hints.decimal, "inferred": still_inferred})
        elif self.decimal is None and text is not None:
            amounts = units.without(pc.utf8_trim_whitespace(text), kind.unit)[0] if kind.unit else text
            kind = kind.with_inferred(decimal=_decimal_mark(amounts, kind.unit, hints))
        if kind.dtype:
            return kind
        numbers = kind.model_copy(update={"dtype": "float64"}).read(sample, Faults()).drop_null()
        return kind.with_inferred(dtype="float64" if _needs_float64(arrays.numpy(numbers)) else "float32")

    def add_hints(self, hints: Hints) -> Hints:
        return dataclasses.replace(hints, has_decimal_commas=True) if self.decimal == "," else hints

    def _text(self, values: pa.Array, faults: Faults) -> pa.Array:
        text = values if values.type == pa.string() else cells.text(values, faults)
        return cells.unmarked(text, self.missing) if self.missing else text

    def _parse(self, text: pa.Array, faults: Faults) -> pa.Array:
        has_unit = np.zeros(len(text), bool)
        if self.unit:
            text, has_unit = units.without(pc.utf8_trim_whitespace(text), self.unit)
        values = numerals.parse(text, own_faults := Faults(), self.decimal, self.is_stated("decimal"))
        if own_faults and (mended := self._without_other_units(text, arrays.nulls(values), faults)) is not None:
            values = numerals.parse(mended, own_faults := Faults(), self.decimal, self.is_stated("decimal"))
        faults += own_faults
        if self.unit != units.PERCENT:
            return values
        if not self.is_stated("unit"):
            is_doubtful = ~has_unit & (np.abs(arrays.numpy(values)) > 1)
            faults.add(
                is_doubtful, "it lacks the % of the others; set `unit` if it is a share", contradicts_sample=True
            )
        return pc.if_else(has_unit, pc.divide(values, 100.0), values)

    def _without_other_units(self, text: pa.Array, is_unread: np.ndarray, faults: Faults) -> pa.Array | None:
        """Faults the amounts in a unit that the column does not have. Returns the text without units, if it has any."""
        text = pc.utf8_trim_whitespace(text)
        found = units.units_of(arrays.blank(text, ~is_unread))
        for unit in found.drop_null().unique().to_pylist():
            text, rows = units.without(text, unit)
            is_currency = unit != units.PERCENT
            reason = f"it is in {unit}" + (f", not {self.unit}" if self.unit else "") + "; see `unit`"
            contradicts = is_currency and not self.is_stated("unit")
            faults.add(rows, reason, contradicts_sample=contradicts, is_read=is_currency and not self.unit)
        return text if found.null_count < len(found) else None

    def read(self, raw: pa.Array, faults: Faults) -> pa.Array:
        values = cells.single(raw, faults)
        if cells.is_written(values):
            values = self._parse(self._text(values, faults), faults)
        else:
            values = numerals.floats(values, faults)
        numbers = arrays.numpy(values)
        largest = LARGEST if self.dtype == "float64" else FLOAT32_MAX
        unusable = ~(np.abs(numbers) <= largest)
        if self.missing:
            unusable |= np.isin(numbers, [*self.markers, *np.array(self.markers, np.float32)])
        if np.count_nonzero(unusable) == values.null_count:
            return values
        sizes = np.where(np.isin(numbers, self.markers), 0, np.abs(numbers))
        faults.add(sizes > LARGEST, "it is infinite, or too large")
        reason = "it is too large for float32; set `dtype: float64`"
        faults.add((sizes > largest) & (sizes <= LARGEST), reason, contradicts_sample=not self.is_stated("dtype"))
        return pa.array(numbers, mask=unusable)

    def as_stored(self, numbers: np.ndarray) -> np.ndarray:
        """Returns the numbers as the records round them."""
        return numbers if self.dtype == "float64" else numbers.astype(np.float32).astype(np.float64)

    def measure(self, values: pa.ChunkedArray) -> Measure:
        exact = arrays.numpy(values.drop_null())
        stored = self.as_stored(exact)
        return Measure(Moments.of(stored), rounding=float(np.abs(stored - exact).max(initial=0)))

    def check_float32(self, measure: Measure) -> None:
        """Stops a job whose rows show that float32, which the sample allowed, blurs them."""
        std = float(measure.moments.std)
        is_blurred = measure.rounding > BLUR_IN_JOB * std if std else measure.rounding >= 1
        if is_blurred and not self.is_stated("dtype"):
            raise Error("float32 would blur these values, which the sample did not show. Set `dtype: float64`.")


def _unit_in(text: pa.Array) -> str | None:
    text = cells.trimmed(text).drop_null()
    found = units.units_of(text).drop_null()
    currencies = [unit for unit in found.unique().to_pylist() if unit != units.PERCENT]
    if len(currencies) > 1:
        raise Error(
            f"its amounts are in {listed(currencies)}. Convert them to one currency, or set `unit` to keep one."
        )
    if currencies:
        return str(currencies[0])
    return units.PERCENT if 2 * len(found) >= max(1, (~cells.is_in(text, ["0"])).sum()) else None


def _decimal_mark(text: pa.Array, unit: str | None, hints: Hints) -> str | None:
    counts, doubtful = numerals.evidence(text)
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    if not doubtful:
        return "," if hints.has_decimal_commas else None
    if unit and unit != units.PERCENT:  # Money seldom has three decimals.
        if doubtful.keys() == {","} and unit in units.WITH_DECIMAL_POINTS:
            return "."
        if doubtful.keys() == {"."} and hints.has_decimal_commas:
            return ","
    elif len(doubtful) == 1 and ("," in doubtful) == hints.has_decimal_commas:
        return next(iter(doubtful))
    mark, example = doubtful.popitem()
    raise Error(
        f"in {example!r}, {mark!r} could be a decimal mark or a thousands separator. "
        'Set `decimal` to "." or ",", for this column or under `source`.'
    )


def _needs_float64(numbers: np.ndarray) -> bool:
    errors = np.abs(rounded_to_float32(numbers) - numbers)
    if not errors.any() or errors.max() >= 1:
        return bool(errors.any())
    bulk = Bulk.of(numbers)
    return bool(bulk.spread > 0 and errors[bulk.is_inside].max() > BLUR_IN_SAMPLE * bulk.values.std())
