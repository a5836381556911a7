"""The manifest of a data folder, and the card of a model folder."""

import json
import math
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal, Self

import google_crc32c
import numpy as np
import pydantic
from pydantic import AfterValidator, Field

from beam_pipeline import files
from beam_pipeline.errors import Error, listed, suggest

FORMAT_VERSION = 2
UNFINISHED = "UNFINISHED.json"
REPORT, SAVED_MODEL, SIGNATURE, METRICS = "report.html", "saved_model", "signature.json", "metrics.json"
CHECKPOINTS, LOGS = "checkpoints", "logs"
# For each shard, the byte offset and the number of rows of each run of records, so that a reader can start at any.
RUNS = "runs.json"
# Rows of one group, such as one `split.key`, share a point: one of this many, stored in this type.
POINTS, POINT_TYPE = 1 << 16, np.dtype("<u2")
# Feature ids: the vocabulary starts after these two.
MISSING_ID, UNKNOWN_ID, FIRST_ID = 0, 1, 2
# An int64 has no NaN, so the graph is told of a missing value by one that no cell can give.
MISSING_BOOLEAN, MISSING_TIMESTAMP = -1, -(2**63)
_BATCH_LOGITS = 1 << 21


def _inside(path: str) -> str:
    if path.startswith("/") or {"", ".", ".."} & set(path.split("/")):
        raise ValueError(f"{path!r} leads outside the folder")
    return path


InnerPath = Annotated[str, AfterValidator(_inside)]


def _checksum(described: dict[str, Any]) -> int:
    return int(google_crc32c.value(json.dumps(described).encode()))


class Entry(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, defer_build=True)


class Storage(Entry):
    """How a column's values are stored in an Example."""

    type: Literal["text", "bytes", "float32", "float64", "boolean", "timestamp"]
    size: int | None = None
    """How many floats make one value, where that is a vector."""
    is_list: bool = False

    @property
    def wire(self) -> Literal["bytes", "float", "int64"]:
        """Which of an Example's three lists holds it."""
        return "float" if self.type == "float32" else "int64" if self.type in ("boolean", "timestamp") else "bytes"

    @property
    def absent(self) -> bytes | float | int:
        """What the graph is given where a record lacks the column."""
        if self.wire == "int64":
            return MISSING_BOOLEAN if self.type == "boolean" else MISSING_TIMESTAMP
        return float("nan") if self.wire == "float" else b""


class Column(Storage):
    """A feature of the stored Examples."""

    source: str
    fields: list[str]
    """The features and labels that are made from it."""
    is_plain: bool = False
    """Whether it holds the cells unchanged, to be kept or crossed."""
    kept: bool = False


class Tensor(Entry):
    """An output of the graph, described well enough to build a model on it."""

    feature: str = ""
    role: Literal[
        "number", "flag", "id", "ids", "bag", "weights", "vector", "steps", "mask", "image", "label", "codes", "other"
    ]
    """The last two are for outputs of the spec's `transform`: ids with nothing reserved, and anything else."""
    dtype: Literal["float32", "float64", "int64", "string"] = "float32"
    shape: list[int] = Field(default_factory=list)
    """Without the batch dimension."""
    ids: int | None = None
    """One more than the largest id."""
    first_rare_id: int | None = None
    """Where the ids start that were seen so seldom that they can stand in for unknown tokens."""
    is_ordered: bool = False
    """Whether a list of ids is words in order, not a set."""
    is_robust: bool = False
    """Whether a model should read this, not the feature's own tensor, in which outliers have blurred the rest."""
    quantiles: list[float] | None = None
    """Of a number, from its lowest in training to its highest."""
    mean: list[float] | None = None
    std: list[float] | None = None
    low: list[float] | None = None
    """With `high`, the range of each position of a vector in training."""
    high: list[float] | None = None


class Target(Entry):
    """What a model must predict for one label."""

    task: Literal["category", "set", "boolean", "number"]
    classes: list[str] = Field(default_factory=list)
    counts: list[int] = Field(default_factory=list)
    """Training rows per class."""
    mean: float = 0
    std: float = 1
    low: float | None = None
    """With `high`, the range of a number in training. A value beyond it counts in the loss as its end."""
    high: float | None = None
    file: InnerPath | None = None

    @property
    def width(self) -> int:
        return len(self.classes) if self.task in ("category", "set") else 1


class Rows(Entry):
    read: int
    written: int
    rejected: int
    filtered: int


class SplitFiles(Entry):
    rows: int
    files: list[InnerPath]
    materialized: list[InnerPath] = Field(default_factory=list)
    points: list[InnerPath] = Field(default_factory=list)
    """Files that hold, end to end, the point of each row's group. There are none where rows have no groups."""


class Contents(Entry):
    """The file that is written last, and makes a folder whole."""

    FILE: ClassVar[str]
    NOUN: ClassVar[str]

    format_version: int = FORMAT_VERSION
    job: str = ""
    """The job that wrote the folder."""
    inventory: dict[InnerPath, int] = Field(default_factory=dict)
    """The size of every other file that recordmill wrote here."""
    checksums: dict[InnerPath, int] = Field(default_factory=dict)
    """The CRC-32C of each, but for shards, whose records have their own."""

    def __hash__(self) -> int:
        """Lets what was loaded from a folder be cached by its description."""
        return hash(self.job)

    @classmethod
    def read(cls, folder: str, verify: bool = True) -> Self:
        """Reads a folder's description. Unless it is only to learn which files are recordmill's, it must be intact."""
        path = files.join(folder, cls.FILE)
        if not files.is_file(path):
            if files.is_file(files.join(folder, UNFINISHED)):
                raise Error(f"{folder} is unfinished: the job that wrote it was stopped. Run it again.")
            if not files.is_folder(folder):
                raise Error(f"{folder} does not exist.")
            raise Error(f"{folder} is not a {cls.NOUN}: it has no {cls.FILE}.")
        try:
            given = json.loads(files.read(path))
            if (version := given["format_version"]) > FORMAT_VERSION:
                raise Error(
                    f"{folder} has format_version {version}, and this release reads up to {FORMAT_VERSION}. "
                    "Upgrade recordmill."
                )
            if verify and version > 1 and given.pop("checksum") != _checksum(given):
                raise ValueError
            return cls.model_validate(given)
        except (ValueError, KeyError, TypeError):
            raise Error(f"{path} is damaged, or was not written by recordmill.") from None

    def as_json(self) -> str:
        """Returns the file's text, which ends in a checksum of the rest."""
        described = self.model_dump(mode="json", exclude_none=True)
        return json.dumps(described | {"checksum": _checksum(described)}, indent=1, ensure_ascii=False)

    def describing(self, folder: str, job: str) -> Self:
        """Returns the description with the inventory of a folder that is ready to be published."""
        found = files.walk(folder)
        sizes = {path: found[path] for path in sorted(self._published(found))}
        checksums = {path: files.checksum(files.join(folder, path)) for path in sizes if not self._is_shard(path)}
        return self.model_copy(update={"inventory": sizes, "checksums": checksums, "job": job})

    def _published(self, paths: Iterable[str]) -> set[str]:
        return {path for path in paths if not files.name(path).startswith(".")}

    def _is_shard(self, path: str) -> bool:
        return False

    def check_files(self, folder: str, paths: list[str]) -> list[str]:
        """Returns the files' full paths, once each is known to be as it was written."""
        for path in paths:
            full_path = files.join(folder, path)
            found, written = files.size(full_path), self.inventory.get(path)
            if found != written:
                fault = "is missing" if found is None else f"has {found:,} bytes, but was written with {written:,}"
            elif path in self.checksums and files.checksum(full_path) != self.checksums[path]:
                fault = "is damaged: its checksum is not the one that it was written with"
            else:
                continue
            raise Error(f"{full_path} {fault}. Restore it, or make the {self.NOUN} again.")
        return [files.join(folder, path) for path in paths]

    def read_json(self, folder: str, path: str) -> Any:
        (full_path,) = self.check_files(folder, [path])
        try:
            return json.loads(files.read(full_path))
        except ValueError:  # Format 1 has no checksum to say so first.
            raise Error(f"{full_path} is damaged. Restore it, or make the {self.NOUN} again.") from None

    def check_folder(self, folder: str, inner: str) -> str:
        self.check_files(folder, [path for path in self.inventory if path.startswith(f"{inner}/")])
        return files.join(folder, inner)


class Predictions(Contents):
    """Of a folder of shards. Readers of Parquet pass over a name that starts with an underscore."""

    FILE = "_SUCCESS.json"
    NOUN = "set of predictions"

    rows: int
    unscored: int

    def _is_shard(self, path: str) -> bool:
        return True


class Description(Contents):
    """What data folders and model folders both say."""

    spec: dict[str, Any]
    columns: dict[str, Column]
    targets: dict[str, Target]
    graph: str
    """Equal in folders that share a transform graph."""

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
        return given | {"spec": spec}

    @property
    def served_columns(self) -> dict[str, Column]:
        """The columns that a prediction needs: all but those that only labels are made from."""
        return {
            name: own for name, own in self.columns.items() if own.is_plain or set(own.fields) - self.targets.keys()
        }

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
    def tensor_bytes(self) -> int:
        """How much memory one row takes after the graph."""
        return sum(math.prod(own.shape) * (4 if own.dtype == "float32" else 8) for own in self.tensors.values())

    @property
    def batch_rows(self) -> int:
        """How many rows to score at once: a model's activations take many times the memory of its inputs."""
        return min(2048, max(16, (2 << 20) // self.tensor_bytes), self.rows_for_outputs)

    def split(self, name: str) -> SplitFiles:
        if name not in self.splits:
            raise Error(f"there is no split {name!r}, only {listed(self.splits)}. {suggest(name, self.splits)}")
        return self.splits[name]


class ModelCard(Description):
    FILE = "model.json"
    NOUN = "model"

    thresholds: dict[str, list[float]]
    """For boolean and set labels, the logit from which each class is chosen."""
    batch_rows: int
    """How many rows to score at once."""
