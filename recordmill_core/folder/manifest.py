"""The manifest of a data folder, and the card of a model folder."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import pydantic
from pydantic import Field

from recordmill_core.errors import Error, listed, suggest
from recordmill_core.folder.contents import Contents, InnerPath
from recordmill_core.folder.tensors import Encoding, Target, Tensor
from recordmill_core.storage import Entry, Storage

REPORT, SAVED_MODEL, SIGNATURE, METRICS = "report.html", "saved_model", "signature.json", "metrics.json"
BASELINE = "baseline.json"  # A list, with an entry for each data folder that the rows came from.
ANALYSIS = "analysis.json"  # The constants that the graph was built from, for extending it.
ENCODERS = "encoders"
CHECKPOINTS, LOGS, KERAS_MODEL = "checkpoints", "logs", "model.keras"
# For each shard, the byte offset and the number of rows of each run of records, so that a reader can start at any.
RUNS = "runs.json"
# Rows of one group, such as one `split.key`, share a point: one of this many, stored in this type.
POINTS, POINT_TYPE = 1 << 16, np.dtype("<u2")
_BATCH_LOGITS = 1 << 21


class Column(Storage):
    """A feature of the stored Examples."""

    source: str
    fields: list[str]
    """The features and labels that are made from it."""
    is_plain: bool = False
    """Whether it holds the cells unchanged, to be kept or crossed."""
    kept: bool = False
    is_weight: bool = False
    encodes: str | None = None
    """The feature of which it holds an encoder's vectors."""


def plain_column(columns: Mapping[str, Column], source: str) -> str:
    """Returns the name of the stored column that holds a kept or crossed column as text."""
    return next(name for name, column in columns.items() if column.source == source and column.is_plain)


class Rows(Entry):
    """Where a job's rows went: read = written + rejected + filtered."""

    read: int
    written: int
    rejected: int
    filtered: int


class SplitFiles(Entry):
    """One split's size, and its files in the order of its rows."""

    rows: int
    files: list[InnerPath]
    materialized: list[InnerPath] = Field(default_factory=list)
    points: list[InnerPath] = Field(default_factory=list)
    """Files that hold, end to end, the point of each row's group. There are none where rows have no groups."""
    weight: float | None = None
    """The sum of the rows' weights, where they have any."""


class Predictions(Contents):
    """Of a folder of shards. Readers of Parquet pass over a name that starts with an underscore."""

    FILE = "_SUCCESS.json"
    NOUN = "set of predictions"

    rows: int
    unscored: int
    findings: list[dict[str, str | None]] = Field(default_factory=list)

    def _is_shard(self, path: str) -> bool:
        return True

    @property
    def proves_its_files(self) -> bool:
        return False


class Results(Contents):
    """Of the folder that `check` or `evaluate` writes."""

    FILE = "_RESULTS.json"
    NOUN = "report"

    read_rows: int
    notes: list[str]
    """What became of the rows that the result is not about."""


class Description(Contents):
    """What data folders and model folders both say."""

    spec: dict[str, Any]
    columns: dict[str, Column]
    targets: dict[str, Target]
    graph: str
    """Equal in folders that share a transform graph."""
    ancestors: list[str] = Field(default_factory=list)
    """The graphs that this one extends, oldest first. An id means the same in all of them."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Says in today's terms how a graph of format 1 reads its cells."""
        if given.get("format_version") != 1:
            return given
        spec = given["spec"] | {"verbatim": True}
        for section in ("features", "labels"):
            spec[section] = {
                name: options | {"single_key": True} if options["kind"] == "set" and "lookup" in options else options
                for name, options in spec[section].items()
            }
        tensors = dict(given.get("tensors", {}))
        for (name, tensor), following in zip(tensors.items(), list(tensors)[1:], strict=False):
            if tensor["role"] in ("bag", "steps"):
                tensors[name] = tensor | {"companion": following}
        return given | {"spec": spec, "tensors": tensors}

    @property
    def line(self) -> list[str]:
        """The graphs whose ids hold under this one."""
        return [*self.ancestors, self.graph]

    @property
    def served_columns(self) -> dict[str, Column]:
        """The columns that a prediction needs: all but those that only labels are made from."""
        return {
            name: column
            for name, column in self.columns.items()
            if column.is_plain or set(column.fields) - self.targets.keys()
        }

    @property
    def encoded_kinds(self) -> set[str]:
        """The kinds of the features that have an encoder."""
        return {options["kind"] for options in self.spec["features"].values() if "encoding" in options}

    @property
    def output_width(self) -> int:
        return sum(target.width for target in self.targets.values())

    @property
    def rows_for_outputs(self) -> int:
        """The most rows in a batch whose logits, with what is made of them, take little memory."""
        return max(16, _BATCH_LOGITS // max(1, self.output_width))

    def column_of(self, field: str) -> str | None:
        """Returns the name of the stored column that a feature or label is made from."""
        return next((name for name, column in self.columns.items() if field in column.fields), None)


class Manifest(Description):
    """What a data folder holds."""

    FILE = "manifest.json"
    NOUN = "data set"

    rows: Rows
    splits: dict[str, SplitFiles]
    compression: Literal["gzip"] | None = None
    tensors: dict[str, Tensor]
    vocabularies: dict[str, InnerPath]
    reading: list[dict[str, Any]]
    """What was decided about the source's files: each decision with the number of files that it holds for."""
    unknown: dict[str, dict[str, float]]
    """Per feature and split, the share of sampled tokens that the vocabulary lacks."""
    notes: list[str]
    findings: list[dict[str, str | None]] = Field(default_factory=list)
    """Under a reused or extended graph, what `check` says of these rows. Their messages are the first notes too."""
    untrained: dict[str, list[int]] = Field(default_factory=dict)
    """For each label, the ids of the classes that no training row of this folder has."""
    recipe: str = ""
    """Equal for the same spec, code, source files and options."""
    transform: str | None = None
    """A digest of the spec's `transform`."""

    def _published(self, paths: Iterable[str]) -> set[str]:
        """Leaves out the shards of an attempt that the runner gave up on."""
        shards = {path for split in self.splits.values() for path in (*split.files, *split.materialized)}
        return {path for path in super()._published(paths) if path in shards or not self._is_shard(path)}

    def _is_shard(self, path: str) -> bool:
        return path.startswith(("records/", "materialized/"))

    @property
    def weight_tensor(self) -> str | None:
        """The name of the rows' weights among the tensors, if they have any."""
        return next((name for name, tensor in self.tensors.items() if tensor.role == "row_weight"), None)

    @property
    def encodings(self) -> dict[str, Encoding]:
        """Each tensor that an encoder makes, or takes, with that encoder."""
        return {name: tensor.encoding for name, tensor in self.tensors.items() if tensor.encoding}

    @property
    def tensor_bytes(self) -> int:
        """How much memory one row takes after the graph."""
        return sum(
            math.prod(tensor.shape) * (4 if tensor.dtype == "float32" else 8) for tensor in self.tensors.values()
        )

    @property
    def batch_rows(self) -> int:
        """How many rows to score at once: a model's activations take many times the memory of its inputs."""
        return min(2048, max(16, (2 << 20) // self.tensor_bytes), self.rows_for_outputs)

    def split(self, name: str) -> SplitFiles:
        if name not in self.splits:
            raise Error(f"there is no split {name!r}, only {listed(self.splits)}. {suggest(name, self.splits)}")
        return self.splits[name]


class Sizing(Entry):
    """What the default network's shape is chosen by. A warm start keeps that of the first model."""

    rows: int
    output_width: int
    structure: str | None = None
    """For a `train.model`, a digest of its operations."""


class ModelCard(Description):
    """What a model folder holds."""

    FILE = "model.json"
    NOUN = "model"

    thresholds: dict[str, list[float]]
    """For boolean and set labels, the logit from which each class is chosen."""
    batch_rows: int
    """How many rows to score at once."""
    ids: dict[str, int] = Field(default_factory=dict)
    """How many each tensor of ids has, which a warm start needs."""
    sizing: Sizing | None = None
    """None for a model that cannot be started from, such as an exported one."""
