"""Sets a model's predictions beside the labels that came with the rows."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.predict.model import Model
from recordmill_core import arrays
from recordmill_core.folder.tensors import Target
from recordmill_core.metrics.outcomes import UNSEEN, Outcomes

_LEAST_PROBABILITY = 2.0**-24  # In float32, a probability this near to 1 is 1.


def outcomes_of(
    model: Model, label: str, truth: pa.Array, outputs: Mapping[str, pa.Array], rows: np.ndarray
) -> Outcomes:
    """Returns the outcomes of some rows of the truth and of the model's outputs. The losses are those of training."""
    target = model.card.targets[label]

    def taken(values: pa.Array) -> pa.Array:
        return values if len(rows) == len(values) else arrays.take(values, pa.array(rows))

    truth, predicted = taken(truth), taken(outputs[label])
    if target.task == "number":
        true, found = arrays.numpy(truth), arrays.numpy(predicted)
        bounded = true if target.low is None else true.clip(target.low, target.high)
        return Outcomes(true, found, found, np.square((found - bounded) / target.std) / 2)
    score = taken(outputs[f"{label}_score"])
    if target.task == "boolean":
        true, scores = arrays.numpy(truth), arrays.numpy(score)
        return Outcomes(true, arrays.numpy(predicted), scores, _surprise(np.where(true, scores, 1 - scores)))
    if target.task == "set":
        (true, unseen), scores = _flags(truth, target), _matrix(score, target)
        losses = _surprise(np.where(true, scores, 1 - scores)).sum(1)
        return Outcomes(true, _flags(predicted, target)[0], scores, losses, unseen)
    true, losses = _ids(truth, target), np.full(len(rows), np.nan)
    is_seen = true != UNSEEN
    if label in model.each_class:
        each_class = _matrix(outputs[model.each_class[label]], target)
        losses[is_seen] = -np.log(each_class[rows[is_seen], true[is_seen]].clip(np.finfo(np.float32).tiny))
    unseen = None if is_seen.all() else arrays.nest(truth.filter(~is_seen), ~is_seen)
    return Outcomes(true, _ids(predicted, target), arrays.numpy(score), losses, unseen)


def _surprise(probabilities: np.ndarray) -> np.ndarray:
    return np.asarray(-np.log(probabilities.clip(_LEAST_PROBABILITY)))


def _matrix(each_class: pa.Array, target: Target) -> np.ndarray:
    return arrays.numpy(each_class.flatten()).reshape(-1, target.width)


def _ids(names: pa.Array, target: Target) -> np.ndarray:
    return arrays.numpy(pc.index_in(names, pa.array(target.classes, pa.string())).fill_null(UNSEEN))


def _flags(sets: pa.Array, target: Target) -> tuple[np.ndarray, pa.Array | None]:
    """Returns a flag for each row and class, and each row's classes that the model does not have."""
    names, lengths = arrays.unnest(sets)
    ids, owners, flags = _ids(names, target), arrays.owners(lengths), np.zeros((len(sets), target.width), bool)
    is_seen = ids != UNSEEN
    flags[owners[is_seen], ids[is_seen]] = True
    if is_seen.all():
        return flags, None
    pairs = pa.table({"row": owners, "name": names}).filter(~is_seen).group_by(["row", "name"], use_threads=False)
    distinct = pairs.aggregate([]).sort_by("row")
    return flags, arrays.nest(arrays.whole(distinct["name"]), np.bincount(distinct["row"], minlength=len(sets)))
