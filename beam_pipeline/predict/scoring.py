"""Turns typed rows into predictions. Every row gets one, or the reason why not."""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_pipeline.predict.model import EACH_CLASS, LoadedModel, Model
from beam_pipeline.rows import rejects
from beam_pipeline.rows.typed import TypedRows
from beam_pipeline.sources.base import FILE, ROW
from recordmill_core import arrays
from recordmill_core.errors import Error
from recordmill_core.folder.manifest import plain_column
from recordmill_core.names import unused_name

_SCORE_BYTES = 12


@dataclass(frozen=True)
class Scoring:
    """Which columns the predictions have."""

    model: Model
    top: int | None = None
    """How many of each label's likeliest classes to give."""
    with_origin: bool = False
    """Whether to give each row's file and position."""

    def __post_init__(self) -> None:
        if self.top is None:
            return
        targets = self.model.card.targets
        if not isinstance(self.top, int | np.integer) or self.top < 1:
            raise Error(f"top must be a whole number, at least 1, not {self.top!r}.")
        if not (ranked := [name for name, target in targets.items() if target.task in ("category", "set")]):
            raise Error(f"top needs a label that is a category or a set, and {self.model.folder} has none.")
        for name in ranked:
            if taken := {f"{name}_top", f"{name}_top_scores", f"{name}_scores"} & {*self.kept, *targets}:
                raise Error(f"top needs the name {min(taken)!r}, which a label or a kept column has.")
            if name not in self.model.each_class:
                raise Error(f"{self.model.folder} gives only the best class of {name!r}. Train it again to use top.")

    @functools.cached_property
    def kept(self) -> list[str]:
        """The columns that are passed through."""
        return list(dict.fromkeys(self.model.card.spec["keep"]))

    @property
    def output_bytes(self) -> int:
        """What a row's scores may take, written as text."""
        listed = ("set", "category") if self.top else ("set",)
        return _SCORE_BYTES * sum(target.width for target in self.model.card.targets.values() if target.task in listed)

    @functools.cached_property
    def _outputs(self) -> dict[str, pa.DataType]:
        types = self.model.outputs
        for name in self.model.each_class if self.top else ():
            types |= {f"{name}_top": pa.large_list(pa.string()), f"{name}_top_scores": EACH_CLASS}
        return types

    @functools.cached_property
    def schema(self) -> pa.Schema:
        """The columns of the predictions."""
        types = dict.fromkeys(self.kept, pa.string()) | self._outputs | {"error": pa.string()}
        if self.with_origin:
            taken = set(types)
            types |= {unused_name("file", taken): pa.string(), unused_name("row", taken): pa.int64()}
        return pa.schema(types)

    def predictions(self, rows: TypedRows, model: LoadedModel) -> pa.Table:
        """Returns a row of predictions for each row of a block."""
        kept = [rows.stored[plain_column(self.model.card.columns, name)][0] for name in self.kept]
        outputs = model.run(rows.stored, np.flatnonzero(rows.good), with_each_class=bool(self.top))
        for name, output in self.model.each_class.items() if self.top else ():
            outputs[f"{name}_top"], outputs[f"{name}_top_scores"] = self._likeliest(name, outputs[output])
        columns = [outputs[name] for name in self._outputs]
        if not rows.good.all():
            columns = [column.take(arrays.spread(rows.good)) for column in columns]
        return pa.table([*kept, *columns, _errors(rows), *(_origin(rows) if self.with_origin else [])], self.schema)

    def _likeliest(self, label: str, each_class: pa.Array) -> tuple[pa.Array, pa.Array]:
        import tensorflow as tf

        classes = self.model.card.targets[label].classes
        scores = arrays.numpy(each_class.flatten()).reshape(-1, len(classes))
        best, ids = (found.numpy() for found in tf.math.top_k(scores, min(self.top or 1, len(classes))))
        names = pa.array(classes, pa.string()).take(ids.ravel())
        return arrays.nest(names, np.full(len(ids), ids.shape[1])), arrays.nest_rows(best)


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
