"""An embedding for training, which reads only the rows that a batch needs.

Keras's reads the whole table first, and TensorFlow copies a table that is updated row by row each time it is read
whole. The model that is evaluated and exported keeps Keras's own layer, so it loads without recordmill.
"""

import keras
import tensorflow as tf


class RowEmbedding(keras.layers.Embedding):
    """Gathers straight from the table's variable."""

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self.embeddings.value, tf.cast(inputs, tf.int32)), self.compute_dtype)


def reading_by_rows(model: keras.Model) -> keras.Model:
    """Returns a model with the same layers, but a fresh `RowEmbedding` for each embedding."""

    def replaced(layer: keras.Layer) -> keras.Layer:
        return RowEmbedding.from_config(layer.get_config()) if isinstance(layer, keras.layers.Embedding) else layer

    return keras.models.clone_model(model, clone_function=replaced)
