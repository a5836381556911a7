"""The `set` kind."""

from __future__ import annotations

import dataclasses

import pyarrow as pa
from pydantic import PositiveInt

from beam_pipeline.kinds.base import MAIN, Fitted, FittedField, Graph, Outputs
from beam_pipeline.kinds.classes import WithClasses
from beam_pipeline.kinds.measures import Counts, FieldStatistics, Measure
from beam_pipeline.kinds.token_lists import LONGEST, TokenLists
from beam_pipeline.kinds.tokens import WithVocabulary, length_counts, padded
from beam_pipeline.parsing import lists
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays
from recordmill_core.folder.tensors import FIRST_ID, MISSING_ID, Tensor


class Set(TokenLists, WithVocabulary):
    """Any number of tokens a row."""

    length: PositiveInt | None = None
    """How many ids a row is padded or cut to; by default the longest training row, up to 256."""

    def measure(self, values: pa.ChunkedArray) -> Measure:
        items, lengths = arrays.unnest(arrays.whole(values))
        return Measure(tokens=Counts.of(items) if self.is_counted else None, lengths=length_counts(lengths))

    def fit(self, statistics: FieldStatistics) -> Fitted:
        return self.fit_ids(statistics, LONGEST, self.length)

    def transform(self, field: FittedField, graph: Graph) -> Outputs:
        import tensorflow as tf

        tokens, (length,) = field.values.flat_values, field.fitted.tensors[MAIN].shape
        ids = field.values.with_flat_values(self.hash_unknown(graph.ids([field.name], tokens), tokens, field.fitted))
        return {MAIN: padded(tf.ragged.boolean_mask(ids, ids > MISSING_ID), length)}


class SetLabel(TokenLists, WithClasses):
    """Any number of classes a row, as a multi-hot vector."""

    @property
    def reading_options(self) -> tuple[object, ...]:
        return self.separator, self.missing, self.indexed

    def read(self, raw: pa.Array, faults: Faults) -> pa.Array:
        tokens, lengths = arrays.unnest(super().read(raw, faults))
        names = self.class_names(tokens, token_faults := Faults())
        faults.add_from_items(token_faults, lengths)
        return lists.without_nulls(names, lengths)

    def measure(self, values: pa.ChunkedArray) -> Measure:
        _, lengths = arrays.unnest(arrays.whole(values))
        return dataclasses.replace(super().measure(values), lengths=length_counts(lengths))

    def fit(self, statistics: FieldStatistics) -> Fitted:
        target, notes = self.fit_classes(statistics, "set")
        return Fitted(tensors={MAIN: Tensor(role="label", shape=[target.width])}, target=target, notes=notes)

    def transform(self, field: FittedField, graph: Graph) -> Outputs:
        import tensorflow as tf

        (width,) = field.fitted.tensors[MAIN].shape
        places = tf.stack([field.values.value_rowids(), graph.ids([field.name], field.values.flat_values)], 1)
        hits = tf.scatter_nd(places, tf.ones_like(places[:, 0], tf.float32), [field.values.nrows(), FIRST_ID + width])
        return {MAIN: tf.ensure_shape(tf.minimum(hits[:, FIRST_ID:], 1.0), [None, width])}
