"""A plain Python function takes a dict and returns one with a new key, inside tf.data."""

import numpy as np
import tensorflow as tf

import recordmill


def add_vowels(row):
    return {**row, "vowels": np.array([row["name"].lower().count(vowel) for vowel in "aeiou"], np.float32)}


names = tf.data.Dataset.from_tensor_slices({"name": ["Ada", "Grace", "Édouard"], "year": [1815, 1906, 1842]})
batches = recordmill.python_map(names, add_vowels).batch(2)
print(batches.element_spec["vowels"], next(iter(batches))["vowels"].numpy(), sep="\n")
