"""The `set` kind."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import PositiveInt

from beam_pipeline.kinds.base import MAIN, Fitted, FittedField, Graph, Hints, Outputs
from beam_pipeline.kinds.classes import WithClasses
from beam_pipeline.kinds.measures import Counts, FieldStatistics, Measure
from beam_pipeline.kinds.token_lists import LONGEST, TokenLists
from beam_pipeline.kinds.tokens import WithVocabulary, length_counts, padded
from beam_pipeline.parsing import cells, lists
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays
from recordmill_core.errors import Error
from recordmill_core.folder.tensors import FIRST_ID, MISSING_ID, Tensor

_ON, _OFF = ("1", "true", "t"), ("0", "false", "f")


def _flag_count(token_lists: pa.Array) -> int:
    """Returns how many flags a row has, where the lists are multi-hot and not sets of the tokens 0 and 1; or else 0."""
    tokens, lengths = arrays.unnest(token_lists)
    is_flags = (arrays.run_sums(cells.is_in(tokens, _ON + _OFF), lengths) == lengths)[lengths > 0]
    if not len(is_flags) or is_flags.mean() < 0.9:
        return 0
    rows_by_length = np.bincount(lengths[lengths > 0])
    usual = int(rows_by_length.argmax())
    return usual if usual > 2 or (usual == 2 and not rows_by_length[1]) else 0


class Set(TokenLists, WithVocabulary):
    """Any number of tokens a row."""

    length: PositiveInt | None = None
    """How many ids a row is padded or cut to; by default the longest training row, up to 256."""
    ordered: bool = False
    """Whether the order counts, as in a history. A row that is too long then keeps its last items."""

    def infer_options(self, sample: pa.Array, hints: Hints) -> Self:
        kind = super().infer_options(sample, hints)
        if not (self.verbatim or self.lookup or self.ordered) and _flag_count(kind.token_lists(sample, Faults())) > 2:
            raise Error("its cells are multi-hot, and as sets of 0 and 1 they would all be alike. Make it a `vector`.")
        return kind

    def measure(self, values: pa.ChunkedArray) -> Measure:
        items, lengths = arrays.unnest(arrays.whole(values))
        return Measure(tokens=Counts.of(items) if self.is_counted else None, lengths=length_counts(lengths))

    def fit(self, statistics: FieldStatistics) -> Fitted:
        fitted = self.fit_ids(statistics, LONGEST, self.length)
        fitted.tensors[MAIN] = fitted.tensors[MAIN].model_copy(update={"is_history": self.ordered})
        return fitted

    def transform(self, field: FittedField, graph: Graph) -> Outputs:
        import tensorflow as tf

        tokens, (length,) = field.values.flat_values, field.fitted.tensors[MAIN].shape
        ids = field.values.with_flat_values(self.hash_unknown(graph.ids([field.name], tokens), tokens, field.fitted))
        ids = tf.ragged.boolean_mask(ids, ids > MISSING_ID)
        return {MAIN: padded(ids[:, -length:] if self.ordered else ids, length)}


class SetLabel(TokenLists, WithClasses):
    """Any number of classes a row, as a multi-hot vector."""

    multi_hot: bool | None = None
    """Whether a cell holds a 0 or a 1 for each class, in the order of the `vocabulary`."""

    @property
    def reading_options(self) -> tuple[object, ...]:
        return *super().reading_options, self.indexed, self.multi_hot

    def infer_options(self, sample: pa.Array, hints: Hints) -> Self:
        kind = super().infer_options(sample, hints)
        if self.multi_hot is False or not (count := _flag_count(kind.token_lists(sample, Faults()))):
            if self.multi_hot and not self.vocabulary:
                raise Error("`multi_hot` is set, but the first rows show no flags. Give the `vocabulary`.")
            return kind
        if self.vocabulary and len(self.vocabulary) != count:
            raise Error(f"its multi-hot cells have {count} flags, but it has {len(self.vocabulary)} classes.")
        kind = kind if self.vocabulary else kind.with_inferred(vocabulary=list(map(str, range(count))))
        return kind if self.multi_hot else kind.with_inferred(multi_hot=True)

    def _flagged_classes(self, flags: pa.Array, lengths: np.ndarray, faults: Faults) -> pa.Array:
        classes, is_on = pa.array(self.vocabulary, pa.string()), cells.is_in(flags, _ON)
        is_wrong = (lengths > 0) & (lengths != len(classes))
        faults.add(is_wrong, f"it does not have a flag for each of the {len(classes)} classes; see `multi_hot`")
        faults.add(arrays.run_sums(~is_on & ~cells.is_in(flags, _OFF), lengths) > 0, "a flag is neither 0 nor 1")
        is_on = is_on & np.repeat(~is_wrong, lengths)
        return arrays.nest(classes.take(arrays.ranks(lengths)[is_on]), arrays.run_sums(is_on, lengths))

    def read(self, raw: pa.Array, faults: Faults) -> pa.Array:
        tokens, lengths = arrays.unnest(super().read(raw, faults))
        if self.multi_hot:
            return self._flagged_classes(tokens, lengths, faults)
        names = self.class_names(tokens, token_faults := Faults())
        faults.add_from_items(token_faults, lengths)
        return lists.without_nulls(names, lengths)

    def measure(self, values: pa.ChunkedArray) -> Measure:
        _, lengths = arrays.unnest(arrays.whole(values))
        return dataclasses.replace(super().measure(values), lengths=length_counts(lengths))

    def _check_classes(self, classes: Sequence[str]) -> None:
        """Stops a job whose rows show spaces between classes, which the sample did not."""
        known = set(classes)
        for name in classes if self.form == "delimited" and not self.separator and not self.vocabulary else ():
            if " " in name and known.issuperset(name.split()):
                raise Error(f'{name!r} may be several classes. Set `separator` to " " or, if it is one, to "|".')

    def fit(self, statistics: FieldStatistics) -> Fitted:
        target, notes = self.fit_classes(statistics, "set")
        self._check_classes(target.classes)
        return Fitted(tensors={MAIN: Tensor(role="label", shape=[target.width])}, target=target, notes=notes)

    def transform(self, field: FittedField, graph: Graph) -> Outputs:
        import tensorflow as tf

        (width,) = field.fitted.tensors[MAIN].shape
        places = tf.stack([field.values.value_rowids(), graph.ids([field.name], field.values.flat_values)], 1)
        hits = tf.scatter_nd(places, tf.ones_like(places[:, 0], tf.float32), [field.values.nrows(), FIRST_ID + width])
        return {MAIN: tf.ensure_shape(tf.minimum(hits[:, FIRST_ID:], 1.0), [None, width])}
