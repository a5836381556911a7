"""The `set` kind."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyarrow as pa
from pydantic import PositiveInt

from beam_pipeline.kinds.base import Bound, Fitted, Graph
from beam_pipeline.kinds.classes import Classified
from beam_pipeline.kinds.measures import Counts, Findings, Measure
from beam_pipeline.kinds.token_lists import LONGEST, Listed
from beam_pipeline.kinds.tokens import Tokenized, length_counts, padded
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays
from recordmill_core.folder.tensors import FIRST_ID, MISSING_ID, Tensor

if TYPE_CHECKING:
    import tensorflow as tf


class Set(Listed, Tokenized):
    """Any number of tokens a row."""

    length: PositiveInt | None = None
    """How many ids a row is padded or cut to; by default the longest training row, up to 256."""

    def measure(self, values: pa.ChunkedArray) -> Measure:
        items, lengths = arrays.unnest(arrays.whole(values))
        return Measure(tokens=Counts.of(items) if self.counting else None, lengths=length_counts(lengths))

    def fit(self, findings: Findings) -> Fitted:
        return self.fit_ids(findings, LONGEST, self.length)

    def transform(self, bound: Bound, graph: Graph) -> Sequence[tf.Tensor]:
        import tensorflow as tf

        tokens = bound.values.flat_values
        ids = bound.values.with_flat_values(self.hash_unknown(graph.ids([bound.name], tokens), tokens, bound))
        return [padded(tf.ragged.boolean_mask(ids, ids > MISSING_ID), bound.fitted.tensors[""].shape[0])]


class SetLabel(Listed, Classified):
    """Any number of classes a row, as a multi-hot vector."""

    reading_options = ("separator", "missing", "indexed")

    def measure(self, values: pa.ChunkedArray) -> Measure:
        lengths = length_counts(arrays.unnest(arrays.whole(values))[1])
        return dataclasses.replace(super().measure(values), lengths=lengths)

    def checked(self, tokens: pa.Array, faults: Faults) -> pa.Array:
        return self.named(tokens, faults)

    def fit(self, findings: Findings) -> Fitted:
        target, notes = self.fit_classes(findings, "set")
        return Fitted(tensors={"": Tensor(role="label", shape=[target.width])}, target=target, notes=notes)

    def transform(self, bound: Bound, graph: Graph) -> Sequence[tf.Tensor]:
        import tensorflow as tf

        width = bound.fitted.tensors[""].shape[0]
        places = tf.stack([bound.values.value_rowids(), graph.ids([bound.name], bound.values.flat_values)], 1)
        hits = tf.scatter_nd(places, tf.ones_like(places[:, 0], tf.float32), [bound.values.nrows(), FIRST_ID + width])
        return [tf.ensure_shape(tf.minimum(hits[:, FIRST_ID:], 1.0), [None, width])]
