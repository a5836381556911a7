"""The `set` kind."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, PositiveInt

from beam_pipeline import arrays
from beam_pipeline.errors import Error, listed
from beam_pipeline.folder.manifest import FIRST_ID, MISSING_ID, Storage, Tensor
from beam_pipeline.kinds import cells
from beam_pipeline.kinds.base import Bound, Fitted, Graph, Hints, Kind
from beam_pipeline.kinds.cells import Faults
from beam_pipeline.kinds.classes import Classified
from beam_pipeline.kinds.measures import Counts, Findings, Measure
from beam_pipeline.kinds.tokens import Tokenized, length_counts, padded
from beam_pipeline.sources.frames import spelled

if TYPE_CHECKING:
    import tensorflow as tf

SEPARATORS = "|;,"
# A list as JSON, Python or NumPy prints it: how a column of lists looks once it has been saved as CSV.
PRINTED_LIST = r"""^\[\s*(?:(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|-?[\d.]+|None|null|[Tt]rue|[Ff]alse)[\s,]*)*\]$"""
_STORAGE = Storage(type="text", is_list=True)
_LONGEST = 256


def _printed_items(text: str) -> list[str | None]:
    items = []
    for item in re.findall(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|-?[\d.]+|[Tt]rue|[Ff]alse""", text, re.DOTALL):
        try:
            items.append(spelled(json.loads(item) if item[0] == '"' else ast.literal_eval(item)))
        except (ValueError, SyntaxError):
            items.append(item.strip("'\""))
    return items


class Listed(Kind):
    kind: Literal["set"] = "set"
    separator: Annotated[str, Field(min_length=1)] | None = None
    """What stands between the tokens of a cell that is text."""

    reading_options: ClassVar[tuple[str, ...]] = ("separator", "missing")

    @property
    def value_storage(self) -> Storage:
        return _STORAGE

    def settle(self, sample: pa.Array, hints: Hints) -> Self:
        if self.separator or not arrays.is_text(cells.plain(sample).type):
            return self
        text = cells.text(sample, Faults(), self.missing)
        text = text.filter(pc.invert(pc.match_substring_regex(text, PRINTED_LIST)))
        found = [mark for mark in SEPARATORS if pc.any(pc.match_substring(text, mark)).as_py()]
        if len(found) > 1:
            raise Error(f"its cells hold {listed(found)}. Set `separator` to the one that stands between tokens.")
        return self.inferring(separator=found[0]) if found else self

    def read(self, raw: pa.Array, faults: Faults) -> pa.Array:
        raw = cells.plain(raw)
        items, lengths = cells.items_of(raw, faults) if arrays.is_list(raw.type) else (raw, np.ones(len(raw), int))
        # An Example holds a delimited cell as a list of one.
        if not arrays.is_list(raw.type) or (not self.is_open("separator") and lengths.max(initial=0) <= 1):
            items, lengths = cells.items_of(self._split(self.tokens(raw, faults), faults), faults)
        inner = Faults()
        items = self.checked(self.tokens(items, inner), inner)
        faults.add_from_items(inner, lengths)
        if items.null_count:
            items, lengths = items.drop_null(), arrays.run_sums(arrays.mask(items.is_valid()), lengths)
        return arrays.nest(items, lengths)

    def checked(self, tokens: pa.Array, faults: Faults) -> pa.Array:
        return tokens

    def _split(self, text: pa.Array, faults: Faults) -> pa.Array:
        is_printed = arrays.mask(pc.starts_with(text, "["))
        if is_printed.any():
            is_printed = arrays.mask(pc.match_substring_regex(text, PRINTED_LIST))
        if not self.separator:
            has_mark = arrays.mask(pc.match_substring_regex(text, f"[{SEPARATORS}]")) & ~is_printed
            faults.add(has_mark, "it seems to hold several tokens; set `separator`", misled=True)
        items, lengths = arrays.unnest(pc.split_pattern(text, self.separator or SEPARATORS[0]))
        lists = arrays.nest(pc.utf8_trim_whitespace(items), lengths)
        if not is_printed.any():
            return lists
        encoded = arrays.blank(text, ~is_printed).dictionary_encode()
        printed = pa.array(map(_printed_items, encoded.dictionary.to_pylist()), lists.type)
        return pc.if_else(is_printed, printed.take(encoded.indices), lists)

    def shorten(self, values: pa.Array) -> pa.Array:
        return pc.list_slice(values, 0, _LONGEST)

    def profile(self, sample: pa.Array) -> pa.Array:
        return sample.flatten()


class Set(Listed, Tokenized):
    """Any number of tokens a row."""

    length: PositiveInt | None = None
    """How many ids a row is padded or cut to; by default the longest training row, up to 256."""

    def measure(self, values: pa.ChunkedArray) -> Measure:
        items, lengths = arrays.unnest(arrays.whole(values))
        return Measure(tokens=Counts.of(items) if self.counting else None, lengths=length_counts(lengths))

    def fit(self, findings: Findings) -> Fitted:
        return self.fit_ids(findings, _LONGEST, self.length)

    def transform(self, bound: Bound, graph: Graph) -> Sequence[tf.Tensor]:
        import tensorflow as tf

        tokens = bound.values.flat_values
        ids = bound.values.with_flat_values(self.hash_unknown(graph.ids([bound.name], tokens), tokens, bound))
        return [padded(tf.ragged.boolean_mask(ids, ids > MISSING_ID), bound.fitted.tensors[""].shape[0])]


class SetLabel(Listed, Classified):
    """Any number of classes a row, as a multi-hot vector."""

    reading_options = ("separator", "missing", "indexed")

    def checked(self, tokens: pa.Array, faults: Faults) -> pa.Array:
        return self.named(tokens, faults)

    def fit(self, findings: Findings) -> Fitted:
        target, notes = self.fit_classes(findings, "set")
        return Fitted(tensors={"": Tensor(role="label", shape=[target.width])}, target=target, notes=notes)

    def transform(self, bound: Bound, graph: Graph) -> Sequence[tf.Tensor]:
        import tensorflow as tf

        width = bound.fitted.tensors[""].shape[0]
        places = tf.stack([bound.values.value_rowids(), graph.ids([bound.name], bound.values.flat_values)], 1)
        hits = tf.scatter_nd(places, tf.ones_like(places[:, 0], tf.float32), [bound.values.nrows(), FIRST_ID + width])
        return [tf.ensure_shape(tf.minimum(hits[:, FIRST_ID:], 1.0), [None, width])]
