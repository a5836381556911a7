"""Counts the tokens of all vocabularies at once, with no worker holding a whole column's distinct values.

Each task spills its counts to a file, in one batch per bucket of token hashes. Each bucket is then added up on its own,
and passes on only the tokens that could still be among a vocabulary's commonest.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.kinds.measures import Counts, Vocabulary
from recordmill_core import arrays, files
from recordmill_core.hashing import first_words, hash_strings

_SCHEMA = pa.schema({"slot": pa.uint16(), "token": pa.string(), "count": pa.int64()})
_SOURCE_BYTES_PER_BUCKET, _MOST_BUCKETS = 64 << 20, 2048
_PENDING_ROWS = 2_000_000


def bucket_count(source_bytes: int, workers: int) -> int:
    """Returns a multiple of the workers, as a local runner deals the buckets out once."""
    return min(_MOST_BUCKETS, workers * -(-(source_bytes + 1) // (_SOURCE_BYTES_PER_BUCKET * workers)))


def spill(counts: Mapping[int, Counts], buckets: int, path: str) -> None:
    """Writes the counts of vocabularies, each under its slot."""
    tokens = pa.concat_arrays([own.tokens for own in counts.values()])
    slots = np.repeat(np.array(list(counts), np.uint16), [len(own.tokens) for own in counts.values()])
    batch = pa.record_batch([slots, tokens, np.concatenate([own.counts for own in counts.values()])], _SCHEMA)
    which = ((hash_strings(tokens) >> np.uint64(32)).astype(np.uint32) % np.uint32(buckets)).astype(np.uint16)
    batch, offsets = (
        batch.take(np.argsort(which, kind="stable")),
        arrays.offsets_of(np.bincount(which, minlength=buckets)),
    )
    with files.create(path) as file, pa.ipc.new_file(file, _SCHEMA) as writer:
        for start, end in itertools.pairwise(offsets):
            writer.write_batch(batch[start:end])


def add_up(
    bucket: int, paths: Sequence[str], limits: Mapping[int, tuple[int, int]]
) -> Iterator[tuple[int, Vocabulary]]:
    """Yields one bucket's share of each vocabulary. `limits` gives each slot's `max_size` and `min_count`."""
    pending: list[pa.RecordBatch] = []
    rows = room = 0
    for path in paths:
        with files.open_input(path) as file:
            pending.append(pa.ipc.open_file(file).get_batch(bucket))
        rows += len(pending[-1])
        if rows > _PENDING_ROWS + room:
            pending = _summed(pending).to_batches()
            rows = sum(map(len, pending))
            room = 2 * rows
    table = _summed(pending)
    slots = arrays.numpy(table["slot"])
    order, sizes = np.argsort(slots, kind="stable"), np.bincount(slots)
    tokens, counts = arrays.whole(table["token"]), arrays.numpy(table["count"])
    for slot, own in enumerate(np.split(order, np.cumsum(sizes)[:-1])):
        if len(own):
            most, least = limits[slot]
            common = own[counts[own] >= least]
            yield slot, trimmed(Vocabulary(tokens.take(common), counts[common], len(own), int(counts[own].sum())), most)


def _summed(batches: Sequence[pa.RecordBatch]) -> pa.Table:
    grouped = pa.Table.from_batches(batches, _SCHEMA).group_by(["slot", "token"], use_threads=False)
    return grouped.aggregate([("count", "sum")]).select(["slot", "token", "count_sum"]).rename_columns(_SCHEMA.names)


def merged(one: Vocabulary, other: Vocabulary, most: int) -> Vocabulary:
    """Joins two shares of a vocabulary that have no token in common."""
    tokens, counts = pa.concat_arrays([one.tokens, other.tokens]), np.concatenate([one.counts, other.counts])
    both = Vocabulary(tokens, counts, one.distinct + other.distinct, one.occurrences + other.occurrences)
    return trimmed(both, most) if len(tokens) > 2 * most else both


def trimmed(vocabulary: Vocabulary, most: int) -> Vocabulary:
    """Keeps the commonest tokens, in any order. Ties go to the later token in byte order, as in tf.Transform."""
    counts = vocabulary.counts
    if len(counts) <= most:
        return vocabulary
    kept, tied = _above(counts, most)
    # Most tokens tie at a count of one or two. Their first eight bytes nearly always decide, far faster than a sort.
    ahead, level = _above(_prefixes(vocabulary.tokens.take(tied)), most - len(kept))
    last = arrays.numpy(pc.array_sort_indices(vocabulary.tokens.take(tied[level]), "descending"))
    return _taken(vocabulary, np.concatenate([kept, tied[ahead], tied[level][last]])[:most])


def _above(keys: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the places of the keys above the `most`-th largest, and of those equal to it."""
    threshold = np.sort(keys)[-most]
    return np.flatnonzero(keys > threshold), np.flatnonzero(keys == threshold)


def _prefixes(tokens: pa.Array) -> np.ndarray:
    return first_words(tokens).byteswap()


def ordered(vocabulary: Vocabulary, most: int) -> Vocabulary:
    """Returns the final vocabulary: by falling count, then in falling byte order."""
    vocabulary = trimmed(vocabulary, most)
    table = pa.record_batch(
        {"count": vocabulary.counts, "prefix": _prefixes(vocabulary.tokens), "token": vocabulary.tokens}
    )
    return _taken(vocabulary, arrays.numpy(pc.sort_indices(table, [(key, "descending") for key in table.schema.names])))


def _taken(vocabulary: Vocabulary, places: np.ndarray) -> Vocabulary:
    return Vocabulary(
        vocabulary.tokens.take(places), vocabulary.counts[places], vocabulary.distinct, vocabulary.occurrences
    )
