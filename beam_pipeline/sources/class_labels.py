"""Hugging Face's ClassLabel columns, which hold positions in a list of names that the schema's metadata gives."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from recordmill_core import arrays

_UNLABELLED = -1


def names_in(schema: pa.Schema) -> dict[str, list[str]]:
    """Returns the classes of each such column, or column of lists of them."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: names for name, feature in features.items() if (names := _names(feature))}
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}


def _names(feature: Any) -> list[str]:
    if isinstance(feature, list):
        return _names(feature[0]) if feature else []
    if feature.get("_type") == "ClassLabel":
        return list(map(str, feature["names"]))
    return _names(feature["feature"]) if "feature" in feature else []


def without_unlabelled(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Makes nulls of the -1 that stands for no label. `schema` is the file's."""
    for name in names_in(schema).keys() & {*table.column_names}:
        if pa.types.is_signed_integer((cells := arrays.whole(table[name])).type):
            cells = arrays.blank(cells, arrays.mask(pc.equal(cells, _UNLABELLED)))
            table = table.set_column(table.column_names.index(name), name, cells)
    return table
