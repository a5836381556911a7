"""The `sequence` kind."""

from __future__ import annotations

import dataclasses
from typing import Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import PositiveInt

from beam_pipeline.kinds.base import MAIN, Fitted, FittedField, Graph, Hints, Outputs
from beam_pipeline.kinds.floats import Floats, fault_lengths
from beam_pipeline.kinds.measures import FieldStatistics, Measure
from beam_pipeline.kinds.tokens import length_counts
from beam_pipeline.parsing import cells, printed
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays
from recordmill_core.folder.tensors import Tensor
from recordmill_core.storage import Storage

_LONGEST = 1024
_MASK = "_mask"


class Sequence(Floats):
    """Any number of steps a row, each a number or, with `size`, a vector."""

    kind: Literal["sequence"] = "sequence"
    length: PositiveInt | None = None
    """How many steps a row is padded or cut to; by default the longest training row, up to 1,024."""

    @property
    def storage(self) -> Storage:
        return Storage(type="float32", size=self.size, is_list=True)

    def _steps(self, raw: pa.Array, levels: list[np.ndarray]) -> list[np.ndarray]:
        """Returns the lengths at each level down to the steps, where those come as lists of their own."""
        if arrays.is_text((raw := cells.plain(raw)).type):
            return [] if self.verbatim else list(printed.inner_lengths(cells.trimmed(raw)))
        is_one_blob = self.packed and len(levels) == 2 and levels[0].max(initial=0) <= 1
        return [] if len(levels) < 2 or is_one_blob else levels

    def infer_options(self, sample: pa.Array, hints: Hints) -> Self:
        steps = [] if self.size else self._steps(sample, self.flat(sample, Faults())[2])
        size = self.usual_size(steps[-1]) if steps else None
        return self.with_inferred(size=size) if size and size > 1 else self

    def read(self, raw: pa.Array, faults: Faults) -> pa.Array:
        values, counts, levels = self.flat(raw, faults)
        size = self.size or 1
        fault_lengths(faults, counts % size > 0, counts, f"it has {{}} values, which is no whole number of {size}")
        if steps := self._steps(raw, levels):
            wrong = steps[-1] != size
            for lengths in reversed(steps[:-1]):
                wrong = arrays.run_sums(wrong, lengths) > 0
            faults.add(wrong, f"one of its steps does not have {size} values; see `size`")
        return arrays.nest(pa.array(values), counts, counts == 0)

    def measure(self, values: pa.ChunkedArray) -> Measure:
        lengths = np.concatenate([arrays.unnest(chunk)[1] for chunk in values.chunks]) // (self.size or 1)
        return dataclasses.replace(self.measure_vectors(values), lengths=length_counts(lengths))

    def fit(self, statistics: FieldStatistics) -> Fitted:
        length, notes = statistics.training.padded_length(self.length, _LONGEST)
        shape = [length, self.size] if self.size else [length]
        steps = Tensor(role="steps", shape=shape, companion=_MASK).model_copy(update=self.scaling(statistics.training))
        return Fitted(tensors={MAIN: steps, _MASK: Tensor(role="mask", shape=[length])}, notes=notes)

    def transform(self, field: FittedField, graph: Graph) -> Outputs:
        import tensorflow as tf

        size, length = self.size or 1, field.fitted.tensors[MAIN].shape[0]
        flat = field.values.to_tensor(np.float32("nan"), shape=[None, length * size])
        steps = tf.reshape(flat, [-1, length, size])
        present = tf.reduce_all(tf.math.is_finite(steps), 2)
        steps = tf.where(present[:, :, None], steps, 0.0)
        return {MAIN: steps if self.size else steps[:, :, 0], _MASK: tf.cast(present, tf.float32)}
