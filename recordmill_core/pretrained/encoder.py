"""An encoder that a data folder holds, from raw texts or image files to vectors."""

from typing import Any

import tensorflow as tf

from recordmill_core import pixels
from recordmill_core.folder.tensors import Encoding
from recordmill_core.pretrained import presets
from recordmill_core.pretrained.network import IMAGES_AT_ONCE, PADDING, EncoderNetwork, in_chunks

_CHARACTERS_A_TOKEN = 32  # More than any tokenizer takes, so that the rest of a long text need not be tokenized.


class Encoder:
    """`encode` does all; `inputs_of` and `network` are its two halves. A missing value is an empty string."""

    def __init__(self, folder: str, encoding: Encoding, precision: str = "float32") -> None:
        """`folder` is the preset's, on this machine."""
        self._encoding, self._preprocessor = encoding, None
        if encoding.picturing:
            model = presets.open_backbone(folder, precision)
        else:
            model, self._preprocessor = presets.open_text(folder, precision)
            (self._preprocessor.sequence_length,) = encoding.input_shape
        self.network = EncoderNetwork(model, encoding.picturing)
        self.encode = tf.function(self._encode, input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)

    @property
    def tokenizer(self) -> Any:
        """None for images. A SavedModel must hold its tables."""
        return self._preprocessor and self._preprocessor.tokenizer

    def inputs_of(self, values: tf.Tensor) -> tf.Tensor:
        """Returns padded token ids, or pixels from 0 to 1."""
        shape = self._encoding.input_shape
        if self._preprocessor is None:
            return pixels.of_batch(values, shape[:2], self._resize)
        texts = tf.strings.substr(values, 0, _CHARACTERS_A_TOKEN * shape[0], "UTF8_CHAR")
        # KerasHub does not part words at a no-break space, though the tokenizers that it stands for do.
        tokens = self._preprocessor(tf.strings.regex_replace(texts, r"\p{Zs}", " "))
        ids = tf.where(tf.cast(tokens["padding_mask"], tf.bool), tf.cast(tokens["token_ids"], tf.int64), PADDING)
        return tf.ensure_shape(ids, [None, *shape])

    def _resize(self, image: tf.Tensor, size: tf.Tensor) -> tf.Tensor:
        picturing = self._encoding.picturing
        assert picturing
        shown = pixels.middle(image, size) if picturing.crops else image
        return tf.cast(tf.image.resize(shown, size, picturing.method, antialias=True), tf.float32)

    def _encode(self, values: tf.Tensor) -> tf.Tensor:
        def encode_all(chunk: tf.Tensor) -> tf.Tensor:
            return self.network(self.inputs_of(chunk))

        distinct, which = tf.unique(values)
        if self._preprocessor is None:
            return tf.gather(in_chunks(encode_all, distinct, self._encoding.width, lambda _: IMAGES_AT_ONCE), which)
        return tf.gather(encode_all(distinct), which)
