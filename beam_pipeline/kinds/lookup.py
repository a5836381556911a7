"""The `lookup` option: a small table that swaps a key for a value."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Self, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic
from pydantic import BeforeValidator, Field

from beam_pipeline.kinds import side_tables
from beam_pipeline.parsing import cells, spelling
from beam_pipeline.sources.columns import ColumnSelection
from beam_pipeline.sources.options import SourceSection
from recordmill_core import arrays
from recordmill_core.errors import Error
from recordmill_core.folder.tensors import FIRST_ID, MISSING_ID, UNKNOWN_ID
from recordmill_core.options import Options, Text
from recordmill_core.values import as_text

_Value = Annotated[str | None, BeforeValidator(as_text, json_schema_input_type=Any)]


class Lookup(Options):
    """Either `values`, or a `file` with the names of its `key` and `value` columns."""

    values: dict[Text, _Value] = Field(default_factory=dict)
    file: SourceSection | None = Field(None, exclude=True)
    """A path, or a mapping as under `source`."""
    key: Text | None = Field(None, exclude=True)
    value: Text | None = Field(None, exclude=True)
    default: _Value = None
    """The value of a key that the table lacks; without one, it is missing."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _read_file(cls, given: Any, info: pydantic.ValidationInfo) -> Any:
        if not isinstance(given, Mapping) or ("values" in given and "file" not in given):
            return given
        if "values" in given or any(given.get(key) is None for key in ("file", "key", "value")):
            raise ValueError("give either `values`, or `file`, `key` and `value`.")
        with side_tables.as_option_fault():
            return {**given, "values": _read_pairs(given["file"], str(given["key"]), str(given["value"]), info)}

    def with_keys_spelled(self) -> Self:
        """Returns the lookup with its keys spelled as cells are."""
        values: dict[str, str | None] = {}
        for key, value in zip(spelling.spell_all(self.values), self.values.values(), strict=True):
            if values.setdefault(key, value) != value:
                raise ValueError(f"the key {key!r} is spelled in two ways, with two different values.")
        return self.model_copy(update={"values": values})

    def changed_keys(self, newer: Self) -> list[str]:
        """Returns the keys that another lookup gives another value."""
        return [key for key, value in newer.values.items() if self.values.get(key, value) != value]

    def extended_by(self, newer: Self) -> tuple[Self, str]:
        """Returns a lookup with these keys and then the newer ones, and the newer values; and says what changed."""
        joined = sum(key not in self.values for key in newer.values)
        changed = len(self.changed_keys(newer))
        note = f"{joined:,} new rows joined its lookup, and {changed:,} have a new value." if joined or changed else ""
        return newer.model_copy(update={"values": self.values | newer.values}), note

    @property
    def longest_value(self) -> int:
        return max(map(len, filter(None, [self.default, *self.values.values()])), default=0)

    @property
    def table(self) -> pa.Array:
        """The values as text, in the order of the ids that the graph gives their keys."""
        return pa.array([None, self.default, *self.values.values()], pa.string())

    def find(self, keys: pa.Array) -> pa.Array:
        """Returns each key's place in `table`."""
        found = pc.add(pc.index_in(keys, pa.array(list(self.values), pa.string())), FIRST_ID)
        return pc.if_else(keys.is_null(), MISSING_ID, found.fill_null(UNKNOWN_ID))

    def unmatched(self, keys: pa.Array) -> np.ndarray:
        """Takes a key, or a list of them, for each row. Returns the share that the table lacks, or NaN."""
        keys, lengths = arrays.unnest(keys) if arrays.is_list(keys.type) else (keys.drop_null(), ~arrays.nulls(keys))
        lacking = arrays.run_sums(arrays.numpy(self.find(keys)) == UNKNOWN_ID, lengths)
        return np.where(lengths, lacking / np.maximum(1, lengths), np.nan)


@dataclass
class _File:
    """A source that lookups name, with all the columns that they need of it."""

    columns: dict[str, None] = field(default_factory=dict)
    blocks: list[dict[str, pa.Array]] | None = None


def _file(source: Any, info: pydantic.ValidationInfo) -> _File:
    """Returns the same one throughout a spec."""
    files = ({} if info.context is None else info.context).setdefault("lookup files", {})
    return cast(_File, files.setdefault(repr(source), _File()))


def plan_reading(lookups: Iterable[Any], info: pydantic.ValidationInfo) -> None:
    """Takes all of a spec's lookups, as they were given, so that each file is read once for all of them."""
    for lookup in lookups:
        if isinstance(lookup, Mapping) and all(lookup.get(key) is not None for key in ("file", "key", "value")):
            _file(lookup["file"], info).columns |= dict.fromkeys([str(lookup["key"]), str(lookup["value"])])


def _read_pairs(source: Any, key: str, value: str, info: pydantic.ValidationInfo) -> dict[str, str | None]:
    file, pairs = _file(source, info), dict[str, str | None]()
    if file.blocks is None:
        columns = tuple(file.columns | dict.fromkeys([key, value]))
        file.blocks = side_tables.read_blocks(source, ColumnSelection(columns), info)
    for block in file.blocks:
        keys = cells.text(block[key], cells.Faults()).to_pylist()
        for name, found in zip(keys, map(as_text, block[value].to_pylist()), strict=True):
            if name is not None and pairs.setdefault(name, found) != found:
                raise Error(f"the file gives the key {name!r} two different values.")
    return pairs
