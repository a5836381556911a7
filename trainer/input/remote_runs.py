"""Fetches runs of records from a bucket, each byte once, and hands them to tf.data in pieces.

TensorFlow's own reader would download and hold 64 MiB for each run that is open.
"""

import collections
import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import tensorflow as tf

from recordmill_core import files, record_files, stores, threads
from recordmill_core.errors import Error, StoreError
from trainer.input.folders import UNREADABLE, Run
from trainer.input.python_calls import noting_failure

_PIECE_BYTES = 1 << 20
_RUNS_AHEAD, _PIECES_AHEAD = 24, 6  # For reading in order.


class _Piece(NamedTuple):
    """Some consecutive records of a run."""

    place: int
    """The run's, in the split."""
    start: int
    """The first record's, in the run."""
    records: np.ndarray


def _pieces(place: int, run: Run, version: object) -> Iterator[_Piece]:
    rows = 0
    with contextlib.suppress(OSError, pa.ArrowException), _open(run, version) as stream:
        try:
            for payloads, start in record_files.verified(stream, _PIECE_BYTES, run.path):
                rows += len(payloads)
                yield _Piece(place, start, np.array(payloads, object))
        except StoreError:
            raise
        except Error:
            rows = -1
    if rows != run.rows:
        raise Error(run.path + UNREADABLE)


def _open(run: Run, version: object) -> contextlib.AbstractContextManager[Any]:
    if run.is_shard:
        return files.open_unzipped(run.path) if run.compression else files.open_stream(run.path)
    if files.is_local(run.path):  # One of several data folders.
        return files.open_input(run.path).get_stream(run.offset, run.end - run.offset)
    if (shard := stores.open_ranges(run.path, version)) is None:
        raise Error(run.path + UNREADABLE)
    return shard.between(run.offset, run.end)


def _in_order(runs: Iterable[Iterator[_Piece]]) -> Iterator[_Piece]:
    for pieces in threads.ahead(lambda pieces: threads.begun(pieces, _PIECES_AHEAD), runs, _RUNS_AHEAD):
        yield from pieces


def _in_turns(readers: Iterator[Iterator[_Piece]], count: int, runs: Sequence[Run]) -> Iterator[_Piece]:
    """Takes a piece from each of `count` runs in turn, so that neighbouring pieces come from all over the split."""
    with threads.pool() as pool:
        pending = collections.deque((reader, pool.submit(next, reader)) for reader in itertools.islice(readers, count))
        while pending:
            reader, fetched = pending.popleft()
            piece: _Piece = fetched.result()
            is_last = piece.start + len(piece.records) >= runs[piece.place].rows
            if following := next(readers, None) if is_last else reader:
                pending.append((following, pool.submit(next, following)))
            yield piece


def pieces_of(runs: Sequence[Run], order: tf.Tensor, at_once: int) -> tf.data.Dataset:
    """Returns the pieces of the runs at the places in `order`, as (place, start, records), from `at_once` in turn."""
    version = object()  # The epochs share each shard's opening.

    def fetch(places: np.ndarray) -> Iterator[tuple[Any, ...]]:
        readers = (_pieces(place, runs[place], version) for place in places.tolist())
        with noting_failure():
            yield from map(tuple, _in_order(readers) if at_once == 1 else _in_turns(readers, at_once, runs))

    signature = (tf.TensorSpec([], tf.int64), tf.TensorSpec([], tf.int64), tf.TensorSpec([None], tf.string))
    return tf.data.Dataset.from_generator(fetch, args=(order,), output_signature=signature)
