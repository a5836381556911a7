"""Dates and times written as text. Only the order of day and month is ever in doubt, and the caller decides it."""

import contextlib
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recordmill_core import arrays

INSTANT = pa.timestamp("us", "UTC")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S %z")
_NAMED = ("%d {} %Y", "{} %d, %Y", "{} %d %Y", "%d-{}-%Y", "%d-{}-%y", "%a, %d {} %Y", "%A, {} %d, %Y")
_DATES = {
    None: (
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y.%m.%d",
        "%d.%m.%Y",
        "%d.%m.%y",
        *tuple(date.format(month) for date in _NAMED for month in ("%b", "%B")),
    ),
    "day-first": ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y"),
    "month-first": ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y"),
}
_SHAPES = {
    None: r"^\d{4}[-/.]\d|^\d\d?\.\d\d?\.\d\d|[A-Za-z]{3}.*\d\d",
    "day-first": r"^\d\d?[-/]\d\d?[-/]\d\d",
    "month-first": r"^\d\d?[-/]\d\d?[-/]\d\d",
}
_ISO = r"^\d{4}-?\d\d-?\d\d"
ORDERS = ("day-first", "month-first")
_OFFSET = r"\d:?\d\d(?:\.\d+)?\s?(?:Z|UTC|[-+]\d\d:?(?:\d\d)?)$"
_PROBES, _MOST_KNOWN = 32, 1000
_known_formats: dict[tuple[str, str | None], str] = {}


def localized(times: pa.Array, timezone: str) -> pa.Array:
    """Returns instants, reading times that have no zone as local to `timezone`."""
    if getattr(times.type, "tz", None) is None:
        times = times.cast(pa.timestamp("us"), safe=False)
        if timezone != "UTC":
            times = pc.assume_timezone(times, timezone, ambiguous="earliest", nonexistent="latest")
    return times.cast(INSTANT, safe=False)


def by_format(text: pa.Array, format: str, timezone: str) -> pa.Array:
    """Reads text with one strptime format, giving null where it does not fit."""
    texts = arrays.numpy(text)
    texts[(texts == "now") | (texts == "today")] = None  # pandas would read these from the clock.
    parsed = pd.to_datetime(texts, format=format, errors="coerce", utc=True, cache=False)
    instants = pa.array(parsed.to_numpy("datetime64[us]"), from_pandas=True).cast(INSTANT, safe=False)
    if timezone == "UTC" or "%z" in format.lower():
        return instants
    local = localized(instants.cast(pa.timestamp("us")), timezone)
    return pc.if_else(pc.match_substring_regex(text, _OFFSET), instants, local) if format == "ISO8601" else local


def parse(text: pa.Array, order: str | None, timezone: str) -> pa.Array:
    """Reads every spelling that leaves no doubt and, given an `order`, those such as 01/02/2024."""
    probes = text.drop_null()[:_PROBES]
    for kind in (pa.timestamp("us"), INSTANT):
        with contextlib.suppress(pa.ArrowInvalid):
            probes.cast(kind)  # A cast that fails is slow, so it is tried on a few first.
            return localized(text.cast(kind), timezone)
    encoded = text.dictionary_encode()
    distinct = encoded.dictionary
    # Most columns have one format, so the one that fits the first text goes first.
    first = _format_of(probes[0].as_py(), order)
    instants = by_format(distinct, first, timezone) if first else pa.nulls(len(distinct), INSTANT)
    for shape, formats in _families(order) if instants.null_count else ():
        instants = _fill(instants, distinct, shape, formats, timezone)
    return instants.take(encoded.indices)


def _families(order: str | None) -> list[tuple[str, list[str]]]:
    """Returns the formats to try, in groups that each have a pattern for the texts that they may fit."""
    written = [
        (_SHAPES[family], [date + time for date in _DATES[family] for time in _TIMES])
        for family in dict.fromkeys([order, None])
    ]
    return [(_ISO, ["ISO8601"]), *written]


def _format_of(text: str, order: str | None) -> str | None:
    """Returns a format that fits the text, or that fitted another with its digits and letters in the same places."""
    key = (re.sub(r"[a-zA-Z]+", lambda word: "a" * min(4, len(word[0])), re.sub(r"\d", "0", text)), order)
    if key not in _known_formats and not re.match(_ISO, text) and len(_known_formats) < _MOST_KNOWN:
        # ISO8601 is left out: as a format it also takes texts, such as 2024, that are no dates here.
        formats = (format for shape, formats in _families(order)[1:] if re.search(shape, text) for format in formats)
        if found := next(
            (format for format in formats if not by_format(pa.array([text]), format, "UTC").null_count), None
        ):
            _known_formats[key] = found
    return _known_formats.get(key)


def _fill(instants: pa.Array, text: pa.Array, shape: str, formats: Iterable[str], timezone: str) -> pa.Array:
    """Reads the texts of a shape that are still unread, with each format in turn."""
    unread = arrays.nulls(instants)
    unread[np.flatnonzero(unread)] = arrays.mask(pc.match_substring_regex(text.filter(unread), shape))
    formats = list(formats)
    # A format that fits some of the first texts probably fits most, so those go first.
    for probes in (_PROBES, None):
        for format in formats:
            if not unread.any():
                return instants
            left = text.filter(unread)
            if probes and by_format(left[:probes], format, timezone).null_count == len(left[:probes]):
                continue
            instants = pc.replace_with_mask(instants, pa.array(unread), by_format(left, format, timezone))
            unread &= arrays.nulls(instants)
    return instants
