"""The `sequence` kind."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import PositiveInt

from beam_pipeline.kinds.base import Bound, Fitted, Graph, Hints
from beam_pipeline.kinds.floats import Floats, fault_lengths
from beam_pipeline.kinds.measures import Findings, Measure
from beam_pipeline.kinds.tokens import length_counts
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays
from recordmill_core.folder.tensors import Tensor
from recordmill_core.storage import Storage

if TYPE_CHECKING:
    import tensorflow as tf

_LONGEST = 1024


class Sequence(Floats):
    """Any number of steps a row, each a number or, with `size`, a vector."""

    kind: Literal["sequence"] = "sequence"
    length: PositiveInt | None = None
    """How many steps a row is padded or cut to; by default the longest training row, up to 1,024."""

    @property
    def value_storage(self) -> Storage:
        return Storage(type="float32", size=self.size, is_list=True)

    def _step_sizes(self, levels: list[np.ndarray]) -> np.ndarray | None:
        """Returns the size of every step, where steps come as lists of their own."""
        is_one_blob = self.packed and len(levels) == 2 and levels[0].max(initial=0) <= 1
        return None if len(levels) < 2 or is_one_blob else levels[-1]

    def settle(self, sample: pa.Array, hints: Hints) -> Self:
        sizes = self._step_sizes(self.flat(sample, Faults())[2])
        size = None if self.size or sizes is None else self.usual_size(sizes)
        return self.inferring(size=size) if size and size > 1 else self

    def read(self, raw: pa.Array, faults: Faults) -> pa.Array:
        values, counts, levels = self.flat(raw, faults)
        size = self.size or 1
        fault_lengths(faults, counts % size > 0, counts, f"it has {{}} values, which is no whole number of {size}")
        if (sizes := self._step_sizes(levels)) is not None:
            wrong = sizes != size
            for lengths in reversed(levels[:-1]):
                wrong = arrays.run_sums(wrong, lengths) > 0
            faults.add(wrong, f"one of its steps does not have {size} values; see `size`")
        return arrays.nest(pa.array(values), counts, counts == 0)

    def measure(self, values: pa.ChunkedArray) -> Measure:
        lengths = np.concatenate([arrays.unnest(chunk)[1] for chunk in values.chunks]) // (self.size or 1)
        return dataclasses.replace(self.measure_vectors(values), lengths=length_counts(lengths))

    def fit(self, findings: Findings) -> Fitted:
        length, notes = findings.measure.padded_length(self.length, _LONGEST)
        shape = [length, self.size] if self.size else [length]
        steps = Tensor(role="steps", shape=shape).model_copy(update=self.scaling(findings.measure))
        return Fitted(tensors={"": steps, "_mask": Tensor(role="mask", shape=[length])}, notes=notes)

    def transform(self, bound: Bound, graph: Graph) -> list[tf.Tensor]:
        import tensorflow as tf

        size, length = self.size or 1, bound.fitted.tensors[""].shape[0]
        flat = bound.values.to_tensor(np.float32("nan"), shape=[None, length * size])
        steps = tf.reshape(flat, [-1, length, size])
        present = tf.reduce_all(tf.math.is_finite(steps), 2)
        steps = tf.where(present[:, :, None], steps, 0.0)
        return [steps if self.size else steps[:, :, 0], tf.cast(present, tf.float32)]
