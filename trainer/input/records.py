"""Reads serialized records in large batches: in order, or mixed from all over the split.

Real files come sorted by label or time. So an epoch takes the runs in a random order, reads many of them at once, and
shuffles each pool of rows that they give.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from recordmill_core import files
from recordmill_core.folder.manifest import POINT_TYPE, POINTS
from trainer.input.folders import UNREADABLE, Run
from trainer.input.remote_runs import pieces_of

_OPEN_RUNS = 128
_POOL_ROWS, _POOL_BYTES = 4096, 64 << 20
_SMALL_BYTES = 8 << 20  # A split of this size is shuffled whole.
_BUFFER_BYTES = 128 << 10
_RUNS_PER_WORKER = 16
# Multiples of the golden ratio spread evenly, and fall in step with no period in the data.
_GOLDEN = 40503


@dataclass(frozen=True)
class Selection:
    """Which of a split's rows to read."""

    shard: tuple[int, int] = (0, 1)
    between: tuple[float, float] = (0, 1)
    """Every row has a fixed point from 0 to 1, which is that of its group; only those in this range are read."""

    @property
    def is_whole(self) -> bool:
        """Whether the range takes in every point."""
        return self.between == (0, 1)


def _chunks(run: Run, size: int) -> tf.data.Dataset:
    """Returns the numbered chunks of a run, whose fields are tensors, or fails with the name of its shard."""
    # The op can start at an offset, but tf.data.TFRecordDataset does not pass one on.
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=[run.path], compression_type=run.compression, buffer_size=_BUFFER_BYTES, byte_offsets=[run.offset]
    )
    records = tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))
    count = (run.rows + size - 1) // size

    def fail(path: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        with tf.control_dependencies([tf.debugging.Assert(False, [path + UNREADABLE])]):
            return tf.identity(np.int64(0)), tf.identity([path])

    # TensorFlow's own errors do not say which file they are about. So they are dropped, and a run that then comes up
    # short goes on to one that does. The range bounds the attempts at a file that cannot be opened.
    chunks = tf.data.Dataset.zip(tf.data.Dataset.range(count), records.take(run.rows).batch(size)).ignore_errors()
    return chunks.concatenate(tf.data.Dataset.from_tensors(run.path).map(fail)).take(count)


def _stored_points(run: Run, size: int) -> tf.data.Dataset:
    points = tf.data.FixedLengthRecordDataset(run.points_path, POINT_TYPE.itemsize, header_bytes=run.points_offset)
    return points.take(run.rows).batch(size).map(lambda raw: tf.cast(tf.io.decode_raw(raw, tf.uint16)[:, 0], tf.int64))


def read_records(
    runs: Sequence[Run], record_bytes: float, size: int, selection: Selection, seed: tf.Tensor | None
) -> tf.data.Dataset:
    """Returns vectors of `size` serialized records, and a shorter last one; shuffled, if there is a seed."""
    worker, workers = selection.shard
    rows = sum(run.rows for run in runs)
    described = [run._asdict() for run in runs]
    columns = {
        field: tf.constant([run[field] for run in described], {str: tf.string, bool: tf.bool, int: tf.int64}[kind])
        for field, kind in Run.__annotations__.items()
    }
    order = tf.range(len(runs))
    if shares_runs := len(runs) >= _RUNS_PER_WORKER * workers:
        order = order[worker::workers]
    is_small = rows * record_bytes < _SMALL_BYTES
    pool = max(size, rows if is_small else min(_POOL_ROWS, int(_POOL_BYTES / record_bytes)) // size * size)
    chunk = size if seed is None else max(1, min(pool, _POOL_ROWS) // _OPEN_RUNS)
    low, high = (round(end * POINTS) for end in selection.between)

    def run_at(place: tf.Tensor) -> Run:
        return Run(**{field: column[place] for field, column in columns.items()})

    def read_run(place: tf.Tensor) -> tf.data.Dataset:
        return select(run := run_at(place), _chunks(run, chunk))

    def read_piece(place: tf.Tensor, start: tf.Tensor, records: tf.Tensor) -> tf.data.Dataset:
        run = run_at(place)
        points_offset = run.points_offset + start * POINT_TYPE.itemsize
        piece = run._replace(
            rows=tf.size(records, tf.int64), first_row=run.first_row + start, points_offset=points_offset
        )
        return select(piece, tf.data.Dataset.from_tensors(records).rebatch(chunk).enumerate())

    def select(run: Run, chunks: tf.data.Dataset) -> tf.data.Dataset:
        def selected(numbered: tuple[tf.Tensor, tf.Tensor], points: tf.Tensor | None = None) -> tf.Tensor:
            number, records = numbered
            places = run.first_row + number * chunk + tf.range(tf.size(records, tf.int64))
            points = places * _GOLDEN % POINTS if points is None else points
            is_mine = tf.equal(places % workers, worker) | shares_runs
            return tf.boolean_mask(records, (points >= low) & (points < high) & is_mine)

        if selection.is_whole and (shares_runs or workers == 1):
            return chunks.map(lambda _, records: records)
        if runs[0].points_path:
            return tf.data.Dataset.zip(chunks, _stored_points(run, chunk)).map(selected)
        return chunks.map(lambda *numbered: selected(numbered))

    if seed is not None:
        order = tf.random.experimental.stateless_shuffle(order, [seed, -1])
    read: Callable[..., tf.data.Dataset]
    if all(files.is_local(run.path) for run in runs):
        sources, read = tf.data.Dataset.from_tensor_slices(order), read_run
    else:
        sources, read = pieces_of(runs, order, 1 if seed is None else _OPEN_RUNS), read_piece
    if seed is None:
        return sources.flat_map(read).rebatch(size)
    mixed = sources.interleave(read, cycle_length=_OPEN_RUNS)
    pools = mixed.rebatch(pool).enumerate()
    pools = pools.map(lambda number, records: tf.random.experimental.stateless_shuffle(records, [seed, number]))
    return pools if pool == size else pools.rebatch(size)
