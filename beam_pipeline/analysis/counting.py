"""Counts the tokens of all vocabularies at once, with no worker holding a whole column's distinct values.

Each task deals its counts into buckets by the tokens' hashes. Each bucket is then added up on its own, and passes on
only the tokens that could still be among a vocabulary's commonest. On a cluster, Beam's shuffle brings a bucket's
counts together. The local runner would hold that shuffle in memory, so there they go through files on its disk.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.kinds import Kind
from beam_pipeline.kinds.measures import CountLimits, Counts, Vocabulary
from recordmill_core import arrays, files
from recordmill_core.hashing import first_words, hash_strings

_SCHEMA = pa.schema({"slot": pa.uint16(), "token": pa.string(), "count": pa.int64()})
_SOURCE_BYTES_PER_BUCKET, _MOST_BUCKETS = 64 << 20, 2048
_PENDING_ROWS = 2_000_000
Dealt = str | tuple[int, bytes]
"""The path of a file of counts for every bucket; or a bucket, and some counts for it."""


@dataclass(frozen=True)
class TokenCounting:
    """How one job counts."""

    limits: Mapping[str, CountLimits]
    """By the name of each feature whose vocabulary is learned."""
    buckets: int
    folder: str | None
    """Where a local run keeps the counts. Without one, they go through the shuffle."""
    owners: Mapping[str, str]
    """For each feature that `shares`, the one that its tokens are counted under."""

    @classmethod
    def of(cls, features: Mapping[str, Kind], source_bytes: int, workers: int, folder: str | None) -> Self:
        """There are a multiple of the workers' number of buckets, as a local runner deals them out once."""
        rules = {name: kind.vocabulary_rule for name, kind in features.items()}
        buckets = workers * math.ceil((source_bytes + 1) / (_SOURCE_BYTES_PER_BUCKET * workers))
        limits = {name: rule.limits for name, rule in rules.items() if rule and rule.limits and rule.shares is None}
        owners = {name: rule.shares for name, rule in rules.items() if rule and rule.limits and rule.shares is not None}
        return cls(limits, min(_MOST_BUCKETS, buckets), folder, owners)

    @property
    def _slots(self) -> dict[str, int]:
        """The number that stands for each feature in a batch of counts."""
        return {name: slot for slot, name in enumerate(self.limits)}

    def dealt(self, counts: Mapping[str, Counts], name: str) -> list[Dealt]:
        """Takes some rows' counts, by feature, with a name that no other rows' have."""
        batches = self._by_bucket(counts)
        if self.folder is None:
            return [(bucket, batch.serialize().to_pybytes()) for bucket, batch in enumerate(batches) if len(batch)]
        with files.create(path := files.join(self.folder, name)) as file, pa.ipc.new_file(file, _SCHEMA) as writer:
            for batch in batches:
                writer.write_batch(batch)
        return [path]

    def _by_bucket(self, counts: Mapping[str, Counts]) -> list[pa.RecordBatch]:
        slot_of = self._slots
        slots = np.repeat(
            [slot_of[self.owners.get(name, name)] for name in counts],
            [len(feature.tokens) for feature in counts.values()],
        )
        tokens = pa.concat_arrays([feature.tokens for feature in counts.values()])
        columns = [slots.astype(np.uint16), tokens, np.concatenate([feature.counts for feature in counts.values()])]
        buckets = ((hash_strings(tokens) >> np.uint64(32)).astype(np.uint32) % np.uint32(self.buckets)).astype(
            np.uint16
        )
        by_bucket = pa.record_batch(columns, _SCHEMA).take(np.argsort(buckets, kind="stable"))
        offsets = arrays.offsets_of(np.bincount(buckets, minlength=self.buckets))
        return [by_bucket[start:end] for start, end in itertools.pairwise(offsets)]

    def add_up(self, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[str, Vocabulary]]:
        """Takes one bucket's counts, and yields its share of each feature's vocabulary."""
        table = _total(batches)
        slots, tokens, counts = arrays.numpy(table["slot"]), arrays.whole(table["token"]), arrays.numpy(table["count"])
        order, offsets = (
            np.argsort(slots, kind="stable"),
            arrays.offsets_of(np.bincount(slots, minlength=len(self.limits))),
        )
        for name, slot in self._slots.items():
            if len(rows := order[offsets[slot] : offsets[slot + 1]]):
                common = rows[counts[rows] >= self.limits[name].min_count]
                share = Vocabulary(tokens.take(common), counts[common], len(rows), int(counts[rows].sum()))
                yield name, trimmed(share, self.limits[name].max_size)


def from_files(bucket: int, paths: Iterable[str]) -> Iterator[pa.RecordBatch]:
    """Yields one bucket's counts from each of the files that `dealt` wrote."""
    for path in paths:
        with files.open_input(path) as file:
            yield pa.ipc.open_file(file).get_batch(bucket)


def from_shuffle(serialized: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
    """Yields the counts that `dealt` gave for one bucket."""
    return (pa.ipc.read_record_batch(pa.py_buffer(batch), _SCHEMA) for batch in serialized)


def _total(batches: Iterable[pa.RecordBatch]) -> pa.Table:
    """Sums counts whenever enough of them wait."""
    pending: list[pa.RecordBatch] = []
    rows = room = 0
    for batch in batches:
        pending.append(batch)
        rows += len(batch)
        if rows > _PENDING_ROWS + room:
            pending = _summed(pending).to_batches()
            rows = sum(map(len, pending))
            room = 2 * rows
    return _summed(pending)


def _summed(batches: Sequence[pa.RecordBatch]) -> pa.Table:
    grouped = pa.Table.from_batches(batches, _SCHEMA).group_by(["slot", "token"], use_threads=False)
    return grouped.aggregate([("count", "sum")]).select(["slot", "token", "count_sum"]).rename_columns(_SCHEMA.names)


def merged(one: Vocabulary, other: Vocabulary, max_size: int) -> Vocabulary:
    """Joins two shares of a vocabulary that have no token in common."""
    tokens, counts = pa.concat_arrays([one.tokens, other.tokens]), np.concatenate([one.counts, other.counts])
    both = Vocabulary(tokens, counts, one.distinct + other.distinct, one.occurrences + other.occurrences)
    return trimmed(both, max_size) if len(tokens) > 2 * max_size else both


def trimmed(vocabulary: Vocabulary, max_size: int) -> Vocabulary:
    """Keeps the commonest tokens, in any order. Ties go to the later token in byte order, as in tf.Transform."""
    counts = vocabulary.counts
    if len(counts) <= max_size:
        return vocabulary
    kept, tied = _above(counts, max_size)
    # Most tokens tie at a count of one or two. Their first eight bytes nearly always decide, far faster than a sort.
    ahead, level = _above(_prefixes(vocabulary.tokens.take(tied)), max_size - len(kept))
    last = arrays.numpy(pc.array_sort_indices(vocabulary.tokens.take(tied[level]), "descending"))
    return _taken(vocabulary, np.concatenate([kept, tied[ahead], tied[level][last]])[:max_size])


def _above(keys: np.ndarray, max_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the places of the keys above the `max_size`-th largest, and of those equal to it."""
    threshold = np.sort(keys)[-max_size]
    return np.flatnonzero(keys > threshold), np.flatnonzero(keys == threshold)


def _prefixes(tokens: pa.Array) -> np.ndarray:
    return first_words(tokens).byteswap()


def ordered(vocabulary: Vocabulary, max_size: int) -> Vocabulary:
    """Returns the final vocabulary: by falling count, then in falling byte order."""
    vocabulary = trimmed(vocabulary, max_size)
    table = pa.record_batch(
        {"count": vocabulary.counts, "prefix": _prefixes(vocabulary.tokens), "token": vocabulary.tokens}
    )
    return _taken(vocabulary, arrays.numpy(pc.sort_indices(table, [(key, "descending") for key in table.schema.names])))


def _taken(vocabulary: Vocabulary, places: np.ndarray) -> Vocabulary:
    return Vocabulary(
        vocabulary.tokens.take(places), vocabulary.counts[places], vocabulary.distinct, vocabulary.occurrences
    )
