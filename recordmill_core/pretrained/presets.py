"""Opens KerasHub presets. KerasHub builds each from its own classes, so no code from a hub is run."""

import contextlib
import json
from typing import Any, NamedTuple

import keras
import numpy as np

from recordmill_core.folder.tensors import Picturing
from recordmill_core.pretrained.extra import require

_USUAL_SIDE = 224
_PILLOW_FILTERS = {0: "nearest", 2: "bilinear", 3: "bicubic"}


class TextPreset(NamedTuple):
    """A text model, and what turns texts into its token ids."""

    model: keras.Model
    preprocessor: Any


def open_text(preset: str, precision: str = "float32") -> TextPreset:
    """Opens a sentence embedder, with its own pooling, where KerasHub has one for the family; or else the backbone."""
    models = require().models
    try:
        model = models.TextEmbedder.from_preset(preset, dtype=precision, compile=False)
    except ValueError:
        preprocessor = models.TextClassifierPreprocessor.from_preset(preset)
        model = open_backbone(preset, precision)
    else:
        preprocessor, model.preprocessor = model.preprocessor, None
    return TextPreset(model, preprocessor)


def open_backbone(preset: str, precision: str = "float32") -> keras.Model:
    """Opens a model without any head."""
    return require().models.Backbone.from_preset(preset, dtype=precision)


def strip_accents_as_trained(tokenizer: Any, preset: str) -> None:
    """An uncased BERT reads "café" as "cafe". KerasHub leaves that out when it converts one, and finds no token."""
    if hasattr(tokenizer, "strip_accents") and (config := _hugging_face_config(preset, "tokenizer_config.json")):
        stated = config.get("strip_accents")
        tokenizer.strip_accents = tokenizer.lowercase if stated is None else stated


def picturing_of(preset: str, backbone: keras.Model) -> tuple[tuple[int, int], Picturing]:
    """Returns the height and width of the images that a model was trained on, and how they were made."""
    fixed = tuple(keras.tree.flatten(backbone.input)[0].shape[1:3])
    converter = None
    with contextlib.suppress(FileNotFoundError, ValueError):
        converter = require().layers.ImageConverter.from_preset(preset)
    if converter is not None:
        scale, offset = (1 if converter.scale is None else converter.scale), converter.offset
        size, method, crops = converter.image_size, converter.interpolation, converter.crop_to_aspect_ratio
        scale, offset = np.multiply(scale, 255), (0 if offset is None else offset)
    elif config := _hugging_face_config(preset, "preprocessor_config.json"):
        scale, size = 1 / np.array(config["image_std"]), None
        offset, crops = -scale * config["image_mean"], config.get("do_center_crop", False)
        method = _PILLOW_FILTERS.get(config.get("resample", 2), "bilinear")
    else:
        raise ValueError("it does not say how its images are scaled. Save an ImageConverter into it")
    scale, offset = (tuple(np.broadcast_to(values, 3).tolist()) for values in (scale, offset))
    size = fixed if all(fixed) else size or (_USUAL_SIDE, _USUAL_SIDE)
    return size, Picturing(method=method, crops=crops, scale=scale, offset=offset)


def _hugging_face_config(preset: str, name: str) -> dict[str, Any]:
    try:
        with open(require("keras_hub.src.utils.preset_utils").get_file(preset, name), encoding="utf-8") as file:
            return dict(json.load(file))
    except FileNotFoundError:
        return {}
