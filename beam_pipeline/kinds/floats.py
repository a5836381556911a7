"""What vectors and sequences share: reading many floats a row, from lists, raw bytes or text."""

import collections
from collections.abc import Mapping
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import PositiveInt

from beam_pipeline.kinds.base import Kind
from beam_pipeline.kinds.bulk import Bulk
from beam_pipeline.kinds.measures import Measure, Moments
from beam_pipeline.parsing import cells, numerals, packed, printed, spelling
from beam_pipeline.parsing.faults import Faults
from recordmill_core import arrays

_NOT_FINITE = "it holds a value that is missing or not finite"
_LENGTHS_NAMED = 8
_MEASURED_FLOATS, _FEWEST_MEASURED = 1 << 16, 128


class Floats(Kind):
    """Many floats a row."""

    size: PositiveInt | None = None
    packed: Literal["float16", "float32", "float64", "int8", "uint8", "int16", "int32", "int64"] | None = None
    """The little-endian dtype of cells that are raw bytes."""

    @property
    def reading_options(self) -> tuple[object, ...]:
        return self.packed, self.missing

    def _floats(self, raw: pa.Array, faults: Faults) -> tuple[np.ndarray, list[np.ndarray]]:
        """Returns all the floats, and the lengths of the lists that hold them, outermost first."""
        raw, inner = cells.plain(raw), Faults()
        if arrays.is_list(raw.type):
            items, lengths = cells.items_of(raw, faults)
            values, nested = self._floats(items, inner)
        elif arrays.is_bytes(raw.type) and self.packed:
            items, lengths = cells.items_of(arrays.nest(*self._unpacked(raw.cast(pa.large_binary()), faults)), faults)
            values, nested = self._floats(items, inner)
        elif arrays.is_bytes(raw.type):
            faults.add(arrays.mask(raw.is_valid()), "it is raw bytes; set `packed` to their dtype")
            return np.empty(0, np.float32), [np.zeros(len(raw), int)]
        elif arrays.is_text(raw.type):
            items, lengths = cells.items_of(printed.number_items(self._text(raw, faults)), faults)
            values, nested = self._floats(numerals.parse(items, inner), inner)
        else:
            with np.errstate(over="ignore"):
                values = arrays.numpy(raw if raw.type == pa.float32() else numerals.floats(raw, faults))
                values = values.astype(np.float32, copy=False)
            faults.add(~np.isfinite(values), _NOT_FINITE)
            return values, []
        faults.add_from_items(inner, lengths)
        return values, [lengths, *nested]

    def _text(self, raw: pa.Array, faults: Faults) -> pa.Array:
        """Returns cells that are text, with nulls for the missing ones, and faults those that would be misread."""
        text = cells.trimmed(spelling.tokens(raw, faults, self.missing))
        faults.add(cells.matches(text, printed.SPARSE), "it is a sparse vector; write it as a dense one")
        if cells.holds(text, ";"):
            faults.add(cells.matches(text, r"^[^\[]*\d,\d+;"), "its commas may be decimal marks; write them as points")
        faults.add(arrays.mask(pc.match_substring(text, ",,")), _NOT_FINITE)
        faults.add(printed.is_unbalanced(text), "its brackets do not pair up, so it may be cut short")
        return text

    def flat(self, raw: pa.Array, faults: Faults) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Returns all the floats, how many each row has, and the lengths of the lists at each level."""
        raw = cells.plain(raw)
        if not arrays.is_list(raw.type) and not cells.is_written(raw):
            # Each is a list of one. A column in which every vector is missing is also numbers to pandas.
            raw = arrays.nest(raw.drop_null(), ~arrays.nulls(raw))
        values, levels = self._floats(raw, faults)
        counts = levels[-1]
        for lengths in reversed(levels[:-1]):
            counts = arrays.run_sums(counts, lengths)
        return values, counts, levels

    def traits(self, values: pa.Array) -> Mapping[str, np.ndarray]:
        items, lengths = arrays.unnest(values)
        floats, is_present = arrays.numpy(items), lengths > 0
        traits = {name: np.full(len(values), np.nan) for name in ("length", "magnitude", "level")}
        if is_present.any():
            starts, counts = arrays.offsets_of(lengths)[:-1][is_present], lengths[is_present]
            traits["length"][is_present] = counts // (self.size or 1) if self.storage.is_list else counts
            with np.errstate(over="ignore", invalid="ignore"):
                traits["level"][is_present] = np.add.reduceat(floats, starts) / counts
                traits["magnitude"][is_present] = np.add.reduceat(np.abs(floats), starts) / counts
        return traits

    def _unpacked(self, raw: pa.Array, faults: Faults) -> tuple[pa.Array, np.ndarray]:
        dtype = np.dtype(self.packed).newbyteorder("<")
        raw = packed.contents(raw, dtype.name, faults)
        sizes = arrays.numpy(pc.binary_length(raw).fill_null(0))
        wrong = sizes % dtype.itemsize > 0
        fault_lengths(faults, wrong, sizes, f"it has {{}} bytes, which is no whole number of {self.packed} values")
        if wrong.any() or raw.null_count:
            raw, sizes = raw.filter(~wrong & (sizes > 0)), np.where(wrong, 0, sizes)
        return pa.array(np.require(arrays.unpack(raw)[0].view(dtype), requirements="A")), sizes // dtype.itemsize

    def usual_size(self, counts: np.ndarray) -> int | None:
        """Returns the commonest count but zero."""
        return next((size for size, _ in collections.Counter(counts[counts > 0].tolist()).most_common(1)), None)

    def measure_vectors(self, values: pa.ChunkedArray, exactly: bool = False) -> Measure:
        """Measures each position: its range from all the vectors, and its bulk from an even spread of them.

        Unless the mean and the deviation are needed `exactly`, the moments hold the range alone.
        """
        chunks = [arrays.numpy(chunk.flatten()).reshape(-1, self.size or 1) for chunk in values.chunks]
        if not (chunks := [vectors for vectors in chunks if len(vectors)]):
            return Measure()
        measure = Measure()
        for vectors in chunks:
            measure.moments += Moments.of(
                (vectors if exactly else np.stack([vectors.min(0), vectors.max(0)])).astype(np.float64)
            )
        step = max(1, sum(map(len, chunks)) // max(_FEWEST_MEASURED, _MEASURED_FLOATS // (self.size or 1)))
        measure.bulk = Moments.of(
            Bulk.of(np.concatenate([vectors[::step] for vectors in chunks], dtype=np.float64)).values
        )
        return measure

    def scaling(self, measure: Measure) -> dict[str, list[float]]:
        """Returns the fields of a `Tensor` by which a model scales and bounds the unscaled vectors."""
        size = self.size or 1
        mean, std = measure.bulk.per_position(size)
        low, high = (np.broadcast_to(end, size).tolist() for end in (measure.moments.low, measure.moments.high))
        return {"mean": mean, "std": std, "low": low, "high": high}


def fault_lengths(faults: Faults, wrong: np.ndarray, lengths: np.ndarray, reason: str) -> None:
    """Faults rows with a reason that gives their length."""
    distinct = np.unique(lengths[wrong])[:_LENGTHS_NAMED]
    for length in distinct.tolist():
        faults.add(wrong & (lengths == length), reason.format(length))
    faults.add(wrong & ~np.isin(lengths, distinct), reason.format("another number of"))
