"""Copies an encoder, from a hub or a folder, into a data folder. From then on only that copy is used."""

import hashlib
import os
import tempfile

import keras
import numpy as np

from recordmill_core import downloads, files, temporary
from recordmill_core.errors import Error
from recordmill_core.folder.manifest import ENCODERS
from recordmill_core.folder.tensors import Encoding, Picturing
from recordmill_core.pretrained import presets
from recordmill_core.pretrained.extra import HUBS
from recordmill_core.pretrained.network import EncoderNetwork

# A thumbnail that is enlarged further is all blur to an encoder, and takes longer.
_MOST_ENLARGED, _LEAST_SIDE = 5, 64


def fetch_text(name: str, data_folder: str) -> Encoding:
    """Fetches an encoder of texts."""
    preset = _reachable(name)
    model, preprocessor = presets.open_text(preset)
    if not {"token_ids", "padding_mask"} <= set(model.input) <= {"token_ids", "padding_mask", "segment_ids"}:
        raise ValueError(f"its inputs are {', '.join(model.input)}, not token ids and a padding mask")
    presets.strip_accents_as_trained(preprocessor.tokenizer, preset)
    positions = getattr(getattr(model, "backbone", model), "max_sequence_length", None)
    preprocessor.sequence_length = min(preprocessor.sequence_length, positions or preprocessor.sequence_length)
    if hasattr(model, "preprocessor"):
        model.preprocessor = preprocessor
    return _saved(name, [model, preprocessor], (preprocessor.sequence_length,), None, data_folder)


def fetch_image(name: str, data_folder: str, size: tuple[int, int] | None, longest_side: int | None) -> Encoding:
    """Fetches an encoder of images. `size` takes the place of its own; `longest_side` is the sampled images'."""
    preset = _reachable(name)
    backbone = presets.open_backbone(preset)
    inputs = keras.tree.flatten(backbone.input)
    if [len(given.shape) for given in inputs] != [4]:
        raise ValueError("it does not take images")
    own_size, picturing = presets.picturing_of(preset, backbone)
    if inputs[0].shape[1] is None:
        size = size or _for_thumbnails(own_size, longest_side)
    elif size not in (None, own_size):
        raise Error(f"the encoder {name} takes images of {own_size[0]} by {own_size[1]} alone. Leave `size` out.")
    return _saved(name, [backbone], (*(size or own_size), 3), picturing, data_folder)


def _for_thumbnails(size: tuple[int, int], longest_side: int | None) -> tuple[int, int]:
    side = max(_LEAST_SIDE, _MOST_ENLARGED * (longest_side or max(size)))
    return (side, side) if side < min(size) else size


def _reachable(name: str) -> str:
    if "/" in name and not name.startswith(HUBS) and not files.is_folder(name):
        raise Error(f"the encoder {name} is not a folder. For a model on Hugging Face, write hf://owner/name.")
    if name.startswith(HUBS) or files.is_local(name):
        return name
    return downloads.local_copy(name, files.walk(name), version=repr(files.stamps_below(name)))


def _saved(
    name: str, parts: list[keras.Layer], shape: tuple[int, ...], picturing: Picturing | None, data_folder: str
) -> Encoding:
    """Names the copy by its contents, so that another version of a model makes another graph."""
    digest = hashlib.blake2b(name.encode(), digest_size=8)
    for weight in parts[0].weights:
        digest.update(np.ascontiguousarray(weight.numpy()).data)
    with tempfile.TemporaryDirectory(dir=temporary.folder()) as folder:
        for part in parts:
            part.save_to_preset(folder)
        for path in sorted(files.walk(assets := os.path.join(folder, "assets"))):
            digest.update(files.read(os.path.join(assets, path)))
        inner = files.join(ENCODERS, digest.hexdigest())
        files.copy_tree(folder, files.join(data_folder, inner))
    width = EncoderNetwork(parts[0], picturing).width
    return Encoding(folder=inner, width=width, input_shape=shape, picturing=picturing)
