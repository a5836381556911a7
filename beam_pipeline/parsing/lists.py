"""Lists of tokens that are written as text: between separators, or as a program prints them."""

import collections
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.parsing import cells, printed
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays, limits

Form = Literal["delimited", "python", "postgres", "spark", "r"]
SEPARATORS = "|;,"
BAR = "|"
# Spark's and Postgres's items need no quotes, so these would pass for them: dicts, structs, and lists cut short.
_NOT_BARE = r"""^\[+\s*(?:[bu]?['"]|\{|\w+\([\w'"]+[='"]|\(['"])|^\{'[^']*'\s*[:,}]|[\s,]\.\.\.[\s,]"""
_STARTS_AS_LIST = r"^(?:[\[{]|\(['\"]|(?:c|list|array)\()"
_IN_PARENTHESES = r"^\([^()]*,[^()]*\)$"
_R_RANGE = r"^(?P<first>\d{1,9}):(?P<last>\d{1,9})$"
_LONGEST_RANGE = 1000


class _Looks(NamedTuple):
    """Masks of what each cell can be read as."""

    literal: np.ndarray
    postgres: np.ndarray
    spark: np.ndarray
    broken: np.ndarray
    """It starts as a printed list does, but is none of those."""

    @classmethod
    def of(cls, text: pa.Array) -> "_Looks":
        if not any(cells.holds(text, bracket) for bracket in "[{("):
            return cls(*np.zeros((4, len(text)), bool))
        # Python prints a tuple of one with a comma, so `(1995)` is text.
        literal = cells.matches(text, printed.LITERAL) & ~cells.matches(text, r"^\([^,]+\)$")
        may_be_bare = ~cells.matches(text, _NOT_BARE)
        postgres, spark = (cells.matches(text, pattern) & may_be_bare for pattern in (printed.POSTGRES, printed.SPARK))
        return cls(literal, postgres, spark, cells.matches(text, _STARTS_AS_LIST) & ~(literal | postgres | spark))

    @property
    def whole(self) -> np.ndarray:
        return np.asarray(self.literal | self.postgres | self.spark)


def is_printed(text: pa.Array) -> np.ndarray:
    """Marks the texts that could be a list that a program printed."""
    return _Looks.of(text).whole


def form_of(text: pa.Array) -> Form | None:
    """Decides how a column's lists are written, from its distinct cells; None if it has none."""
    text = cells.trimmed(text).drop_null().unique()
    if not len(text):
        return None
    looks = _Looks.of(text)
    if (looks.literal & cells.matches(text, printed.R)).any():  # R prints a list of one as the item alone.
        return "r"
    if 2 * (looks.whole | (looks.broken & cells.matches(text, _NOT_BARE))).sum() <= len(text):
        return "delimited"
    # Lists of numbers fit every form, so they have no say.
    votes: dict[Form, int] = {"python": cells.matches(text, _NOT_BARE).sum()}
    votes |= {"postgres": (looks.postgres & ~looks.literal).sum(), "spark": (looks.spark & ~looks.literal).sum()}
    return max(votes, key=votes.__getitem__)


def separators_in(text: pa.Array, form: Form | None) -> list[str]:
    """Returns the usual separators that stand between the items of a column."""
    looks = _Looks.of(text)
    if form == "spark":
        return [mark for mark in reversed(SEPARATORS) if cells.holds(text.filter(looks.spark), mark)][:1]
    delimited = text.filter(~_is_surely_printed(text, looks) if form == "delimited" else ~looks.whole & ~looks.broken)
    return [mark for mark in SEPARATORS if form != "r" and cells.holds(delimited, mark)]


def spaces_part_tokens(text: pa.Array) -> bool | None:
    """Tells whether the words of cells with no other separator are tokens of their own; None where that is in doubt."""
    phrases = [tuple(cell.split()) for cell in text.drop_null().unique().to_pylist()]
    alone, several = {words[0] for words in phrases if len(words) == 1}, [words for words in phrases if len(words) > 1]
    if 2 * sum(all(word in alone or word.isdigit() for word in words) for words in several) > len(several):
        return True
    uses = collections.Counter(word for words in phrases for word in set(words))
    return None if 2 * sum(all(uses[word] > 1 for word in words) for words in several) > len(several) else False


class Writing(NamedTuple):
    """How a column's lists are written."""

    form: Form | None
    separator: str | None
    stated: frozenset[str]
    """Which of those two are beyond doubt. A cell that contradicts another is faulted."""


def split(text: pa.Array, writing: Writing, faults: Faults) -> pa.Array:
    """Returns each text's items."""
    form, looks = writing.form, _Looks.of(text)
    if form == "delimited":
        is_list = _lists_among_delimited(text, looks, writing, faults)
    else:
        is_list = looks.whole
        faults.add(looks.broken, "it is not a whole list of plain values; if brackets are text, set `form: delimited`")
        is_absent = cells.is_in(text, ["NA", "NULL", "null", "None", "nan"]) if form else False
        text = arrays.blank(text, looks.broken | is_absent)
    plain = arrays.blank(text, is_list)
    lists = _r_singles(plain, faults) if form == "r" else _delimited(plain, writing, faults)
    if not is_list.any():
        return lists
    text = _within_limit(text, faults)
    is_postgres = is_list & looks.postgres & (~looks.literal | (form == "postgres"))
    is_spark = is_list & looks.spark & (~looks.literal | (form == "spark"))
    readers = [
        (is_list & ~is_postgres & ~is_spark, printed.literal_items),
        (is_postgres, printed.postgres_items),
        (is_spark, lambda texts: printed.spark_items(texts, (form == "spark" and writing.separator) or ",")),
    ]
    for rows, read in readers:
        if rows.any():
            encoded = arrays.blank(text, ~rows).dictionary_encode()
            found = read(encoded.dictionary).take(encoded.indices)
            lists = found if rows.sum() == len(text) - text.null_count else pc.if_else(rows, found, lists)
    return lists


def without_nulls(items: pa.Array, lengths: np.ndarray) -> pa.Array:
    """Returns the items as lists of those lengths, less the null ones."""
    if items.null_count:
        items, lengths = items.drop_null(), arrays.run_sums(~arrays.nulls(items), lengths)
    return arrays.nest(items, lengths)


def _is_surely_printed(text: pa.Array, looks: _Looks) -> np.ndarray:
    return looks.literal & arrays.mask(pc.starts_with(text, "[")) if looks.literal.any() else looks.literal


def _lists_among_delimited(text: pa.Array, looks: _Looks, writing: Writing, faults: Faults) -> np.ndarray:
    """Marks the cells that are printed lists all the same. To cut one would leave its brackets on the tokens."""
    is_sure = _is_surely_printed(text, looks)
    if "form" in writing.stated:
        return is_sure
    reason = "it is in brackets, as a printed list is; set `form`"
    is_list = looks.whole & ~is_sure & arrays.mask(pc.match_substring(text, ",")) if looks.whole.any() else is_sure
    faults.add(is_list, reason, contradicts_sample=True, is_read=True)
    if writing.separator == "," and cells.holds(text, "("):
        faults.add(cells.matches(text, _IN_PARENTHESES) & ~looks.whole, reason, contradicts_sample=True)
    return np.asarray(is_sure | is_list)


def _delimited(text: pa.Array, writing: Writing, faults: Faults) -> pa.Array:
    for mark in () if "separator" in writing.stated else SEPARATORS:
        if mark != writing.separator and cells.holds(text, mark):
            # A comma or a semicolon may be part of a token. A bar, where nothing else separates, is not.
            is_read = not writing.separator and mark == BAR
            reason = f"{mark!r} may stand between its tokens; set `separator`"
            faults.add(arrays.mask(pc.match_substring(text, mark)), reason, contradicts_sample=True, is_read=is_read)
    items, lengths = arrays.unnest(pc.split_pattern(text, writing.separator or BAR))
    return arrays.nest(pc.utf8_trim_whitespace(items), lengths)


def _r_singles(text: pa.Array, faults: Faults) -> pa.Array:
    """Reads what R prints with no `c()`: one item, or a range of whole numbers such as `3:5`."""
    ends = pc.extract_regex(text, _R_RANGE)
    first, last = (arrays.numpy(end.cast(pa.int64()).fill_null(0)) for end in ends.flatten())
    is_long = np.abs(last - first) >= _LONGEST_RANGE
    faults.add(is_long, f"it is a range of over {_LONGEST_RANGE:,} numbers")
    lengths = np.where(is_long | arrays.nulls(text), 0, np.abs(last - first) + 1)
    rows = arrays.owners(lengths)
    numbers = pa.array(first[rows] + np.sign(last - first)[rows] * arrays.ranks(lengths)).cast(pa.string())
    singles = pc.replace_substring_regex(text, '^"(.*)"$', r"\1") if cells.holds(text, '"') else text
    return arrays.nest(pc.if_else(arrays.nulls(ends)[rows], singles.take(rows), numbers), lengths)


def _within_limit(text: pa.Array, faults: Faults) -> pa.Array:
    """Faults and blanks the lists that are too long, before they are cut."""
    if len(arrays.unpack(text)[0]) < limits.LIST_LENGTH:
        return text
    too_long = arrays.mask(pc.greater_equal(pc.count_substring(text, ","), limits.LIST_LENGTH))
    faults.add(too_long, limits.LIST_TOO_LONG)
    return arrays.blank(text, too_long)
