"""What labels share."""

import pyarrow as pa

from beam_pipeline.kinds.base import Coerced, Kind
from recordmill_core import arrays


class Required(Kind):
    """A label: a row without it cannot be learned from."""

    def coerce(self, raw: pa.Array) -> Coerced:
        coerced = super().coerce(raw)
        coerced.faults.add(arrays.nulls(coerced.values), "the label is missing", after_steps=True)
        return coerced
