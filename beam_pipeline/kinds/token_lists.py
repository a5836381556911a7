"""Reads any number of tokens a row: from a list, from delimited text, or from a list that was printed as text."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Hashable
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from beam_pipeline.kinds.base import TEXT, Hints, Kind
from beam_pipeline.parsing import cells
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays
from recordmill_core.errors import Error, listed
from recordmill_core.storage import Storage
from recordmill_core.values import as_text

SEPARATORS = "|;,"
# A list as JSON, Python or NumPy prints it: how a column of lists looks once it has been saved as CSV.
PRINTED_LIST = r"""^\[\s*(?:(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|-?[\d.]+|None|null|[Tt]rue|[Ff]alse)[\s,]*)*\]$"""
_STORAGE = Storage(type="text", is_list=True)
LONGEST = 256


def _printed_items(text: str) -> list[str | None]:
    items = []
    for item in re.findall(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|-?[\d.]+|[Tt]rue|[Ff]alse""", text, re.DOTALL):
        try:
            items.append(as_text(json.loads(item) if item[0] == '"' else ast.literal_eval(item)))
        except (ValueError, SyntaxError):
            items.append(item.strip("'\""))
    return items


def _without_nulls(items: pa.Array, lengths: np.ndarray) -> pa.Array:
    """Returns the items as lists of those lengths, less the null ones."""
    if items.null_count:
        items, lengths = items.drop_null(), arrays.run_sums(~arrays.nulls(items), lengths)
    return arrays.nest(items, lengths)


class Listed(Kind):
    """What a set feature and a set label share: reading any number of tokens from a list, or from text."""

    kind: Literal["set"] = "set"
    separator: Annotated[str, Field(min_length=1)] | None = None
    """What stands between the tokens of a cell that is text."""

    single_key: bool | None = None
    """Whether a cell is one key for the `lookup`, whose value is the whole set. Otherwise each item is a key."""

    reading_options: ClassVar[tuple[str, ...]] = ("separator", "missing")

    @property
    def value_storage(self) -> Storage:
        return _STORAGE

    @property
    def storage(self) -> Storage:
        return TEXT if self.lookup and self.single_key else _STORAGE

    @property
    def reading(self) -> Hashable:
        return (
            (self.storage, repr(self.separator), repr(self.missing))
            if self.lookup and not self.single_key
            else super().reading
        )

    def infer_options(self, sample: pa.Array, hints: Hints) -> Self:
        if not self.lookup:
            return self.settle(sample, hints)
        kind = self if self.single_key is not None else self.inferring(single_key=self._has_single_keys(sample))
        is_split = not kind.single_key and arrays.is_text(cells.plain(sample).type)
        return kind.settle(pa.concat_arrays([self.lookup.table, *[cells.plain(sample)] * is_split]), hints)

    def _has_single_keys(self, sample: pa.Array) -> bool:
        """Tells whether the sets are in the lookup, as a film's genres are, and not in the cells."""
        assert self.lookup
        keys = self.tokens(sample, several := Faults())
        in_table = pa.concat_arrays([self.lookup.table, pa.array(self.lookup.values, pa.string())])
        return not several and not self._unknown_lists(keys).any() and bool(self._seem_lists(in_table).any())

    def _seem_lists(self, text: pa.Array) -> np.ndarray:
        marks = re.escape(self.separator) if self.separator else f"[{SEPARATORS}]"
        return arrays.mask(pc.match_substring_regex(text, f"{marks}|{PRINTED_LIST}"))

    def _unknown_lists(self, keys: pa.Array) -> np.ndarray:
        assert self.lookup
        return self._seem_lists(keys) & ~cells.is_in(keys, list(self.lookup.values))

    def settle(self, sample: pa.Array, hints: Hints) -> Self:
        if self.separator or not arrays.is_text(cells.plain(sample).type):
            return self
        text = self.tokens(sample, Faults())
        text = text.filter(pc.invert(pc.match_substring_regex(text, PRINTED_LIST)))
        found = [mark for mark in SEPARATORS if pc.any(pc.match_substring(text, mark)).as_py()]
        if len(found) > 1:
            raise Error(f"its cells hold {listed(found)}. Set `separator` to the one that stands between tokens.")
        return self.inferring(separator=found[0]) if found else self

    def read(self, raw: pa.Array, faults: Faults) -> pa.Array:
        tokens, lengths = arrays.unnest(self._token_lists(raw, faults))
        tokens = self.checked(tokens, token_faults := Faults())
        faults.add_from_items(token_faults, lengths)
        return _without_nulls(tokens, lengths)

    def read_keys(self, raw: pa.Array, faults: Faults) -> pa.Array:
        if not self.single_key:
            return self._token_lists(raw, faults)
        keys = self.tokens(raw, faults)
        if self.is_open("single_key"):
            reason = "it seems to hold several keys; set `single_key`"
            faults.add(self._unknown_lists(keys), reason, contradicts_sample=True)
        return keys

    def look_up(self, keys: pa.Array, faults: Faults) -> pa.Array:
        if self.single_key:
            return super().look_up(keys, faults)
        items, lengths = arrays.unnest(keys)
        tokens, tokens_per_key = arrays.unnest(super().look_up(items, item_faults := Faults()))
        faults.add_from_items(item_faults, lengths)
        return arrays.nest(tokens, arrays.run_sums(tokens_per_key, lengths))

    def _token_lists(self, raw: pa.Array, faults: Faults) -> pa.Array:
        items, lengths = self._items(raw, faults)
        tokens = self.tokens(items, item_faults := Faults())
        faults.add_from_items(item_faults, lengths)
        return _without_nulls(tokens, lengths)

    def _items(self, raw: pa.Array, faults: Faults) -> tuple[pa.Array, np.ndarray]:
        """Returns the items of all the cells, and how many each cell has."""
        raw = cells.plain(raw)
        if not arrays.is_list(raw.type):
            return cells.items_of(self._split(self.tokens(raw, faults), faults), faults)
        items, lengths = cells.items_of(raw, faults)
        if self.is_open("separator") or not arrays.is_bytes(items.type):
            return items, lengths
        # An Example holds a delimited cell as a list of one.
        delimited = self._split(self.tokens(arrays.blank(raw, lengths != 1), faults), faults)
        listed_items = cells.text(items, item_faults := Faults())
        faults.add_from_items(item_faults, lengths)
        return cells.items_of(pc.if_else(lengths == 1, delimited, arrays.nest(listed_items, lengths)), faults)

    def checked(self, tokens: pa.Array, faults: Faults) -> pa.Array:
        return tokens

    def _split(self, text: pa.Array, faults: Faults) -> pa.Array:
        is_printed = arrays.mask(pc.starts_with(text, "["))
        if is_printed.any():
            is_printed = arrays.mask(pc.match_substring_regex(text, PRINTED_LIST))
        printed = cells.within_list_limit(arrays.blank(text, ~is_printed), ",", faults) if is_printed.any() else None
        if self.is_open("separator"):
            self._fault_other_separators(arrays.blank(text, is_printed), faults)
        items, lengths = arrays.unnest(pc.split_pattern(text, self.separator or SEPARATORS[0]))
        lists = arrays.nest(pc.utf8_trim_whitespace(items), lengths)
        if printed is None:
            return lists
        encoded = printed.dictionary_encode()
        parsed = pa.array(map(_printed_items, encoded.dictionary.to_pylist()), lists.type)
        return pc.if_else(is_printed, parsed.take(encoded.indices), lists)

    def _fault_other_separators(self, text: pa.Array, faults: Faults) -> None:
        for mark in SEPARATORS:
            if mark != self.separator and cells.holds(text, mark):
                # A comma or a semicolon may be part of a token. A bar, where nothing else separates, is not.
                is_read = not self.separator and mark == SEPARATORS[0]
                reason = f"{mark!r} may stand between its tokens; set `separator`"
                rows = arrays.mask(pc.match_substring(text, mark))
                faults.add(rows, reason, contradicts_sample=True, is_read=is_read)

    def shorten(self, values: pa.Array) -> pa.Array:
        return pc.list_slice(values, 0, LONGEST)

    def profile(self, sample: pa.Array) -> pa.Array:
        return sample.flatten()
