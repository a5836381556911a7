"""Loads a data folder's pretrained encoders, for whatever cannot use the vectors that the records hold."""

import functools

import tensorflow as tf

from recordmill_core.folder.manifest import Manifest
from recordmill_core.folder.tensors import Encoding
from recordmill_core.pretrained.encoder import Encoder
from trainer.input.folders import DataFolders


def fresh_encoder(data: DataFolders, tensor: str, precision: str) -> Encoder:
    """Returns an encoder with weights of its own, to be trained."""
    encoding = data.manifest.encodings[tensor]
    return Encoder(data.manifest.local_folder(data.folder, encoding.folder), encoding, precision)


def frozen_encoder(data: DataFolders, tensor: str) -> Encoder:
    """Returns the encoder that the input pipeline and the SavedModel share."""
    return _frozen(data.manifests[data.folder], data.folder, data.manifest.encodings[tensor])


@functools.lru_cache(maxsize=8)
def _frozen(manifest: Manifest, folder: str, encoding: Encoding) -> Encoder:
    with tf.device("CPU"):  # As tf.data is.
        return Encoder(manifest.local_folder(folder, encoding.folder), encoding)
