"""A pretrained model as one Keras layer, from token ids or pixels to a vector."""

from collections.abc import Callable

import keras
import tensorflow as tf

from recordmill_core.folder.tensors import Picturing

PADDING = -1
"""Fills a row of token ids after its text."""
# So many at a time keep the activations in the processor's cache, and the memory small.
_TOKENS_AT_ONCE, IMAGES_AT_ONCE = 384, 8
_CHUNKS_AT_ONCE = 4  # Most operations on a chunk are too small to be shared among cores.


def token_counts(ids: tf.Tensor) -> tf.Tensor:
    """Returns the length of each text."""
    return tf.reduce_sum(tf.cast(ids != PADDING, tf.int32), -1)


def in_chunks(
    encode: Callable[[tf.Tensor], tf.Tensor], rows: tf.Tensor, width: int, size_from: Callable[[tf.Tensor], tf.Tensor]
) -> tf.Tensor:
    """Encodes rows a few at a time. `size_from` says how many to take from a given row on."""

    def add_chunk(start: tf.Tensor, vectors: tf.Tensor) -> list[tf.Tensor]:
        end = start + size_from(start)
        return [end, tf.concat([vectors, encode(rows[start:end])], 0)]

    return tf.while_loop(
        lambda start, _: start < tf.shape(rows)[0],
        add_chunk,
        [0, tf.zeros([0, width])],
        shape_invariants=[tf.TensorShape([]), tf.TensorShape([None, width])],
        parallel_iterations=_CHUNKS_AT_ONCE,
    )[1]


class EncoderNetwork(keras.Layer):
    """Takes padded token ids or, given a `picturing`, pixels from 0 to 1. A row's vector depends on that row alone."""

    def __init__(self, model: keras.Model, picturing: Picturing | None) -> None:
        super().__init__(dtype="float32")
        # The last stage of a convolutional network is fitted to the classes that it was trained on. The one before
        # it is less so, and costs nothing more.
        earlier = list(getattr(model, "pyramid_outputs", {}).values())[-2:-1]
        outputs = [model.output["sequence_output"] if isinstance(model.output, dict) else model.output, *earlier]
        self.model, self._picturing, self.built = keras.Model(model.input, outputs), picturing, True
        self.width = sum(output.shape[-1] for output in outputs)
        for layer in model._flatten_layers():
            # Small batches would spoil the first kind's statistics, and rare words would drift from the others.
            if isinstance(layer, keras.layers.BatchNormalization | keras.layers.Embedding):
                layer.trainable = False

    def compute_output_shape(self, input_shape: tuple[int | None, ...]) -> tuple[int | None, int]:
        return input_shape[0], self.width

    def get_config(self) -> dict[str, object]:
        raise NotImplementedError("A .keras file with this layer would not load without recordmill.")

    def call(self, inputs: tf.Tensor, training: bool = False) -> tf.Tensor:
        if self._picturing:
            if training:
                return self._of_images(inputs, training)
            return in_chunks(self._of_images, inputs, self.width, lambda _: IMAGES_AT_ONCE)
        if training:
            return self._of_texts(inputs, training)
        # Texts of about one length go together, so that little padding is computed.
        lengths = token_counts(inputs)
        order = tf.argsort(lengths, direction="DESCENDING")
        sizes = tf.maximum(1, _TOKENS_AT_ONCE // tf.maximum(1, tf.gather(lengths, order)))
        vectors = in_chunks(self._of_texts, tf.gather(inputs, order), self.width, lambda start: sizes[start])
        return tf.gather(vectors, tf.math.invert_permutation(order))

    def _of_images(self, pixels: tf.Tensor, training: bool = False) -> tf.Tensor:
        assert self._picturing
        scaled = pixels * self._picturing.scale + self._picturing.offset
        outputs = self.model(keras.tree.pack_sequence_as(self.model.input, [scaled]), training=training)
        return tf.concat([_pooled(tf.cast(hidden, tf.float32)) for hidden in keras.tree.flatten(outputs)], 1)

    def _of_texts(self, ids: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not tf.__internal__.get_enclosing_xla_context():  # XLA would compile again for each length.
            ids = ids[:, : tf.maximum(1, tf.reduce_max(token_counts(ids)))]
        ids, mask = tf.cast(tf.maximum(ids, 0), tf.int32), tf.cast(ids != PADDING, tf.int32)
        inputs = {"token_ids": ids, "padding_mask": mask, "segment_ids": tf.zeros_like(ids)}
        outputs = self.model({name: inputs[name] for name in self.model.input}, training=training)
        hidden = tf.cast(keras.tree.flatten(outputs)[0], tf.float32)
        if hidden.shape.rank == 2:
            return hidden
        weights = tf.cast(mask, tf.float32)[:, :, None]
        return tf.reduce_sum(hidden * weights, 1) / tf.maximum(1.0, tf.reduce_sum(weights, 1))


def _pooled(hidden: tf.Tensor) -> tf.Tensor:
    """Averages a map of features. A transformer sums an image up in its first token."""
    return hidden[:, 0] if hidden.shape.rank == 3 else tf.reduce_mean(hidden, range(1, hidden.shape.rank - 1))
