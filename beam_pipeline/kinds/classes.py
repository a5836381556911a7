"""What labels with named classes share: reading them, and putting them in an order that counts do not move."""

import collections
import decimal
import re
from collections.abc import Collection, Sequence
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pydantic

from beam_pipeline.kinds.base import Kind
from beam_pipeline.kinds.given_tokens import GivenTokens
from beam_pipeline.kinds.measures import FieldStatistics, Measure
from beam_pipeline.parsing import cells, spelling
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays, limits
from recordmill_core.errors import Error, listed
from recordmill_core.folder.tensors import Target

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?")


def in_class_order(classes: Collection[str]) -> list[str]:
    """Sorts classes: by value where all are numbers, and otherwise as text."""
    if all(map(_NUMBER.fullmatch, classes)):
        return sorted(classes, key=lambda name: (decimal.Decimal(name), name))
    return sorted(classes)


class WithClasses(Kind):
    """A label whose values are the names of classes."""

    indexed: bool = False
    """Whether the column holds positions in the vocabulary, counted from 0."""
    vocabulary: GivenTokens | None = None
    """The classes in the order of their ids: a list, a file with one a line, or `{file, column}` of a table."""

    @pydantic.model_validator(mode="after")
    def _has_vocabulary(self) -> Self:
        if self.indexed and not self.vocabulary:
            raise ValueError("`indexed` needs the `vocabulary` whose positions the column holds.")
        if len(self.vocabulary or ()) > limits.CLASSES:
            raise ValueError(f"the vocabulary has over {limits.CLASSES:,} classes, the limit.")
        return self

    def class_names(self, tokens: pa.Array, faults: Faults) -> pa.Array:
        """Returns class names, and faults the tokens that are not classes."""
        present = arrays.mask(tokens.is_valid())
        if not self.vocabulary:
            if np.isin(arrays.unpack(tokens)[0], (10, 13)).any():
                faults.add(arrays.mask(pc.match_substring_regex(tokens, r"[\r\n]")), "a class cannot hold a line break")
            return tokens
        if not self.indexed:
            faults.add(
                present & ~cells.is_in(tokens, self.vocabulary), "it is not in the label's vocabulary", after_steps=True
            )
            return tokens
        count = len(self.vocabulary)
        found = pc.index_in(spelling.spell(tokens), pa.array(range(count)).cast(pa.string()))
        faults.add(present & arrays.nulls(found), f"it is not a position from 0 to {count - 1}")
        return pa.array(self.vocabulary).take(found)

    def measure(self, values: pa.ChunkedArray) -> Measure:
        tokens, counts = pc.value_counts(self.profile(arrays.whole(values))).flatten()
        return Measure(classes=collections.Counter(dict(zip(tokens.to_pylist(), counts.to_pylist(), strict=True))))

    def fit_classes(self, statistics: FieldStatistics, task: Literal["category", "set"]) -> tuple[Target, list[str]]:
        """Returns what a model must predict, and notes for the summary."""
        trained = statistics.training.classes
        seen = {name for measure in statistics.by_split.values() for name in measure.classes}
        classes: Sequence[str] = self.vocabulary or in_class_order(seen)
        if not classes:
            raise Error("no row has a class.")
        for split, measure in statistics.by_split.items():
            unseen = {name: count for name, count in measure.classes.most_common() if name not in trained}
            if 2 * sum(unseen.values()) > measure.classes.total():
                raise Error(
                    f"most of {split!r} has classes that training never sees: {listed(unseen)}. Training has "
                    f"{listed(in_class_order(trained))}. If they are spelled differently, map them with `lookup`."
                )
        untrained = [name for name in classes if name not in trained]
        notes = [f"training never sees the classes {listed(untrained)}."] if untrained else []
        return Target(task=task, classes=list(classes), counts=[trained[name] for name in classes]), notes
