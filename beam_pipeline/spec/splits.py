"""Decides which split each row belongs to."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
import pydantic
from pydantic import BeforeValidator, Field, PlainSerializer, WithJsonSchema

from beam_pipeline.kinds import Category, Datetime, Kind, Number
from recordmill_core import arrays
from recordmill_core.errors import listed, suggest
from recordmill_core.hashing import hash_strings, mix
from recordmill_core.options import Options, Text

_DEFAULT_FRACTIONS = {"train": 0.8, "eval": 0.1, "test": 0.1}
_KEYWORDS = ("key", "column", "starts", "format", "timezone", "stratify", "seed")


class Split(Options):
    """One of three ways to split: by fractions, by a column of names, or by time."""

    fractions: dict[Text, Annotated[float, Field(ge=0, le=1)]] = Field(default_factory=dict)
    key: Text | None = None
    column: Text | None = None
    starts: dict[Text, Text] | None = None
    format: Text | None = None
    timezone: str | None = None
    stratify: Text | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] | None = None

    @pydantic.model_validator(mode="after")
    def _is_one_way(self) -> Self:
        if self.column is not None and (self.fractions or self.key is not None):
            raise ValueError("give either `column` or fractions with a `key`, not both.")
        if self.stratify is not None and self.source_column is not None:
            raise ValueError("`stratify` deals out single rows, so it cannot stand beside `key` or `column`.")
        if self.seed is not None and self.column is not None:
            raise ValueError("`seed` has no use beside `column`, which leaves nothing to chance.")
        if self.starts is not None:
            if self.column is None:
                raise ValueError("`starts` needs the `column` that holds the time.")
            self._starts()
        if self.fractions and not self.fractions.get("train"):
            raise ValueError(f"there must be a fraction for 'train', but there are only {listed(self.fractions)}.")
        if self.fractions and not math.isclose(total := sum(self.fractions.values()), 1, abs_tol=1e-6):
            raise ValueError(f"the fractions add up to {total:g}, not 1.")
        return self

    @property
    def source_column(self) -> str | None:
        return self.key if self.column is None else self.column

    @property
    def shares(self) -> Mapping[str, float]:
        """The fractions, or the default ones."""
        return self.fractions or _DEFAULT_FRACTIONS

    def seeded(self, hashes: np.ndarray) -> np.ndarray:
        """Returns other hashes for each seed."""
        return mix(hashes ^ mix(np.array([self.seed], np.uint64))) if self.seed else hashes

    @property
    def names(self) -> list[str]:
        """The splits that are known before any row is read."""
        if self.column is None:
            return list(self.shares)
        return list(dict.fromkeys(["train", *(self.starts or ())]))

    def kind(self) -> Kind:
        """Returns the kind that reads the deciding column."""
        if not self.starts:
            return Category()
        if all(start.lstrip("-").replace(".", "", 1).isdigit() for start in self.starts.values()):
            return Number(dtype="float64")
        return Datetime.model_validate({"format": self.format, "timezone": self.timezone})

    def _starts(self) -> np.ndarray:
        kind = self.kind().model_copy(update={"format": None})
        starts = kind.reader.read(pa.array((self.starts or {}).values(), pa.string())).values
        if starts.null_count:
            raise ValueError("`starts` must be all numbers, or all dates such as 2024-06-01.")
        return arrays.numpy(starts)

    def assign(self, values: pa.Array | None, row_hashes: np.ndarray) -> tuple[list[str], np.ndarray]:
        """Returns split names, and each row's index among them.

        `values` is the deciding column, without nulls, and `row_hashes` come from each row's place in its file.
        """
        if values is None or self.column is None:
            hashes = row_hashes if values is None else hash_strings(values)
            return self.names, assign_by_hash(self.seeded(hashes), self.shares)
        if not self.starts:
            encoded = values.dictionary_encode()
            return encoded.dictionary.to_pylist(), arrays.numpy(encoded.indices)
        starts = self._starts()
        order = np.argsort(starts, kind="stable")
        indices = np.array([0, *(self.names.index(list(self.starts)[n]) for n in order)])
        return self.names, indices[np.searchsorted(starts[order], arrays.numpy(values), side="right")]


def in_hash_order(fractions: Mapping[str, float]) -> dict[str, float]:
    """Returns the fractions in the order in which they share the range of a hash."""
    return {name: fractions[name] for name in sorted(fractions, key=lambda name: (name != "train", name))}


def assign_by_hash(hashes: np.ndarray, fractions: Mapping[str, float]) -> np.ndarray:
    """Returns each row's split index. It depends on the row's hash alone, not on the order of the fractions."""
    ordered = in_hash_order(fractions)
    order, bounds = list(map(list(fractions).index, ordered)), np.cumsum(list(ordered.values()))
    points = (hashes >> np.uint64(11)) * (bounds[-1] / 2.0**53)
    return np.array(order)[np.searchsorted(bounds[:-1], points, side="right")]


def _gather_fractions(given: Any) -> Any:
    """In a spec, fractions stand beside the keywords."""
    if not isinstance(given, Mapping):
        return given
    fractions = {key: value for key, value in given.items() if key not in _KEYWORDS}
    for key, value in fractions.items():
        try:
            float(value)
        except (TypeError, ValueError):
            raise ValueError(f"{key!r} is neither a fraction nor a key. {suggest(str(key), _KEYWORDS)}") from None
    return {key: given[key] for key in _KEYWORDS if key in given} | {"fractions": fractions}


SplitSection = Annotated[
    Split,
    BeforeValidator(_gather_fractions),
    PlainSerializer(lambda split: split.fractions | split.model_dump(exclude={"fractions"}, exclude_none=True)),
    WithJsonSchema(
        {
            "type": "object",
            "properties": {
                key: {"type": {"starts": "object", "seed": "integer"}.get(key, "string")} for key in _KEYWORDS
            },
            "additionalProperties": {"type": "number", "minimum": 0, "maximum": 1},
        }
    ),
]
