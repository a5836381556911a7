"""`--by`: metrics for each value of a column.

Where the values are too many, numbers are cut to fewer digits and dates to longer spans, as far as it takes. Each level
joins whole slices of the level before, so the result does not depend on how the rows were shared out.
"""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.parsing import numerals, spelling
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays
from recordmill_core.errors import Error
from recordmill_core.folder.tensors import Target
from recordmill_core.metrics.outcomes import Outcomes
from recordmill_core.metrics.scorers import Scorer, scorer_for

MISSING = "(missing)"
MOST_RANGES = 100
_DIGITS, _DATE_CHARACTERS = (None, 3, 2, 1, 0), (None, 10, 7, 7, 4)  # At each level.
_ISO_DATE = r"^\d{4}-\d\d(-\d\d|$)"
Labelled = Mapping[str, tuple[np.ndarray, Outcomes]]
"""By label: the indices of the rows that have it, and their outcomes."""


def groups(codes: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yields each code that occurs, with its places."""
    order, offsets = np.argsort(codes, kind="stable"), arrays.offsets_of(np.bincount(codes))
    return ((code, order[start:end]) for code, (start, end) in enumerate(itertools.pairwise(offsets)) if end > start)


def _ranges(keys: pa.Array, digits: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ends of the range that each key lies in, the one nearer to 0 first; NaN for one that is no number."""
    numbers = arrays.numpy(numerals.parse(keys, Faults()))
    with np.errstate(all="ignore"):
        power = 10 ** np.floor(np.log10(np.abs(numbers)) + 1e-12)
        step = power / 10 ** (digits - 1)
        near = np.floor(np.abs(numbers) / step + 1e-9) * step if digits else power
        ends = np.sign(numbers) * [near, near + step if digits else step]
    return np.where(numbers == 0, 0, ends[0]), np.where(numbers == 0, 0, ends[1])


def _coarsened(keys: pa.Array, level: int) -> pa.Array:
    if (digits := _DIGITS[level]) is None:
        return keys
    spans = pc.utf8_slice_codeunits(keys, 0, _DATE_CHARACTERS[level])
    numbers = pa.array(_ranges(keys, digits)[0], from_pandas=True).cast(pa.string())
    return pc.if_else(pc.match_substring_regex(keys, _ISO_DATE), spans, pc.coalesce(numbers, keys))


class Slices:
    """One column's slices."""

    def __init__(self, column: str, targets: Mapping[str, Target], most: int) -> None:
        self._column, self._targets, self._most, self._level = column, targets, most, 0
        self._rows: dict[str, int] = {}
        self._scorers: dict[str, dict[str, Scorer]] = {}

    def add_rows(self, values: pa.Array, labelled: Labelled) -> None:
        """Takes the column's value in each row."""
        if pa.types.is_timestamp(values.type):
            values = values.cast(pa.timestamp(values.type.unit))
        encoded = _keys(values).dictionary_encode()
        self._notice_amounts(encoded.dictionary)
        while len((keys := _coarsened(encoded.dictionary, self._level).dictionary_encode()).dictionary) > self._most:
            self._coarsen()
        names, codes = keys.dictionary.to_pylist(), arrays.numpy(keys.indices)[arrays.numpy(encoded.indices)]
        for name, rows in zip(names, np.bincount(codes).tolist(), strict=True):
            self._join(name, rows, {})
        for label, (places, outcomes) in labelled.items():
            for code, members in groups(codes[places]):
                self._scorers[names[code]][label].add(outcomes.take(members))
        self._fit()

    def merge(self, other: "Slices") -> None:
        self._most = min(self._most, other._most)
        while self._level < other._level:
            self._coarsen()
        self._take_in(other._rows, other._scorers, is_finer=other._level < self._level)
        self._fit()

    def _join(self, key: str, rows: int, scorers: Mapping[str, Scorer]) -> None:
        if key not in self._rows:
            self._rows[key], self._scorers[key] = (
                0,
                {name: scorer_for(target) for name, target in self._targets.items()},
            )
        self._rows[key] += rows
        for label, scorer in scorers.items():
            self._scorers[key][label].merge(scorer)

    def _take_in(self, rows: Mapping[str, int], scorers: Mapping[str, Mapping[str, Scorer]], is_finer: bool) -> None:
        keys = _coarsened(pa.array(list(rows), pa.string()), self._level if is_finer else 0).to_pylist()
        for old_key, key in zip(rows, keys, strict=True):
            self._join(key, rows[old_key], scorers[old_key])

    def _notice_amounts(self, keys: pa.Array) -> None:
        """Whole numbers may be codes, which each need a slice. Many numbers with fractions are amounts."""
        if arrays.mask(pc.match_substring_regex(keys, r"^-?\d+\.\d+$")).sum() > MOST_RANGES:
            self._most = min(self._most, MOST_RANGES)

    def _fit(self) -> None:
        self._notice_amounts(pa.array(list(self._rows), pa.string()))
        while len(self._rows) > self._most:
            self._coarsen()

    def _coarsen(self) -> None:
        if self._level + 1 == len(_DIGITS):
            raise Error(f"--by {self._column}: it has over {self._most:,} values. Slice by a column with fewer.")
        rows, scorers = self._rows, self._scorers
        self._level, self._rows, self._scorers = self._level + 1, {}, {}
        self._take_in(rows, scorers, is_finer=True)

    def results(self) -> dict[str, dict[str, object]]:
        """Returns each slice's rows and metrics, the largest slice first."""
        keys = sorted(self._rows, key=lambda key: (-self._rows[key], key))
        return {
            self._name(key): {
                "rows": self._rows[key],
                "metrics": {label: scorer.metrics() for label, scorer in self._scorers[key].items()},
            }
            for key in keys
        }

    def _name(self, key: str) -> str:
        is_year = self._level == len(_DIGITS) - 1 and key.strip("0.-") not in ("", "1")
        if (digits := _DIGITS[self._level]) is None or is_year:
            return key
        low, high = np.sort(np.concatenate(_ranges(pa.array([key]), digits)))
        return f"{low:,.12g} to {high:,.12g}" if low < high else key


def _keys(values: pa.Array) -> pa.Array:
    """A list is sliced by all its items together."""
    if arrays.is_list(values.type):
        items, lengths = arrays.unnest(values)
        return pc.binary_join(arrays.nest(_keys(items), lengths, lengths == 0), ", ").fill_null(MISSING)
    return spelling.tokens(values, Faults()).fill_null(MISSING)
