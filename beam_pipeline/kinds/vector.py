"""The `vector` kind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pyarrow as pa

from beam_pipeline import arrays
from beam_pipeline.errors import Error
from beam_pipeline.folder.manifest import Storage, Tensor
from beam_pipeline.kinds.base import FLAG, Bound, Fitted, Graph, Hints
from beam_pipeline.kinds.cells import Faults
from beam_pipeline.kinds.floats import Floats, fault_lengths
from beam_pipeline.kinds.measures import Findings, Measure

if TYPE_CHECKING:
    import tensorflow as tf

_MEASURED_PER_BLOCK = 64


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

    def to_measure(self, values: pa.Array, rows: pa.Array) -> pa.Array:
        # Unscaled, the statistics only help a model to start, and a few rows are enough for that.
        return values.take(rows[:: -(-len(rows) // _MEASURED_PER_BLOCK)] if self.scale == "none" else rows)

    def measure(self, values: pa.ChunkedArray) -> Measure:
        return Measure(self.moments(values, None))

    def fit(self, findings: Findings) -> Fitted:
        mean, std = findings.measure.moments.per_position(self.size or 1)
        tensor = Tensor(role="vector", shape=[self.size or 1])
        if self.scale == "standard":
            return Fitted(tensors={"": tensor} | FLAG, constants={"mean": mean, "std": std})
        return Fitted(tensors={"": tensor.model_copy(update={"mean": mean, "std": std})} | FLAG)

    def transform(self, bound: Bound, graph: Graph) -> Sequence[tf.Tensor]:
        import tensorflow as tf

        values, present = bound.values, tf.reduce_all(tf.math.is_finite(bound.values), 1)
        if self.scale == "standard":
            values = (values - bound.fitted.constants["mean"]) / bound.fitted.constants["std"]
        return [tf.where(present[:, None], values, 0.0), tf.cast(~present, tf.float32)]
