"""The `vector` kind."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pyarrow as pa

from beam_pipeline.kinds.base import MAIN, MISSING, MISSING_FLAG, ROBUST, Fitted, FittedField, Graph, Hints, Outputs
from beam_pipeline.kinds.bulk import is_swamped
from beam_pipeline.kinds.floats import Floats, fault_lengths
from beam_pipeline.kinds.measures import FieldStatistics, Measure
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays
from recordmill_core.errors import Error
from recordmill_core.folder.tensors import Tensor
from recordmill_core.storage import Storage

if TYPE_CHECKING:
    import tensorflow as tf


class Vector(Floats):
    """A fixed number of floats, given as a list, as raw bytes or as text."""

    kind: Literal["vector"] = "vector"
    scale: Literal["none", "standard"] = "none"

    @property
    def storage(self) -> Storage:
        return Storage(type="float32", size=self.size)

    def infer_options(self, sample: pa.Array, hints: Hints) -> Self:
        if self.size:
            return self
        _, counts, _ = self.flat(sample, Faults())
        if not (size := self.usual_size(counts)):
            raise Error("the first rows show no vector. Set `size` and, if the cells are raw bytes, `packed`.")
        return self.with_inferred(size=size)

    def read(self, raw: pa.Array, faults: Faults) -> pa.Array:
        values, counts, _ = self.flat(raw, faults)
        wrong = (counts > 0) & (counts != self.size)
        if self.packed:
            width = np.dtype(self.packed).itemsize
            expected = f"not the {(self.size or 0) * width} of {self.size} {self.packed} values"
            fault_lengths(faults, wrong, counts * width, f"it has {{}} bytes, {expected}")
        else:
            fault_lengths(faults, wrong, counts, f"it has {{}} values, not {self.size}")
        return arrays.nest(pa.array(values), counts, counts == 0)

    def measure(self, values: pa.ChunkedArray) -> Measure:
        return self.measure_vectors(values, exactly=self.scale == "standard")

    def fit(self, statistics: FieldStatistics) -> Fitted:
        measure, size = statistics.training, self.size or 1
        tensor, scaling = Tensor(role="vector", shape=[size]), self.scaling(measure)
        if self.scale == "none":
            return Fitted(tensors={MAIN: tensor.model_copy(update=scaling), MISSING: MISSING_FLAG})
        mean, std = measure.moments.per_position(size)
        bounds = {end: ((np.array(scaling[end]) - mean) / std).tolist() for end in ("low", "high")}
        fitted = Fitted(
            tensors={MAIN: tensor.model_copy(update=bounds), MISSING: MISSING_FLAG},
            constants={"mean": mean, "std": std},
        )
        if is_swamped(measure.moments.std, measure.bulk.std):
            centre, spread = scaling["mean"], scaling["std"]
            bounds = {end: np.arcsinh((np.array(scaling[end]) - centre) / spread).tolist() for end in ("low", "high")}
            fitted.tensors[ROBUST] = tensor.model_copy(update=bounds | {"is_robust": True})
            fitted.constants.update(centre=centre, spread=spread)
        return fitted

    def transform(self, field: FittedField, graph: Graph) -> Outputs:
        import tensorflow as tf

        constants, present = field.fitted.constants, tf.reduce_all(tf.math.is_finite(field.values), 1)

        def scaled(shift: str, divisor: str) -> tf.Tensor:
            values = (tf.cast(field.values, tf.float64) - np.array(constants[shift])) / np.array(constants[divisor])
            return tf.cast(tf.clip_by_value(values, tf.float32.min, tf.float32.max), tf.float32)

        values = scaled("mean", "std") if self.scale == "standard" else field.values
        outputs = {MAIN: tf.where(present[:, None], values, 0.0), MISSING: tf.cast(~present, tf.float32)}
        if ROBUST in field.fitted.tensors:
            outputs[ROBUST] = tf.where(present[:, None], tf.asinh(scaled("centre", "spread")), 0.0)
        return outputs
