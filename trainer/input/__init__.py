"""From data folders to batches of tensors, in tf.data."""
