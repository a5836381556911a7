"""Reads serialized records in large batches: in order, or mixed from all over the split.

Real files come sorted by label or time. So an epoch takes the runs in a random order, reads many of them at once, and
shuffles each pool of rows that they give.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf
from tensorflow.python.data.ops.dataset_ops import _VariantDataset

from beam_pipeline import files
from trainer.data import Run

_OPEN_RUNS, _REMOTE_READS = 128, 32
_POOL_ROWS, _POOL_BYTES = 4096, 64 << 20
_SMALL_BYTES = 8 << 20  # A split of this size is shuffled whole.
_BUFFER_BYTES = 128 << 10
_RUNS_PER_WORKER = 16
# Multiples of the golden ratio spread evenly, and fall in step with no period in the data.
_GOLDEN, _MODULUS = 40503, 1 << 16


@dataclass(frozen=True)
class Selection:
    """Which of a split's rows to read."""

    shard: tuple[int, int] = (0, 1)
    between: tuple[float, float] = (0, 1)
    """Every row has a fixed point from 0 to 1; only those in this range are read."""


def _open(path: tf.Tensor, compression: tf.Tensor, offset: tf.Tensor) -> tf.data.Dataset:
    # The op can start at an offset, but tf.data.TFRecordDataset does not pass one on.
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=[path], compression_type=compression, buffer_size=_BUFFER_BYTES, byte_offsets=[offset]
    )
    return _VariantDataset(variant, tf.TensorSpec([], tf.string))


def read_records(
    runs: Sequence[Run], record_bytes: float, size: int, selection: Selection, seed: tf.Tensor | None
) -> tf.data.Dataset:
    """Returns vectors of `size` serialized records, and a shorter last one; shuffled, if there is a seed."""
    index, workers = selection.shard
    counts = np.array([run.rows for run in runs], np.int64)
    columns = [tf.constant([run[n] for run in runs], kind) for n, kind in enumerate((tf.string, tf.string, tf.int64))]
    columns += [tf.constant(counts), tf.constant(np.cumsum(counts) - counts)]
    order = tf.range(len(runs))
    if by_runs := len(runs) >= _RUNS_PER_WORKER * workers:
        order = order[index::workers]
    is_small = counts.sum() * record_bytes < _SMALL_BYTES
    pool = max(size, int(counts.sum()) if is_small else min(_POOL_ROWS, int(_POOL_BYTES / record_bytes)) // size * size)
    chunk = max(1, min(pool, _POOL_ROWS) // _OPEN_RUNS)

    def chosen(records: tf.Tensor, first: tf.Tensor) -> tf.Tensor:
        rows = first + tf.range(tf.size(records, tf.int64))
        points, (low, high) = rows * _GOLDEN % _MODULUS, (round(end * _MODULUS) for end in selection.between)
        return tf.boolean_mask(records, (points >= low) & (points < high) & (tf.equal(rows % workers, index) | by_runs))

    def read_run(place: tf.Tensor) -> tf.data.Dataset:
        path, compression, offset, count, first = (column[place] for column in columns)
        records = _open(path, compression, offset).take(count)
        if selection.between == (0, 1) and (by_runs or workers == 1):
            return records
        return records.batch(chunk).enumerate().map(lambda n, own: chosen(own, first + n * chunk)).unbatch()

    if seed is None:
        return tf.data.Dataset.from_tensor_slices(order).flat_map(read_run).batch(size)
    order = tf.random.experimental.stateless_shuffle(order, [seed, -1])
    parallel = None if all(files.is_local(run.path) for run in runs) else _REMOTE_READS
    mixed = tf.data.Dataset.from_tensor_slices(order).interleave(
        read_run, _OPEN_RUNS, chunk, parallel, parallel and True
    )
    pools = mixed.batch(pool).enumerate().map(lambda n, own: tf.random.experimental.stateless_shuffle(own, [seed, n]))
    return pools if pool == size else pools.rebatch(size)
