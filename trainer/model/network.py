"""Builds the Keras model from the manifest: the default one, or the user's own."""

import contextlib
import inspect
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops

from recordmill_core.errors import Error, listed
from recordmill_core.folder.code import Code, blamed_on, title
from recordmill_core.folder.graph import Tensors
from recordmill_core.folder.manifest import Manifest, Sizing
from recordmill_core.folder.tensors import Target
from recordmill_core.folder.training import Training
from recordmill_core.names import unused_name
from recordmill_core.pretrained.network import EncoderNetwork
from trainer.input.folders import DataFolders
from trainer.input.pretrained import fresh_encoder
from trainer.model.encoders import LARGE_ROWS, encode
from trainer.model.row_embedding import reading_by_rows

_MEMBERS, _WIDTH, _DROPOUT = 8, 128, 0.15
# Over all members, so that a wide table, or a label with many classes, gets fewer.
_ENSEMBLE_INPUTS, _ENSEMBLE_OUTPUTS = 8192, 8192


def feature_names(manifest: Manifest) -> list[str]:
    """Returns the tensors that a model can take as inputs."""
    return [name for name, tensor in manifest.tensors.items() if tensor.is_input and tensor.dtype != "string"]


@contextlib.contextmanager
def _policy(precision: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def build(data: DataFolders, training: Training, sizing: Sizing, for_training: bool = False) -> keras.Model:
    """Returns an untrained network: that of the spec's `train.model`, or else the default.

    It maps a dict of features to a dict of [batch, width] logits; for a number, of z-scores. The twin that is built
    `for_training` has the same weights in the same order, and computes in the spec's precision. If it is the default
    ensemble, whose members are trained apart, it gives [batch, members, width].
    """
    precision = training.precision if for_training else "float32"
    with _policy(precision), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "When providing `inputs` as a dict")
        model = _on_vectors(data.manifests[data.folder], data.code, training, sizing, for_training)
        if not data.tuned:
            return model
        inputs = _inputs(data.manifest)
        vectors = {name: fresh_encoder(data, name, precision).network(inputs[name]) for name in data.tuned}
        return keras.Model(inputs, model(inputs | vectors))


def pretrained_weights(model: keras.Model) -> list[keras.Variable]:
    """Returns the weights of the encoders that are being fine-tuned."""
    return [weight for layer in model.layers if isinstance(layer, EncoderNetwork) for weight in layer.weights]


def _inputs(manifest: Manifest) -> dict[str, keras.KerasTensor]:
    return {
        name: keras.Input(manifest.tensors[name].shape, dtype=manifest.tensors[name].dtype, name=input_name)
        for name, input_name in _input_names(feature_names(manifest)).items()
    }


def _on_vectors(manifest: Manifest, code: Code, training: Training, sizing: Sizing, for_training: bool) -> keras.Model:
    """Returns the network from the encoders' vectors on."""
    inputs = _inputs(manifest)
    if training.model:
        model = _users(manifest, code, training, inputs)
        if not for_training:
            check_takes_every_id(model, list(inputs), manifest)
        return model
    members = _ensemble(encode(inputs, manifest.tensors, sizing.rows), manifest.targets, sizing)
    if for_training:
        return reading_by_rows(keras.Model(inputs, members))
    return keras.Model(inputs, {name: ops.mean(logits, 1) for name, logits in members.items()})


def check_takes_every_id(model: Callable[[Tensors], object], names: Collection[str], manifest: Manifest) -> None:
    """Refuses a model with too small an embedding. A GPU would give zeros for such ids, and say nothing."""
    tensors = {name: manifest.tensors[name] for name in names}
    zeros = {name: tf.zeros([1, *tensor.shape], tensor.dtype) for name, tensor in tensors.items()}
    largest = {name: zeros[name] + (tensor.ids - 1) for name, tensor in tensors.items() if tensor.ids}

    def is_out_of_range(features: Tensors) -> bool:
        try:
            with tf.device("CPU"):
                model(zeros | features)
        except Exception as error:  # Any other fault shows, with its own message, when the model is run in earnest.
            return "is not in [0," in str(error)
        return False

    for name in largest if is_out_of_range(largest) else ():
        if is_out_of_range({name: largest[name]}):
            raise Error(
                f"{name!r} has {tensors[name].ids:,} ids, but the model's embedding for it has fewer rows. "
                f"Size it by recordmill.describe(DATA).tensors[{name!r}].ids."
            )


def _input_names(names: list[str]) -> dict[str, str]:
    """Keeps each name, unless it has a slash or Keras might give it to a layer."""
    kinds = {kind.lower().replace("_", "") for kind in (*dir(layers), *dir(ops), "functional", "sequential")}
    taken = set(names)
    return {
        name: unused_name(f"in_{name.replace('/', '_')}", taken)
        if "/" in name or not name or re.sub(r"_\d+$|_", "", name) in kinds
        else name
        for name in names
    }


def _ensemble(
    encoded: keras.KerasTensor, targets: Mapping[str, Target], sizing: Sizing
) -> dict[str, keras.KerasTensor]:
    """Small networks side by side on shared encoders, with a linear path around them all."""
    count, dropout = 1, 0.0
    if sizing.rows < LARGE_ROWS:
        affordable = min(_ENSEMBLE_INPUTS // encoded.shape[1], _ENSEMBLE_OUTPUTS // sizing.output_width)
        count, dropout = int(np.clip(affordable, 1, _MEMBERS)), _DROPOUT

    def each(size: int, gain: float, activation: str | None = None) -> layers.Layer:
        start = keras.initializers.RandomNormal(stddev=gain / np.sqrt(_WIDTH))
        return layers.EinsumDense("bki,kio->bko", (count, size), activation, "ko", kernel_initializer=start)

    hidden = layers.Dense(count * _WIDTH, "relu", kernel_initializer="variance_scaling")(encoded)
    hidden = layers.Dropout(dropout)(layers.Reshape((count, _WIDTH))(hidden))
    hidden = layers.Dropout(dropout)(each(_WIDTH, 1.4, "relu")(hidden))
    outputs = {}
    for name, target in targets.items():
        direct = layers.Dense(target.width, kernel_initializer="variance_scaling")
        outputs[name] = ops.cast(each(target.width, 0.3)(hidden) + ops.expand_dims(direct(encoded), 1), "float32")
        direct.bias.assign(_prior(target, sizing.rows))
    return outputs


def _prior(target: Target, rows: int) -> np.ndarray:
    """Returns the logits of a model that knows only how common each class is."""
    counts = np.array(target.counts, float) + 1
    if target.task == "set":
        return np.log(counts / np.maximum(1, rows + 2 - counts))
    if target.task == "category":
        return np.log(counts / counts.mean())
    return np.log(counts[1:] / counts[:1]) if target.task == "boolean" else np.zeros(1)


def _users(manifest: Manifest, code: Code, training: Training, inputs: dict[str, keras.KerasTensor]) -> keras.Model:
    assert training.model
    widths = {name: target.width for name, target in manifest.targets.items()}
    function = code.load(training.model, "model")
    with blamed_on(training.model):
        takes_manifest = "manifest" in inspect.signature(function).parameters
        model = function(dict(inputs), dict(widths), **({"manifest": manifest} if takes_manifest else {}))
        if not isinstance(model, keras.Model):
            raise Error(f"{title(training.model)} returned {type(model).__name__}, but must return a keras.Model.")
        taken = model.input if isinstance(getattr(model, "input", None), dict) else inputs
        outputs = model({name: inputs[name] for name in taken})
    outputs = outputs if isinstance(outputs, Mapping) else dict.fromkeys(list(widths)[:1], outputs)
    for name, width in widths.items():
        if tuple(getattr(outputs.get(name), "shape", ()))[1:] != (width,):
            raise Error(
                f"the model of {title(training.model)} must give a dict with the keys {listed(widths)}, "
                f"and [batch, {width}] logits for {name!r}."
            )
    return keras.Model(inputs, {name: ops.cast(outputs[name], "float32") for name in widths})
