"""Cuts text into words and n-grams. The graph and the analysis both call these functions, so they cannot disagree."""

import tensorflow as tf

# Scripts that put no spaces between words. Each character is a token, and n-grams join them again.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_REWRITES = (
    (r"[\p{Cc}\p{Zl}\p{Zp}\x{a0}\x{1680}\x{2000}-\x{200b}\x{202f}\x{205f}\x{3000}\x{feff}]", " "),
    ("’", "'"),
    (rf"(?:[{_UNSPACED}]|[^\p{{L}}\p{{N}}\p{{M}}_' ]|\B'|'\B)\p{{M}}*", r" \0 "),
)
_CHARACTER_GRAMS = (2, 3, 4, 5)
_LONGEST_WORD = 40


def tokenize(texts: tf.Tensor) -> tf.RaggedTensor:
    """Returns each text's words and marks, in lower case. No token depends on anything beyond the next ASCII space."""
    texts = tf.strings.lower(texts, encoding="utf-8")
    for pattern, rewrite in _REWRITES:
        texts = tf.strings.regex_replace(texts, pattern, rewrite)
    return tf.strings.split(texts)


def word_grams(words: tf.RaggedTensor, longest: int) -> tf.RaggedTensor:
    """Returns each row's runs of one to `longest` words."""
    return tf.strings.ngrams(words, list(range(1, longest + 1)))


def character_grams(words: tf.RaggedTensor) -> tf.RaggedTensor:
    """Returns the runs of characters within each word, with a space marking each of its ends."""
    distinct, which = tf.unique(words.flat_values)
    marked = " " + tf.strings.substr(distinct, 0, _LONGEST_WORD, unit="UTF8_CHAR") + " "
    characters = tf.strings.unicode_split(marked, "UTF-8")
    grams = tf.strings.ngrams(characters, _CHARACTER_GRAMS, separator="")
    return words.with_flat_values(tf.gather(grams, which)).merge_dims(1, 2)


def hashed(grams: tf.RaggedTensor, buckets: int) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """Returns each row's distinct buckets, and how often each was hit."""
    keys = grams.value_rowids() * buckets + tf.strings.to_hash_bucket_fast(grams.flat_values, buckets)
    keys, _, counts = tf.unique_with_counts(keys)
    return tf.RaggedTensor.from_value_rowids(keys % buckets, keys // buckets, grams.nrows(), validate=False), counts


def weighted(grams: tf.RaggedTensor, idf: tf.Tensor) -> tuple[tf.RaggedTensor, tf.RaggedTensor]:
    """Returns each row's distinct buckets, and their TF-IDF weights, of unit length."""
    buckets, counts = hashed(grams, idf.shape[0])
    weights = (1 + tf.math.log(tf.cast(counts, tf.float32))) * tf.gather(idf, buckets.flat_values)
    rows = buckets.value_rowids()
    norms = tf.math.unsorted_segment_sum(tf.square(weights), rows, buckets.nrows())
    return buckets, buckets.with_flat_values(weights * tf.math.rsqrt(tf.gather(norms, rows)))
