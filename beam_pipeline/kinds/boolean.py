"""The `boolean` kind."""

from __future__ import annotations

import collections
import functools
from collections.abc import Sequence
from typing import Literal, Self

import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from beam_pipeline.kinds.base import MAIN, MISSING, MISSING_FLAG, Fitted, FittedField, Graph, Kind, Outputs
from beam_pipeline.kinds.measures import FieldStatistics, Measure
from beam_pipeline.parsing import cells, spelling
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays
from recordmill_core.errors import listed
from recordmill_core.folder.tensors import Target, Tensor
from recordmill_core.options import Texts
from recordmill_core.storage import Storage

_TRUE = ("t", "yes", "y", "1")
_FALSE = ("f", "no", "n", "0")
_STORAGE = Storage(type="boolean")


def _folded(values: Sequence[str] | None) -> set[str]:
    return {value.strip().lower() for value in spelling.spell_all(values or ())}


@functools.lru_cache(maxsize=64)
def _meanings(true_values: tuple[str, ...], false_values: tuple[str, ...]) -> tuple[pa.Array, pa.Array]:
    """Returns the spellings that can be read, in lower case, and what each means."""
    meanings: dict[str, bool | None] = dict.fromkeys(("", *cells.NOT_AVAILABLE))
    # A source may hold these two as booleans, so they stand whatever else is listed.
    meanings |= {"true": True, "false": False}
    meanings |= dict.fromkeys(() if true_values else _TRUE, True) | dict.fromkeys(() if false_values else _FALSE, False)
    meanings |= dict.fromkeys(_folded(true_values), True) | dict.fromkeys(_folded(false_values), False)
    return pa.array(list(meanings)), pa.array(list(meanings.values()))


class Boolean(Kind):
    """Yes or no, in any letter case."""

    kind: Literal["boolean"] = "boolean"
    true_values: Texts | None = None
    false_values: Texts | None = None

    @property
    def reading_options(self) -> tuple[object, ...]:
        return self.true_values, self.false_values, self.missing

    @pydantic.model_validator(mode="after")
    def _sides_differ(self) -> Self:
        if both := _folded(self.true_values) & _folded(self.false_values):
            raise ValueError(f"{listed(sorted(both))} cannot be in both true_values and false_values.")
        return self

    @property
    def gives_one_id(self) -> bool:
        return True

    @property
    def is_categorical(self) -> bool:
        return True

    @property
    def storage(self) -> Storage:
        return _STORAGE

    def read(self, raw: pa.Array, faults: Faults) -> pa.Array:
        if raw.type == pa.bool_() and not (self.true_values or self.false_values or self.missing):
            return raw
        spellings, meanings = _meanings(tuple(self.true_values or ()), tuple(self.false_values or ()))
        encoded = spelling.tokens(raw, faults, self.missing).dictionary_encode()
        found = pc.index_in(pc.utf8_lower(pc.utf8_trim_whitespace(encoded.dictionary)), spellings)
        if found.null_count:
            unknown = arrays.mask(found.is_null().take(encoded.indices))
            faults.add(unknown, "it is neither true nor false; see true_values and false_values")
        return meanings.take(found).take(encoded.indices)

    def fit(self, statistics: FieldStatistics) -> Fitted:
        return Fitted(tensors={MAIN: Tensor(role="flag"), MISSING: MISSING_FLAG})

    @classmethod
    def transform_all(cls, fields: Sequence[FittedField], graph: Graph) -> list[Outputs]:
        import tensorflow as tf

        values = tf.stack([field.values for field in fields])
        are_true = tf.unstack(tf.cast(tf.equal(values, 1), tf.float32))
        are_missing = tf.unstack(tf.cast((values < 0) | (values > 1), tf.float32))
        return [{MAIN: is_true, MISSING: is_missing} for is_true, is_missing in zip(are_true, are_missing, strict=True)]


class BooleanLabel(Boolean):
    """Yes or no, to predict."""

    def measure(self, values: pa.ChunkedArray) -> Measure:
        true = pc.sum(values, min_count=0).as_py()
        return Measure(classes=+collections.Counter(false=len(values) - true, true=true))

    def fit(self, statistics: FieldStatistics) -> Fitted:
        classes = ["false", "true"]
        target = Target(task="boolean", classes=classes, counts=[statistics.training.classes[name] for name in classes])
        notes = [] if all(target.counts) else ["has the same value in every training row."]
        return Fitted(tensors={MAIN: Tensor(role="label")}, target=target, notes=notes)
