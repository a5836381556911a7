"""Turns one task's rows into predictions. Every row gets one, or the reason why not."""

import dataclasses
import functools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from beam_pipeline.rows import rejects
from beam_pipeline.rows.inference import infer_layout, naming_spec_key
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
from recordmill_core.folder.manifest import SAVED_MODEL, ModelCard, plain_column
from recordmill_core.folder.scratch import Scratch
from recordmill_core.names import unused_name
from recordmill_core.options import FunctionRef
from recordmill_core.process import import_tensorflow

_TYPES = {"category": pa.string(), "set": pa.large_list(pa.string()), "boolean": pa.bool_(), "number": pa.float64()}
_SCORE_TYPES = {"category": pa.float32(), "set": pa.large_list(pa.float32()), "boolean": pa.float32()}
_SCORE_BYTES = 12
_loading = threading.Lock()


@dataclass(frozen=True)
class Scoring:
    """What a worker needs in order to score a task's rows."""

    folder: str
    card: ModelCard
    layout: Layout
    with_origin: bool = False
    """Whether to give each row's file and position."""

    @property
    def kept(self) -> list[str]:
        """The columns that are passed through."""
        return list(dict.fromkeys(self.card.spec["keep"]))

    @property
    def outputs(self) -> dict[str, pa.DataType]:
        """The columns that the model gives."""
        types = {}
        for name, target in self.card.targets.items():
            types[name] = _TYPES[target.task]
            if target.task in _SCORE_TYPES:
                types[f"{name}_score"] = _SCORE_TYPES[target.task]
        return types

    @property
    def output_bytes(self) -> int:
        """What a row's scores may take, written as text."""
        return _SCORE_BYTES * sum(target.width for target in self.card.targets.values() if target.task == "set")

    @functools.cached_property
    def schema(self) -> pa.Schema:
        """The columns of the predictions."""
        types = dict.fromkeys(self.kept, pa.string()) | self.outputs | {"error": pa.string()}
        if self.with_origin:
            taken = set(types)
            types |= {unused_name("file", taken): pa.string(), unused_name("row", taken): pa.int64()}
        return pa.schema(types)


def plan_scoring(
    folder: str, data: object, scratch: Scratch, steps: Sequence[FunctionRef] | None
) -> tuple[Scoring, Listing]:
    """Opens a model folder, and finds the files to score with it. `steps` stand in for those of its spec."""
    card = ModelCard.read(folder)
    card.local_folder(folder, SAVED_MODEL)  # A damaged model is refused before a job starts.
    given = {key: value for key, value in card.spec.items() if key != "split"} | ({"steps": steps} if steps else {})
    spec = Spec.load(given)
    code = Code.read(card, folder).extended(spec.steps if steps else (), (), spec.base)
    if data is None:
        raise Error("predict needs data: a path or a DataFrame.")
    spec, listing = sources_of(spec, code, data, scratch)
    layout = dataclasses.replace(infer_layout(spec, code, listing.files, to_predict=True), graph_columns=card.columns)
    return Scoring(folder, card, layout), listing


@functools.lru_cache(maxsize=2)
def _model(folder: str, card: ModelCard) -> Any:
    import_tensorflow()
    from recordmill_core.folder.graph import load_saved_model

    return load_saved_model(card, folder, SAVED_MODEL)


def score(task: Task, scoring: Scoring, log: ReadLog) -> Iterator[pa.Table]:
    """Yields a row of predictions for each row of a task, in order."""
    layout = scoring.layout
    with naming_spec_key(layout.spec):
        for rows in typed_blocks(task.blocks(layout.reader, log), layout, task.files, scoring.output_bytes):
            kept = [rows.stored[plain_column(layout.columns, name)][0] for name in scoring.kept]
            predictions = [column.take(arrays.spread(rows.good)) for column in _predict(rows, scoring)]
            origin = _origin(rows) if scoring.with_origin else []
            yield pa.table([*kept, *predictions, _errors(rows), *origin], scoring.schema)


def _origin(rows: TypedRows) -> list[pa.Array]:
    """Returns each row's file, and its place in it from 1."""
    indices = rows.cells[FILE].dictionary_encode()
    names = pa.array([str(rows.files[index]) for index in indices.dictionary.to_pylist()])
    return [names.take(indices.indices), pa.array(arrays.numpy(rows.cells[ROW]) + 1)]


def _errors(rows: TypedRows) -> pa.Array:
    if rows.good.all():
        return pa.nulls(len(rows.good), pa.string())
    errors = np.full(len(rows.good), None, object)
    errors[rows.filtered] = "a step dropped the row"
    for index, reject in rejects.rejects_of(rows).items():
        errors[index] = rejects.why(reject)
    return pa.array(errors, pa.string())


def _predict(rows: TypedRows, scoring: Scoring) -> list[pa.ChunkedArray]:
    """Returns the model's outputs, for the good rows."""
    card = scoring.card
    with _loading:
        serve = _model(scoring.folder, card).signatures["serve_examples"]
    import tensorflow as tf

    examples = records.serialized({name: rows.stored[name] for name in card.served_columns}, np.flatnonzero(rows.good))
    size = min(card.batch_rows, card.rows_for_outputs)
    batches = [serve(examples=tf.constant(examples[start : start + size])) for start in range(0, len(examples), size)]
    return [
        pa.chunked_array([_arrow(batch[name].numpy()).cast(arrow_type) for batch in batches], arrow_type)
        for name, arrow_type in scoring.outputs.items()
    ]


def _arrow(values: np.ndarray) -> pa.Array:
    if values.ndim == 1:
        return pa.array(values)
    is_given = values != b"" if values.dtype == object else np.ones(values.shape, bool)
    return arrays.nest(pa.array(values[is_given], pa.binary() if values.dtype == object else None), is_given.sum(1))
