"""Compares the splits, feature by feature, on the job's samples: what the report shows, and the unknown rates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.kinds import Kind
from beam_pipeline.prepare.tally import Tally
from recordmill_core import arrays

_BINS, _TOP_TOKENS = 10, 8
_DRIFT, _UNKNOWN, _MISSING_GAP = 0.1, 0.2, 0.2


@dataclass
class Profile:
    """Each mapping is by split."""

    name: str
    kind: str
    missing: dict[str, float]
    bins: list[str] = field(default_factory=list)
    counts: dict[str, np.ndarray] = field(default_factory=dict)
    unknown: dict[str, float] = field(default_factory=dict)

    @property
    def shares(self) -> dict[str, np.ndarray]:
        return {split: counts / max(1, counts.sum()) for split, counts in self.counts.items()}

    @property
    def drift(self) -> dict[str, float]:
        """The share of a split that would have to change bins to look like train."""
        shares = {split: own for split, own in self.shares.items() if own.any()}
        return {
            split: float(np.abs(own - shares["train"]).sum() / 2) for split, own in shares.items() if "train" in shares
        }

    def concerns(self, rows: Mapping[str, int]) -> list[str]:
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
    name: str, kind: Kind, tally: Tally, samples: Mapping[str, pa.Array], vocabulary: pa.Array | None
) -> Profile:
    splits = {split: own for split, own in tally.splits.items() if own.rows}
    result = Profile(name, kind.kind, {split: own.missing[name] / own.rows for split, own in splits.items()})
    classes = {split: own.measures[name].classes for split, own in splits.items() if name in own.measures}
    if any(classes.values()):
        result.bins = sorted(
            {key for own in classes.values() for key in own}, key=lambda key: (-classes["train"][key], key)
        )
        result.counts = {split: np.array([own[key] for key in result.bins]) for split, own in classes.items()}
    elif values := {split: kind.profile(sample) for split, sample in samples.items()}:
        if arrays.is_text(values["train"].type):
            _count_tokens(result, values, vocabulary)
        elif len(values["train"]):
            _count_numbers(result, values)
    return result


def _count_tokens(result: Profile, values: Mapping[str, pa.Array], vocabulary: pa.Array | None) -> None:
    encoded = pa.concat_arrays(list(values.values())).dictionary_encode()
    which = np.split(arrays.numpy(encoded.indices), np.cumsum([len(own) for own in values.values()])[:-1])
    counts = {
        split: np.bincount(own, minlength=len(encoded.dictionary)) for split, own in zip(values, which, strict=True)
    }
    top = np.argsort(-counts["train"], kind="stable")[:_TOP_TOKENS]
    has_others = len(top) < len(encoded.dictionary)
    result.bins = [*encoded.dictionary.take(top).to_pylist(), *["(all others)"] * has_others]
    result.counts = {
        split: np.append(own[top], own.sum() - own[top].sum())[: len(result.bins)] for split, own in counts.items()
    }
    if vocabulary is not None and len(vocabulary):
        known = arrays.numpy(pc.index_in(vocabulary, encoded.dictionary).drop_null())
        result.unknown = {split: float(1 - own[known].sum() / own.sum()) for split, own in counts.items() if own.any()}


def _count_numbers(result: Profile, values: Mapping[str, pa.Array]) -> None:
    is_time = pa.types.is_timestamp(values["train"].type)
    numbers = {split: arrays.numpy(own.cast(pa.int64()) if is_time else own) for split, own in values.items()}
    ordered = np.sort(numbers["train"])
    edges = ordered[1:][ordered[1:] > ordered[:-1]]
    if len(edges) >= _BINS:
        edges = np.unique(np.linspace(ordered[len(ordered) // 50], ordered[-1 - len(ordered) // 50], _BINS - 1))
    marks = [_spelled(edge, is_time) for edge in [ordered[0], *edges]]
    result.bins = [f"under {marks[1]}" if len(edges) else marks[0], *(f"from {mark}" for mark in marks[1:])]
    for split, own in numbers.items():
        result.counts[split] = np.bincount(np.searchsorted(edges, own, "right"), minlength=len(result.bins))


def _spelled(edge: float, is_time: bool) -> str:
    if is_time:
        return str(np.datetime64(int(edge), "us").astype("datetime64[m]")).replace("T", " ")
    return f"{edge:,.0f}" if 1000 <= abs(edge) < 1e15 else f"{edge:.4g}"
