"""The spec's `weight`: how much each row counts in the loss and in the metrics."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import pyarrow as pa
from pydantic import BeforeValidator, PlainSerializer

from beam_pipeline.kinds.base import Fitted
from beam_pipeline.kinds.measures import FieldStatistics
from beam_pipeline.kinds.numeric import Numeric
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays
from recordmill_core.options import Text


class Weight(Numeric):
    """A number that is not negative. It is stored, but goes round the graph, and a prediction does not need it."""

    column: Text
    dtype: Literal["float32"] = "float32"
    lookup: None = None

    @property
    def reading_options(self) -> tuple[object, ...]:
        return ("weight",)

    def read(self, raw: pa.Array, faults: Faults) -> pa.Array:
        values = super().read(raw, faults)
        faults.add(arrays.numpy(values) < 0, "the weight is negative", after_steps=True)
        return values

    def fit(self, statistics: FieldStatistics) -> Fitted:
        return Fitted(tensors={})


def _as_mapping(given: Any) -> Any:
    return given if isinstance(given, Mapping | Weight) else {"column": given}


WeightSection = Annotated[
    Weight,
    BeforeValidator(_as_mapping, json_schema_input_type=str | Weight),
    PlainSerializer(lambda weight: weight.model_dump(mode="json", exclude_defaults=True)),
]
