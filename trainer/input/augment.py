"""Changes training rows afresh in each epoch: stored values before the graph, and images and sounds after it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from recordmill_core.errors import Error
from recordmill_core.folder import graph
from recordmill_core.folder.manifest import Column
from recordmill_core.folder.training import Augment
from recordmill_core.options import FunctionRef
from trainer.input.folders import DataFolders
from trainer.input.python_calls import call_python, seeded, to_array, to_python

Change = Callable[[Any, tf.Tensor], Any]  # Of a batch of values, with a seed of two integers.
_DEFAULT_RATES = {"word_dropout": 0.1, "word_shuffle": 1.0, "image_flip": 0.5, "sound_mask": 0.8}
_ROLES = {"image_flip": "image", "sound_mask": "sound"}
_MASKED_SHARE = 0.2


def word_dropout(texts: tf.Tensor, seed: tf.Tensor, rate: float) -> tf.Tensor:
    """Drops each word with the chance `rate`."""
    words = tf.strings.split(texts)
    kept = words.with_flat_values(tf.random.stateless_uniform(tf.shape(words.flat_values), seed) >= rate)
    left = tf.strings.reduce_join(tf.ragged.boolean_mask(words, kept), 1, separator=" ")
    return tf.where(tf.equal(left, ""), texts, left)


def word_shuffle(texts: tf.Tensor, seed: tf.Tensor, rate: float) -> tf.Tensor:
    """Shuffles the words of a text, with the chance `rate`."""
    words = tf.strings.split(texts)
    noise = tf.random.stateless_uniform(tf.shape(words.flat_values), seed, 0, 1 << 32, tf.int64)
    order = tf.argsort(words.value_rowids() * (1 << 32) + noise)
    shuffled = tf.strings.reduce_join(words.with_flat_values(tf.gather(words.flat_values, order)), 1, separator=" ")
    return tf.where(tf.random.stateless_uniform(tf.shape(texts), seed) < rate, shuffled, texts)


def image_flip(images: tf.Tensor, seed: tf.Tensor, rate: float) -> tf.Tensor:
    """Mirrors an image from left to right, with the chance `rate`."""
    is_flipped = tf.random.stateless_uniform([tf.shape(images)[0], 1, 1, 1], seed) < rate
    return tf.where(is_flipped, tf.reverse(images, [2]), images)


def sound_mask(frames: tf.Tensor, seed: tf.Tensor, rate: float) -> tf.Tensor:
    """With the chance `rate`, levels a stretch of a clip's time and one of its bands, as in SpecAugment."""
    is_real = tf.reduce_any(tf.not_equal(frames, 0), 2, keepdims=True)
    length, bands = tf.reduce_sum(tf.cast(is_real, tf.float32), 1, keepdims=True), float(frames.shape[2])
    chance, *draws = tf.unstack(tf.random.stateless_uniform([5, tf.shape(frames)[0], 1, 1], seed))

    def stretch(places: tf.Tensor, size: tf.Tensor | float, start: tf.Tensor, width: tf.Tensor) -> tf.Tensor:
        width = width * _MASKED_SHARE * size
        return (places >= start * (size - width)) & (places < start * (size - width) + width)

    in_time = stretch(tf.range(float(frames.shape[1]))[:, None], length, *draws[:2])
    in_band = stretch(tf.range(bands), bands, *draws[2:])
    level = tf.reduce_sum(frames, [1, 2], keepdims=True) / (bands * tf.maximum(length, 1))
    return tf.where((in_time | in_band) & is_real & (chance < rate), level, frames)


_BUILT_IN = {
    "word_dropout": word_dropout,
    "word_shuffle": word_shuffle,
    "image_flip": image_flip,
    "sound_mask": sound_mask,
}


def _each_value(function: Callable[[Any], Any], name: FunctionRef, absent: object) -> Change:
    """Calls a plain function on each row's value, but for missing ones."""

    def change(values: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        def body(rows: np.ndarray, seed: np.ndarray) -> np.ndarray:
            result = rows.copy()
            present = np.flatnonzero(((rows != absent) & (rows == rows)).reshape(len(rows), -1).any(1))
            with seeded(int(seed[0])):
                changed = [function(to_python(row)) for row in rows[present]]
            if changed:
                result[present] = to_array(changed, values.dtype)
            return result

        return tf.ensure_shape(call_python(body, name, [values, seed], [values.dtype])[0], values.shape)

    return change


def _each_list(function: Callable[[Any], Any], name: FunctionRef, size: int | None) -> Change:
    def change(lists: tf.RaggedTensor, seed: tf.Tensor) -> tf.RaggedTensor:
        def body(items: np.ndarray, splits: np.ndarray, seed: np.ndarray) -> list[np.ndarray]:
            rows = [to_python(row.reshape(-1, size) if size else row) for row in np.split(items, splits[1:-1])]
            with seeded(int(seed[0])):
                changed = [to_array(list(function(row)), lists.dtype).ravel() for row in rows]
            return [np.concatenate(changed), np.array(list(map(len, changed)), np.int64)]

        items, lengths = call_python(body, name, [lists.values, lists.row_splits, seed], [lists.dtype, tf.int64])
        return tf.RaggedTensor.from_row_lengths(tf.reshape(items, [-1]), tf.reshape(lengths, [-1]))

    return change


class Augmenter:
    """Applies the spec's augmentations to a batch, before the graph or after it."""

    def __init__(self, data: DataFolders, augments: Mapping[str, Augment]) -> None:
        self._stored: list[tuple[str, Column, Change]] = []
        self._decoded: dict[str, Change] = {}
        self._manifest = data.manifest
        for feature, augment in augments.items():
            if (name := data.manifest.column_of(feature)) is None:
                raise Error(f"augment.{feature}: a cross stores nothing to change. Augment what it is made from.")
            column, tensor = data.manifest.columns[name], data.manifest.tensors[feature]
            role = "image" if tensor.encoding else tensor.role  # A text's vector is not its main tensor.
            change = self._change(feature, augment, column, role, data)
            if role in _ROLES.values():
                self._decoded[feature] = change
            else:
                self._stored.append((name, column, change))

    @staticmethod
    def _change(feature: str, augment: Augment, column: Column, role: str, data: DataFolders) -> Change:
        if augment.function:
            function = data.code.load(augment.function, "augment")
            if column.is_list:
                return _each_list(function, augment.function, column.size)
            return _each_value(
                function, augment.function, None if column.type in ("bytes", "float64") else column.absent
            )
        kind = str(augment.kind)
        if not (role == _ROLES[kind] if kind in _ROLES else column.type == "text" and not column.is_list):
            raise Error(f"augment.{feature}: {kind} is for {f'{_ROLES[kind]}s' if kind in _ROLES else 'text'}.")
        rate = _DEFAULT_RATES[kind] if augment.rate is None else augment.rate
        return lambda values, seed: _BUILT_IN[kind](values, seed, rate)

    def __bool__(self) -> bool:
        return bool(self._stored or self._decoded)

    def before_graph(self, raw: graph.Tensors, seed: tf.Tensor) -> graph.Tensors:
        for index, (name, column, change) in enumerate(self._stored):
            column_seed = tf.random.experimental.stateless_fold_in(seed, index)
            raw = raw | {name: graph.encoded(change(graph.decoded(raw[name], column), column_seed), column)}
        return raw

    def after_graph(self, tensors: graph.Tensors, seed: tf.Tensor) -> graph.Tensors:
        plain = [name for name in self._decoded if not self._manifest.tensors[name].encoding]
        return tensors | {name: self.changed(name, tensors[name], seed) for name in plain}

    def changes(self, tensor: str) -> bool:
        """Tells whether what a tensor is made from is changed."""
        column = self._manifest.column_of(self._manifest.tensors[tensor].feature)
        return tensor in self._decoded or any(name == column for name, _, _ in self._stored)

    def changed(self, tensor: str, decoded: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Applies a tensor's change, if it has one, to its pixels or frames."""
        if tensor not in self._decoded:
            return decoded
        index = len(self._stored) + list(self._decoded).index(tensor)
        return self._decoded[tensor](decoded, tf.random.experimental.stateless_fold_in(seed, index))
