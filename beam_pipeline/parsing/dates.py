"""Dates and times written as text. Only the order of day and month is ever in doubt, and the caller decides it."""

import contextlib
import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.parsing import cells
from recordmill_core import arrays

INSTANT = pa.timestamp("us", "UTC")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %H:%M:%S %z", " %H:%M:%S%z")
_NAMED = ("%d {} %Y", "{} %d, %Y", "{} %d %Y", "%d-{}-%Y", "%d-{}-%y", "%a, %d {} %Y", "%A, {} %d, %Y")
_SURE = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", *(date.format(month) for date in _NAMED for month in ("%b", "%B")))
_SURE_SHAPE = r"^\d{4}[-/.]\d|[A-Za-z]{3}.*\d\d"
ORDERS = ("day-first", "month-first")
# With no order given, dots mean that the day is first.
_ORDERED = {None: ("%d", "%m", "."), "day-first": ("%d", "%m", "/-. "), "month-first": ("%m", "%d", "/-. ")}
COMPACT = {
    f"%Y%m%d{time}": rf"^(?:19|20)\d\d[01]\d[0-3]\d{digits}$"
    for time, digits in {"%H%M%S": r"\d{6}", "%H%M": r"\d{4}", "%H": r"\d\d", "%H%M%S%f": r"\d{9}"}.items()
}
"""Formats that could pass for a count since 1970, with their patterns. The first is no ordinary date in any unit."""
SURE_COMPACT = next(iter(COMPACT))
_ISO = r"^\d{4}-?\d\d-?\d\d(?:\D|$)"
_OFFSET = r"\d:?\d\d(?:\.\d+)?\s?(?:Z|UTC|[-+]\d\d:?(?:\d\d)?)$"
_ARROW_READS = r"(?=.*%d)(?=.*%[Yy])(?:[^%]|%[YymdHMS])*"
_PROBES, _MOST_KNOWN = 32, 1000
_SURE_YEARS = range(2000, 2050)
_known_formats: dict[tuple[str, str | None], str] = {}


class Setting(NamedTuple):
    """What a date's text may leave unsaid."""

    timezone: str = "UTC"
    first_year: int | None = None
    """Where the century of two-digit years begins. Without it, those from 50 are not read."""


ANY_YEAR = Setting(first_year=1950)


def localized(times: pa.Array, timezone: str) -> pa.Array:
    """Returns instants, reading times that have no zone as local to `timezone`."""
    if getattr(times.type, "tz", None) is None:
        times = times.cast(pa.timestamp("us"), safe=False)
        if timezone != "UTC":
            times = pc.assume_timezone(times, timezone, ambiguous="earliest", nonexistent="latest")
    return times.cast(INSTANT, safe=False)


def by_format(text: pa.Array, format: str, setting: Setting) -> pa.Array:
    """Reads text with one strptime format, giving null where it does not fit."""
    times = _strptime(arrays.blank(text, ~cells.matches(text, COMPACT[format])) if format in COMPACT else text, format)
    if "%y" in format:
        times = _in_century(times, setting.first_year)
    instants = pa.array(times, from_pandas=True).cast(INSTANT, safe=False)
    if setting.timezone == "UTC" or "%z" in format.lower():
        return instants
    local = localized(instants.cast(pa.timestamp("us")), setting.timezone)
    return pc.if_else(pc.match_substring_regex(text, _OFFSET), instants, local) if format == "ISO8601" else local


def _strptime(text: pa.Array, format: str) -> np.ndarray:
    """Arrow is the faster, but takes 52 for a year, and 30 February for a day in March. So pandas has the last word."""
    times, is_left = np.full(len(text), np.datetime64("NaT", "us")), ~arrays.nulls(text)
    if re.fullmatch(_ARROW_READS, format):
        read = pc.strptime(text, format, "us", error_is_null=True)
        may_overflow = arrays.mask(pc.less_equal(pc.day(read), 3)) & cells.matches(text, "29|30|31")
        times = arrays.numpy(read).copy()
        is_left = (times < np.datetime64("1000")) | may_overflow | (cells.holds(text, "\0") & is_left)
    if not is_left.any():
        return times
    texts = arrays.numpy(text.filter(is_left))
    texts[(texts == "now") | (texts == "today")] = None  # pandas would read these from the clock.
    times[is_left] = pd.to_datetime(texts, format=format, errors="coerce", utc=True, cache=False).to_numpy("M8[us]")
    return times


def _in_century(times: np.ndarray, first_year: int | None) -> np.ndarray:
    months, years = times.astype("M8[M]"), times.astype("M8[Y]").astype(np.int64) + 1970
    first = first_year or _SURE_YEARS.start
    meant = first + (years - first) % 100
    moved_months = months + 12 * np.where(np.isnat(times), 0, meant - years)
    moved = moved_months + (times - months)
    exists = moved.astype("M8[M]") == moved_months  # 1900 had no 29 February.
    return np.where(exists & (bool(first_year) | (meant < _SURE_YEARS.stop)), moved, np.datetime64("NaT"))


def parse(text: pa.Array, order: str | None, setting: Setting) -> pa.Array:
    """Reads every spelling that leaves no doubt and, given an `order`, those such as 01/02/2024."""
    for zone in (" UTC", " GMT"):
        text = pc.replace_substring(text, zone, "Z") if cells.holds(text, zone[1]) else text
    probes = text.drop_null()[:_PROBES]
    for kind in (pa.timestamp("us"), INSTANT):
        with contextlib.suppress(pa.ArrowInvalid):
            probes.cast(kind)  # A cast that fails is slow, so it is tried on a few first.
            return localized(text.cast(kind), setting.timezone)
    encoded = text.dictionary_encode()
    distinct = encoded.dictionary
    # Most columns have one format, so the one that fits the first text goes first.
    first = _format_of(probes[0].as_py(), order)
    instants = by_format(distinct, first, setting) if first else pa.nulls(len(distinct), INSTANT)
    for shape, formats in _families(order) if instants.null_count else ():
        instants = _fill(instants, distinct, shape, formats, setting)
    return instants.take(encoded.indices)


def _families(order: str | None) -> list[tuple[str, list[str]]]:
    """Returns the formats to try, in groups that each have a pattern for the texts that they may fit."""
    first, second, marks = _ORDERED[order]
    ordered = [mark.join([first, second, year]) for mark in marks for year in ("%Y", "%y")]
    written = {rf"^\d\d?[{re.escape(marks)}]\d\d?[{re.escape(marks)}]\d\d": ordered, _SURE_SHAPE: _SURE}
    families = [(shape, [date + time for date in dates for time in _TIMES]) for shape, dates in written.items()]
    return [(_ISO, ["ISO8601"]), *families, (COMPACT[SURE_COMPACT], [SURE_COMPACT])]


def _format_of(text: str, order: str | None) -> str | None:
    """Returns a format that fits the text, or that fitted another with its digits and letters in the same places."""
    key = (re.sub(r"[a-zA-Z]+", lambda word: "a" * min(4, len(word[0])), re.sub(r"\d", "0", text)), order)
    if key not in _known_formats and not re.match(_ISO, text) and len(_known_formats) < _MOST_KNOWN:
        # ISO8601 is left out: as a format it also takes texts, such as 2024, that are no dates here.
        formats = (format for shape, formats in _families(order)[1:] if re.search(shape, text) for format in formats)
        if found := next(
            (format for format in formats if not by_format(pa.array([text]), format, ANY_YEAR).null_count), None
        ):
            _known_formats[key] = found
    return _known_formats.get(key)


def _fill(instants: pa.Array, text: pa.Array, shape: str, formats: Iterable[str], setting: Setting) -> pa.Array:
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
            if probes and by_format(left[:probes], format, setting).null_count == len(left[:probes]):
                continue
            instants = pc.replace_with_mask(instants, pa.array(unread), by_format(left, format, setting))
            unread &= arrays.nulls(instants)
    return instants
