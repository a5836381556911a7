"""The `number` kind."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import Field

from beam_pipeline.kinds.base import MAIN, MISSING, MISSING_FLAG, ROBUST, Fitted, FittedField, Graph, Outputs
from beam_pipeline.kinds.bulk import Bulk, is_swamped, trimmed
from beam_pipeline.kinds.measures import FieldStatistics, Measure, Moments
from beam_pipeline.kinds.numeric import BLUR_IN_JOB, BLUR_IN_SAMPLE, FLOAT32_MAX, LARGEST, Numeric, rounded_to_float32
from recordmill_core import arrays
from recordmill_core.errors import Error
from recordmill_core.folder.tensors import FIRST_ID, MISSING_ID, Target, Tensor

if TYPE_CHECKING:
    import tensorflow as tf

_QUANTILES = 96
_STRAY_LABEL_SHARE = 0.005


def _signed_log(values: Any, library: ModuleType) -> Any:
    """The curve of `scale: log`. `library` is NumPy, or tf.math."""
    return library.sign(values) * library.log1p(library.abs(values))


class Number(Numeric):
    """A number, scaled by statistics of the training rows or cut into buckets of equal share."""

    scale: Literal["standard", "minmax", "log", "none"] = "standard"
    buckets: Annotated[int, Field(ge=2, le=10_000)] | None = None

    @property
    def gives_one_id(self) -> bool:
        return self.buckets is not None

    @property
    def is_logged(self) -> bool:
        """Whether it is the logarithm that is scaled. Buckets fall alike on either side of the curve."""
        return self.scale == "log" and not self.buckets

    def measure(self, values: pa.ChunkedArray) -> Measure:
        measure = super().measure(values)
        if not self.is_logged:
            return measure
        stored = self.as_stored(arrays.numpy(values.drop_null()))
        return dataclasses.replace(measure, log_moments=Moments.of(_signed_log(stored, np)))

    def fit(self, statistics: FieldStatistics) -> Fitted:
        self.check_float32(statistics.training)
        moments, sample = statistics.training.moments, self.as_stored(arrays.numpy(statistics.sample.drop_null()))
        if self.is_logged:
            moments, sample = statistics.training.log_moments, _signed_log(sample, np)
        mean, std, low, span = map(float, (moments.mean, moments.std, moments.low, moments.high - moments.low))
        shift, divisor = {"minmax": (low, span), "none": (0.0, 1.0)}.get(self.scale, (mean, std))
        divisor = divisor or 1.0
        constants = {"mean": mean, "shift": shift, "divisor": divisor}
        notes = ["has the same value in every training row."] if moments.count > 1 and not span else []
        if self.buckets:
            bounds = _bucket_bounds(sample, self.buckets)
            tensors = {MAIN: Tensor(role="id", dtype="int64", ids=FIRST_ID + len(bounds) + 1)}
            return Fitted(tensors=tensors, constants=constants | {"bounds": bounds}, notes=notes)
        quantiles = _quantiles((sample - shift) / divisor)
        scaled = Tensor(role="number", quantiles=quantiles, mean=[(mean - shift) / divisor], std=[std / divisor or 1])
        tensors = {MAIN: scaled, MISSING: MISSING_FLAG}
        if len(sample) and _hides_bulk(bulk := Bulk.of(sample), std, shift, divisor):
            constants |= {"centre": float(bulk.centre), "spread": float(bulk.spread)}
            robust = trimmed(np.arcsinh((sample - bulk.centre) / bulk.spread))
            tensors[ROBUST] = Tensor(
                role="number",
                is_robust=True,
                quantiles=_quantiles(robust),
                mean=[robust.mean()],
                std=[robust.std() or 1],
            )
        return Fitted(tensors=tensors, constants=constants, notes=notes)

    @classmethod
    def transform_all(cls, fields: Sequence[FittedField], graph: Graph) -> list[Outputs]:
        import tensorflow as tf

        def constant(key: str) -> np.ndarray:
            return np.array([[field.fitted.constants[key]] for field in fields], np.float64)

        values, missing = _stacked(fields)
        if (is_logged := np.array([[field.kind.is_logged] for field in fields])).any():
            values = tf.where(is_logged, _signed_log(values, tf.math), values)
        scaled = (tf.where(missing, constant("mean"), values) - constant("shift")) / constant("divisor")
        scaled = tf.unstack(tf.cast(tf.clip_by_value(scaled, -FLOAT32_MAX, FLOAT32_MAX), tf.float32))
        flags = tf.unstack(tf.cast(missing, tf.float32))
        outputs: list[Outputs] = []
        for index, field in enumerate(fields):
            if field.kind.buckets:
                tensors = {MAIN: _bucket_ids(values[index], missing[index], field.fitted.constants["bounds"])}
            else:
                tensors = {MAIN: scaled[index], MISSING: flags[index]}
            if ROBUST in field.fitted.tensors:
                tensors[ROBUST] = _robust(values[index], missing[index], field.fitted.constants)
            outputs.append(tensors)
        return outputs


def _stacked(fields: Sequence[FittedField]) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the fields' values as float64 [fields, batch], and where they are missing."""
    import tensorflow as tf

    if all(field.values.dtype == tf.float32 for field in fields):
        values = tf.cast(tf.stack([field.values for field in fields]), tf.float64)
    else:
        values = tf.stack([tf.cast(field.values, tf.float64) for field in fields])
    missing = ~tf.math.is_finite(values)
    markers = [np.array(field.kind.markers, field.values.dtype.as_numpy_dtype) for field in fields]
    for one_of_each in itertools.zip_longest(*markers, fillvalue=np.nan):
        missing |= tf.equal(values, np.array(one_of_each, np.float64)[:, None])
    return values, missing


def _bucket_bounds(values: np.ndarray, buckets: int) -> list[float]:
    shares = np.arange(1, buckets) / buckets
    return np.unique(np.quantile(values, shares, method="higher")).tolist() if len(values) else []


def _bucket_ids(values: tf.Tensor, missing: tf.Tensor, bounds: Sequence[float]) -> tf.Tensor:
    import tensorflow as tf

    starts = tf.constant([-np.inf, *bounds], tf.float64)
    ids = tf.searchsorted(starts, values, side="right", out_type=tf.int64) + (FIRST_ID - 1)
    return tf.where(missing, np.int64(MISSING_ID), ids)


def _hides_bulk(bulk: Bulk, std: float, shift: float, divisor: float) -> bool:
    """Tells whether the scaled tensor would hide the bulk's differences, under outliers or in float32's rounding."""
    float32 = np.finfo(np.float32)
    rounding = max(abs(bulk.centre - shift) * float(float32.eps), divisor * float(float32.tiny))
    overflows = bulk.spread > divisor * FLOAT32_MAX
    return is_swamped(std, bulk.values.std()) or bool(overflows or rounding > BLUR_IN_SAMPLE * bulk.spread > 0)


def _robust(values: tf.Tensor, missing: tf.Tensor, constants: Mapping[str, float]) -> tf.Tensor:
    import tensorflow as tf

    distances = (values - np.float64(constants["centre"])) / np.float64(constants["spread"])
    return tf.where(missing, 0.0, tf.cast(tf.asinh(tf.clip_by_value(distances, -LARGEST, LARGEST)), tf.float32))


def _quantiles(values: np.ndarray) -> list[float]:
    """Returns quantiles in which a repeated value counts for less, so that mostly zeros leave some detail."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) > _QUANTILES:
        mass = np.sqrt(counts).cumsum()
        places = np.searchsorted(mass, np.linspace(0, mass[-1], _QUANTILES + 1))
        distinct = np.unique(distinct.take(places, mode="clip"))
    return [float(f"{value:.7g}") for value in distinct.tolist()]


class NumberLabel(Numeric):
    """A number to predict, in its own unit."""

    def fit(self, statistics: FieldStatistics) -> Fitted:
        self.check_float32(statistics.training)
        moments, bulk, notes = statistics.training.moments, Bulk.of(arrays.numpy(statistics.sample)), []
        are_strays_few = np.count_nonzero(~bulk.is_inside) <= max(1, _STRAY_LABEL_SHARE * len(bulk.values))
        if are_strays_few and is_swamped(moments.std, bulk.values.std()):
            # Squared errors would spend the whole model on these few rows.
            farthest = max(moments.low, moments.high, key=lambda end: abs(end - bulk.centre))
            moments = Moments.of(bulk.values)
            notes.append(
                f"a few values, such as {farthest:.6g}, lie far from all the rest. "
                f"Training draws them in to the range from {moments.low:.6g} to {moments.high:.6g}."
            )
        target = Target(task="number", mean=moments.mean, std=moments.std or 1, low=moments.low, high=moments.high)
        if self.lookup and np.abs(rounded_to_float32(bulk.values) - bulk.values).max() > BLUR_IN_JOB * target.std:
            raise Error("a label that is looked up is float32, which would blur these values. Map it in a step.")
        dtype = "float32" if self.lookup else self.dtype or "float32"
        return Fitted(tensors={MAIN: Tensor(role="label", dtype=dtype)}, target=target, notes=notes)

    def transform(self, field: FittedField, graph: Graph) -> Outputs:
        import tensorflow as tf

        return {MAIN: tf.cast(field.values, tf.float32)}
