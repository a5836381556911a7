"""The one rule for spelling a value as a token, so that a value is the same token wherever it comes from.

    7, 7.0, Decimal("7.00"), "7.0"    7        "007", "1.10", "+1" and "0e83" stay as they are
    True, "TRUE", "true"              true
    " a "                             a        line breaks stay
    "u" and a combining diaeresis     ü        Unicode's form NFC

This is the rule on Arrow arrays. spelling_ops.py has it in TensorFlow's operations, from the same definitions.
"""

import decimal
import functools
import unicodedata
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.parsing import cells
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays
from recordmill_core.values import as_text

SPACES = " \t\u00a0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
# Patterns for the whole of a trimmed token, each with what the token becomes.
REWRITES = {
    r"-?0\.0+": "0",
    r"(-?[1-9][0-9]*)\.0+": r"\1",
    "[Tt][Rr][Uu][Ee]": "true",
    "[Ff][Aa][Ll][Ss][Ee]": "false",
}
HANGUL_CONSONANTS, HANGUL_VOWELS, HANGUL_FINALS = range(0x1100, 0x1113), range(0x1161, 0x1176), range(0x11A8, 0x11C3)
_FIRST_NON_ASCII, _FIRST_MARK_BYTE = 0x80, 0xCC


class Accents(NamedTuple):
    """Unicode's tables for composing accents, by code point. Hangul is composed by arithmetic instead."""

    combining_classes: dict[int, int]
    decompositions: dict[int, list[int]]
    pairs: dict[tuple[int, int], int]
    pattern: str
    """Matches a character without which a text is sure to be composed already."""


@functools.cache
def accents() -> Accents:
    """Returns what the graph needs of Unicode's tables to compose accents."""
    classes, decompositions, pairs = {}, {}, {}
    unsettled = {*HANGUL_VOWELS, *HANGUL_FINALS}
    for point in range(0xC0, 0x30000):
        character = chr(point)
        if combining_class := unicodedata.combining(character):
            classes[point] = combining_class
        if (parts := unicodedata.decomposition(character)) and not parts.startswith("<"):
            decompositions[point] = list(map(ord, unicodedata.normalize("NFD", character)))
            if unicodedata.is_normalized("NFC", character):
                base, mark = (int(part, 16) for part in parts.split())
                pairs[base, mark] = point
                unsettled.add(mark)
            else:
                unsettled.add(point)
    return Accents(classes, decompositions, pairs, f"[{''.join(map(chr, sorted(unsettled | classes.keys())))}]")


def tokens(raw: pa.Array, faults: Faults, missing: Collection[str] = ()) -> pa.Array:
    """Returns single values of any type as tokens, with nulls for blank text and the `missing` markers."""
    values = cells.single(raw, faults)
    text = cells.text(values, faults)
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        text = _as_python_writes(values, text)
    elif pa.types.is_timestamp(values.type) or pa.types.is_time(values.type):
        # How many digits follow the seconds depends on the type's unit alone. pandas holds a date as its midnight.
        text = pc.replace_substring_regex(text, r" 00:00:00(?:\.0+)?$|\.0+(Z|[-+]\d+)?$", r"\1")
    return cells.text(spell(text), faults, spell_all(missing))


def spell_all(texts: Iterable[str]) -> list[str]:
    """Spells what a spec lists: markers, a vocabulary or a lookup's keys."""
    texts = list(texts)
    return spell(pa.array(texts, pa.string())).to_pylist() if texts else []


def spell(text: pa.Array) -> pa.Array:
    """Applies the rule to text. Few tokens need it, and their bytes show which may, far faster than a pattern does."""
    data, offsets = arrays.unpack(text)
    if not len(data):
        return text
    lowest, highest, lengths = data.min(), data.max(), np.diff(offsets)
    if highest >= _FIRST_MARK_BYTE:
        text = cells.changed(text, arrays.mask(pc.match_substring_regex(text, accents().pattern)), _composed)
        data, offsets = arrays.unpack(text)
        lengths = np.diff(offsets)
    may_be_boolean = (lengths == len("true")) | (lengths == len("false"))
    if lowest > ord(".") and highest < _FIRST_NON_ASCII and not may_be_boolean.any():
        return text
    # As signed bytes, both spaces and whatever is not ASCII come before "!".
    first, last = (data.view(np.int8).take(ends, mode="clip") for ends in (offsets[:-1], offsets[1:] - 1))
    may_change = (first <= ord(" ")) | (last <= ord(" "))
    may_change |= may_be_boolean & (last | 32 == ord("e")) & ((first | 32 == ord("t")) | (first | 32 == ord("f")))
    if (data == ord(".")).any():
        may_change |= (last == ord("0")) & (first <= ord("9"))
    return cells.changed(text, may_change & (lengths > 0), _rewritten)


def _composed(text: pa.Array) -> pa.Array:
    return pc.utf8_normalize(text, "NFC")


def _rewritten(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim(text, SPACES)
    for pattern, rewrite in REWRITES.items():
        text = pc.replace_substring_regex(text, f"^{pattern}$", rewrite)
    return text


def _as_python_writes(numbers: pa.Array, text: pa.Array) -> pa.Array:
    """Arrow turns to exponents at other sizes than Python does, and it is Python that writes most files."""
    is_far = arrays.mask(pc.match_substring_regex(text, r"[eE]|^-?0\.0000"))
    if not is_far.any():
        return text
    encoded = numbers.filter(is_far).dictionary_encode()
    written = [
        f"{number:f}" if isinstance(number, decimal.Decimal) else as_text(number)
        for number in arrays.numpy(encoded.dictionary)
    ]
    return pc.replace_with_mask(text, pa.array(is_far), pa.array(written, pa.string()).take(encoded.indices))
