"""What a kind is: its options, how it types cells, what it measures, and its part of the graph."""

from __future__ import annotations

import abc
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, ValidationInfo, field_validator
from pydantic.json_schema import SkipJsonSchema

from beam_pipeline.kinds.lookup import Lookup
from beam_pipeline.kinds.measures import Findings, Measure
from beam_pipeline.parsing import cells, spelling
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays
from recordmill_core.folder.tensors import Target, Tensor
from recordmill_core.options import Options, Text, Texts
from recordmill_core.storage import Entry, Storage

if TYPE_CHECKING:
    import tensorflow as tf

TEXT = Storage(type="text")
_SAMPLED_CHARACTERS = 2000


class Coerced(NamedTuple):
    values: pa.Array
    stored: pa.Array
    """The same as `values`, but for a lookup, whose keys are stored."""
    faults: Faults


@dataclass(frozen=True)
class Hints:
    """What else is known when a column is settled."""

    folders: Sequence[str] = ()
    """Where relative paths in cells may start from."""
    decimal: str | None = None
    """The source's own option."""
    has_decimal_commas: bool = False
    """Whether other columns show them."""


class Fitted(Entry):
    """What analysis decided for one feature or label."""

    tensors: dict[str, Tensor]
    """Its outputs, by the suffix that follows its name."""
    constants: dict[str, Any] = Field(default_factory=dict)
    target: Target | None = None
    notes: list[str] = Field(default_factory=list)


class Bound(NamedTuple):
    """A feature or label while the graph is being built."""

    name: str
    kind: Any
    fitted: Fitted
    values: tf.Tensor


class Graph(Protocol):
    def ids(self, names: Sequence[str], tokens: tf.Tensor) -> tf.Tensor:
        """Spells tokens, and looks them up: in one field's vocabulary, or each row of a matrix in its own field's."""

    def ingredient(self, name: str) -> tf.Tensor:
        """Returns a feature's output, or a source column as text."""


class Kind(Options, abc.ABC):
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
    """The options that were settled on the sample, not stated."""

    is_sampled: ClassVar[bool] = True
    """Whether its values are small enough to keep a sample of."""
    reading_options: ClassVar[tuple[str, ...]] = ()
    """The options that change what is stored."""

    @field_validator("lookup")
    @classmethod
    def _spell_keys(cls, lookup: Lookup, info: ValidationInfo) -> Lookup:
        return lookup if info.data["verbatim"] else lookup.with_keys_spelled()

    # Typing

    def column_of(self, name: str) -> str | None:
        return name if self.column is None else self.column

    def ingredients(self) -> Sequence[str]:
        """Returns the other features or columns that it is made from."""
        return ()

    def check_among(self, name: str, features: Mapping[str, Kind]) -> None:
        """Raises ValueError where its ingredients do not suit it."""

    @property
    def gives_one_id(self) -> bool:
        return False

    @property
    def value_storage(self) -> Storage:
        return TEXT

    @property
    def storage(self) -> Storage:
        return TEXT if self.lookup else self.value_storage

    @property
    def reading(self) -> Hashable:
        """Equal for kinds that can share one stored column."""
        return self.storage, *([] if self.lookup else [repr(getattr(self, key)) for key in self.reading_options])

    def infer_options(self, sample: pa.Array, hints: Hints) -> Self:
        """Settles the kind on a sample of its column or, where it has a lookup, on the lookup's values."""
        return self.settle(self.lookup.table if self.lookup else sample, hints)

    def settle(self, sample: pa.Array, hints: Hints) -> Self:
        """Returns the kind with what the spec left open decided, or raises an Error that names the option."""
        return self

    def is_open(self, option: str) -> bool:
        return getattr(self, option) is None or option in self.inferred

    def inferring(self, **options: Any) -> Self:
        return self.model_copy(update=options | {"inferred": sorted({*self.inferred, *options})})

    def read(self, raw: pa.Array, faults: Faults) -> pa.Array:
        """Returns typed values, with nulls for those that are missing, and adds the reasons to reject rows."""
        return self.tokens(raw, faults)

    def tokens(self, raw: pa.Array, faults: Faults) -> pa.Array:
        """Reads each cell as one token, or as null where it is missing."""
        return (cells.text if self.verbatim else spelling.tokens)(raw, faults, self.missing)

    def coerce(self, raw: pa.Array) -> Coerced:
        faults = Faults()
        if not self.lookup:
            values = self.read(raw, faults)
            return Coerced(values, values, faults)
        keys = self.read_keys(raw, faults)
        return Coerced(self.look_up(keys, faults), keys, faults)

    def added_bytes(self, raw: pa.Array, folders: Iterable[str]) -> np.ndarray | int:
        """Returns the most that each row grows when it is read: by a lookup's value, or by a file that it names."""
        return self.lookup.longest_value if self.lookup else 0

    def coerce_beside(self, raw: pa.Array, folders: Iterable[str]) -> Coerced:
        """Like `coerce`, for a kind whose cells may be paths. `folders` has the folder of each row's file."""
        return self.coerce(raw)

    def read_keys(self, raw: pa.Array, faults: Faults) -> pa.Array:
        """Returns the keys that the cells hold for the lookup."""
        return self.tokens(raw, faults)

    def look_up(self, keys: pa.Array, faults: Faults) -> pa.Array:
        """Swaps keys for typed values."""
        assert self.lookup
        found, table_faults = self.lookup.find(keys), Faults()
        values = self.read(self.lookup.table, table_faults)
        for fault in table_faults:
            faults.add_for(fault.rows[arrays.numpy(found)], fault._replace(reason=f"after the lookup, {fault.reason}"))
        return values.take(found)

    # Analysis

    @property
    def counting(self) -> tuple[int, int] | None:
        """The `max_size` and `min_count` of the vocabulary to learn, if there is one."""
        return None

    @property
    def given_tokens(self) -> Sequence[str] | None:
        return None

    @property
    def blank_tokens(self) -> Sequence[str]:
        """The tokens that the graph must take for missing."""
        return ()

    def to_measure(self, values: pa.Array, rows: pa.Array) -> pa.Array:
        """Returns as much of some rows as `measure` needs."""
        return values.take(rows)

    def measure(self, values: pa.ChunkedArray) -> Measure:
        """Measures some training rows; for a label, rows of any one split."""
        return Measure()

    def shorten(self, values: pa.Array) -> pa.Array:
        """Returns what the sample keeps of each value."""
        if not arrays.is_text(values.type) or (pc.max(pc.binary_length(values)).as_py() or 0) <= _SAMPLED_CHARACTERS:
            return values
        return pc.utf8_slice_codeunits(values, 0, _SAMPLED_CHARACTERS)

    def profile(self, sample: pa.Array) -> pa.Array:
        """Returns the numbers, times or tokens in a sample, for the report."""
        return sample.drop_null()

    @abc.abstractmethod
    def fit(self, findings: Findings) -> Fitted: ...

    # The graph

    @classmethod
    def transform_all(cls, group: Sequence[Bound], graph: Graph) -> list[Sequence[tf.Tensor]]:
        """Transforms all the fields of this kind. A kind that tables have hundreds of packs them into shared ops."""
        return [bound.kind.transform(bound, graph) for bound in group]

    def transform(self, bound: Bound, graph: Graph) -> Sequence[tf.Tensor]:
        """Returns the tensors that `fit` described, in that order."""
        raise NotImplementedError


FLAG = {"_missing": Tensor(role="flag")}
# The suffix of a tensor that keeps the bulk of a column apart where the scaled one cannot.
ROBUST = "_robust"
