"""Compares the splits, feature by feature, on the job's samples: what the report shows, and the unknown rates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.analysis.statistics import SplitStatistics
from beam_pipeline.kinds import Kind
from recordmill_core import arrays
from recordmill_core.folder.page import figure

_BINS, _TOP_TOKENS = 10, 8
_DRIFT, _UNKNOWN, _MISSING_GAP = 0.1, 0.2, 0.2


@dataclass
class Profile:
    """How one field's values fall into bins. Each mapping is by split."""

    name: str
    kind: str
    missing: dict[str, float]
    bins: list[str] = field(default_factory=list)
    counts: dict[str, np.ndarray] = field(default_factory=dict)
    unknown: dict[str, float] = field(default_factory=dict)

    @property
    def shares(self) -> dict[str, np.ndarray]:
        """The share of the split in each bin."""
        return {split: counts / max(1, counts.sum()) for split, counts in self.counts.items()}

    @property
    def drift(self) -> dict[str, float]:
        """The share of a split that would have to change bins to look like train."""
        filled = {split: shares for split, shares in self.shares.items() if shares.any()}
        if "train" not in filled:
            return {}
        return {split: float(np.abs(shares - filled["train"]).sum() / 2) for split, shares in filled.items()}

    def concerns(self, rows: Mapping[str, int]) -> list[str]:
        """Returns what deserves attention, given the number of rows in each split."""
        found = []
        for split, drift in self.drift.items():
            # Two samples of one distribution differ by about half of this.
            chance = math.sqrt(len(self.bins) / min(self.counts[split].sum(), self.counts["train"].sum()))
            if drift > _DRIFT + chance:
                found.append(f"drifts by {drift:.0%} from 'train' to {split!r}.")
        for split, missing in self.missing.items():
            if abs(missing - self.missing["train"]) > _MISSING_GAP + 1 / math.sqrt(rows[split]):
                found.append(f"is missing in {missing:.0%} of {split!r}, and {self.missing['train']:.0%} of 'train'.")
        if (worst := max(self.unknown, key=self.unknown.__getitem__, default=None)) and self.unknown[worst] > _UNKNOWN:
            found.append(f"has {self.unknown[worst]:.0%} unknown tokens in {worst!r}.")
        return found


def profile(
    name: str,
    kind: Kind,
    splits: Mapping[str, SplitStatistics],
    samples: Mapping[str, pa.Array],
    vocabulary: pa.Array | None,
) -> Profile:
    """Profiles one field over the splits that have rows: by its classes, or else by its samples."""
    result = Profile(name, kind.kind, {split: found.missing[name] / found.rows for split, found in splits.items()})
    classes = {split: found.measures[name].classes for split, found in splits.items() if name in found.measures}
    if any(classes.values()):
        result.bins = sorted(set().union(*classes.values()), key=lambda key: (-classes["train"][key], key))
        result.counts = {split: np.array([counts[key] for key in result.bins]) for split, counts in classes.items()}
    elif values := {split: kind.profile(sample) for split, sample in samples.items()}:
        if arrays.is_text(values["train"].type):
            _count_tokens(result, values, vocabulary)
        elif len(values["train"]):
            _count_numbers(result, values)
    return result


def _count_tokens(result: Profile, tokens: Mapping[str, pa.Array], vocabulary: pa.Array | None) -> None:
    encoded = pa.concat_arrays(list(tokens.values())).dictionary_encode()
    codes = np.split(arrays.numpy(encoded.indices), np.cumsum(list(map(len, tokens.values())))[:-1])
    by_split = {
        split: np.bincount(seen, minlength=len(encoded.dictionary)) for split, seen in zip(tokens, codes, strict=True)
    }
    top = np.argsort(-by_split["train"], kind="stable")[:_TOP_TOKENS]
    result.bins = encoded.dictionary.take(top).to_pylist()
    if len(top) < len(encoded.dictionary):
        result.bins.append("(all others)")
    for split, counts in by_split.items():
        result.counts[split] = np.append(counts[top], counts.sum() - counts[top].sum())[: len(result.bins)]
    if vocabulary is not None and len(vocabulary):
        known = arrays.numpy(pc.index_in(vocabulary, encoded.dictionary).drop_null())
        result.unknown = {
            split: float(1 - counts[known].sum() / counts.sum()) for split, counts in by_split.items() if counts.any()
        }


def _count_numbers(result: Profile, samples: Mapping[str, pa.Array]) -> None:
    is_time = pa.types.is_timestamp(samples["train"].type)
    by_split = {
        split: arrays.numpy(sample.cast(pa.int64()) if is_time else sample) for split, sample in samples.items()
    }
    ordered = np.sort(by_split["train"])
    edges = ordered[1:][ordered[1:] > ordered[:-1]]
    if len(edges) >= _BINS:
        edges = np.unique(np.linspace(ordered[len(ordered) // 50], ordered[-1 - len(ordered) // 50], _BINS - 1))
    first = f"under {_shown(edges[0], is_time)}" if len(edges) else _shown(ordered[0], is_time)
    result.bins = [first, *(f"from {_shown(edge, is_time)}" for edge in edges)]
    for split, numbers in by_split.items():
        result.counts[split] = np.bincount(np.searchsorted(edges, numbers, "right"), minlength=len(result.bins))


def _shown(edge: float, is_time: bool) -> str:
    if is_time:
        return str(np.datetime64(int(edge), "us").astype("datetime64[m]")).replace("T", " ")
    return figure(edge)
