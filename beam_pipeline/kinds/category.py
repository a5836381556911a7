"""The `category` kind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import pyarrow as pa

from beam_pipeline.kinds.base import MAIN, Fitted, FittedField, Graph, Outputs
from beam_pipeline.kinds.classes import WithClasses
from beam_pipeline.kinds.measures import Counts, FieldStatistics, Measure
from beam_pipeline.kinds.tokens import WithVocabulary
from beam_pipeline.parsing.faults import Faults
from recordmill_core.folder.tensors import FIRST_ID, Tensor


class Category(WithVocabulary):
    """One token a row."""

    kind: Literal["category"] = "category"

    @property
    def gives_one_id(self) -> bool:
        return True

    @property
    def is_categorical(self) -> bool:
        return True

    def measure(self, values: pa.ChunkedArray) -> Measure:
        return Measure(tokens=Counts.of(values) if self.is_counted else None)

    def fit(self, statistics: FieldStatistics) -> Fitted:
        return self.fit_ids(statistics)

    @classmethod
    def transform_all(cls, fields: Sequence[FittedField], graph: Graph) -> list[Outputs]:
        import tensorflow as tf

        all_ids = graph.ids([field.name for field in fields], tf.stack([field.values for field in fields]))
        return [
            {MAIN: field.kind.hash_unknown(ids, field.values, field.fitted)}
            for field, ids in zip(fields, tf.unstack(all_ids), strict=True)
        ]


class CategoryLabel(WithClasses):
    """One class a row."""

    kind: Literal["category"] = "category"

    @property
    def reading_options(self) -> tuple[object, ...]:
        return ("indexed",) if self.indexed else ()

    @property
    def is_categorical(self) -> bool:
        return True

    def read(self, raw: pa.Array, faults: Faults) -> pa.Array:
        return self.class_names(self.tokens(raw, faults), faults)

    def fit(self, statistics: FieldStatistics) -> Fitted:
        target, notes = self.fit_classes(statistics, "category")
        return Fitted(tensors={MAIN: Tensor(role="label", dtype="int64", ids=target.width)}, target=target, notes=notes)

    def transform(self, field: FittedField, graph: Graph) -> Outputs:
        return {MAIN: graph.ids([field.name], field.values) - FIRST_ID}
