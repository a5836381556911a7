"""Puts the spec's pretrained encoders into the data folder at launch, and runs them on each worker's rows."""

import functools
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from beam_pipeline.rows.layout import Layout
from beam_pipeline.rows.typed import TypedRows
from beam_pipeline.spec.spec import Spec
from recordmill_core import arrays, downloads, files
from recordmill_core.errors import Error
from recordmill_core.folder.manifest import ENCODERS, Manifest
from recordmill_core.folder.staging import Staging
from recordmill_core.folder.tensors import Encoding
from recordmill_core.pretrained import extra
from recordmill_core.process import PROCESS_LOCK
from recordmill_core.storage import Storage

if TYPE_CHECKING:
    from recordmill_core.pretrained.encoder import Encoder

_ROWS_AT_ONCE = 2048


def check_installed(spec: Spec) -> None:
    """Refuses a spec with an encoder where the extra is lacking."""
    if name := next(iter(spec.encodable), None):
        try:
            extra.require()
        except Error as error:
            raise Error(f"{spec.place(name)}: {error}") from None


def with_encoders(spec: Spec, staging: Staging, parent: str | None) -> Spec:
    """Returns the spec with its encoders staged. Under the graph of a `parent` folder, they are that folder's."""
    if not spec.encodable:
        return spec
    if parent:
        files.copy_tree(Manifest.read(parent).local_folder(parent, ENCODERS), staging.new(ENCODERS))
        return spec
    fields = spec.fields
    for name, kind in spec.encodable.items():
        try:
            fields[name] = kind.model_copy(update={"encoding": kind.fetch_encoder(str(kind.encoder), staging.new())})
        except Error as error:
            raise type(error)(f"{spec.place(name)}: {error}") from None
        except Exception as error:  # Each hub's client, and each of KerasHub's converters, has errors of its own.
            reason = " ".join(str(error).split())[:400].rstrip(".")
            raise Error(
                f"{spec.place(name)}: {kind.encoder} cannot be loaded to encode {kind.kind}s: {reason}."
            ) from error
    return spec.with_fields(fields)


def encoder_stamps(spec: Spec) -> list[object]:
    """Returns what changes when the files of an encoder that is a folder do."""
    folders = [str(kind.encoder) for kind in spec.encodable.values()]
    return [files.stamps_below(folder) for folder in folders if folder.startswith(("/", "gs://", "s3://"))]


@functools.lru_cache(maxsize=8)
def _encoder(folder: str, encoding: Encoding) -> "Encoder":
    extra.require()
    from recordmill_core.pretrained.encoder import Encoder

    encoder = Encoder(downloads.local_copy(folder, files.walk(folder)), encoding)
    encoder.encode.get_concrete_function()
    return encoder


def encoded_columns(rows: TypedRows, layout: Layout, staging: Staging) -> dict[str, tuple[pa.Array, Storage]]:
    """Returns the stored columns that hold vectors. Rows that will not be written are not encoded."""
    columns: dict[str, tuple[pa.Array, Storage]] = {}
    for name, column in layout.columns.items():
        if column.encodes is not None and (encoding := layout.spec.encodable[column.encodes].encoding):
            with PROCESS_LOCK:  # So that a worker's threads load it once.
                encoder = _encoder(staging.new(encoding.folder), encoding)
            values = arrays.numpy(rows.fields[column.encodes].filter(rows.good).cast(pa.large_binary()).fill_null(b""))
            vectors = []
            for start in range(0, len(values), _ROWS_AT_ONCE):
                staging.check()
                vectors.append(encoder.encode(values[start : start + _ROWS_AT_ONCE]).numpy())
            columns[name] = arrays.nest_rows(np.concatenate(vectors)).take(arrays.spread(rows.good)), column
    return columns
