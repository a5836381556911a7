"""The `vector` kind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pyarrow as pa

from beam_pipeline.kinds.base import FLAG, ROBUST, Bound, Fitted, Graph, Hints
from beam_pipeline.kinds.bulk import is_swamped
from beam_pipeline.kinds.floats import Floats, fault_lengths
from beam_pipeline.kinds.measures import Findings, Measure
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
    def value_storage(self) -> Storage:
        return Storage(type="float32", size=self.size)

    def settle(self, sample: pa.Array, hints: Hints) -> Self:
        if self.size:
            return self
        if not (size := self.usual_size(self.flat(sample, Faults())[1])):
            raise Error("the first rows show no vector. Set `size` and, if the cells are raw bytes, `packed`.")
        return self.inferring(size=size)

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

    def fit(self, findings: Findings) -> Fitted:
        measure, size = findings.measure, self.size or 1
        tensor, scaling = Tensor(role="vector", shape=[size]), self.scaling(measure)
        if self.scale == "none":
            return Fitted(tensors={"": tensor.model_copy(update=scaling)} | FLAG)
        mean, std = measure.moments.per_position(size)
        bounds = {end: ((np.array(scaling[end]) - mean) / std).tolist() for end in ("low", "high")}
        fitted = Fitted(tensors={"": tensor.model_copy(update=bounds)} | FLAG, constants={"mean": mean, "std": std})
        if is_swamped(measure.moments.std, measure.bulk.std):
            centre, spread = scaling["mean"], scaling["std"]
            bounds = {end: np.arcsinh((np.array(scaling[end]) - centre) / spread).tolist() for end in ("low", "high")}
            fitted.tensors[ROBUST] = tensor.model_copy(update=bounds | {"is_robust": True})
            fitted.constants.update(centre=centre, spread=spread)
        return fitted

    def transform(self, bound: Bound, graph: Graph) -> Sequence[tf.Tensor]:
        import tensorflow as tf

        constants, present = bound.fitted.constants, tf.reduce_all(tf.math.is_finite(bound.values), 1)

        def scaled(shift: str, divisor: str) -> tf.Tensor:
            values = (tf.cast(bound.values, tf.float64) - np.array(constants[shift])) / np.array(constants[divisor])
            return tf.cast(tf.clip_by_value(values, tf.float32.min, tf.float32.max), tf.float32)

        values = scaled("mean", "std") if self.scale == "standard" else bound.values
        outputs = [tf.where(present[:, None], values, 0.0), tf.cast(~present, tf.float32)]
        if ROBUST in bound.fitted.tensors:
            outputs.append(tf.where(present[:, None], tf.asinh(scaled("centre", "spread")), 0.0))
        return outputs
