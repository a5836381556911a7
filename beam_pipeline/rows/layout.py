"""Decides which columns the records hold, and how each is read."""

import dataclasses
import functools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Literal

from beam_pipeline.kinds import Category, Kind
from beam_pipeline.sources.columns import ColumnSelection
from beam_pipeline.sources.reader import Reader
from beam_pipeline.spec.spec import Spec
from recordmill_core.folder.code import Code
from recordmill_core.folder.manifest import Column
from recordmill_core.names import unused_name

_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN, _LARGEST_BLOCK = 8 << 20, 32 << 10, 32 << 20


@dataclass(frozen=True)
class ColumnRequest:
    """One reason to read a source column. A column that is both a feature and kept has two."""

    source: str
    purpose: Literal["feature", "label", "crossed", "kept", "split", "weight"]
    kind: Kind = dataclasses.field(compare=False)
    field: str | None = None
    """The name of the feature or label."""


@dataclass(frozen=True)
class Layout:
    """How the source's columns become a record's."""

    spec: Spec
    code: Code
    split_kind: Kind | None = None
    """What reads the column that decides the split."""
    derived: frozenset[str] = frozenset()
    """The columns that the steps add."""
    optional: frozenset[str] = frozenset()
    """The columns that a file may lack."""
    graph_columns: Mapping[str, Column] | None = None
    """The columns of an existing folder whose graph the rows must fit."""
    to_predict: bool = False
    """Whether the rows are to be scored. Their labels are then shown to the steps, but not needed."""
    reads_labels: bool = True
    extra: tuple[str, ...] = ()
    """More columns to read, which are neither typed nor stored."""
    step_pool: str | None = None
    """The name of the processes that run the steps, if a worker's own thread does not."""

    @property
    def split_request(self) -> ColumnRequest | None:
        """The request for the column that decides the split, which is not stored."""
        source = self.spec.split_column
        return ColumnRequest(source, "split", self.split_kind) if self.split_kind and source is not None else None

    @property
    def weight_request(self) -> ColumnRequest | None:
        """The request for the rows' weights, which are read where the labels are."""
        weight = self.spec.weight
        return ColumnRequest(weight.column, "weight", weight) if weight and self.reads_labels else None

    @functools.cached_property
    def requests(self) -> list[ColumnRequest]:
        """Every reason to read a column: the features' and labels' first."""
        spec = self.spec
        requests = [
            ColumnRequest(source, "label" if name in spec.labels else "feature", kind, name)
            for name, kind in spec.fields.items()
            if (source := spec.source_column(name)) is not None and (self.reads_labels or name in spec.features)
        ]
        requests += [ColumnRequest(name, "crossed", kind) for name, kind in spec.crossed.items()]
        requests += [ColumnRequest(name, "kept", Category(verbatim=True)) for name in dict.fromkeys(spec.keep)]
        return [*requests, *filter(None, [self.weight_request, self.split_request])]

    @functools.cached_property
    def requests_by_column(self) -> dict[str, list[ColumnRequest]]:
        """For each stored column, the requests that share it. A column that is stored twice gets a second name."""
        stored = [request for request in self.requests if request.purpose != "split"]
        if self.graph_columns:
            return {
                name: requests
                for name, column in self.graph_columns.items()
                if (requests := [request for request in stored if _is_met_by(request, column)])
            }
        sharing: dict[tuple[str, Hashable], list[ColumnRequest]] = {}
        for request in stored:
            sharing.setdefault((request.source, request.kind.reader.sharing_key), []).append(request)
        taken, by_column = {request.source for request in stored}, {}
        for requests in sharing.values():
            source, storage = requests[0].source, requests[0].kind.reader.storage
            by_column[unused_name(f"{source}_{storage.type}", taken) if source in by_column else source] = requests
        return by_column

    @functools.cached_property
    def columns(self) -> dict[str, Column]:
        """The features of the stored Examples."""
        columns = {
            name: Column(
                **requests[0].kind.reader.storage.model_dump(),
                source=requests[0].source,
                fields=[request.field for request in requests if request.field is not None],
                is_plain=any(request.purpose in ("kept", "crossed") for request in requests),
                is_weight=requests[0].purpose == "weight",
                kept=any(request.purpose == "kept" for request in requests),
            )
            for name, requests in self.requests_by_column.items()
        }
        for name, kind in self.spec.encodable.items():
            if kind.encoding:
                source = str(self.spec.source_column(name))
                vectors = Column(type="float32", size=kind.encoding.width, source=source, fields=[], encodes=name)
                columns[unused_name(f"{name}_encoded", set(columns))] = vectors
        return columns

    @functools.cached_property
    def sources(self) -> tuple[str, ...]:
        """The columns that come from the files."""
        names = dict.fromkeys([*(request.source for request in self.requests), *self.extra])
        return tuple(name for name in names if name not in self.derived)

    @property
    def required(self) -> list[str]:
        """The columns that some record must have."""
        return [name for name in self.sources if name not in self.optional]

    @functools.cached_property
    def reader(self) -> Reader:
        """What reads those columns from the files."""
        selection = ColumnSelection(
            self.sources, self.optional, others=bool(self.spec.steps), keeps_empty_rows=self.to_predict
        )
        # Each block has a fixed cost per column, so a wide table needs larger ones.
        block_bytes = min(_LARGEST_BLOCK, max(_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * len(self.requests)))
        return Reader(self.spec.source, selection, block_bytes)


def _is_met_by(request: ColumnRequest, column: Column) -> bool:
    if request.field is not None:
        return request.field in column.fields
    if request.purpose == "weight":
        return column.is_weight
    return column.is_plain and request.source == column.source
