"""Gives a network the weights of an earlier one, whose tables and outputs may be smaller."""

import hashlib
import itertools
from collections.abc import Mapping

import keras
import numpy as np
import tensorflow as tf

from recordmill_core import files
from recordmill_core.errors import Error
from recordmill_core.folder.manifest import SAVED_MODEL
from recordmill_core.folder.tensors import UNKNOWN_ID, Tensor
from trainer.input.earlier import EarlierModel
from trainer.model.encoders import SINGLE_IDS, single_id_names


def grown_weights(earlier: EarlierModel, model: keras.Model, tensors: Mapping[str, Tensor]) -> list[np.ndarray]:
    """Returns values for the model's weights. A new id starts as the unknown one, and a new class as it was built."""
    if earlier.sizing.structure and earlier.sizing.structure != structure_of(model):
        raise _unlike(earlier, "its `train.model` had other layers, or joined them in another way")
    saved = _saved_variables(earlier)
    if len(saved) != len(model.variables):
        raise _unlike(earlier, f"it has {len(saved)} variables, not {len(model.variables)}")
    by_variable = dict(zip(map(id, model.variables), saved, strict=True))
    weights = []
    for weight in model.weights:
        old, new = by_variable[id(weight)], np.array(weight)
        if weight.path.startswith(f"{SINGLE_IDS}/"):
            new = _joint_table(old, earlier.card.ids, tensors)
        elif old.shape == new.shape:
            new = old
        elif weight.name == "embeddings" and old.shape[1:] == new.shape[1:] and len(old) < len(new):
            new = _table(old, len(new))
        elif old.shape[:-1] == new.shape[:-1] and _are_outputs(old.shape[-1], new.shape[-1], earlier, model):
            new[..., : old.shape[-1]] = old
        else:
            raise _unlike(earlier, f"its {weight.path} has the shape {list(old.shape)}, not {list(new.shape)}")
        weights.append(new)
    return weights


def structure_of(model: keras.Model) -> str:
    """Returns a digest of the model's operations and how they are joined, but not of their names or sizes."""
    specs = {name: tf.TensorSpec(given.shape, given.dtype) for name, given in model.input.items()}
    operations = tf.function(model, autograph=False).get_concrete_function(specs).graph.get_operations()
    places = {operation: place for place, operation in enumerate(operations)}
    links = [(operation.type, [places[given.op] for given in operation.inputs]) for operation in operations]
    return hashlib.sha256(repr(links).encode()).hexdigest()


def _saved_variables(earlier: EarlierModel) -> list[np.ndarray]:
    """Reads them from the SavedModel, which lists them in the model's order and needs none of its code."""
    folder = earlier.card.local_folder(earlier.folder, f"{SAVED_MODEL}/variables")
    reader = tf.train.load_checkpoint(files.join(folder, "variables"))
    keys = (f"weights/{index}/.ATTRIBUTES/VARIABLE_VALUE" for index in itertools.count())
    return [np.asarray(reader.get_tensor(key)) for key in itertools.takewhile(reader.has_tensor, keys)]


def _table(old: np.ndarray, rows: int) -> np.ndarray:
    return np.concatenate([old, np.repeat(old[UNKNOWN_ID : UNKNOWN_ID + 1], rows - len(old), 0)])


def _joint_table(old: np.ndarray, old_ids: Mapping[str, int], tensors: Mapping[str, Tensor]) -> np.ndarray:
    names = single_id_names(tensors)
    parts = np.split(old, np.cumsum([old_ids[name] for name in names])[:-1])
    return np.concatenate([_table(part, tensors[name].ids or 1) for name, part in zip(names, parts, strict=True)])


def _are_outputs(old_width: int, width: int, earlier: EarlierModel, model: keras.Model) -> bool:
    widths = {(target.width, model.output[name].shape[-1]) for name, target in earlier.card.targets.items()}
    return (old_width, width) in widths


def _unlike(earlier: EarlierModel, difference: str) -> Error:
    return Error(f"--warm-start: {earlier.folder} is another network: {difference}.")
