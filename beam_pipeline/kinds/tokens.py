"""What the kinds with a vocabulary share: its options, and how tokens become ids."""

from __future__ import annotations

import collections
from typing import TYPE_CHECKING

import numpy as np
from pydantic import PositiveInt

from beam_pipeline.kinds.base import MAIN, Fitted, Kind
from beam_pipeline.kinds.given_tokens import GivenTokens
from beam_pipeline.kinds.measures import CountLimits, FieldStatistics, VocabularyRule
from beam_pipeline.parsing import spelling
from recordmill_core.folder.tensors import FIRST_ID, UNKNOWN_ID, Tensor
from recordmill_core.options import Text

if TYPE_CHECKING:
    import tensorflow as tf

_DEFAULT_MAX_SIZE = 100_000
RARE_COUNT = 2
VOCABULARY_OPTIONS = ("max_size", "min_count", "vocabulary", "hash_buckets")


class WithVocabulary(Kind):
    """A feature whose tokens get ids by falling count."""

    max_size: PositiveInt | None = None
    """The most tokens in the vocabulary; 100,000 by default."""
    min_count: PositiveInt | None = None
    vocabulary: GivenTokens | None = None
    """Tokens to use instead of counting: a list, a file with one a line, or `{file, column}` of a table."""
    hash_buckets: PositiveInt | None = None
    """Alone, ids come from a hash and there is no vocabulary. Beside one, unknown tokens are hashed."""
    shares: Text | None = None
    """Another feature whose ids it has. Their tokens are counted together, under that one's options."""

    @property
    def is_counted(self) -> bool:
        """Whether its vocabulary is learned from the training rows."""
        only_hashes = self.hash_buckets and not self.max_size and not self.min_count
        return not self.vocabulary and not only_hashes

    @property
    def reading_options(self) -> tuple[object, ...]:
        return ()  # The graph applies each field's `missing` markers itself.

    @property
    def vocabulary_rule(self) -> VocabularyRule:
        limits = CountLimits(self.max_size or _DEFAULT_MAX_SIZE, self.min_count or 1) if self.is_counted else None
        return VocabularyRule(
            limits, given=self.vocabulary or (), missing=spelling.spell_all(self.missing), shares=self.shares
        )

    def fit_ids(self, statistics: FieldStatistics, longest: int | None = None, length: int | None = None) -> Fitted:
        """Describes one id a row or, given the `longest` default, a padded list of them."""
        vocabulary, notes, shape = statistics.vocabulary, [], []
        size = len(vocabulary.tokens)
        if cut := vocabulary.distinct - size:
            share = 1 - vocabulary.counts.sum() / vocabulary.occurrences
            notes.append(
                f"max_size and min_count cut off {cut:,} of {vocabulary.distinct:,} distinct tokens "
                f"({share:.1%} of occurrences)."
            )
        if longest:
            width, cut_notes = statistics.training.padded_length(length, longest)
            shape, notes = [width], notes + cut_notes
        tensor = Tensor(
            role="ids" if shape else "id",
            dtype="int64",
            shape=shape,
            ids=FIRST_ID + size + (self.hash_buckets or 0),
            first_rare_id=FIRST_ID + int((vocabulary.counts > RARE_COUNT).sum()) if self.is_counted else None,
            shares=self.shares,
        )
        return Fitted(
            tensors={MAIN: tensor}, constants={"size": size, "has_hashed": bool(self.hash_buckets and cut)}, notes=notes
        )

    def hash_unknown(self, ids: tf.Tensor, tokens: tf.Tensor, fitted: Fitted) -> tf.Tensor:
        """Gives the tokens that the vocabulary lacks a hashed id, if there are `hash_buckets`."""
        import tensorflow as tf

        from beam_pipeline.parsing.spelling_ops import spell

        if not self.hash_buckets:
            return ids
        tokens = spell(tokens)
        hashed = tf.strings.to_hash_bucket_fast(tokens, self.hash_buckets) + FIRST_ID + fitted.constants["size"]
        return tf.where(tf.equal(ids, UNKNOWN_ID), hashed, ids)


def padded(rows: tf.RaggedTensor, width: int) -> tf.Tensor:
    """Cuts or pads each row to one width, with zeros."""
    return rows.to_tensor(shape=[None, width, *rows.shape[2:]])


def length_counts(lengths: np.ndarray) -> collections.Counter[int]:
    """Returns how many rows have each length."""
    distinct, counts = np.unique(lengths, return_counts=True)
    return collections.Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))
