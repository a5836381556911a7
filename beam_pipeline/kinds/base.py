"""What a kind is: its options, how it reads cells, what it measures, and its part of the graph."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, ValidationInfo, field_validator
from pydantic.json_schema import SkipJsonSchema

from beam_pipeline.kinds.lookup import Lookup
from beam_pipeline.kinds.measures import FieldStatistics, Measure, VocabularyRule
from beam_pipeline.kinds.readers import ColumnReader, LookupReader
from beam_pipeline.parsing import cells, spelling
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays
from recordmill_core.folder.tensors import Target, Tensor
from recordmill_core.options import Options, Text, Texts
from recordmill_core.storage import TEXT, Entry, Storage

if TYPE_CHECKING:
    import tensorflow as tf

# A field's tensors are known by the suffix that follows its name. Its main tensor has none.
MAIN, MISSING, ROBUST = "", "_missing", "_robust"
MISSING_FLAG = Tensor(role="flag")
_SAMPLED_CHARACTERS = 2000
Outputs = Mapping[str, "tf.Tensor"]
"""A field's tensors, by suffix."""


@dataclass(frozen=True)
class Hints:
    """What else is known when a column's options are inferred."""

    folders: Sequence[str] = ()
    """Where relative paths in cells may start from."""
    decimal: str | None = None
    """The source's own option."""
    has_decimal_commas: bool = False
    """Whether other columns show them."""


class Fitted(Entry):
    """What analysis decided for one feature or label. It is stored as JSON."""

    tensors: dict[str, Tensor]
    """What its outputs are, by suffix."""
    constants: dict[str, Any] = Field(default_factory=dict)
    """What `transform` needs, such as a mean, as plain numbers and lists."""
    target: Target | None = None
    """For a label, what a model must predict."""
    notes: list[str] = Field(default_factory=list)
    """What the summary must say of it."""


class FittedField(NamedTuple):
    """A feature or label while the graph is being built."""

    name: str
    kind: Any
    fitted: Fitted
    values: tf.Tensor
    """A batch of its stored values. One that is missing is `Storage.absent`: NaN, empty text or -1."""


class Graph(Protocol):
    """What a kind may ask of the graph that it is part of."""

    def ids(self, names: Sequence[str], tokens: tf.Tensor) -> tf.Tensor:
        """Spells tokens, and looks them up: in one field's vocabulary, or each row of a matrix in its own field's."""

    def ingredient(self, name: str) -> tf.Tensor:
        """Returns a feature's main output, or a source column as text."""

    def encoded(self, name: str) -> tf.Tensor:
        """Returns the vectors that a feature's encoder made, which the records hold."""


class Kind(Options, abc.ABC):
    """A way to turn one column into tensors. Its fields are its options in the spec."""

    kind: str
    verbatim: SkipJsonSchema[bool] = False
    """Whether tokens stay exactly as they are written: in a kept column, and under a graph of format 1."""
    column: Text | None = None
    """The source column; by default, the one with this name."""
    missing: Texts = Field(default_factory=list)
    """More cell values that mean missing."""
    lookup: Lookup | None = None
    """A small table that swaps the cell, as a key, for a value."""
    inferred: SkipJsonSchema[list[str]] = Field(default_factory=list)
    """The options that were inferred from the sample, not stated."""

    @field_validator("lookup")
    @classmethod
    def _spell_keys(cls, lookup: Lookup, info: ValidationInfo) -> Lookup:
        return lookup if info.data["verbatim"] else lookup.with_keys_spelled()

    # What most kinds write, in the order in which a job calls them.

    @property
    def storage(self) -> Storage:
        """How the values that `read` gives are stored in a record."""
        return TEXT

    def infer_options(self, sample: pa.Array, hints: Hints) -> Self:
        """Returns the kind with what the spec left open decided, or raises an Error that names the option."""
        return self

    def read(self, raw: pa.Array, faults: Faults) -> pa.Array:
        """Returns a value for each cell, or null where it is missing, and adds the reasons to reject rows."""
        return self.tokens(raw, faults)

    def measure(self, values: pa.ChunkedArray) -> Measure:
        """Measures some training rows, nulls included; for a label, rows of any one split."""
        return Measure()

    @abc.abstractmethod
    def fit(self, statistics: FieldStatistics) -> Fitted:
        """Describes the outputs, and works out the graph's constants."""

    def transform(self, field: FittedField, graph: Graph) -> Outputs:
        """Builds the tensors that `fit` described, from TensorFlow's core operations."""
        raise NotImplementedError(f"the kind {self.kind!r} needs `transform` or `transform_all`.")

    # What a few kinds change.

    @classmethod
    def transform_all(cls, fields: Sequence[FittedField], graph: Graph) -> list[Outputs]:
        """Transforms all the fields of this kind. A kind that tables have hundreds of packs them into shared ops."""
        return [field.kind.transform(field, graph) for field in fields]

    @property
    def reader(self) -> ColumnReader:
        """What stands between the source's column and `read`."""
        return LookupReader(self, self.lookup) if self.lookup else ColumnReader(self)

    @property
    def reading_options(self) -> tuple[object, ...]:
        """What makes `read` give other values. Fields that agree in this, and in storage, share a stored column."""
        return (type(self), self.model_dump(exclude={"column"}))

    @property
    def vocabulary_rule(self) -> VocabularyRule | None:
        """How its tokens get their ids, if it has any."""
        return None

    @property
    def ingredients(self) -> Sequence[str]:
        """The other features or columns that it is made from, if it has no column of its own."""
        return ()

    @property
    def gives_one_id(self) -> bool:
        """Whether it can be an ingredient."""
        return False

    @property
    def is_categorical(self) -> bool:
        """Whether each row has one of a few values, by which a split can be stratified."""
        return False

    def add_hints(self, hints: Hints) -> Hints:
        """Returns the hints with what this column's inferred options show of the others."""
        return hints

    def sampled(self, values: pa.Array) -> pa.Array | None:
        """Returns what the job's sample keeps of each value, or None for values that the report cannot draw."""
        if self.storage.size or self.storage.is_list or self.storage.type == "bytes":
            return None
        if not arrays.is_text(values.type) or (pc.max(pc.binary_length(values)).as_py() or 0) <= _SAMPLED_CHARACTERS:
            return values
        return pc.utf8_slice_codeunits(values, 0, _SAMPLED_CHARACTERS)

    def profile(self, sample: pa.Array) -> pa.Array:
        """Returns the numbers, times or tokens in a sample, for the report."""
        return sample.drop_null().cast(pa.string()) if sample.type == pa.bool_() else sample.drop_null()

    def traits(self, values: pa.Array) -> Mapping[str, np.ndarray]:
        """Measures each sampled value in the ways that `check` should watch, by noun; NaN where there is none."""
        return {}

    def token_lists_in(self, sample: pa.Array) -> pa.Array | None:
        """Returns the list of tokens in each sampled value, for `check`; None if the values are not tokens."""
        if not arrays.is_text(sample.type) and sample.type != pa.bool_():
            return None
        return arrays.nest(self.profile(sample), ~arrays.nulls(sample))

    # Helpers.

    def tokens(self, raw: pa.Array, faults: Faults) -> pa.Array:
        """Reads each cell as one token, or as null where it is missing."""
        return (cells.text if self.verbatim else spelling.tokens)(raw, faults, self.missing)

    def is_stated(self, option: str) -> bool:
        """Tells whether the spec gives an option, as opposed to leaving it to the sample."""
        return dict(self)[option] is not None and option not in self.inferred

    def with_inferred(self, **options: Any) -> Self:
        """Returns the kind with options that were inferred."""
        return self.model_copy(update=options | {"inferred": sorted({*self.inferred, *options})})
