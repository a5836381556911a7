r"""Lists as programs print them, cut into items with no Python for each row.

    literal     ["a", "b"]   ('a',)   {'a', 'b'}   ['a' 'b']   array([1., 2.])   [np.str_('a')]   c("a", "b")
    Postgres    {wifi,"hot tub"}
    Spark       [wifi, hot tub]   WrappedArray(wifi, hot tub)

JSON, Python, NumPy and R write literals, in which all text is quoted. The patterns match a whole cell.
"""

import ast
import contextlib
import functools
import json
import warnings
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.parsing import cells
from recordmill_core import arrays

_SPARK_LISTS = "WrappedArray|ArraySeq|ArrayBuffer|List"
_SCALARS = r"(?:np|numpy)\.(?:float|u?int|str_|bytes_|bool|datetime)\d*|Decimal"
_R_EMPTY = "character|numeric|integer|logical"
_CALLS = rf"(?:np\.)?array|tensor|list|set|frozenset|c|DenseVector|{_SPARK_LISTS}|{_SCALARS}|{_R_EMPTY}"
_ARGUMENTS = r"\],\s*(?:shape=\([\d, ]*\),?\s*)?dtype=[^()]*\)"
_DOUBLE_QUOTED, _SINGLE_QUOTED = r'"(?:[^"\\]|\\(?s:.))*"', r"'(?:[^'\\]|\\(?s:.))*'"
_QUOTED_BY = {'"': _DOUBLE_QUOTED, "'": _SINGLE_QUOTED}
_NULLS = ("None", "null", "NULL", "nan", "NaN", "np.nan", "NA", "<NA>")
_WORDS = rf"{'|'.join(_NULLS)}|(?i:true|false)|np\.(?:True|False)_|-?inf"
_ITEM = rf"(?:[bu]?(?:{_DOUBLE_QUOTED}|{_SINGLE_QUOTED})|[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?L?|{_WORDS})"
_OPEN, _CLOSE = rf"(?:[\[({{]|(?:{_CALLS})\()", rf"(?:[\])}}]|{_ARGUMENTS})"
_GAP = rf"(?:[\s,]|{_OPEN}|{_CLOSE})"
LITERAL = rf"^{_OPEN}{_GAP}*(?:{_ITEM}(?:{_GAP}+{_ITEM})*{_GAP}*)?{_CLOSE}$"
_POSTGRES_ITEM = rf'[\s{{]*(?:{_DOUBLE_QUOTED}|[^{{}},"]*)[\s}}]*'
POSTGRES = rf"^\{{{_POSTGRES_ITEM}(?:,{_POSTGRES_ITEM})*\}}$"
SPARK = rf"^(?:\[(?:[^\[\]]|\[[^\[\]]*\])*\]|(?:{_SPARK_LISTS})\(.*\))$"
R = rf"^(?:c\(.*|list\(c\(.*|(?:{_R_EMPTY})\(0)\)$"
SPARSE = r"^(?:\(\d+,\s*\[[\d,\s]*\],\s*\[|SparseVector\(|\{[^{}]*\}/\d+$)"
_NESTED = r"^(?:\w+\()?[\[({]\s*(?:\w+\()?[\[({]|^(?:list\(c|\w+\([A-Z]\w+)\("
_MARK = 0xFF  # No UTF-8 text holds this byte.
_OPENERS, _CLOSERS, _SPACES = b"[({", b"])}", b" \t\r\n"
_NUMBER_GAPS = _OPENERS + _CLOSERS + _SPACES + b",;|'\""


class _Pieces(NamedTuple):
    """What lies between the gaps of some cells."""

    text: pa.Array
    starts: np.ndarray
    ends: np.ndarray
    is_quoted: np.ndarray
    data: np.ndarray
    """The cells' bytes, which `starts` and `ends` point into."""
    offsets: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        """How many each cell has."""
        return np.diff(np.searchsorted(self.starts, self.offsets))

    def only(self, kept: np.ndarray) -> "_Pieces":
        return self._replace(
            text=self.text.filter(kept), starts=self.starts[kept], ends=self.ends[kept], is_quoted=self.is_quoted[kept]
        )


@functools.cache
def _flags(characters: bytes) -> bytes:
    return bytes(byte in characters for byte in range(256))


def _among(data: np.ndarray, characters: bytes) -> np.ndarray:
    return np.frombuffer(data.tobytes().translate(_flags(characters)), bool)


def _pieces(text: pa.Array, gaps: bytes, quotes: str = "") -> _Pieces:
    """Cuts at runs of `gaps`, except between `quotes`, which are left out."""
    held = [quote for quote in quotes if cells.holds(text, quote)]
    mark, padding = ord(held[0]) if held else _MARK, 0
    if len(held) > 1 or (held and cells.holds(text, "\\")):
        # Not every quote opens or closes, so those that do get a mark beside them.
        pattern, mark, padding = "|".join(map(_QUOTED_BY.__getitem__, held)), _MARK, 1
        text = pc.replace_substring_regex(text.cast(pa.large_binary()), pattern, b"\xff\\0\xff")
    data, offsets = arrays.unpack(text)
    is_kept = ~_among(data, gaps + bytes([mark]))
    if held:
        is_kept |= np.logical_xor.accumulate(data == mark)
    is_joined = np.zeros(len(data) + 1, bool)
    is_joined[1:-1] = is_kept[1:] & is_kept[:-1]
    is_joined[offsets] = False
    starts, ends = np.flatnonzero(is_kept & ~is_joined[:-1]), np.flatnonzero(is_kept & ~is_joined[1:]) + 1
    is_quoted = np.zeros(len(starts), bool)
    if held:
        is_quoted = (data.take(ends, mode="clip") == mark) & (ends < len(data))
        inner_starts = np.flatnonzero(data == mark)[::2] + 1 + padding
        dropped = inner_starts - starts[is_quoted]
        is_kept[np.repeat(starts[is_quoted], dropped) + arrays.ranks(dropped)] = False
        starts[is_quoted], ends[is_quoted] = inner_starts, ends[is_quoted] - padding
        is_kept[ends[is_quoted]] = False
    items = arrays.pack(data[is_kept], arrays.offsets_of(ends - starts).astype(np.int32)).view(pa.string())
    return _Pieces(items, starts, ends, is_quoted, data, offsets)


def _calls(pieces: _Pieces, names: str) -> np.ndarray:
    """Marks the pieces that are one of the names, before a parenthesis."""
    marked = (pieces.data.take(pieces.ends, mode="clip") == ord("(")) & ~np.isin(
        pieces.ends, pieces.offsets, kind="table"
    )
    encoded = pieces.text.filter(marked).dictionary_encode()
    marked[marked.nonzero()] = cells.matches(encoded.dictionary, f"^(?:{names})$")[arrays.numpy(encoded.indices)]
    return np.asarray(marked)


def _arguments_of(pieces: _Pieces, names: str) -> np.ndarray:
    """Marks the piece that follows each such call in its cell."""
    return np.asarray(np.roll(_calls(pieces, names), 1) & (arrays.ranks(pieces.lengths) > 0))


def _literal_pieces(text: pa.Array, gaps: bytes, quotes: str = "") -> tuple[_Pieces, np.ndarray]:
    """Returns the items alone, and marks those in a call of their own, such as `np.float64(1.5)`."""
    if cells.holds(text, "="):
        text = pc.replace_substring_regex(text, _ARGUMENTS, "])")
    pieces = _pieces(text, gaps, quotes)
    if not cells.holds(text, "("):
        return pieces, np.zeros(len(pieces.text), bool)
    is_item = ~_calls(pieces, _CALLS) & ~_arguments_of(pieces, _R_EMPTY)
    return pieces.only(is_item), _arguments_of(pieces, _SCALARS)[is_item]


def literal_items(text: pa.Array) -> pa.Array:
    """Takes cells that match LITERAL. Returns a list of texts for each, with nested lists joined."""
    pieces, _ = _literal_pieces(text, _OPENERS + _CLOSERS + _SPACES + b",", "'\"")
    items, is_bare = pieces.text, ~pieces.is_quoted
    if cells.holds(items, "\\"):
        items = cells.changed(items, arrays.mask(pc.match_substring(items, "\\")), _unescaped)
    return arrays.nest(cells.changed(items, is_bare, _bare_values), pieces.lengths)


def _bare_values(words: pa.Array) -> pa.Array:
    words = arrays.blank(words, cells.is_in(words, _NULLS))
    return pc.replace_substring_regex(words, r"^(-?\d+)(?:L|\.0*)$|^(-?\d+\.\d*[1-9])0+$|^np\.(\w+)_$", r"\1\2\3")


def _unescaped(texts: pa.Array) -> pa.Array:
    return pa.array(map(_unescape, texts.to_pylist()), pa.string())


def _unescape(text: str) -> str:
    for read, quote in ((json.loads, '"'), (ast.literal_eval, "'"), (ast.literal_eval, '"')):
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(ValueError, SyntaxError):
            return str(read(quote + text + quote).encode().decode())
    return text


def postgres_items(text: pa.Array) -> pa.Array:
    """Takes cells that match POSTGRES, and does as `literal_items` does."""
    pieces = _pieces(text, b"{},", '"')
    items = arrays.blank(pieces.text, ~pieces.is_quoted & cells.is_in(pieces.text, ["NULL"]))
    if cells.holds(items, "\\"):
        items = pc.replace_substring_regex(items, r"\\((?s:.))", r"\1")
    return arrays.nest(items, pieces.lengths)


def spark_items(text: pa.Array, separator: str) -> pa.Array:
    """Takes cells that match SPARK, and does as `literal_items` does."""
    inner = pc.utf8_slice_codeunits(text, 1, -1)
    inner = cells.changed(
        pc.if_else(pc.starts_with(text, "["), inner, text),
        ~arrays.mask(pc.starts_with(text, "[")),
        lambda calls: pc.replace_substring_regex(calls, r"^\w+\(|\)$", ""),
    )
    inner = cells.changed(
        inner,
        arrays.mask(pc.starts_with(inner, "[")) & arrays.mask(pc.ends_with(inner, "]")),
        lambda nested: pc.replace_substring_regex(nested, r"[\[\]]", ""),
    )
    items, lengths = arrays.unnest(pc.split_pattern(inner, separator))
    items = pc.utf8_trim_whitespace(items)
    return arrays.nest(arrays.blank(items, cells.is_in(items, ["null", "NULL"])), lengths)


def number_items(text: pa.Array) -> pa.Array:
    """Returns the items of cells that should hold numbers. No number holds a bracket, so one rule reads every form."""
    pieces, _ = _literal_pieces(text, _NUMBER_GAPS)
    items = pc.replace_substring_regex(pieces.text, "L$", "") if cells.holds(pieces.text, "L") else pieces.text
    return arrays.nest(items, pieces.lengths)


def inner_lengths(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Returns how many innermost lists of numbers each cell has, if it is nested at all, and the length of each."""
    pieces, is_wrapped = _literal_pieces(arrays.blank(text, ~cells.matches(text, _NESTED)), _NUMBER_GAPS)
    closers = np.flatnonzero(_among(pieces.data, _CLOSERS))
    is_last = np.diff(np.searchsorted(closers, np.append(pieces.starts, len(pieces.data)))) > is_wrapped
    is_last[arrays.offsets_of(lengths := pieces.lengths)[1:][lengths > 0] - 1] = True
    return arrays.run_sums(is_last, lengths), np.diff(np.flatnonzero(is_last), prepend=-1)


def is_unbalanced(text: pa.Array) -> np.ndarray:
    """Marks the cells, which hold no quoted text, that open more brackets than they close, or fewer."""
    data, offsets = arrays.unpack(text)
    opened, closed = (np.searchsorted(np.flatnonzero(_among(data, ends)), offsets) for ends in (_OPENERS, _CLOSERS))
    return np.asarray(np.diff(opened - closed) != 0)
