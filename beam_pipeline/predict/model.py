"""A model folder's SavedModel, from stored columns to Arrow."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa

from recordmill_core import arrays, records
from recordmill_core.folder.manifest import SAVED_MODEL, SIGNATURE, ModelCard
from recordmill_core.pretrained import extra
from recordmill_core.process import import_tensorflow
from recordmill_core.storage import Storage

_TYPES = {"category": pa.string(), "set": pa.large_list(pa.string()), "boolean": pa.bool_(), "number": pa.float64()}
EACH_CLASS = pa.large_list(pa.float32())
_SCORE_TYPES = {"category": pa.float32(), "set": EACH_CLASS, "boolean": pa.float32()}
_loading = threading.Lock()


@dataclass(frozen=True)
class Model:
    """Says where a model is and what it gives. It travels to the workers, which each load it once."""

    folder: str
    card: ModelCard
    each_class: Mapping[str, str]
    """By label, the output that has every class's probability. A model of format 1 has none for a category."""

    @classmethod
    def open(cls, folder: str) -> Self:
        card = ModelCard.read(folder)
        card.local_folder(folder, SAVED_MODEL)  # A damaged model is refused before a job starts.
        _import_operations(card)
        outputs = card.read_json(folder, SIGNATURE)["outputs"].keys() - {*card.spec["keep"], *card.targets}
        suffixes = {"category": "_scores", "set": "_score"}
        names = {name: name + suffixes[target.task] for name, target in card.targets.items() if target.task in suffixes}
        return cls(folder, card, {label: name for label, name in names.items() if name in outputs})

    @property
    def outputs(self) -> dict[str, pa.DataType]:
        """Each label's prediction and score."""
        types = {}
        for name, target in self.card.targets.items():
            types[name] = _TYPES[target.task]
            if target.task in _SCORE_TYPES:
                types[f"{name}_score"] = _SCORE_TYPES[target.task]
        return types

    def load(self) -> "LoadedModel":
        import_tensorflow()
        _import_operations(self.card)
        from recordmill_core.folder.graph import load_saved_model

        with _loading:
            return LoadedModel(self, load_saved_model(self.card, self.folder, SAVED_MODEL))


@dataclass(frozen=True)
class LoadedModel:
    """A model in this process. Threads may share it."""

    model: Model
    saved: Any

    def run(
        self, stored: Mapping[str, tuple[pa.Array, Storage]], rows: np.ndarray, with_each_class: bool = False
    ) -> dict[str, pa.Array]:
        """Returns the model's outputs for some rows of the stored columns."""
        import tensorflow as tf

        card, serve = self.model.card, self.saved.signatures["serve_examples"]
        types = self.model.outputs | dict.fromkeys(
            self.model.each_class.values() if with_each_class else (), EACH_CLASS
        )
        examples = records.serialized({name: stored[name] for name in card.served_columns}, rows)
        size, chunks = min(card.batch_rows, card.rows_for_outputs), {name: list[pa.Array]() for name in types}
        for start in range(0, len(examples), size):
            batch = serve(examples=tf.constant(examples[start : start + size]))
            for name, kind in types.items():
                chunks[name].append(_arrow(batch[name].numpy(), kind))
        return {name: arrays.whole(pa.chunked_array(chunks[name], kind)) for name, kind in types.items()}


def _import_operations(card: ModelCard) -> None:
    if "text" in card.encoded_kinds:
        extra.require(extra.TEXT_OPERATIONS)


def _arrow(values: np.ndarray, kind: pa.DataType) -> pa.Array:
    if values.ndim == 1:
        return pa.array(values, kind)
    if values.dtype != object:
        return arrays.nest_rows(values)
    is_given = values != b""
    return arrays.nest(pa.array(values[is_given], pa.string()), is_given.sum(1))
