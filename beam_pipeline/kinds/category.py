"""The `category` kind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import pyarrow as pa

from beam_pipeline.kinds.base import Bound, Fitted, Graph
from beam_pipeline.kinds.classes import Classified
from beam_pipeline.kinds.measures import Counts, Findings, Measure
from beam_pipeline.kinds.tokens import Tokenized
from beam_pipeline.parsing.faults import Faults
from recordmill_core.folder.tensors import FIRST_ID, Tensor

if TYPE_CHECKING:
    import tensorflow as tf


class Category(Tokenized):
    """One token a row."""

    kind: Literal["category"] = "category"

    @property
    def gives_one_id(self) -> bool:
        return True

    def measure(self, values: pa.ChunkedArray) -> Measure:
        return Measure(tokens=Counts.of(values) if self.counting else None)

    def fit(self, findings: Findings) -> Fitted:
        return self.fit_ids(findings)

    @classmethod
    def transform_all(cls, group: Sequence[Bound], graph: Graph) -> list[Sequence[tf.Tensor]]:
        import tensorflow as tf

        ids = tf.unstack(graph.ids([bound.name for bound in group], tf.stack([bound.values for bound in group])))
        return [[bound.kind.hash_unknown(own, bound.values, bound)] for bound, own in zip(group, ids, strict=True)]


class CategoryLabel(Classified):
    """One class a row."""

    kind: Literal["category"] = "category"

    @property
    def reading(self) -> tuple[object, ...]:
        return (self.storage, *(["indexed"] if self.indexed and not self.lookup else []))

    def read(self, raw: pa.Array, faults: Faults) -> pa.Array:
        return self.named(super().read(raw, faults), faults)

    def fit(self, findings: Findings) -> Fitted:
        target, notes = self.fit_classes(findings, "category")
        return Fitted(tensors={"": Tensor(role="label", dtype="int64", ids=target.width)}, target=target, notes=notes)

    def transform(self, bound: Bound, graph: Graph) -> Sequence[tf.Tensor]:
        return [graph.ids([bound.name], bound.values) - FIRST_ID]
