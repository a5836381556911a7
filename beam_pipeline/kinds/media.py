"""What images and sounds share: a cell holds a file's bytes, or its path."""

from __future__ import annotations

import abc
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from beam_pipeline.kinds.base import Hints, Kind
from beam_pipeline.kinds.readers import ColumnReader, LookupReader, TypedColumn
from beam_pipeline.parsing import cells
from beam_pipeline.parsing.faults import Faults
from beam_pipeline.sources.columns import descend
from recordmill_core import arrays, files, limits, stores, threads
from recordmill_core.errors import Error, StoreError, raise_if_passing
from recordmill_core.options import Path
from recordmill_core.storage import Storage

Found = TypeVar("Found")
_STORAGE = Storage(type="bytes")
_UNREADABLE = "the file cannot be read"


class Content(NamedTuple):
    """A file's bytes, or the reason why there are none; neither, for a missing cell."""

    data: bytes | None = None
    reason: str = ""


def _field(values: pa.Array, name: str) -> pa.Array:
    """Hugging Face stores a file as a struct of `bytes` and `path`, of which either may be null."""
    return (descend(values, [name]) or values) if pa.types.is_struct(values.type) else values


class _Location(NamedTuple):
    path: str = ""
    size: int = 0
    reason: str = ""
    """Why there is no such file."""


def _locate(path: str, folders: Sequence[str]) -> _Location:
    """Returns the file, from the first folder that has it."""
    for folder in dict.fromkeys(folders):
        try:
            found = files.resolve(path, folder)
            # A cell is data, so it may not send a job to another host than the one that the spec names.
            if not files.is_local(found) and stores.bucket_of(found) != stores.bucket_of(folder):
                reason = "it is on another host than `folder`"
            elif 0 < (size := files.size(found) or 0) <= limits.ROW_BYTES:
                return _Location(found, size)
            else:
                reason = "the file does not exist, is empty or is too large"
        except StoreError:
            raise
        except (OSError, ValueError, Error) as error:
            raise_if_passing(error, path)
            reason = _UNREADABLE
    return _Location(reason=reason)


def _fetch(path: str | None, folders: Sequence[str]) -> Content:
    if path is None:
        return Content()
    found = _locate(path, folders)
    try:
        return Content(None if found.reason else files.read(found.path), found.reason)
    except OSError as error:
        raise_if_passing(error, found.path)
        return Content(reason=_UNREADABLE)


def _size(path: str | None, folders: Sequence[str]) -> int:
    return _locate(path, folders).size if path else 0


def _for_each(
    function: Callable[[str | None, Sequence[str]], Found],
    paths: Sequence[str | None],
    folders: Iterable[Sequence[str]],
) -> list[Found]:
    """Calls a function on each path and the folders to try it from; in a bucket, on many at once."""
    if not any(paths):
        return [function(None, ())] * len(paths)
    rows = list(zip(paths, folders, strict=False))
    return threads.each(lambda row: function(*row), rows, *{folder for _, tried in rows for folder in tried})


class Media(Kind):
    """An encoded file, or the path of one."""

    folder: Path | None = None
    """Where relative paths start from; by default the source's folder or the spec's, whichever holds the files."""
    spec_folder: SkipJsonSchema[Path] = Field(".", validate_default=True, exclude=True)

    @property
    def reading_options(self) -> tuple[object, ...]:
        return self.folder, self.missing

    @property
    def storage(self) -> Storage:
        return _STORAGE

    @abc.abstractmethod
    def to_store(self, contents: Sequence[bytes]) -> list[Content]:
        """Returns what the records should hold of each file, or why the graph could not decode it."""

    @property
    def growth(self) -> int:
        """The most bytes that `to_store` adds to a file."""
        return 0

    def infer_options(self, sample: pa.Array, hints: Hints) -> Self:
        paths = [path for path in self.paths(cells.single(sample, Faults()), Faults()) if path][:20]
        if self.is_stated("folder") or not paths:
            return self
        folders = [*hints.folders, self.folder or ""]
        found = [np.count_nonzero(_for_each(_size, paths, itertools.repeat([folder]))) for folder in folders]
        return self.with_inferred(folder=folders[int(np.argmax(found))])

    @property
    def reader(self) -> ColumnReader:
        return _LookedUpMediaReader(self, self.lookup) if self.lookup else _MediaReader(self)

    def paths(self, values: pa.Array, faults: Faults) -> list[str | None]:
        """Returns the path in each cell that does not hold the file itself."""
        if arrays.is_bytes(values.type):
            return [None] * len(values)
        if pa.types.is_struct(values.type) and "bytes" in values.type.names:
            has_bytes = ~arrays.nulls(_field(values, "bytes"))
            values = arrays.blank(descend(values, ["path"]) or pa.nulls(len(values)), has_bytes)
        values = _field(values, "path")
        return list(cells.unmarked(cells.text(values, faults), self.missing).to_pylist())

    def read(self, raw: pa.Array, faults: Faults) -> pa.Array:
        return self.read_from(raw, itertools.repeat([self.folder or ""]), faults)

    def contents(self, raw: pa.Array, folders: Iterable[Sequence[str]], faults: Faults) -> list[Content]:
        """Returns each cell's file as it is. `folders` has, for each row, the folders to try a relative path from."""
        values = cells.single(raw, faults)
        fetched = _for_each(_fetch, self.paths(values, faults), folders)
        if not arrays.is_bytes((held := _field(values, "bytes")).type):
            return fetched
        return [Content(data) if data else other for data, other in zip(held.to_pylist(), fetched, strict=True)]

    def read_from(self, raw: pa.Array, folders: Iterable[Sequence[str]], faults: Faults) -> pa.Array:
        """Like `read`, with `folders` as for `contents`."""
        given = self.contents(raw, folders, faults)
        stored = iter(self.to_store([data for data, _ in given if data]))
        contents = [next(stored) if content.data else content for content in given]
        reasons = np.array([reason for _, reason in contents])
        for reason in sorted(set(reasons.tolist()) - {""}):
            faults.add(reasons == reason, reason)
        return pa.array([data for data, _ in contents], pa.large_binary())


class _MediaReader(ColumnReader[Media]):
    """Where `folder` is not stated, a row's file is the one beside its own file, if there is one."""

    @property
    def other_folders(self) -> Sequence[str]:
        return [self.kind.folder] if self.kind.folder else []

    def _folders_to_try(self, folders: Iterable[str]) -> Iterable[Sequence[str]]:
        if self.kind.is_stated("folder"):
            return itertools.repeat(self.other_folders)
        return ([folder, self.kind.spec_folder, *self.other_folders] for folder in folders)

    def added_bytes(self, raw: pa.Array, folders: Iterable[str]) -> np.ndarray | int:
        paths = self.kind.paths(cells.single(raw, Faults()), Faults())
        sizes = np.array(_for_each(_size, paths, self._folders_to_try(folders)), np.int64) if any(paths) else 0
        return sizes + self.kind.growth

    def _read_alike(self, raw: pa.Array, folders: Iterable[str]) -> TypedColumn:
        contents = self.kind.read_from(raw, self._folders_to_try(folders), faults := Faults())
        return TypedColumn(contents, contents, faults)


class _LookedUpMediaReader(LookupReader[Media]):
    @property
    def other_folders(self) -> Sequence[str]:
        return _MediaReader(self.kind).other_folders

    def added_bytes(self, raw: pa.Array, folders: Iterable[str]) -> np.ndarray | int:
        return self.kind.growth + max(
            _for_each(_size, self.lookup.table.to_pylist(), itertools.repeat([self.kind.folder or ""]))
        )
