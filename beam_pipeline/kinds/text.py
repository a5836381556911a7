"""The `text` kind."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, PositiveInt

from beam_pipeline.kinds.base import MAIN, Fitted, FittedField, Graph, Outputs
from beam_pipeline.kinds.encodable import RAW, Encodable
from beam_pipeline.kinds.measures import Counts, FieldStatistics, Measure, VocabularyRule
from beam_pipeline.kinds.tokens import WithVocabulary, length_counts, padded
from beam_pipeline.parsing import spelling
from beam_pipeline.sources import sizes
from recordmill_core import arrays
from recordmill_core.folder.tensors import FIRST_ID, Encoding, Tensor
from recordmill_core.process import import_tensorflow

if TYPE_CHECKING:
    import tensorflow as tf

_SHORT, _LONGEST = 32, 256
_TOKENIZED_BYTES = 1 << 20
_IDF_BYTES = 2 << 20
_FEWEST_BUCKETS, _MOST_BUCKETS = 1 << 10, 1 << 17
_WIDEST_BAG = 2048
_WEIGHTS, _ENCODED = "_weights", "_encoded"


def _tokenized(texts: pa.Array) -> tf.RaggedTensor:
    import_tensorflow()
    import tensorflow as tf

    from beam_pipeline.parsing import words

    return words.tokenize(tf.constant(arrays.numpy(texts.cast(pa.binary())), tf.string))


def _as_arrow(tokens: tf.Tensor) -> pa.Array:
    return pa.array(tokens.numpy(), pa.binary()).cast(pa.string())


def _count_tokens(texts: pa.Array, repeats: np.ndarray) -> tuple[Counts, np.ndarray]:
    """Returns the tokens of texts that each stand so many times, and how many tokens each text has.

    A token takes some twenty times its bytes in TensorFlow, so the texts go through it a few at a time.
    """
    import tensorflow as tf

    tokens, counts, lengths = [pa.array([], pa.string())], [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for rows in sizes.cuts(sizes.cell_bytes(texts), _TOKENIZED_BYTES):
        found = _tokenized(texts[rows])
        distinct, which = tf.unique(found.flat_values)
        tokens.append(_as_arrow(distinct))
        lengths.append(found.row_lengths().numpy())
        counts.append(np.bincount(which, np.repeat(repeats[rows], lengths[-1]), len(distinct)).astype(np.int64))
    return Counts(pa.concat_arrays(tokens), np.concatenate(counts)), np.concatenate(lengths)


class Text(WithVocabulary, Encodable):
    """Free text: word ids and, beside them, hashed word and character n-grams with TF-IDF weights."""

    kind: Literal["text"] = "text"
    length: PositiveInt | None = None
    """How many words a row is padded or cut to; by default enough for nearly every training row, up to 256."""
    ngrams: Annotated[int, Field(ge=1, le=5)] = 2
    """The longest run of words to hash; 1 gives the word ids alone."""

    @property
    def vocabulary_rule(self) -> VocabularyRule:
        return super().vocabulary_rule._replace(missing=())  # A marker stands for a whole text, not for a word.

    def fetch_encoder(self, name: str, data_folder: str) -> Encoding:
        from recordmill_core.pretrained.fetching import fetch_text

        return fetch_text(name, data_folder)

    def measure(self, values: pa.ChunkedArray) -> Measure:
        """Counts chunks between spaces in Arrow, and runs the graph's own tokenizer on the distinct ones."""
        pieces = [arrays.unnest(pc.ascii_split_whitespace(texts)) for texts in values.chunks]
        encoded = pa.chunked_array([chunks for chunks, _ in pieces], pa.string()).dictionary_encode()
        distinct = encoded.chunks[-1].dictionary if encoded.num_chunks else pa.array([], pa.string())
        which = arrays.numpy(pa.chunked_array([chunk.indices for chunk in encoded.chunks], pa.int32()))
        counts, tokens_per_piece = _count_tokens(distinct, np.bincount(which, minlength=len(distinct)))
        lengths = np.concatenate([lengths for _, lengths in pieces])
        if (tokens_per_piece != 1).any():
            lengths = arrays.run_sums(tokens_per_piece.astype(np.int32).take(which), lengths)
        return Measure(tokens=counts if self.is_counted else None, lengths=length_counts(lengths))

    def profile(self, sample: pa.Array) -> pa.Array:
        return self.token_lists_in(sample).flatten()

    def traits(self, values: pa.Array) -> Mapping[str, np.ndarray]:
        return {"length": arrays.numpy(pc.utf8_length(values))}

    def token_lists_in(self, sample: pa.Array) -> pa.Array:
        found = _tokenized(_first_bytes(sample, _IDF_BYTES // 4))
        return arrays.nest(_as_arrow(found.flat_values), found.row_lengths().numpy())

    def _bags(self, found: tf.RaggedTensor) -> dict[str, tf.RaggedTensor]:
        from beam_pipeline.parsing import words

        return {"_ngrams": words.word_grams(found, self.ngrams), "_chars": words.character_grams(found)}

    def fit(self, statistics: FieldStatistics) -> Fitted:
        usual = statistics.training.usual_length()
        fitted = self.fit_ids(statistics, min(_LONGEST, max(_SHORT, usual * 3 // 2)), self.length)
        fitted.tensors[MAIN] = fitted.tensors[MAIN].model_copy(update={"is_ordered": True})
        if self.encoding:
            fitted.tensors.update(self.encoded_tensors(_ENCODED))
        if self.ngrams == 1:
            return fitted
        import tensorflow as tf

        from beam_pipeline.parsing import words

        texts = arrays.numpy(_first_bytes(statistics.sample, _IDF_BYTES))
        found = words.tokenize(tf.constant(texts, tf.string))[:, : fitted.tensors[MAIN].shape[0]]
        for suffix, grams in self._bags(found).items():
            hashes, _ = words.hashed(grams, 1 << 30)
            distinct = len(np.unique(hashes.flat_values.numpy()))
            buckets = int(np.clip(1 << (4 * distinct).bit_length(), _FEWEST_BUCKETS, _MOST_BUCKETS))
            rows_with = np.bincount(hashes.flat_values.numpy() % buckets, minlength=buckets)
            fitted.constants[suffix] = (1 + np.log((1 + len(texts)) / (1 + np.minimum(rows_with, len(texts))))).tolist()
            width = int(np.clip(np.quantile(np.append(hashes.row_lengths().numpy(), 0), 0.995), 16, _WIDEST_BAG))
            fitted.tensors[suffix] = Tensor(
                role="bag", dtype="int64", shape=[width], ids=FIRST_ID + buckets, companion=suffix + _WEIGHTS
            )
            fitted.tensors[suffix + _WEIGHTS] = Tensor(role="weights", shape=[width])
        return fitted

    def transform(self, field: FittedField, graph: Graph) -> Outputs:
        import tensorflow as tf

        from beam_pipeline.parsing import spelling_ops, words

        texts, tensors = spelling_ops.spell(field.values), field.fitted.tensors
        if self.missing:
            texts = tf.where(tf.reduce_any(tf.equal(texts[:, None], spelling.spell_all(self.missing)), 1), "", texts)
        found = words.tokenize(texts)
        ids = self.hash_unknown(graph.ids([field.name], found.flat_values), found.flat_values, field.fitted)
        outputs = {MAIN: padded(found.with_flat_values(ids), tensors[MAIN].shape[0])}
        if self.encoding:
            outputs |= {_ENCODED: graph.encoded(field.name), RAW: texts}
        if self.ngrams > 1:
            for suffix, grams in self._bags(found[:, : tensors[MAIN].shape[0]]).items():
                buckets, weights = words.weighted(grams, tf.constant(np.float32(field.fitted.constants[suffix])))
                (width,) = tensors[suffix].shape
                outputs |= {suffix: padded(buckets + FIRST_ID, width), suffix + _WEIGHTS: padded(weights, width)}
        return outputs


def _first_bytes(sample: pa.Array, size: int) -> pa.Array:
    """Returns as many texts of a sample, which is in random order, as fit in a size."""
    texts = sample.drop_null()
    return texts[: np.searchsorted(arrays.unpack(texts)[1], size)]
