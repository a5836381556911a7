"""The input pipeline: parses and transforms large batches, then cuts them to the size that was asked for."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa
import tensorflow as tf

from recordmill_core.errors import Error, suggest
from recordmill_core.folder import graph
from recordmill_core.folder.manifest import Manifest
from recordmill_core.folder.training import Augment, training_options
from trainer.input.augment import Augmenter
from trainer.input.folders import DataFolders, Folders
from trainer.input.pretrained import frozen_encoder
from trainer.input.records import Selection, read_records

_WORK_ROWS, _WORK_BYTES, _ENCODED_ROWS = 4096, 16 << 20, 128
_MOST_THREADS, _PREFETCHED = 16, 8
Names = str | Sequence[str] | None


def transform_graph(data: DataFolders) -> Any:
    """Returns the loaded graph. Filling its table takes time, so the splits of one folder share it."""
    return graph.load_saved_model(data.manifest, data.folder, graph.FOLDER)


class SplitDataset:
    """The rows of one split, as dicts of the graph's outputs."""

    def __init__(self, data: DataFolders, split: str, augments: Mapping[str, Augment] | None = None) -> None:
        self._data, self._manifest = data, data.manifest
        self._augmenter = Augmenter(data, augments or {})
        data.check_split(split)
        is_materialized = data.is_materialized and not self._augmenter
        self._runs, self._record_bytes = functools.partial(data.runs, split, is_materialized), data.record_bytes(split)
        self._graph = None if is_materialized else transform_graph(data)
        if is_materialized:
            self._record_bytes = self._manifest.tensor_bytes

    def epochs(
        self, seeds: tf.data.Dataset, batch_size: int, shuffle: bool, selection: Selection, names: Sequence[str]
    ) -> tf.data.Dataset:
        """Returns one pass over the rows for each seed, in batches that are a multiple of `batch_size`."""
        rows = min(_WORK_ROWS, _WORK_BYTES // max(self._manifest.tensor_bytes, int(self._record_bytes)))
        tuned = self._data.tuned
        encoders = {
            name: frozen_encoder(self._data, name)
            for name in self._manifest.encodings
            if name in names and (name in tuned or self._augmenter.changes(name))
        }
        rows = min(rows, _ENCODED_ROWS) if encoders else rows
        work, runs = max(1, rows // batch_size) * batch_size, self._runs(with_points=not selection.is_whole)

        def epoch(seed: tf.Tensor) -> tf.data.Dataset:
            records = read_records(runs, self._record_bytes, work, selection, seed if shuffle else None)
            return records.enumerate().map(lambda n, batch: (batch, tf.stack([seed + 1, n])))

        def encode_anew(name: str, seed: tf.Tensor, values: tf.Tensor) -> tf.Tensor:
            inputs = self._augmenter.changed(name, encoders[name].inputs_of(values), seed)
            return inputs if name in tuned else encoders[name].network(inputs)

        def transform(examples: tf.Tensor, seed: tf.Tensor) -> graph.Tensors:
            if self._graph is None:
                tensors = graph.unpack(examples, self._manifest.tensors)
            else:
                raw = self._augmenter.before_graph(graph.parse(examples, self._manifest.columns), seed)
                encode = {name: functools.partial(encode_anew, name, seed) for name in encoders}
                tensors = self._augmenter.after_graph(graph.apply(self._graph, raw, self._manifest, encode), seed)
                # `rebatch` logs an error for each tensor that is a view of another, as the rows of a stack are.
                tensors = {name: tf.raw_ops.DeepCopy(x=tensors[name]) for name in names}
            return {name: tensors[name] for name in names}

        # With autotuning, closing an iterator waits for the tuner's next round, which can be as long as it has run.
        options, plainly = tf.data.Options(), tf.autograph.experimental.do_not_convert
        options.autotune.enabled = False
        options.threading.max_intra_op_parallelism = 1  # Whole batches run side by side instead.
        records = seeds.with_options(options).flat_map(plainly(epoch)).prefetch(2)
        return records.map(plainly(transform), min(_MOST_THREADS, max(2, pa.cpu_count())), deterministic=True)


def _chosen(given: Names, outputs: Mapping[str, list[str]], noun: str) -> str | list[str]:
    for name in [given] if isinstance(given, str) else given or ():
        if name not in outputs:
            raise Error(f"there is no {noun} {name!r}. {suggest(name, outputs)}")
    if isinstance(given, str):
        return given
    return list(dict.fromkeys(tensor for name in (outputs if given is None else given) for tensor in outputs[name]))


def chosen_features(manifest: Manifest, features: Names) -> str | list[str]:
    """Returns the tensor, or the tensors, that `load` gives for its argument `features`."""
    outputs: dict[str, list[str]] = {}
    for name, tensor in manifest.tensors.items():
        if tensor.is_input:
            outputs.setdefault(tensor.feature, []).append(name)
            outputs.setdefault(name, [name])
    return _chosen(features, outputs, "feature")


def chosen_labels(manifest: Manifest, labels: Names) -> str | list[str]:
    """Does the same for `labels`."""
    return _chosen(labels, {name: [name] for name in manifest.targets}, "label")


def load(
    out: Folders,
    split: str = "train",
    batch_size: int = 256,
    shuffle: bool | None = None,
    seed: int | None = None,
    features: Names = None,
    labels: Names = None,
    augment: Mapping[str, Any] | None = None,
    shard: tuple[int, int] = (0, 1),
) -> tf.data.Dataset:
    """Reads a split through the transform graph, in batches that `model.fit` takes.

    Args:
        out: A data folder, or several that share a graph or extend one another's.
        split: The split to read.
        batch_size: The rows in each batch. The last one may be shorter.
        shuffle: Whether to mix the rows, anew in each epoch. By default only `train` is mixed.
        seed: Fixes the order of the rows and the augmentation.
        features: The features or tensors to give, as a dict; all, by default. A single name gives its tensor alone.
        labels: The labels to give, in the same way.
        augment: Takes the place of the spec's `train.augment`. It applies to `train` only.
        shard: (i, n) gives the i-th of n disjoint shares of the rows, one for each worker.

    Returns:
        A dataset of (features, labels) that ends after one epoch. Where the spec has a `weight`, those come third.

    Raises:
        Error: The folder is damaged, or has no such split, feature or label.

    Example:
        >>> dataset = recordmill.load("data", batch_size=64, features=["amount", "plan"], labels="topic")
        >>> features, topics = next(iter(dataset))
    """
    data = DataFolders(out)
    if batch_size < 1 or not 0 <= shard[0] < shard[1]:
        raise Error(f"batch_size must be at least 1, and shard (i, n) with 0 <= i < n; not {batch_size} and {shard}.")
    augments = training_options(data.manifest.spec, {"augment": augment}).augment
    source = SplitDataset(data, split, augments if split == "train" else None)
    wanted = [
        chosen_features(data.manifest, features),
        chosen_labels(data.manifest, labels),
        *filter(None, [data.manifest.weight_tensor]),
    ]

    def paired(batch: graph.Tensors) -> tuple[Any, ...]:
        return tuple(batch[side] if isinstance(side, str) else {name: batch[name] for name in side} for side in wanted)

    seeds = tf.data.Dataset.random(seed, rerandomize_each_iteration=True).take(1)
    shuffled = split == "train" if shuffle is None else shuffle
    batches = source.epochs(seeds, batch_size, shuffled, Selection((shard[0], shard[1])), tf.nest.flatten(wanted))
    batches = batches.map(tf.autograph.experimental.do_not_convert(paired)).rebatch(batch_size)
    if shard[1] == 1:
        batches = batches.apply(tf.data.experimental.assert_cardinality(-(-data.splits[split] // batch_size)))
    return batches.prefetch(_PREFETCHED)
