"""The `cross` kind."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, PositiveInt

from beam_pipeline.kinds.base import Bound, Fitted, Graph, Kind
from beam_pipeline.kinds.measures import Findings
from recordmill_core.folder.tensors import FIRST_ID, Tensor
from recordmill_core.options import Texts

if TYPE_CHECKING:
    import tensorflow as tf


class Cross(Kind):
    """One hashed id for each combination of other features or columns. It stores nothing of its own."""

    kind: Literal["cross"] = "cross"
    of: Annotated[Texts, Field(min_length=2)]
    """Categories, booleans, numbers with buckets, or source columns, which are taken as text."""
    hash_buckets: PositiveInt = 10_000

    is_sampled = False

    def column_of(self, name: str) -> None:
        return None

    def ingredients(self) -> Sequence[str]:
        return self.of

    def check_among(self, name: str, features: Mapping[str, Kind]) -> None:
        for other in self.of:
            if other in features and not features[other].gives_one_id:
                raise ValueError(
                    f"features.{name}: {other!r} cannot be crossed. Use a category, a boolean or a number with buckets."
                )

    def fit(self, findings: Findings) -> Fitted:
        return Fitted(tensors={"": Tensor(role="id", dtype="int64", ids=FIRST_ID + self.hash_buckets)})

    def transform(self, bound: Bound, graph: Graph) -> Sequence[tf.Tensor]:
        import tensorflow as tf

        parts = [graph.ingredient(name) for name in self.of]
        joined = tf.strings.join([part if part.dtype == tf.string else tf.as_string(part) for part in parts], "\x1f")
        return [tf.strings.to_hash_bucket_fast(joined, self.hash_buckets) + FIRST_ID]
