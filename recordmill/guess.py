"""Guesses what one column of a sample holds. Each guess is tried with the kind's own reader, so the draft will run."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.kinds import FEATURES
from beam_pipeline.kinds.base import Hints
from beam_pipeline.kinds.image import Image
from beam_pipeline.kinds.measures import Counts
from beam_pipeline.parsing import cells, numerals
from beam_pipeline.parsing.faults import Faults
from beam_pipeline.parsing.lists import SEPARATORS, form_of
from recordmill_core import arrays
from recordmill_core.errors import Error

_MARKER = re.compile(r"[?*.\-–—_#]+|(?i:unknown|missing|n\.a\.|not available|nil|#value!|#div/0!)")
_SENTINELS = (-999, -9999, -99999)
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|key|index))$|[a-z]I[Dd]$|^Unnamed: \d+$")
_CODE_NAME = re.compile(r"(?i:(^|[\W_])(zip|zipcode|postcode|code))$")
_MANY_NUMBERS = r"^[\[(]?\s*([-+]?\d*\.?\d+([eE][-+]?\d+)?\.?[\s,;]+){2,}[-+.\deE]+\s*[\])]?$"
_DATE = r"\d[-/. ]+\w+[-/., ]+\d|[A-Za-z]{3} \d+,? \d{4}"
_IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"RIFF")
_FEWEST_ROWS, _CLASSES = 20, 20


@dataclass
class Guess:
    """What a column seems to be, and why."""

    options: dict[str, Any]
    why: str
    use: Literal["feature", "keep", "drop"] = "feature"
    values: pa.Array | None = field(default=None, repr=False)
    """The sample as the kind reads it."""


class Guesser:
    """Tries the kinds on one column's sample."""

    def __init__(self, name: str, sample: pa.Array, hints: Hints) -> None:
        self._name, self._hints, faults = name, hints, Faults()
        single = cells.single(sample, faults)
        self._is_list = bool(faults)
        self._sample = cells.plain(sample) if self._is_list else single
        self._text = pa.nulls(len(sample), pa.string()) if self._is_list else cells.text(single, faults)
        self._is_text = not faults
        self._counts = Counts.of(self._text)
        self._filled = len(self._text) - self._text.null_count

    def feature(self) -> Guess:
        if self._sample.null_count == len(self._sample) or (self._is_text and not self._filled):
            return Guess({"kind": "category"}, "empty in every sampled row", "drop")
        guess = next(self._guesses(), None) or Guess({"kind": "category"}, f"no kind reads {self._sample.type}", "drop")
        if self._is_text and len(self._counts.tokens) == 1 and self._filled == len(self._text):
            return Guess(guess.options, "the same in every sampled row", "drop")
        return Guess({}, why, "keep") if (why := self._why_an_id(guess)) else guess

    def label(self) -> Guess:
        guess = next(
            (guess for guess in self._guesses() if guess.options["kind"] in ("boolean", "number", "set")), None
        )
        if guess and guess.options["kind"] == "number" and guess.values is not None:
            distinct = np.unique(arrays.numpy(guess.values.drop_null()))
            if (
                len(distinct) <= _CLASSES
                and (distinct == np.rint(distinct)).all()
                and len(self._text) > 2 * len(distinct)
            ):
                why = f"{len(distinct)} whole numbers, taken as classes; write `number` if they are amounts"
                return Guess(guess.options | {"kind": "category"}, why, values=self._text)
        if guess := guess or (self._try("set", "a list of any length") if self._is_list else self._category()):
            return guess
        raise Error(f"--label {self._name}: a label must be a category, a set, a boolean or a number.")

    def _try(self, kind: str, why: str, **options: Any) -> Guess | None:
        """Returns the guess if the kind reads nearly every cell."""
        given = {"kind": kind, **options}
        try:
            column = (
                FEATURES[kind].model_validate(given).infer_options(self._sample, self._hints).reader.read(self._sample)
            )
        except Error:
            return None
        faulty = np.logical_or.reduce([fault.rows for fault in column.faults]).mean() if column.faults else 0
        is_read = faulty <= 0.002 and column.values.null_count < len(self._sample)
        return Guess(given, why, values=column.values) if is_read else None

    def _guesses(self) -> Iterator[Guess]:
        tests: list[Callable[[], Guess | None]] = [self._image, self._floats]
        if self._is_text:
            tests += [self._boolean, self._number, self._datetime, self._set, self._free_text, self._category]
        elif self._is_list:
            tests.append(lambda: self._try("set", "a list of any length"))
        return filter(None, (test() for test in tests))

    def _share(self, pattern: str) -> float:
        matches = arrays.mask(pc.match_substring_regex(self._counts.tokens, pattern))
        return float(self._counts.counts[matches].sum() / max(1, self._filled))

    def _markers(self) -> dict[str, list[str]]:
        odd = self._counts.tokens.filter(pc.match_substring_regex(self._counts.tokens, r"^\D+$"))
        found = [token for token in odd[:1000].to_pylist() if _MARKER.fullmatch(token)]
        return {"missing": found} if found else {}

    def _image(self) -> Guess | None:
        values = pc.struct_field(self._sample, "bytes") if holds_image_bytes(self._sample.type) else (self._sample)
        if arrays.is_bytes(values.type) and all(
            blob.startswith(_IMAGE_STARTS) for blob in values.drop_null()[:20].to_pylist()
        ):
            return Guess({"kind": "image"}, "encoded images")
        if self._share(r"(?i)\.(jpe?g|png|gif|bmp|webp)$") > 0.9 and not self._share("://"):
            few = self._text.drop_null()[:20]
            if Image().infer_options(few, self._hints).finds(few):
                return Guess({"kind": "image"}, "paths of image files")
        return None

    def _floats(self) -> Guess | None:
        options = {}
        if self._is_list:
            items = self._sample
            while arrays.is_list(items.type):
                items = items.flatten()
            if not pa.types.is_floating(items.type) and not pa.types.is_integer(items.type):
                return None
        elif arrays.is_bytes(self._sample.type) and not self._is_text:
            options["packed"] = self._packing()
        elif self._share(_MANY_NUMBERS) < 0.5 or not self._share(r"\d\.\d"):
            return None
        packed = f", as raw bytes that look like {options['packed']}" if options else ""
        if (guess := self._try("vector", "", **options)) and guess.values is not None:
            size = pc.max(pc.list_value_length(guess.values)).as_py()
            return Guess({"kind": "vector", "size": size, **options}, f"{size:,} numbers in every row{packed}")
        return self._try("sequence", f"lists of numbers that differ in length{packed}", **options)

    def _packing(self) -> str:
        data = b"".join(self._sample.drop_null()[:50].to_pylist())
        with np.errstate(invalid="ignore"):
            for dtype in ("float32", "float64"):
                sizes = np.abs(np.frombuffer(data, dtype, len(data) // np.dtype(dtype).itemsize))
                if len(sizes) and (sizes < 1e9).all() and np.mean((sizes > 1e-12) | (sizes == 0)) > 0.99:
                    return dtype
        return "uint8"

    def _boolean(self) -> Guess | None:
        guess = self._try("boolean", "yes or no", **self._markers()) if len(self._counts.tokens) <= 8 else None
        return guess if guess and guess.values is not None and len(guess.values.drop_null().unique()) == 2 else None

    def _number(self) -> Guess | None:
        if self._share(r"^0\d+$"):
            return self._try("category", "codes with leading zeros, which a number would lose")
        markers = self._markers()
        guess = self._try("number", "numbers", **markers)
        if not guess and (doubtful := numerals.evidence(self._text)[1]):
            mark = "," if self._hints.has_decimal_commas else "."
            why = f"numbers; check that {mark!r} is the decimal mark in {doubtful.popitem()[1]}"
            guess = self._try("number", why, decimal=mark, **markers)
        if not guess or guess.values is None:
            return None
        values = np.unique(arrays.numpy(guess.values.drop_null()))
        if _CODE_NAME.search(self._name) and (values == np.rint(values)).all():
            return self._try("category", "whole numbers that its name says are codes", **markers)
        if len(values) > 2 and values[0] in _SENTINELS and values[1] > values[0] / 2:
            guess.options["missing"] = [*markers.get("missing", ()), str(int(values[0]))]
        guess.why = f"numbers from {values[0]:.6g} to {values[-1]:.6g}" if guess.why == "numbers" else guess.why
        return guess

    def _datetime(self) -> Guess | None:
        if pa.types.is_temporal(self._sample.type):
            return self._try("datetime", "dates or times")
        if self._share(_DATE) < 0.5 or self._share(".{45}"):
            return None
        if guess := self._try("datetime", "dates or times", **self._markers()):
            return guess
        if guess := self._try("datetime", "dates, but say whether the day or the month is first", format="day-first"):
            guess.use = "drop"
        return guess

    def _set(self) -> Guess | None:
        if form_of(self._text) != "delimited":
            return self._try("set", "printed lists")
        for mark in SEPARATORS:
            if self._share(re.escape(mark)) > 0.05:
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
        is_counting = is_whole and np.mean(np.diff(arrays.numpy(guess.values.drop_null())) == 1) > 0.95
        return "it counts the rows" if is_counting else ""


def gives_away(feature: Guess, label: Guess) -> bool:
    """Tells whether a feature all but settles the label, in more rows than chance or rarity explains."""
    if (
        feature.values is None
        or label.values is None
        or arrays.is_list(feature.values.type)
        or arrays.is_list(label.values.type)
    ):
        return False
    known = label.values.is_valid()
    given, truth = feature.values.filter(known), label.values.filter(known)
    if len(truth) < _FEWEST_ROWS:
        return False
    if pa.types.is_floating(given.type) and pa.types.is_floating(truth.type):
        pairs = np.stack([arrays.numpy(given), arrays.numpy(truth)])[:, arrays.mask(given.is_valid())]
        if pairs.shape[1] >= _FEWEST_ROWS and pairs.std(1).all() and abs(np.corrcoef(pairs)[0, 1]) > 0.9999:
            return True
    groups, classes = (
        arrays.numpy(values.dictionary_encode("encode").indices).astype(np.int64) for values in (given, truth)
    )
    distinct = len(np.unique(groups))
    return bool(
        classes.any() and distinct <= len(groups) / 10 and len(np.unique(groups * len(groups) + classes)) == distinct
    )


def holds_image_bytes(cell_type: pa.DataType) -> bool:
    """Tells whether cells are structs with `bytes`, as Hugging Face writes images."""
    return pa.types.is_struct(cell_type) and "bytes" in cell_type.names
