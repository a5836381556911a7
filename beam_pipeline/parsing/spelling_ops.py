"""The rule of spelling.py in TensorFlow's core operations, for the values that reach the graph by serving."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from beam_pipeline.parsing.spelling import HANGUL_CONSONANTS, HANGUL_FINALS, HANGUL_VOWELS, REWRITES, SPACES, accents

_CODE_POINTS = 0x110000
_LONGEST_DECOMPOSITION = 4
_NO_POINT = -1
_FINAL_FORMS = len(HANGUL_FINALS) + 1  # A syllable may also have no final consonant.
_SYLLABLES = range(0xAC00, 0xAC00 + len(HANGUL_CONSONANTS) * len(HANGUL_VOWELS) * _FINAL_FORMS)


def may_change(tokens: tf.Tensor) -> tf.Tensor:
    """Marks the tokens that `spell` may change."""
    patterns = [f"[{SPACES}].*", f".*[{SPACES}]", f".*{accents().pattern}.*", *REWRITES]
    return tf.strings.regex_full_match(tokens, f"(?s:{'|'.join(patterns)})")


@tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
def spell(tokens: tf.Tensor) -> tf.Tensor:
    """Returns the tokens as training spelled them. A graph holds this function once, however many columns call it."""
    places = tf.where(may_change(tokens))

    def respelled() -> tf.Tensor:
        changed = _composed(tf.gather_nd(tokens, places))
        changed = tf.strings.regex_replace(changed, f"^[{SPACES}]+|[{SPACES}]+$", "")
        for pattern, rewrite in REWRITES.items():
            changed = tf.strings.regex_replace(changed, f"^{pattern}$", rewrite)
        return tf.tensor_scatter_nd_update(tokens, places, changed)

    return tf.cond(tf.size(places) > 0, respelled, lambda: tokens)


def _composed(texts: tf.Tensor) -> tf.Tensor:
    """Returns Unicode's form NFC, behind a space that keeps each text's first marks off the text before it.

    "ê" and a dot below is taken apart (e, circumflex, dot), put in order (e, dot, circumflex), and joined a pair at a
    time (ẹ, circumflex; then ệ).
    """
    points, rows = _decomposed(tf.strings.unicode_decode(" " + texts, "UTF-8"))
    classes = _mapped(accents().combining_classes, points)
    order = tf.argsort(tf.cumsum(tf.cast(tf.equal(classes, 0), tf.int64)) * 256 + classes, stable=True)
    points, rows = tf.while_loop(
        lambda *_: True,
        _join_one_pair_each,
        (tf.gather(points, order), rows),
        maximum_iterations=_LONGEST_DECOMPOSITION - 1,
    )
    by_row = tf.RaggedTensor.from_value_rowids(tf.cast(points, tf.int32), rows, validate=False)
    return tf.strings.unicode_encode(by_row, "UTF-8")


def _decomposed(texts: tf.RaggedTensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the code points of the texts with every accent apart, and the row of each."""
    points, decompositions = tf.cast(texts.values, tf.int64), accents().decompositions
    table = np.full((1 + len(decompositions), _LONGEST_DECOMPOSITION), _NO_POINT)
    for entry, parts in enumerate(decompositions.values(), 1):
        table[entry, : len(parts)] = parts
    entries = _mapped({point: entry for entry, point in enumerate(decompositions, 1)}, points)
    unchanged = tf.pad(points[:, None], [[0, 0], [0, _LONGEST_DECOMPOSITION - 1]], constant_values=_NO_POINT)
    padded = tf.where(entries[:, None] > 0, tf.gather(table, entries), unchanged)
    places = tf.where(padded > _NO_POINT)
    return tf.gather_nd(padded, places), tf.gather(texts.value_rowids(), places[:, 0])


def _join_one_pair_each(points: tf.Tensor, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Joins each base character with the first character after it that makes a pair with it."""
    classes, count = _mapped(accents().combining_classes, points), tf.size(points, tf.int64)
    is_base, places = tf.equal(classes, 0), tf.range(count)
    bases_before = tf.cumsum(tf.cast(is_base, tf.int64), exclusive=True)
    bases = tf.gather(tf.where(is_base)[:, 0], tf.maximum(bases_before - 1, 0))
    joined = _pairs(tf.gather(points, bases), points)
    # A mark is kept from its base by one of its own class that stands between them.
    before = tf.roll(classes, 1, 0)
    can_join = (joined > 0) & (tf.equal(before, 0) | (before < classes))
    firsts = tf.math.unsorted_segment_min(tf.where(can_join, places, count), bases, count)
    is_joined = tf.equal(places, tf.gather(firsts, bases))
    chosen, left = tf.where(is_joined), tf.where(~is_joined)
    points = tf.tensor_scatter_nd_update(points, tf.gather(bases, chosen), tf.gather_nd(joined, chosen))
    return tf.gather_nd(points, left), tf.gather_nd(rows, left)


def _pairs(bases: tf.Tensor, marks: tf.Tensor) -> tf.Tensor:
    """Returns the character that each base and mark make together, or 0."""
    table = {base * _CODE_POINTS + mark: point for (base, mark), point in accents().pairs.items()}
    joined = _mapped(table, bases * _CODE_POINTS + marks)
    syllable = (bases - HANGUL_CONSONANTS.start) * len(HANGUL_VOWELS) + marks - HANGUL_VOWELS.start
    takes_vowel = _is_in(bases, HANGUL_CONSONANTS) & _is_in(marks, HANGUL_VOWELS)
    joined = tf.where(takes_vowel, _SYLLABLES.start + syllable * _FINAL_FORMS, joined)
    is_open = _is_in(bases, _SYLLABLES) & tf.equal((bases - _SYLLABLES.start) % _FINAL_FORMS, 0)
    return tf.where(is_open & _is_in(marks, HANGUL_FINALS), bases + (marks - HANGUL_FINALS.start + 1), joined)


def _is_in(points: tf.Tensor, span: range) -> tf.Tensor:
    return (points >= span.start) & (points < span.stop)


def _mapped(table: Mapping[int, int], keys: tf.Tensor) -> tf.Tensor:
    """Returns each key's value, or 0 for a key that the table lacks."""
    known, values = (tf.constant(column) for column in np.array(sorted(table.items())).T)
    places = tf.minimum(tf.searchsorted(known, keys), len(table) - 1)
    return tf.where(tf.equal(tf.gather(known, places), keys), tf.gather(values, places), np.int64(0))
