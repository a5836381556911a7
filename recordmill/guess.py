"""Guesses what one column of a sample holds. Each guess is tried with the kind's own reader, so the draft will run."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.kinds import FEATURES
from beam_pipeline.kinds.base import Hints, Kind
from beam_pipeline.kinds.image import Image
from beam_pipeline.kinds.measures import Counts
from beam_pipeline.parsing import cells, numerals, packed, units
from beam_pipeline.parsing.faults import Faults
from beam_pipeline.parsing.lists import SEPARATORS, form_of
from beam_pipeline.sources import whole_files
from recordmill.sampled import SampledTable, holds_file_bytes
from recordmill_core import arrays
from recordmill_core.errors import Error, listed
from recordmill_core.options import check

_MARKER = re.compile(
    r"[?*.\-–—_#]+|\\N|#[A-Z/0]+[!?]|Err:\d+|(?i:unknown|missing|n\.a\.|not available|nil|\(null\)|\(blank\))"
)
_SENTINELS = (-999, -9999, -99999)
_KEY_NAME = r"(?i:(^|[\W_])(id|uuid|guid|key)|(user|item|movie|product|customer)id)$|[a-z](I[Dd]|No)$"
_ID_NAME = re.compile(rf"{_KEY_NAME}|(?i:(^|[\W_])index)$")
_CODE_NAME = re.compile(rf"{_KEY_NAME}|(?i:(^|[\W_])(zip|zipcode|postcode|code))$")
_INDEX_NAME = re.compile(r"__index_level_\d+__|Unnamed: 0(\.\d+)?|level_0|\.\.\.1")
_MANY_NUMBERS = r"^[\[(]?\s*([-+]?\d*\.?\d+([eE][-+]?\d+)?\.?[\s,;]+){2,}[-+.\deE]+\s*[\])]?$"
FLAGS = r"^[\[({]?([01](\.0?)?[\s,;|]+){2,}[01](\.0?)?[\])}]?$"
_COMMAS_IN_FIGURES = r"^[^,\d]*\d{1,3}(,\d{3})+([^,\d][^,]*)?$|\d\.\d+, ?-?\d+\.\d"
_COMPACT_DATE = r"^(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d{6})?$"
_VERSION = r"^\d\.\d\d?\.\d\d?$"
_DATE = r"\d[-/. ]+\w+[-/., ]+\d|[A-Za-z]{3} \d+,? \d{4}"
_MEDIA = {
    "image": ("image", rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|BM....\0\0\0\0"),
    "audio": ("sound", rb"RIFF....WAVE|FORM....AIF|fLaC|OggS|ID3|\xff[\xfb\xf3\xe3]"),
}
_FEWEST_ROWS, MOST_CLASSES, _MOST_MARKERS = 20, 20, 3


@dataclass
class Guess:
    """What a column seems to be, and why."""

    options: dict[str, Any]
    why: str
    use: Literal["feature", "keep", "drop"] = "feature"
    values: pa.Array | None = field(default=None, repr=False)
    """The sample as the kind reads it."""


def _packing(blobs: pa.Array) -> str:
    if dtype := packed.tensor_dtype(blobs):
        return dtype
    data = b"".join(blobs.drop_null()[:50].to_pylist())
    with np.errstate(invalid="ignore"):
        for dtype in ("float32", "float64"):
            sizes = np.abs(np.frombuffer(data, dtype, len(data) // np.dtype(dtype).itemsize))
            if len(sizes) and (sizes < 1e9).all() and np.mean((sizes > 1e-12) | (sizes == 0)) > 0.99:
                return dtype
    return "uint8"


class Guesser:
    """Tries the kinds on one column's sample."""

    def __init__(self, name: str, table: SampledTable, hints: Hints) -> None:
        self._name, self._table, self._hints, faults = name, table, hints, Faults()
        single = cells.single(sample := table.columns[name], faults)
        self._is_list = bool(faults)
        self._sample = cells.plain(sample) if self._is_list else single
        self._text = pa.nulls(len(sample), pa.string()) if self._is_list else cells.text(single, faults)
        self._is_text = not faults
        self._counts = Counts.of(self._text)
        self._filled = len(self._text) - self._text.null_count
        self._is_empty = self._sample.null_count == len(self._sample) or (self._is_text and not self._filled)

    def feature(self) -> Guess:
        if self._is_empty:
            return Guess({"kind": "category"}, "empty in every sampled row", "drop")
        if self._name == "file" and self._table.is_of_files:
            return Guess({}, "the path of each row's file", "keep")
        if _INDEX_NAME.fullmatch(self._name):
            return Guess({"kind": "category"}, "the index of the frame that was saved", "drop")
        guess = next(self._guesses(), None) or Guess({"kind": "category"}, f"no kind reads {self._sample.type}", "drop")
        if self._is_text and len(self._counts.tokens) == 1 and self._filled == len(self._text):
            return Guess(guess.options, "the same in every sampled row", "drop")
        if guess.options["kind"] == "boolean" and self._share(r"^\d$") and not self._table.is_whole:
            return self._try("number", "0 or 1 in the sample, though it may be a count", **self._markers()) or guess
        return Guess({}, why, "keep") if (why := self._why_an_id(guess)) else guess

    @property
    def _has_unit(self) -> bool:
        return len(units.units_of(self._counts.tokens).drop_null()) > 0

    def _try(self, kind: str, why: str, **options: Any) -> Guess | None:
        return self._tried(FEATURES, {"kind": kind, **options}, why)

    def _tried(self, kinds: Mapping[str, type[Kind]], given: dict[str, Any], why: str) -> Guess | None:
        """Returns the guess if the kind reads nearly every cell."""
        try:
            kind = check(kinds[given["kind"]], given, self._name).infer_options(self._sample, self._hints)
        except Error:
            return None
        column = kind.reader.read(self._sample)
        faulty = np.logical_or.reduce([fault.rows for fault in column.faults]).mean() if column.faults else 0
        # A cell that a boolean cannot read is more likely a third value than a slip.
        tolerated = 0 if given["kind"] == "boolean" else 0.002
        is_read = faulty <= tolerated and column.values.null_count < len(self._sample)
        return Guess(given, why, values=column.values) if is_read else None

    def _guesses(self) -> Iterator[Guess]:
        tests: list[Callable[[], Guess | None]] = [self._media, self._floats]
        if self._is_text:
            tests += [
                self._boolean,
                self._compact_datetime,
                self._number,
                self._datetime,
                self._set,
                self._free_text,
                self._category,
            ]
        elif self._is_list:
            tests.append(lambda: self._try("set", "a list of any length"))
        return filter(None, (test() for test in tests))

    def _share(self, pattern: str) -> float:
        matches = arrays.mask(pc.match_substring_regex(self._counts.tokens, pattern))
        return float(self._counts.counts[matches].sum() / max(1, self._filled))

    def _markers(self) -> dict[str, list[str]]:
        odd = self._counts.tokens.filter(cells.matches(self._counts.tokens, r"^\D+$|^#|^Err:"))
        found = [token for token in odd[:1000].to_pylist() if _MARKER.fullmatch(token)]
        return {"missing": found} if found else {}

    def _markers_among_numbers(self) -> dict[str, list[str]]:
        """A few words among many numbers stand for gaps, whatever they say."""
        tokens, known = cells.trimmed(self._counts.tokens).drop_null(), self._markers().get("missing", [])
        words = tokens.filter(~cells.matches(tokens, r"\d") & ~cells.is_in(tokens, known))
        is_few = 0 < len(words) <= _MOST_MARKERS and len(tokens) > MOST_CLASSES and self._share(r"\d") > 0.8
        return {"missing": [*known, *words.to_pylist()]} if is_few else self._markers()

    def _media(self) -> Guess | None:
        few = self._sample.drop_null()[:20]
        are_paths = self._share(f"(?i){whole_files.NAMES}") > 0.9 and not self._share("://")
        if not (are_paths or holds_file_bytes(few.type) or arrays.is_bytes(few.type)):
            return None
        image = Image().infer_options(few, self._hints)
        heads = [data[:12] for data, _ in image.contents(few, itertools.repeat([image.folder or ""]), Faults()) if data]
        for kind, (noun, start) in _MEDIA.items():
            if 2 * sum(bool(re.match(start, head, re.DOTALL)) for head in heads) > len(heads):
                return Guess({"kind": kind}, f"paths of {noun} files" if are_paths else f"encoded {noun}s")
        return None

    def _floats(self) -> Guess | None:
        options, items = {}, self._sample
        while arrays.is_list(items.type):
            items = items.flatten()
        is_framed = self._is_list and arrays.is_list(self._sample.type.value_type)
        if arrays.is_bytes(items.type):
            cells.text(items, not_text := Faults())
            if not not_text and not cells.holds(items.cast(pa.large_binary()), "\0"):
                return None
            options["packed"], is_framed = _packing(items), self._is_list
        elif self._is_list:
            if not pa.types.is_floating(items.type) and not pa.types.is_integer(items.type):
                return None
        elif not self._are_many_numbers():
            return None
        how = f", as raw bytes that look like {options['packed']}" if options else ""
        if is_framed:
            return self._try("sequence", f"steps that each hold numbers{how}", **options)
        if (guess := self._try("vector", "", **options)) and guess.values is not None:
            size = pc.max(pc.list_value_length(guess.values)).as_py()
            return Guess({"kind": "vector", "size": size, **options}, f"{size:,} numbers in every row{how}")
        return self._try("sequence", f"lists of numbers that differ in length{how}", **options)

    def _are_many_numbers(self) -> bool:
        """Whole numbers are more likely the tokens of a set, unless they are flags, or as many as pixels."""
        if self._share(FLAGS) > 0.9 or (self._share(r"^(\d+ ){15}") == 1 and self._try("vector", "")):
            return True
        is_listed = form_of(self._text) not in (None, "delimited") or self._share(_MANY_NUMBERS) >= 0.5
        return is_listed and self._share(r"\d\.[\d\s,\]]") > 0

    def _boolean(self) -> Guess | None:
        guess = self._try("boolean", "yes or no", **self._markers()) if len(self._counts.tokens) <= 8 else None
        return guess if guess and guess.values is not None and len(guess.values.drop_null().unique()) == 2 else None

    def _number(self) -> Guess | None:
        if self._share(r"^0\d+$"):
            return self._try("category", "codes with leading zeros, which a number would lose")
        markers = self._markers_among_numbers()
        guess = self._try("number", "numbers", **markers)
        if not guess and len(currencies := units.units_of(self._counts.tokens).drop_null().unique()) > 1:
            return Guess(
                {"kind": "number"}, f"amounts in {listed(currencies.to_pylist())}; convert them to one", "drop"
            )
        if not guess and (doubtful := numerals.evidence(pc.utf8_trim(self._text, "$€£¥% "))[1]):
            mark = "," if self._hints.has_decimal_commas else "."
            why = f"numbers; check that {mark!r} is the decimal mark in {doubtful.popitem()[1]}"
            guess = self._try("number", why, decimal=mark, **markers)
            if guess and self._has_unit:  # Money seldom has three decimals, so this is too likely to be wrong.
                return dataclasses.replace(guess, use="drop")
        if not guess or guess.values is None:
            return None
        values = np.unique(arrays.numpy(guess.values.drop_null()))
        if _CODE_NAME.search(self._name) and not self._has_unit and (values == np.rint(values)).all():
            return self._try("category", "whole numbers that its name says are codes", **markers)
        if len(values) > 2 and values[0] in _SENTINELS and values[1] > values[0] / 2:
            guess.options["missing"] = [*markers.get("missing", ()), str(int(values[0]))]
        guess.why = f"numbers from {values[0]:.6g} to {values[-1]:.6g}" if guess.why == "numbers" else guess.why
        return guess

    def _compact_datetime(self) -> Guess | None:
        is_compact = self._share(_COMPACT_DATE) > 0.95 and not _CODE_NAME.search(self._name)
        return self._try("datetime", "dates or times", **self._markers()) if is_compact else None

    def _datetime(self) -> Guess | None:
        if pa.types.is_temporal(self._sample.type):
            return self._try("datetime", "dates or times")
        if self._share(_DATE) < 0.5 or self._share(".{45}") or self._share(_VERSION) == 1:
            return None
        if guess := self._try("datetime", "dates or times", **self._markers()):
            return guess
        doubts: dict[str, dict[str, Any]] = {
            "which century their years are in": {"first_year": 1950},
            "whether the day or the month is first": {"format": "day-first"},
            "their order and their century": {"format": "day-first", "first_year": 1950},
        }
        for doubt, options in doubts.items():
            if guess := self._try("datetime", f"dates, but say {doubt}", **options, **self._markers()):
                return dataclasses.replace(guess, use="drop")
        return None

    def _set(self) -> Guess | None:
        if form_of(self._text) != "delimited":
            dropped = Guess({"kind": "text"}, "printed lists of records; take a field out with a step", "drop")
            return self._try("set", "printed lists") or dropped
        for mark in SEPARATORS:
            is_in_figures = mark == "," and self._share(_COMMAS_IN_FIGURES) > 0.9 * self._share(",")
            if self._share(re.escape(mark)) > 0.05 and not is_in_figures:
                items = pc.utf8_trim_whitespace(pc.split_pattern(self._counts.tokens, mark).flatten())
                words = pc.mean(pc.count_substring(items, " ")).as_py() + 1
                if len(items.unique()) < 0.6 * len(items) and words < 3:
                    return self._try("set", f"tokens between {mark!r}", separator=mark)
        return None

    def _free_text(self) -> Guess | None:
        words = pc.mean(pc.count_substring(self._text, " ")).as_py() + 1
        is_unspaced = self._share(r"[\p{Han}\p{Hiragana}\p{Thai}]{6}") > 0.5
        is_varied = len(self._counts.tokens) > min(0.2 * self._filled, 1000)
        is_text = (words >= 2.5 or is_unspaced) and is_varied
        return self._try("text", f"free text of about {words:.0f} words") if is_text else None

    def _category(self) -> Guess | None:
        markers = [marker for marker in self._markers().get("missing", ()) if not marker.isalpha()]
        markers += [
            marker for marker in ("NA", "N/A", "n/a", "NULL", "null", "NaN") if pa.scalar(marker) in self._counts.tokens
        ]
        options = {"missing": markers} if markers else {}
        return self._try("category", f"{len(self._counts.tokens):,} distinct values", **options)

    def _why_an_id(self, guess: Guess) -> str:
        kind, distinct = guess.options["kind"], len(self._counts.tokens)
        if kind not in ("category", "number") or self._filled < _FEWEST_ROWS or guess.values is None:
            return ""
        is_whole = kind == "category" or self._share(r"^\d+$") == 1
        if is_whole and _ID_NAME.search(self._name) and distinct > 0.5 * self._filled:
            return "named like an id, and seldom repeated"
        if kind == "category":
            return "different in nearly every row" if distinct > 0.95 * self._filled else ""
        if not is_whole or len(numbers := arrays.numpy(guess.values)) != len(self._table.places):
            return ""
        is_in_step = np.mean(np.diff(numbers) == np.diff(self._table.places)) > 0.5 and 2 * distinct > len(numbers)
        is_shuffled = distinct == len(numbers) and np.ptp(numbers) < 1.5 * self._table.rows_read
        return "it counts the rows" if is_in_step or is_shuffled else ""
