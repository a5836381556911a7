"""Turns the graph's outputs into vectors, by the role that the manifest gives each.

Only Keras's own layers are used, so that model.keras loads where recordmill is not installed.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import keras
import numpy as np
from keras import layers, ops
from numpy.typing import ArrayLike

from recordmill_core.folder.tensors import Tensor

Vector: TypeAlias = keras.KerasTensor
LARGE_ROWS = 200_000  # From here on, the rows regularise a model by themselves, and speed counts for more.
SINGLE_IDS = "recordmill_single_ids"
_SHARED_WIDTH, _MOST_MATCHED = 32, 8
_FLOAT32 = np.finfo(np.float32)
_LARGEST_Z, _LOG_MEL_SPREAD = 10, 3


class ModelInput(NamedTuple):
    """An input of the model, with what the manifest says of it."""

    input: keras.KerasTensor
    tensor: Tensor
    companion: keras.KerasTensor | None
    """The weights of a bag, or the mask of steps."""


def _joined(vectors: Sequence[Vector]) -> Vector:
    return vectors[0] if len(vectors) == 1 else layers.Concatenate()(list(vectors))


def _side_by_side(group: Sequence[ModelInput]) -> Vector:
    """Stacking along the last axis would copy value by value."""
    return ops.transpose(ops.stack([given.input for given in group]))


def _table(rows: int, width: int, spread: float, name: str | None = None) -> layers.Embedding:
    start = keras.initializers.RandomUniform(-spread, spread)
    return layers.Embedding(rows, width, embeddings_initializer=start, name=name)


def _z_scores(values: Vector, mean: ArrayLike, std: ArrayLike, low: ArrayLike, high: ArrayLike) -> Vector:
    """Keeps values within their range in training, since nothing was learned beyond it, and standardises them."""
    mean, std, low, high = (np.float32(np.clip(end, _FLOAT32.min, _FLOAT32.max)) for end in (mean, std, low, high))
    return (ops.minimum(ops.maximum(values, low), high) - mean) / np.maximum(std, _FLOAT32.tiny)


def _standardised(given: ModelInput) -> Vector:
    tensor = given.tensor
    values = ops.expand_dims(given.input, -1) if tensor.role == "steps" and len(tensor.shape) == 1 else given.input
    scores = _z_scores(values, tensor.mean or [0], tensor.std or [1], tensor.low or [-np.inf], tensor.high or [np.inf])
    return ops.clip(scores, -_LARGEST_Z, _LARGEST_Z)


def numbers(group: Sequence[ModelInput], rows: int) -> Vector:
    """Encodes how far each number is through each of its quantile bins, so that a steep response is easy to learn."""
    affordable = (4096 if rows < LARGE_ROWS else 256) // len(group)
    bins = int(np.clip(min(math.sqrt(rows) / 2, affordable), 4, 96))
    slopes, intercepts = np.zeros((2, len(group), bins), np.float32)
    mean, std, low, high = np.zeros((4, len(group)))
    for index, given in enumerate(group):
        quantiles = np.array(given.tensor.quantiles or [0.0])
        (mean[index],), (std[index],) = given.tensor.mean or [0.0], given.tensor.std or [1.0]
        low[index], high[index] = quantiles[0], quantiles[-1]
        chosen = np.unique(np.linspace(0, len(quantiles) - 1, bins + 1).round().astype(int))
        edges = (quantiles[chosen] - mean[index]) / std[index]
        widths = np.maximum(np.diff(edges), 1e-6)
        slopes[index, : len(widths)], intercepts[index, : len(widths)] = 1 / widths, -0.5 - edges[:-1] / widths
    scores = _z_scores(_side_by_side(group), mean, std, low, high)
    through = ops.clip(ops.expand_dims(scores, 2) * slopes + intercepts, -0.5, 0.5)
    width = 8 if len(group) <= 100 else 2
    start = keras.initializers.RandomNormal(stddev=1.0 / math.sqrt(bins))
    embed = layers.EinsumDense("bnk,nkd->bnd", (len(group), width), bias_axes="nd", kernel_initializer=start)
    return _joined([layers.Flatten()(embed(through)), ops.clip(scores, -_LARGEST_Z, _LARGEST_Z)])


def flags(group: Sequence[ModelInput], rows: int) -> Vector:
    """Passes on zeros and ones as they are."""
    return _side_by_side(group)


def single_ids(group: Sequence[ModelInput], rows: int) -> Vector:
    """All columns share one table, so a step has one look-up and one update however many there are."""
    sizes = [given.tensor.ids or 1 for given in group]
    ids = _side_by_side(group) + np.cumsum([0, *sizes[:-1]])
    return layers.Flatten()(_table(sum(sizes), 16 if len(group) <= 16 else 8, 0.05, SINGLE_IDS)(ids))


def single_id_names(tensors: Mapping[str, Tensor]) -> list[str]:
    """Returns the tensors whose ids lie end to end in the table SINGLE_IDS."""
    shared = {name for group in _sharing(tensors).values() for name in group}
    return [name for name, tensor in tensors.items() if tensor.role == "id" and name not in shared]


def _sharing(tensors: Mapping[str, Tensor]) -> dict[str, list[str]]:
    """Returns each tensor whose ids others share, with all that have them."""
    groups: dict[str, list[str]] = {}
    for name, tensor in tensors.items():
        if tensor.shares is not None:
            groups.setdefault(tensor.shares, [tensor.shares]).append(name)
    return groups


def _summaries(given: ModelInput, table: layers.Embedding) -> list[Vector]:
    """Of a list: its tokens' sum; a history's latest; and, in order, the best match of some patterns of neighbours."""
    present = ops.expand_dims(ops.cast(given.input > 0, keras.config.dtype_policy().compute_dtype), -1)
    embedded = table(given.input) * present
    summaries = [ops.sum(embedded, 1) * ops.rsqrt(ops.maximum(ops.sum(present, 1), 1))]
    if given.tensor.is_history:
        later = ops.sum(present, 1, keepdims=True) - ops.cumsum(present, 1)
        summaries += [ops.sum(embedded * ops.cast(later < 1, present.dtype), 1), ops.sum(embedded / (1 + later), 1)]
    if given.tensor.is_ordered:
        patterns = layers.Conv1D(128, 3, padding="same", activation="relu")(layers.SpatialDropout1D(0.2)(embedded))
        summaries.append(ops.max(patterns * present, 1))
    return summaries


def token_lists(given: ModelInput) -> Vector:
    """Embeds a set, a history or the words of a text."""
    return _joined(_summaries(given, _table(given.tensor.ids or 1, 64, 0.05)))


def shared_ids(group: Sequence[ModelInput]) -> Vector:
    """Embeds features with one table, and multiplies them, which shows how well an item matches a history."""
    table = _table(group[0].tensor.ids or 1, _SHARED_WIDTH, 0.1)
    each = [_summaries(given, table) if given.tensor.shape else [table(given.input)] for given in group]
    matched = [[vector for vector in vectors if vector.shape[1] == _SHARED_WIDTH] for vectors in each[:_MOST_MATCHED]]
    products = [one * other for pair in itertools.combinations(matched, 2) for one, other in itertools.product(*pair)]
    matches = [ops.sum(product, 1, keepdims=True) for product in products]
    return _joined([*itertools.chain(*each), *products, *matches])


def bag(given: ModelInput, dropout: float = 0.3) -> Vector:
    """Sums the embeddings of hashed n-grams by their weights."""
    weights = layers.Dropout(dropout)(given.companion)
    return layers.Dot(1)([weights, _table(given.tensor.ids or 1, 64, 0.01)(given.input)])


def vector(given: ModelInput) -> Vector:
    """Standardises each position. A long vector also gets dropout."""
    return layers.Dropout(0.1)(_standardised(given)) if given.tensor.shape[0] > 32 else _standardised(given)


def encoded(given: ModelInput) -> Vector:
    """Brings a pretrained encoder's vector to one scale, whichever encoder made it."""
    return layers.Dropout(0.25)(0.3 * layers.LayerNormalization(center=False, scale=False, epsilon=1e-9)(given.input))


def steps(given: ModelInput) -> Vector:
    """Convolves a sequence, and pools over its real steps."""
    mask = ops.expand_dims(ops.cast(given.companion, keras.config.dtype_policy().compute_dtype), -1)
    values = _standardised(given)
    places = ops.cumsum(mask, 1) / ops.maximum(ops.sum(mask, 1, keepdims=True), 1)
    hidden = _joined([values, places]) * mask
    for dilation in (1, 3):
        hidden = layers.Conv1D(48, 3, padding="same", dilation_rate=dilation, activation="relu")(hidden) * mask
    count = ops.sum(mask, 1)
    return _joined([ops.sum(hidden, 1) / ops.maximum(count, 1), ops.max(hidden, 1), ops.log1p(count)])


def sound(given: ModelInput) -> Vector:
    """Convolves log-mel frames over time, whatever the clip's volume, and pools over the real ones."""
    mask = ops.expand_dims(ops.cast(given.companion, keras.config.dtype_policy().compute_dtype), -1)
    frames = ops.cast(given.input, mask.dtype)
    count = ops.maximum(ops.sum(mask, 1, keepdims=True), 1)
    spectrum = ops.sum(frames / count, 1, keepdims=True)
    level = ops.mean(spectrum, 2, keepdims=True)
    # Less the clip's own spectrum, frames say little of the voice or the microphone, and much of what changes.
    hidden, kept = _joined([frames - level, 2 * (frames - spectrum)]) / _LOG_MEL_SPREAD * mask, mask
    for stride in (1, 2, 2, 1):
        hidden = layers.Conv1D(96, 5, stride, "same", kernel_initializer="he_normal")(layers.Dropout(0.1)(hidden))
        kept = kept[:, ::stride]
        hidden = ops.relu(layers.LayerNormalization()(hidden)) * kept
    mean = ops.sum(hidden / ops.maximum(ops.sum(kept, 1, keepdims=True), 1), 1)
    return _joined([mean, ops.max(hidden, 1) / 2, level[:, 0] / (4 * _LOG_MEL_SPREAD)])


def image(given: ModelInput) -> Vector:
    """A small convolutional network, which halves the picture until little is left."""
    hidden, width = layers.Rescaling(4, -2)(given.input), 16
    while width == 16 or min(hidden.shape[1:3]) > 4:
        hidden = layers.Conv2D(min(width, 128), 3, padding="same", activation="relu", kernel_initializer="he_normal")(
            hidden
        )
        hidden, width = layers.MaxPooling2D(padding="same")(hidden), 2 * width
    return layers.Dropout(0.2)(layers.Flatten()(hidden))


def codes(given: ModelInput) -> Vector:
    """Embeds ids from the spec's `transform`, of which none is reserved."""
    return layers.Flatten()(_table(given.tensor.ids or 1, 16, 0.05)(ops.mod(given.input, given.tensor.ids)))


def other(given: ModelInput) -> Vector:
    """Nothing is known of its scale, so large values are drawn in."""
    return ops.arcsinh(ops.cast(ops.reshape(given.input, (-1, math.prod(given.tensor.shape))), "float32"))


_TOGETHER: dict[str, Callable[[Sequence[ModelInput], int], Vector]] = {
    "number": numbers,
    "flag": flags,
    "id": single_ids,
}
_ALONE: dict[str, Callable[[ModelInput], Vector]] = {
    "ids": token_lists,
    "bag": bag,
    "vector": vector,
    "encoded": encoded,
    "steps": steps,
    "image": image,
    "sound": sound,
    "codes": codes,
    "other": other,
}


def _alone(given: ModelInput, has_encoder: bool) -> Vector:
    """N-grams are learned by heart so fast that the vector beside them would be neglected, so some rows hide them."""
    if has_encoder and given.tensor.role == "bag":
        return layers.Dropout(0.3, (None, 1))(bag(given, dropout=0.5))
    return _ALONE[given.tensor.role](given)


def encode(inputs: Mapping[str, keras.KerasTensor], tensors: Mapping[str, Tensor], rows: int) -> Vector:
    """Returns one vector a row. `rows` is the size of the training split."""
    blurred = {tensor.feature for tensor in tensors.values() if tensor.is_robust}
    by_name = {
        name: ModelInput(values, tensors[name], inputs.get(tensors[name].companion or ""))
        for name, values in inputs.items()
        if name not in blurred
    }
    shared = [shared_ids([by_name.pop(name) for name in names]) for names in _sharing(tensors).values()]
    pretrained = {tensor.feature for tensor in tensors.values() if tensor.role == "encoded"}
    # Beside an encoder's vector and the n-grams, a convolution of the words takes a third of the time and adds nothing.
    spare = pretrained & {tensor.feature for tensor in tensors.values() if tensor.role == "bag"}
    encodable = [given for name, given in by_name.items() if name not in spare]
    groups = {role: [given for given in encodable if given.tensor.role == role] for role in _TOGETHER}
    together = [_TOGETHER[role](group, rows) for role, group in groups.items() if group]
    alone = [_alone(given, given.tensor.feature in pretrained) for given in encodable if given.tensor.role in _ALONE]
    return _joined(together + alone + shared)
