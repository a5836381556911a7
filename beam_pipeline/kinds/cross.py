"""The `cross` kind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from beam_pipeline.kinds.base import MAIN, Fitted, FittedField, Graph, Kind, Outputs
from beam_pipeline.kinds.measures import FieldStatistics
from recordmill_core.folder.tensors import FIRST_ID, Tensor
from recordmill_core.options import Texts


class Cross(Kind):
    """One hashed id for each combination of other features or columns. It stores nothing of its own."""

    kind: Literal["cross"] = "cross"
    of: Annotated[Texts, Field(min_length=2)]
    """Categories, booleans, numbers with buckets, or source columns, which are taken as text."""
    hash_buckets: PositiveInt = 10_000

    @property
    def ingredients(self) -> Sequence[str]:
        return self.of

    def fit(self, statistics: FieldStatistics) -> Fitted:
        return Fitted(tensors={MAIN: Tensor(role="id", dtype="int64", ids=FIRST_ID + self.hash_buckets)})

    def transform(self, field: FittedField, graph: Graph) -> Outputs:
        import tensorflow as tf

        parts = [graph.ingredient(name) for name in self.of]
        joined = tf.strings.join([part if part.dtype == tf.string else tf.as_string(part) for part in parts], "\x1f")
        return {MAIN: tf.strings.to_hash_bucket_fast(joined, self.hash_buckets) + FIRST_ID}
