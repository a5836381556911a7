"""Turns one task's rows into predictions. Every row gets one, or the reason why not."""

import functools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from beam_pipeline.rows import rejects
from beam_pipeline.rows.inference import placing_columns, settle
from beam_pipeline.rows.inputs import sources_of
from beam_pipeline.rows.layout import Layout
from beam_pipeline.rows.typed import TypedRows, typed_blocks
from beam_pipeline.sources.base import FILE, ROW
from beam_pipeline.sources.listing import Listing
from beam_pipeline.sources.reader import ReadLog
from beam_pipeline.sources.tasks import Task
from beam_pipeline.spec.spec import Spec
from recordmill_core import arrays, records
from recordmill_core.errors import Error
from recordmill_core.folder.code import Code
from recordmill_core.folder.manifest import SAVED_MODEL, ModelCard
from recordmill_core.folder.staging import Scratch
from recordmill_core.names import unused_name
from recordmill_core.options import FunctionRef
from recordmill_core.process import import_tensorflow

_TYPES = {"category": pa.string(), "set": pa.large_list(pa.string()), "boolean": pa.bool_(), "number": pa.float64()}
_SCORE_TYPES = {"category": pa.float32(), "set": pa.large_list(pa.float32()), "boolean": pa.float32()}
_SCORE_BYTES = 12
_loading = threading.Lock()


@dataclass(frozen=True)
class Scoring:
    """All that a worker needs to know of a `predict` job."""

    folder: str
    card: ModelCard
    layout: Layout
    with_places: bool = False
    """Whether to give each row's file and position."""

    @property
    def output_bytes(self) -> int:
        """What a row's scores may take, written as text."""
        return _SCORE_BYTES * sum(target.width for target in self.card.targets.values() if target.task == "set")

    @functools.cached_property
    def schema(self) -> pa.Schema:
        fields = dict.fromkeys(self.layout.spec.keep, pa.string())
        for name, target in self.card.targets.items():
            fields[name] = _TYPES[target.task]
            fields |= {f"{name}_score": _SCORE_TYPES[target.task]} if target.task in _SCORE_TYPES else {}
        fields["error"] = pa.string()
        taken = set(fields)
        places = {unused_name("file", taken): pa.string(), unused_name("row", taken): pa.int64()}
        return pa.schema(fields | places if self.with_places else fields)


def plan_scoring(
    folder: str, data: object, scratch: Scratch, steps: Sequence[FunctionRef] | None
) -> tuple[Scoring, Listing]:
    card = ModelCard.read(folder)
    card.check_folder(folder, SAVED_MODEL)
    card.check_folder(folder, "code")
    given = {key: value for key, value in card.spec.items() if key != "split"} | ({"steps": steps} if steps else {})
    spec = Spec.load(given)
    code = Code.read(folder).extended(spec.steps if steps else (), (), spec.base)
    if data is None:
        raise Error("predict needs data: a path or a DataFrame.")
    spec, listing = sources_of(spec, code, data, scratch)
    layout = settle(spec, code, listing.files, to_predict=True).stored_as(card.columns)
    return Scoring(folder, card, layout), listing


@functools.lru_cache(maxsize=2)
def _model(folder: str, card: ModelCard) -> Any:
    import_tensorflow()
    from recordmill_core.folder.graph import load_saved_model

    return load_saved_model(card, folder, SAVED_MODEL)


def score(task: Task, scoring: Scoring, log: ReadLog) -> Iterator[pa.Table]:
    layout = scoring.layout
    with placing_columns(layout.spec):
        for rows in typed_blocks(task.blocks(layout.reader, log), layout, task.files, scoring.output_bytes):
            block = rows.block
            columns = [rows.stored[layout.text_column(name)][0] for name in dict.fromkeys(layout.spec.keep)]
            spread = arrays.spread(rows.good)
            columns += [own.take(spread) for own in _predict(rows, scoring)]
            columns.append(_errors(rows))
            if scoring.with_places:
                first = min(task.files)
                names = pa.array([str(task.files.get(index, "")) for index in range(first, max(task.files) + 1)])
                columns += [names.take(arrays.numpy(block[FILE]) - first), pa.array(arrays.numpy(block[ROW]) + 1)]
            yield pa.table(columns, scoring.schema)


def _errors(rows: TypedRows) -> pa.Array:
    if rows.good.all():
        return pa.nulls(len(rows.good), pa.string())
    errors = np.full(len(rows.good), None, object)
    errors[rows.filtered] = "a step dropped the row"
    for index, reject in rejects.rejects_of(rows):
        errors[index] = rejects.why(reject)
    return pa.array(errors, pa.string())


def _predict(rows: TypedRows, scoring: Scoring) -> list[pa.Array]:
    """Returns the columns of predictions, for the good rows."""
    with _loading:
        serve = _model(scoring.folder, scoring.card).signatures["serve_examples"]
    import tensorflow as tf

    examples = records.serialized(
        {name: rows.stored[name] for name in scoring.card.served_columns}, np.flatnonzero(rows.good)
    )
    size = min(scoring.card.batch_rows, scoring.card.rows_for_outputs)
    starts = range(0, len(examples), size)
    outputs = [serve(examples=tf.constant(examples[start : start + size])) for start in starts]
    columns = []
    for name, target in scoring.card.targets.items():
        for key in [name, f"{name}_score"] if target.task in _SCORE_TYPES else [name]:
            kind = scoring.schema.field(key).type
            columns.append(pa.chunked_array([_arrow(own[key].numpy()).cast(kind) for own in outputs], kind))
    return columns


def _arrow(values: np.ndarray) -> pa.Array:
    if values.ndim == 1:
        return pa.array(values)
    is_given = values != b"" if values.dtype == object else np.ones(values.shape, bool)
    return arrays.nest(pa.array(values[is_given], pa.binary() if values.dtype == object else None), is_given.sum(1))
