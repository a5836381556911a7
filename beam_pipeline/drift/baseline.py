"""baseline.json: as much of the training rows as new ones are compared with. It holds no row."""

import functools
from collections.abc import Mapping
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import Field, TypeAdapter

from beam_pipeline.analysis.known import KnownTokens
from beam_pipeline.analysis.observing import UNMATCHED, FeatureSample, feature_samples
from beam_pipeline.analysis.statistics import SplitStatistics
from beam_pipeline.drift.numbers import Spread
from beam_pipeline.drift.tokens import IsKnown, Tokens, TokenShares
from beam_pipeline.kinds import Kind
from beam_pipeline.spec.spec import Spec
from recordmill_core.storage import Entry

_ENOUGH_HELD_OUT = 500


class FeatureBaseline(Entry):
    """One feature's training values. What does not apply to its kind, or is not known, is None."""

    missing: float | None = None
    unmatched: float | None = None
    """The share of its keys that its lookup lacks."""
    spread: Spread | None = None
    """Of its numbers or, in seconds, its times."""
    tokens: Tokens | None = None
    traits: dict[str, Spread] = Field(default_factory=dict)
    moments: tuple[float, float] | None = None
    """The mean and the standard deviation, where there is no `spread`."""


class Baseline(Entry):
    """One data folder's training rows. A model has one for each folder that it was trained on."""

    rows: int
    rejected: float = 0
    features: dict[str, FeatureBaseline]
    is_partial: bool = False
    """Whether its shares are only bounds that were assumed."""

    @classmethod
    def of(cls, spec: Spec, splits: Mapping[str, SplitStatistics], rejected: float, known: KnownTokens) -> Self:
        train, others = splits["train"], SplitStatistics()
        kinds = spec.inputs
        for split in splits.keys() - {"train"}:
            others.add(splits[split])
        samples, held_out = (feature_samples(statistics, kinds) for statistics in (train, others))
        features = {}
        for name, sample in samples.items():
            kind, is_known = kinds[name], functools.partial(known.marks, name)
            tokens, is_private = None, spec.source_column(name) in spec.keep
            if (shares := token_shares(kind, sample)) is not None:
                unknown = _expected_unknown(kind, shares, held_out.get(name), is_known) if known.has(name) else None
                tokens = Tokens.of(shares, unknown, is_private)
            traits = {trait: Spread.of(values) for trait, values in sample.traits.items() if trait != UNMATCHED}
            features[name] = FeatureBaseline(
                missing=train.missing[name] / train.rows,
                unmatched=sample.traits[UNMATCHED].mean() if len(sample.traits.get(UNMATCHED, ())) else None,
                spread=None if (numbers := sample.numbers(kind)) is None else Spread.of(numbers, is_private),
                tokens=tokens,
                traits={trait: spread for trait, spread in traits.items() if spread},
            )
        return cls(rows=train.rows, rejected=rejected, features=features)


BASELINES = TypeAdapter(list[Baseline])


def token_shares(kind: Kind, sample: FeatureSample) -> TokenShares | None:
    """Returns None for a kind that has no tokens."""
    lists: pa.Array | None = None if sample.values is None else kind.token_lists_in(sample.values)
    return None if lists is None else TokenShares.of(lists)


def _expected_unknown(kind: Kind, train: TokenShares, held_out: FeatureSample | None, is_known: IsKnown) -> float:
    """The other splits show it best. Where they are small, a token that was seen once stands for one never seen."""
    others = token_shares(kind, held_out) if held_out else None
    measured = others.share(~is_known(others.tokens)).value if others and others.rows else 0.0
    if others and others.rows >= _ENOUGH_HELD_OUT:
        return float(measured)
    is_counted = bool(kind.vocabulary_rule and kind.vocabulary_rule.limits)
    is_rare: np.ndarray = (train.counts == 1) & is_counted
    return float(max(measured, train.share(is_rare | ~is_known(train.tokens)).value))
