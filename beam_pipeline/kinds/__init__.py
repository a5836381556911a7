"""The kinds of feature and label. A new kind is one file here, imported below and named in one of the tables."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator, ValidationInfo

from beam_pipeline.kinds.audio import Audio
from beam_pipeline.kinds.base import Kind
from beam_pipeline.kinds.boolean import Boolean, BooleanLabel
from beam_pipeline.kinds.category import Category, CategoryLabel
from beam_pipeline.kinds.cross import Cross
from beam_pipeline.kinds.datetime import Datetime
from beam_pipeline.kinds.image import Image
from beam_pipeline.kinds.number import Number, NumberLabel
from beam_pipeline.kinds.sequence import Sequence
from beam_pipeline.kinds.set import Set, SetLabel
from beam_pipeline.kinds.text import Text
from beam_pipeline.kinds.vector import Vector
from recordmill_core.errors import brief, suggest

FEATURES: dict[str, type[Kind]] = {
    "number": Number,
    "boolean": Boolean,
    "category": Category,
    "set": Set,
    "text": Text,
    "vector": Vector,
    "sequence": Sequence,
    "datetime": Datetime,
    "image": Image,
    "audio": Audio,
    "cross": Cross,
}
LABELS: dict[str, type[Kind]] = {
    "category": CategoryLabel,
    "set": SetLabel,
    "boolean": BooleanLabel,
    "number": NumberLabel,
}


def _chooser(kinds: Mapping[str, type[Kind]], noun: str) -> PlainValidator:
    def choose(given: Any, info: ValidationInfo) -> Kind:
        given = {"kind": given} if isinstance(given, str) else given
        if not isinstance(given, Mapping) or "kind" not in given:
            raise ValueError(f"give a kind, such as `category` or {{kind: category}}, not {brief(given)}.")
        if (kind := str(given["kind"])) not in kinds:
            raise ValueError(f"{kind!r} is not a kind of {noun}. {suggest(kind, kinds)}")
        return kinds[kind].model_validate({**given, "verbatim": info.data["verbatim"]}, context=info.context)

    accepted: Any = str
    for kind in kinds.values():
        accepted |= kind
    return PlainValidator(choose, json_schema_input_type=accepted)


def _dump(kind: Kind) -> dict[str, Any]:
    return kind.model_dump(mode="json", exclude={"verbatim"}, exclude_defaults=True) | {"kind": kind.kind}


_DUMP = PlainSerializer(_dump)
Feature = Annotated[Kind, _chooser(FEATURES, "feature"), _DUMP]
Label = Annotated[Kind, _chooser(LABELS, "label"), _DUMP]

__all__ = ["FEATURES", "LABELS", "Category", "Datetime", "Feature", "Kind", "Label", "Number"]
