"""The `number` kind."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from beam_pipeline.kinds import bulk
from beam_pipeline.kinds.base import FLAG, ROBUST, Bound, Fitted, Graph, Hints, Kind
from beam_pipeline.kinds.label import Required
from beam_pipeline.kinds.measures import Findings, Measure, Moments
from beam_pipeline.parsing import cells, numerals
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays
from recordmill_core.errors import Error
from recordmill_core.folder.tensors import FIRST_ID, MISSING_ID, Target, Tensor
from recordmill_core.storage import Storage

if TYPE_CHECKING:
    import tensorflow as tf

FLOAT32_MAX = float(np.finfo(np.float32).max)
_LARGEST = 1e150  # Its square, summed over any number of rows, is still a float64.
# Float32 blurs a column when rounding moves a value by this share of the standard deviation. The job is more lenient
# than the sample, so that a column near the line does not stop it.
_BLUR_IN_SAMPLE, _BLUR_IN_JOB = 1e-3, 1e-2
_QUANTILES = 96
_STRAY_LABEL_SHARE = 0.005
_STORAGES = {name: Storage(type=name) for name in ("float32", "float64")}


def _rounded(values: np.ndarray) -> np.ndarray:
    return values.clip(-FLOAT32_MAX, FLOAT32_MAX).astype(np.float32).astype(np.float64)


class Numeric(Kind):
    kind: Literal["number"] = "number"
    dtype: Literal["float32", "float64"] | None = None
    decimal: Literal[".", ","] | None = None

    reading_options = ("decimal",)

    @property
    def value_storage(self) -> Storage:
        return _STORAGES[self.dtype or "float32"]

    @property
    def markers(self) -> list[float]:
        """The `missing` markers that are numbers, so that -999 also stands for -999.0."""
        found = []
        for marker in self.missing:
            with contextlib.suppress(ValueError):
                found.append(float(marker))
        return found

    def settle(self, sample: pa.Array, hints: Hints) -> Self:
        kind = self
        if self.is_open("decimal") and hints.decimal:
            kind = self.model_copy(
                update={"decimal": hints.decimal, "inferred": sorted({*self.inferred} - {"decimal"})}
            )
        elif self.decimal is None and cells.is_written(single := cells.single(sample, Faults())):
            kind = self.inferring(decimal=self._decimal(self._text(single, Faults()), hints))
        if kind.dtype:
            return kind
        values = arrays.numpy(kind.model_copy(update={"dtype": "float64"}).read(sample, Faults()).drop_null())
        errors = np.abs(_rounded(values) - values)
        blurs = errors.max(initial=0) >= 1
        if errors.any() and not blurs:
            usual = bulk.Bulk.of(values)
            blurs = usual.spread > 0 and errors[usual.is_inside].max() > _BLUR_IN_SAMPLE * usual.values.std()
        return kind.inferring(dtype="float64" if blurs else "float32")

    def _text(self, values: pa.Array, faults: Faults) -> pa.Array:
        text = values if values.type == pa.string() else cells.text(values, faults)
        return cells.unmarked(text, self.missing) if self.missing else text

    def _decimal(self, text: pa.Array, hints: Hints) -> str | None:
        counts, doubtful = numerals.evidence(text)
        if any(counts.values()):
            return max(counts, key=counts.__getitem__)
        if not doubtful:
            return "," if hints.has_decimal_commas else None
        if len(doubtful) == 1 and ("," in doubtful) == hints.has_decimal_commas:
            return next(iter(doubtful))
        mark, example = doubtful.popitem()
        raise Error(
            f"in {example!r}, {mark!r} could be a decimal mark or a thousands separator. "
            'Set `decimal` to "." or ",", for this column or under `source`.'
        )

    def read(self, raw: pa.Array, faults: Faults) -> pa.Array:
        values = cells.single(raw, faults)
        if cells.is_written(values):
            values = numerals.parse(self._text(values, faults), faults, self.decimal, not self.is_open("decimal"))
        else:
            values = numerals.floats(values, faults)
        numbers = arrays.numpy(values)
        largest = _LARGEST if self.dtype == "float64" else FLOAT32_MAX
        unusable = ~(np.abs(numbers) <= largest)
        if self.missing:
            unusable |= np.isin(numbers, [*self.markers, *np.array(self.markers, np.float32)])
        if np.count_nonzero(unusable) == values.null_count:
            return values
        sizes = np.where(np.isin(numbers, self.markers), 0, np.abs(numbers))
        faults.add(sizes > _LARGEST, "it is infinite, or too large")
        too_large = (sizes > largest) & (sizes <= _LARGEST)
        faults.add(
            too_large, "it is too large for float32; set `dtype: float64`", contradicts_sample=self.is_open("dtype")
        )
        return pa.array(numbers, mask=unusable)

    def curve(self, values: np.ndarray) -> np.ndarray:
        return values

    def measure(self, values: pa.ChunkedArray) -> Measure:
        exact = arrays.numpy(values.drop_null())
        stored = exact if self.dtype == "float64" else exact.astype(np.float32).astype(np.float64)
        rounding = float(np.abs(stored - exact).max(initial=0))
        return Measure(
            Moments.of(self.curve(stored)), exact=Moments.of(exact) if self.is_curved else None, rounding=rounding
        )

    @property
    def is_curved(self) -> bool:
        return False

    def check_blur(self, findings: Findings) -> None:
        measure = findings.measure
        std = float((measure.exact or measure.moments).std)
        is_blurred = measure.rounding > _BLUR_IN_JOB * std if std else measure.rounding >= 1
        if is_blurred and self.is_open("dtype"):
            raise Error("float32 would blur these values, which the sample did not show. Set `dtype: float64`.")


def _stacked(group: Sequence[Bound]) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the fields' values as float64 [fields, batch], and where they are missing."""
    import tensorflow as tf

    if all(bound.values.dtype == tf.float32 for bound in group):
        values = tf.cast(tf.stack([bound.values for bound in group]), tf.float64)
    else:
        values = tf.stack([tf.cast(bound.values, tf.float64) for bound in group])
    missing = ~tf.math.is_finite(values)
    markers = [np.array(bound.kind.markers, bound.values.dtype.as_numpy_dtype) for bound in group]
    for rank in range(max(map(len, markers))):
        missing |= tf.equal(values, np.array([[own[rank] if rank < len(own) else np.nan] for own in markers], float))
    return values, missing


class Number(Numeric):
    """A number, scaled by statistics of the training rows or cut into buckets of equal share."""

    scale: Literal["standard", "minmax", "log", "none"] = "standard"
    buckets: Annotated[int, Field(ge=2, le=10_000)] | None = None

    @property
    def gives_one_id(self) -> bool:
        return self.buckets is not None

    @property
    def is_curved(self) -> bool:
        return self.scale == "log" and not self.buckets

    def curve(self, values: np.ndarray) -> np.ndarray:
        return np.sign(values) * np.log1p(np.abs(values)) if self.is_curved else values

    def fit(self, findings: Findings) -> Fitted:
        self.check_blur(findings)
        moments = findings.measure.moments
        sample = arrays.numpy(findings.sample.drop_null())
        sample = self.curve(sample if self.dtype == "float64" else _rounded(sample))
        mean, std, low, span = map(float, (moments.mean, moments.std, moments.low, moments.high - moments.low))
        shift, divisor = {"minmax": (low, span), "none": (0.0, 1.0)}.get(self.scale, (mean, std))
        divisor = divisor or 1.0
        constants = {"mean": mean, "shift": shift, "divisor": divisor}
        notes = ["has the same value in every training row."] if moments.count > 1 and not span else []
        if self.buckets:
            bounds = _bounds(sample, self.buckets)
            tensors = {"": Tensor(role="id", dtype="int64", ids=FIRST_ID + len(bounds) + 1)}
            return Fitted(tensors=tensors, constants=constants | {"bounds": bounds}, notes=notes)
        quantiles = _spread((sample - shift) / divisor)
        tensor = Tensor(role="number", quantiles=quantiles, mean=[(mean - shift) / divisor], std=[std / divisor or 1])
        fitted = Fitted(tensors={"": tensor} | FLAG, constants=constants, notes=notes)
        if len(sample) and _blurs(usual := bulk.Bulk.of(sample), std, shift, divisor):
            centre, spread = float(usual.centre), float(usual.spread)
            robust = bulk.trimmed(np.arcsinh((sample - centre) / spread))
            fitted.tensors[ROBUST] = Tensor(
                role="number", is_robust=True, quantiles=_spread(robust), mean=[robust.mean()], std=[robust.std() or 1]
            )
            fitted.constants.update(centre=centre, spread=spread)
        return fitted

    @classmethod
    def transform_all(cls, group: Sequence[Bound], graph: Graph) -> list[Sequence[tf.Tensor]]:
        import tensorflow as tf

        def constant(key: str) -> np.ndarray:
            return np.array([[bound.fitted.constants[key]] for bound in group], np.float64)

        values, missing = _stacked(group)
        if (is_curved := np.array([[bound.kind.is_curved] for bound in group])).any():
            values = tf.where(is_curved, tf.sign(values) * tf.math.log1p(tf.abs(values)), values)
        scaled = (tf.where(missing, constant("mean"), values) - constant("shift")) / constant("divisor")
        scaled = tf.cast(tf.clip_by_value(scaled, -FLOAT32_MAX, FLOAT32_MAX), tf.float32)
        outputs: list[Sequence[tf.Tensor]] = list(
            zip(tf.unstack(scaled), tf.unstack(tf.cast(missing, tf.float32)), strict=True)
        )
        for index, bound in enumerate(group):
            if bound.kind.buckets:
                bounds = tf.constant([-np.inf, *bound.fitted.constants["bounds"]], tf.float64)
                ids = tf.searchsorted(bounds, values[index], side="right", out_type=tf.int64) + (FIRST_ID - 1)
                outputs[index] = [tf.where(missing[index], np.int64(MISSING_ID), ids)]
            elif ROBUST in bound.fitted.tensors:
                centre, spread = (np.float64(bound.fitted.constants[key]) for key in ("centre", "spread"))
                distances = tf.clip_by_value((values[index] - centre) / spread, -_LARGEST, _LARGEST)
                robust = tf.where(missing[index], 0.0, tf.cast(tf.asinh(distances), tf.float32))
                outputs[index] = [*outputs[index], robust]
        return outputs


def _blurs(usual: bulk.Bulk, std: float, shift: float, divisor: float) -> bool:
    """Tells whether the scaled tensor would hide the bulk's differences, under outliers or in float32's rounding."""
    rounding = max(abs(usual.centre - shift) * np.finfo(np.float32).eps, divisor * np.finfo(np.float32).tiny)
    overflows = usual.spread > divisor * FLOAT32_MAX
    return bulk.is_swamped(std, usual.values.std()) or bool(overflows or rounding > _BLUR_IN_SAMPLE * usual.spread > 0)


def _bounds(values: np.ndarray, buckets: int) -> list[float]:
    shares = np.arange(1, buckets) / buckets
    return np.unique(np.quantile(values, shares, method="higher")).tolist() if len(values) else []


def _spread(values: np.ndarray) -> list[float]:
    """Returns quantiles in which a repeated value counts for less, so that mostly zeros leave some detail."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) > _QUANTILES:
        mass = np.sqrt(counts).cumsum()
        distinct = np.unique(
            distinct.take(np.searchsorted(mass, np.linspace(0, mass[-1], _QUANTILES + 1)), mode="clip")
        )
    return [float(f"{value:.7g}") for value in distinct.tolist()]


class NumberLabel(Required, Numeric):
    """A number to predict, in its own unit."""

    def fit(self, findings: Findings) -> Fitted:
        self.check_blur(findings)
        moments, notes = findings.measure.moments, []
        usual = bulk.Bulk.of(arrays.numpy(findings.sample))
        strays = np.count_nonzero(~usual.is_inside)
        if bulk.is_swamped(moments.std, usual.values.std()) and strays <= max(
            1, _STRAY_LABEL_SHARE * len(usual.values)
        ):
            # Squared errors would spend the whole model on these few rows.
            farthest, moments = (
                max(moments.low, moments.high, key=lambda end: abs(end - usual.centre)),
                Moments.of(usual.values),
            )
            notes.append(
                f"a few values, such as {farthest:.6g}, lie far from all the rest. "
                f"Training draws them in to the range from {moments.low:.6g} to {moments.high:.6g}."
            )
        target = Target(task="number", mean=moments.mean, std=moments.std or 1, low=moments.low, high=moments.high)
        if self.lookup and np.abs(_rounded(usual.values) - usual.values).max() > _BLUR_IN_JOB * target.std:
            raise Error("a label that is looked up is float32, which would blur these values. Map it in a step.")
        dtype = "float32" if self.lookup else self.dtype or "float32"
        return Fitted(tensors={"": Tensor(role="label", dtype=dtype)}, target=target, notes=notes)

    def transform(self, bound: Bound, graph: Graph) -> Sequence[tf.Tensor]:
        import tensorflow as tf

        return [tf.cast(bound.values, tf.float32)]
