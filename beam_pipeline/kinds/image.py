"""The `image` kind."""

from __future__ import annotations

import io
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field
from pydantic.json_schema import SkipJsonSchema

from beam_pipeline.kinds.base import MAIN, MISSING, MISSING_FLAG, Fitted, FittedField, Graph, Hints, Kind, Outputs
from beam_pipeline.kinds.measures import FieldStatistics
from beam_pipeline.kinds.readers import ColumnReader, LookupReader, TypedColumn
from beam_pipeline.parsing import cells
from beam_pipeline.parsing.faults import Faults
from beam_pipeline.sources.columns import descend
from recordmill_core import arrays, files, limits, stores, threads
from recordmill_core.errors import Error, StoreError, raise_if_passing
from recordmill_core.folder.tensors import Tensor
from recordmill_core.options import Path
from recordmill_core.process import import_tensorflow
from recordmill_core.storage import Storage

if TYPE_CHECKING:
    import tensorflow as tf

Found = TypeVar("Found")
_Side = Annotated[int, Field(ge=1, le=4096)]
_STORAGE = Storage(type="bytes")
_UNREADABLE = "the image file cannot be read"
_NO_IMAGE = "it is not a whole JPEG, PNG, GIF, BMP or WebP image"


def _field(values: pa.Array, name: str) -> pa.Array:
    """Hugging Face stores an image as a struct of `bytes` and `path`, of which either may be null."""
    return (descend(values, [name]) or values) if pa.types.is_struct(values.type) else values


def _fault_in_header(encoded: bytes) -> str:
    import PIL.Image

    too_large = f"the image has more than {limits.IMAGE_PIXELS:,} pixels, the limit"
    try:
        with PIL.Image.open(io.BytesIO(encoded)) as image:
            return too_large if image.width * image.height > limits.IMAGE_PIXELS else ""
    except PIL.Image.DecompressionBombError:
        return too_large
    except (OSError, ValueError, SyntaxError):
        return _NO_IMAGE


def _why_undecodable(images: Sequence[bytes | None]) -> list[str]:
    """Tries the graph's own decoder, once the headers have shown that the images are not too large for it."""
    import_tensorflow()
    from beam_pipeline.kinds import pixels

    reasons = [_fault_in_header(encoded) if encoded else "" for encoded in images]
    tried = {row: encoded for row, encoded in enumerate(images) if encoded and not reasons[row]}
    for row, is_decodable in zip(tried, pixels.are_decodable(list(tried.values())), strict=True):
        reasons[row] = "" if is_decodable else _NO_IMAGE
    return reasons


def _dimensions(encoded: bytes | None) -> tuple[float, float]:
    """Reads them from the header of an image that has been found readable."""
    import PIL.Image

    return PIL.Image.open(io.BytesIO(encoded)).size if encoded else (np.nan, np.nan)


class _Location(NamedTuple):
    path: str = ""
    size: int = 0
    reason: str = ""
    """Why there is no such file."""


def _locate(path: str, folders: Sequence[str]) -> _Location:
    """Returns the image's file, from the first folder that has it."""
    for folder in dict.fromkeys(folders):
        try:
            found = files.resolve(path, folder)
            # A cell is data, so it may not send a job to another host than the one that the spec names.
            if not files.is_local(found) and stores.bucket_of(found) != stores.bucket_of(folder):
                reason = "it is on another host than `folder`"
            elif 0 < (size := files.size(found) or 0) <= limits.ROW_BYTES:
                return _Location(found, size)
            else:
                reason = "the image file does not exist, is empty or is too large"
        except StoreError:
            raise
        except (OSError, ValueError, Error) as error:
            raise_if_passing(error, path)
            reason = _UNREADABLE
    return _Location(reason=reason)


def _fetch(path: str | None, folders: Sequence[str]) -> tuple[bytes | None, str]:
    if path is None:
        return None, ""
    found = _locate(path, folders)
    try:
        return None if found.reason else files.read(found.path), found.reason
    except OSError as error:
        raise_if_passing(error, found.path)
        return None, _UNREADABLE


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


class Image(Kind):
    """An encoded image, or the path of one. The graph gives RGB floats from 0 to 1."""

    kind: Literal["image"] = "image"
    size: _Side | tuple[_Side, _Side] = 64
    """The side of a square, or [height, width]."""
    folder: Path | None = None
    """Where relative paths start from; by default the source's folder or the spec's, whichever holds the images."""
    spec_folder: SkipJsonSchema[Path] = Field(".", validate_default=True, exclude=True)

    @property
    def reading_options(self) -> tuple[object, ...]:
        return self.folder, self.missing

    @property
    def storage(self) -> Storage:
        return _STORAGE

    @property
    def shape(self) -> list[int]:
        return [*((self.size, self.size) if isinstance(self.size, int) else self.size), 3]

    def infer_options(self, sample: pa.Array, hints: Hints) -> Self:
        paths = [path for path in self.paths(cells.single(sample, Faults()), Faults()) if path][:20]
        if self.is_stated("folder") or not paths:
            return self
        folders = [*hints.folders, self.folder or ""]
        found = [np.count_nonzero(_for_each(_size, paths, itertools.repeat([folder]))) for folder in folders]
        return self.with_inferred(folder=folders[int(np.argmax(found))])

    @property
    def reader(self) -> ColumnReader:
        return _LookedUpImageReader(self, self.lookup) if self.lookup else _ImageReader(self)

    def finds(self, paths: pa.Array) -> bool:
        """Tells whether any of the paths leads to a file."""
        return any(_for_each(_size, paths.to_pylist(), itertools.repeat([self.folder or ""])))

    def paths(self, values: pa.Array, faults: Faults) -> list[str | None]:
        """Returns the path in each cell that does not hold the image itself."""
        if arrays.is_bytes(values.type):
            return [None] * len(values)
        if pa.types.is_struct(values.type) and "bytes" in values.type.names:
            has_bytes = ~arrays.nulls(_field(values, "bytes"))
            values = arrays.blank(descend(values, ["path"]) or pa.nulls(len(values)), has_bytes)
        values = _field(values, "path")
        return list(cells.unmarked(cells.text(values, faults), self.missing).to_pylist())

    def read(self, raw: pa.Array, faults: Faults) -> pa.Array:
        return self.read_from(raw, itertools.repeat([self.folder or ""]), faults)

    def read_from(self, raw: pa.Array, folders: Iterable[Sequence[str]], faults: Faults) -> pa.Array:
        """Like `read`. `folders` has, for each row, the folders to try a relative path from."""
        values = cells.single(raw, faults)
        contents = [None] * len(values)
        if arrays.is_bytes((stored := _field(values, "bytes")).type):
            contents = stored.to_pylist()
        fetched = _for_each(_fetch, self.paths(values, faults), folders)
        found = [(encoded, "") if encoded else from_path for encoded, from_path in zip(contents, fetched, strict=True)]
        images = [encoded for encoded, _ in found]
        reasons = np.array(
            [first or second for (_, first), second in zip(found, _why_undecodable(images), strict=True)]
        )
        for reason in sorted(set(reasons.tolist()) - {""}):
            faults.add(reasons == reason, reason)
        return pa.array(images, pa.large_binary())

    def traits(self, values: pa.Array) -> Mapping[str, np.ndarray]:
        widths, heights = np.array(list(map(_dimensions, values.to_pylist()))).reshape(-1, 2).T
        return {"width": widths, "height": heights, "size in bytes": arrays.numpy(pc.binary_length(values))}

    def fit(self, statistics: FieldStatistics) -> Fitted:
        return Fitted(tensors={MAIN: Tensor(role="image", shape=self.shape), MISSING: MISSING_FLAG})

    def transform(self, field: FittedField, graph: Graph) -> Outputs:
        import tensorflow as tf

        from beam_pipeline.kinds import pixels

        def decoded(encoded: tf.Tensor) -> tf.Tensor:
            return tf.cond(
                tf.equal(encoded, ""),
                lambda: tf.zeros(self.shape),
                lambda: pixels.resized(encoded, self.shape[:2]) / 255,
            )

        images = tf.map_fn(decoded, field.values, fn_output_signature=tf.TensorSpec(self.shape))
        return {MAIN: tf.clip_by_value(images, 0, 1), MISSING: tf.cast(tf.equal(field.values, ""), tf.float32)}


class _ImageReader(ColumnReader[Image]):
    """Where `folder` is not stated, a row's image is the one beside its own file, if there is one."""

    @property
    def other_folders(self) -> Sequence[str]:
        return [self.kind.folder] if self.kind.folder else []

    def _folders_to_try(self, folders: Iterable[str]) -> Iterable[Sequence[str]]:
        if self.kind.is_stated("folder"):
            return itertools.repeat(self.other_folders)
        return ([folder, self.kind.spec_folder, *self.other_folders] for folder in folders)

    def added_bytes(self, raw: pa.Array, folders: Iterable[str]) -> np.ndarray | int:
        paths = self.kind.paths(cells.single(raw, Faults()), Faults())
        return np.array(_for_each(_size, paths, self._folders_to_try(folders)), np.int64) if any(paths) else 0

    def _read_alike(self, raw: pa.Array, folders: Iterable[str]) -> TypedColumn:
        images = self.kind.read_from(raw, self._folders_to_try(folders), faults := Faults())
        return TypedColumn(images, images, faults)


class _LookedUpImageReader(LookupReader[Image]):
    @property
    def other_folders(self) -> Sequence[str]:
        return _ImageReader(self.kind).other_folders

    def added_bytes(self, raw: pa.Array, folders: Iterable[str]) -> np.ndarray | int:
        return max(_for_each(_size, self.lookup.table.to_pylist(), itertools.repeat([self.kind.folder or ""])))
