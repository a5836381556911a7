"""What a set feature and a set label share: reading any number of tokens a row, with or without a lookup."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Annotated, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from beam_pipeline.kinds.base import Hints, Kind
from beam_pipeline.kinds.readers import ColumnReader, LookupReader, TypedColumn
from beam_pipeline.parsing import cells, lists
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays
from recordmill_core.errors import Error, listed
from recordmill_core.storage import Storage

LONGEST = 256
_STORAGE = Storage(type="text", is_list=True)


class TokenLists(Kind):
    """Any number of tokens a row, from a list or from text."""

    kind: Literal["set"] = "set"
    separator: Annotated[str, Field(min_length=1)] | None = None
    """What stands between the tokens of a cell that is text."""
    form: lists.Form | None = None
    """How lists are written in a cell that is text: between separators, or as a program prints them."""
    single_key: bool | None = None
    """Whether a cell is one key for the `lookup`, whose value is the whole set. Otherwise each item is a key."""

    @property
    def storage(self) -> Storage:
        return _STORAGE

    @property
    def reading_options(self) -> tuple[object, ...]:
        return self.form, self.separator, self.missing

    @property
    def reader(self) -> ColumnReader:
        if not self.lookup:
            return ColumnReader(self)
        return (_SingleKeyReader if self.single_key else _EachItemReader)(self, self.lookup)

    def infer_options(self, sample: pa.Array, hints: Hints) -> Self:
        if not arrays.is_text(cells.plain(sample).type):
            return self
        kind, text = self, self.tokens(sample, Faults())
        if not self.form and not self.verbatim and (form := lists.form_of(text)):
            kind = self.with_inferred(form=form)
        if self.separator:
            return kind
        found = lists.separators_in(text, kind.form)
        if len(found) > 1:
            raise Error(f"its cells hold {listed(found)}. Set `separator` to the one that stands between tokens.")
        if not found and kind.form == "delimited" and not self.lookup:
            if (are_separators := lists.spaces_part_tokens(text)) is None:
                raise Error('spaces may stand between its tokens, or within them. Set `separator` to " ", or to "|".')
            found = [" "] * are_separators
        return kind.with_inferred(separator=found.pop()) if found else kind

    def read(self, raw: pa.Array, faults: Faults) -> pa.Array:
        return self.token_lists(raw, faults)

    def token_lists(self, raw: pa.Array, faults: Faults) -> pa.Array:
        """Reads each cell as a list of tokens, which is empty where the cell is."""
        items, lengths = self._items(cells.plain(raw), faults)
        tokens = self.tokens(items, item_faults := Faults())
        faults.add_from_items(item_faults, lengths)
        return lists.without_nulls(tokens, lengths)

    def _items(self, raw: pa.Array, faults: Faults) -> tuple[pa.Array, np.ndarray]:
        """Returns the items of all the cells, and how many each cell has."""
        if not arrays.is_list(raw.type):
            return cells.items_of(self._split(raw, faults), faults)
        items, lengths = cells.items_of(raw, faults)
        if not self.is_stated("separator") or not arrays.is_bytes(items.type):
            return items, lengths
        # An Example holds a delimited cell as a list of one.
        delimited = self._split(arrays.blank(raw, lengths != 1), faults)
        texts = cells.text(items, item_faults := Faults())
        faults.add_from_items(item_faults, lengths)
        return cells.items_of(pc.if_else(lengths == 1, delimited, arrays.nest(texts, lengths)), faults)

    def _split(self, raw: pa.Array, faults: Faults) -> pa.Array:
        kind = self.model_copy(update={"form": "delimited"}) if self.verbatim and not self.form else self
        stated = frozenset(filter(kind.is_stated, ("form", "separator")))
        return lists.split(self.tokens(raw, faults), lists.Writing(kind.form, self.separator, stated), faults)

    def sampled(self, values: pa.Array) -> pa.Array:
        return pc.list_slice(values, 0, LONGEST)

    def profile(self, sample: pa.Array) -> pa.Array:
        return sample.flatten()

    def traits(self, values: pa.Array) -> Mapping[str, np.ndarray]:
        return {"length": arrays.unnest(values)[1]}

    def token_lists_in(self, sample: pa.Array) -> pa.Array:
        return sample


class _SingleKeyReader(LookupReader[TokenLists]):
    """For a column of single keys whose sets are in the lookup, as a film's genres are."""

    def _read_alike(self, raw: pa.Array, folders: Iterable[str]) -> TypedColumn:
        column = super()._read_alike(raw, folders)
        if not self.kind.is_stated("single_key"):
            reason = "it seems to hold several keys; set `single_key`"
            column.faults.add(self._unknown_lists(column.stored), reason, contradicts_sample=True)
        return column

    def suits(self, sample: pa.Array) -> bool:
        """Tells whether there are lists in the lookup, and none in the cells."""
        keys = self.kind.tokens(sample, several := Faults())
        in_lookup = pa.concat_arrays([self.lookup.table, pa.array(self.lookup.values, pa.string())])
        return not several and not self._unknown_lists(keys).any() and bool(self._seem_lists(in_lookup).any())

    def _seem_lists(self, text: pa.Array) -> np.ndarray:
        marks = re.escape(self.kind.separator) if self.kind.separator else f"[{lists.SEPARATORS}]"
        return np.asarray(cells.matches(text, marks) | lists.is_printed(text))

    def _unknown_lists(self, keys: pa.Array) -> np.ndarray:
        return self._seem_lists(keys) & ~cells.is_in(keys, list(self.lookup.values))


class _EachItemReader(LookupReader[TokenLists]):
    """For a column of lists of keys. Each key is swapped for the one token, or the several, that it stands for."""

    @property
    def storage(self) -> Storage:
        return _STORAGE

    @property
    def sharing_key(self) -> Hashable:
        return _STORAGE, repr((self.kind.form, self.kind.separator, self.kind.missing))  # As a set's with no lookup is.

    def infer_options(self, sample: pa.Array, hints: Hints) -> Kind:
        kind, sample = self.kind, cells.plain(sample)
        if kind.single_key is None:
            kind = kind.with_inferred(single_key=_SingleKeyReader(kind, self.lookup).suits(sample))
        texts = [self.lookup.table]
        if not kind.single_key and arrays.is_text(sample.type):
            texts.append(sample)
        return kind.infer_options(pa.concat_arrays(texts), hints)

    def _read_alike(self, raw: pa.Array, folders: Iterable[str]) -> TypedColumn:
        faults, key_faults = Faults(), Faults()
        key_lists = self.kind.token_lists(raw, faults)
        keys, keys_per_row = arrays.unnest(key_lists)
        tokens, tokens_per_key = arrays.unnest(self.look_up(keys, key_faults))
        faults.add_from_items(key_faults, keys_per_row)
        return TypedColumn(arrays.nest(tokens, arrays.run_sums(tokens_per_key, keys_per_row)), key_lists, faults)
