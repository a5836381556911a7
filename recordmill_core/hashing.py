"""Column-wise 64-bit hashes. They decide split membership, so their values must never change."""

import numpy as np
import pyarrow as pa

from recordmill_core import arrays

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


def mix(values: np.ndarray) -> np.ndarray:
    """Scrambles integers one to one, by the SplitMix64 step."""
    mixed = values.astype(np.uint64) + _GOLDEN
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed ^ (mixed >> np.uint64(31))


def _words(data: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Reads up to eight bytes at each start, as a little-endian integer."""
    word_at = np.ndarray(len(data) + 1, "<u8", np.concatenate([data, np.zeros(8, np.uint8)]), strides=(1,))
    return word_at[starts] & _LOW_BYTES.take(lengths, mode="clip")


def first_words(strings: pa.Array) -> np.ndarray:
    """Returns the first eight bytes of each string, as an integer."""
    data, offsets = arrays.unpack(strings)
    return _words(data, offsets[:-1], np.diff(offsets))


def hash_strings(strings: pa.Array) -> np.ndarray:
    """Hashes each string, as the sum of its scrambled eight-byte words."""
    data, offsets = arrays.unpack(strings)
    lengths = np.diff(offsets).astype(np.int64)
    sums = mix(first_words(strings))
    if len(long := np.flatnonzero(lengths > 8)):
        counts = (lengths[long] - 1) // 8
        skipped = (arrays.ranks(counts) + 1) * 8
        owners = np.repeat(long, counts)
        words = _words(data, offsets[owners] + skipped, lengths[owners] - skipped)
        sums[long] += np.add.reduceat(mix(words ^ mix(skipped)), arrays.offsets_of(counts)[:-1])
    return mix(sums + lengths.astype(np.uint64))
