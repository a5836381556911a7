"""Finds the columns in which new rows differ from a folder's training rows."""

import collections
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from beam_pipeline.analysis.known import KnownTokens
from beam_pipeline.analysis.observing import UNMATCHED, FeatureSample, feature_samples
from beam_pipeline.analysis.sample import MOST_ROWS
from beam_pipeline.analysis.statistics import SplitStatistics
from beam_pipeline.drift import numbers, older
from beam_pipeline.drift.baseline import BASELINES, Baseline, FeatureBaseline, token_shares
from beam_pipeline.drift.finding import Change, Finding
from beam_pipeline.drift.shares import Judge, Share
from beam_pipeline.drift.tokens import token_changes
from beam_pipeline.kinds import Kind
from beam_pipeline.rows.rejects import Reasons, why
from beam_pipeline.spec.spec import Spec
from recordmill_core.folder.manifest import BASELINE, Description, Manifest, ModelCard

_TESTS_PER_FEATURE = 3
_NEARLY_AS_LARGE = 0.8
_SURELY_EMPTY_ROWS = 100


@dataclass(frozen=True)
class Training:
    """What a data folder or a model folder knows of its training rows."""

    spec: Spec
    baselines: Sequence[Baseline]
    known: KnownTokens

    @classmethod
    @functools.lru_cache(maxsize=2)
    def of(cls, folder: str, description: Description) -> Self:
        spec = Spec.load(description.spec)
        known = KnownTokens.of(description, folder, spec)
        if BASELINE in description.inventory:
            return cls(spec, BASELINES.validate_python(description.read_json(folder, BASELINE)), known)
        if isinstance(description, ModelCard):
            return cls(spec, [older.from_graph(folder, description, spec)], known)
        assert isinstance(description, Manifest)
        return cls(spec, [older.from_records(folder, description, spec, known)], known)

    @functools.cached_property
    def _kinds(self) -> dict[str, Kind]:
        return self.spec.inputs

    def findings(self, new: SplitStatistics, unread: Reasons) -> list[Finding]:
        """Returns at most one for each column, worst first. A column must differ from every baseline."""
        samples = feature_samples(new, self._kinds)
        first, *others = (self._changes(baseline, new, samples, unread) for baseline in self.baselines)
        findings = [
            Finding(column, _explanation(changes))
            for column, changes in first.items()
            if changes and all(other[column] for other in others)
        ]
        return sorted(findings, key=lambda finding: -finding.change.size)

    def _changes(
        self, baseline: Baseline, new: SplitStatistics, samples: dict[str, FeatureSample], unread: Reasons
    ) -> dict[str | None, list[Change]]:
        judge = Judge(_TESTS_PER_FEATURE * max(1, len(baseline.features)))
        changes: dict[str | None, list[Change]] = collections.defaultdict(list)
        for column, change in _unreadable(baseline, new.rows, unread, judge):
            changes[column].append(change)
        for name, sample in samples.items():
            old, found = baseline.features.get(name, FeatureBaseline()), changes[self.spec.source_column(name)]
            found += _unmatched(old, baseline, sample, judge)
            found += _missing(old, baseline, Share(new.missing[name] / new.rows, new.rows), judge)
            found += self._value_changes(name, old, sample, judge)
        return changes

    def _value_changes(self, name: str, old: FeatureBaseline, sample: FeatureSample, judge: Judge) -> Iterator[Change]:
        kind = self._kinds[name]
        if (values := sample.numbers(kind)) is not None and len(values):
            if old.spread:
                is_time = sample.values is not None and pa.types.is_timestamp(sample.values.type)
                yield from (numbers.time_changes if is_time else numbers.number_changes)(old.spread, values, judge)
            elif old.moments:
                yield from numbers.moment_changes(*old.moments, values, judge)
        if old.tokens and (shares := token_shares(kind, sample)) is not None:
            yield from token_changes(old.tokens, shares, functools.partial(self.known.marks, name), judge)
        for trait, spread in old.traits.items():
            if len(sample.traits[trait]):
                yield from numbers.trait_changes(spread, sample.traits[trait], judge, trait)


def _explanation(changes: Sequence[Change]) -> Change:
    """Causes come before their symptoms, so it is the first change that is about as large as any."""
    largest = max(change.size for change in changes)
    return next(change for change in changes if change.size >= _NEARLY_AS_LARGE * largest)


def _unreadable(baseline: Baseline, good: int, unread: Reasons, judge: Judge) -> Iterator[tuple[str | None, Change]]:
    rows, before = good + unread.counts.total(), Share(baseline.rejected, baseline.rows)
    by_column = collections.defaultdict(list)
    for count, reject in unread.commonest(len(unread.counts)):
        by_column[reject["column"]].append((count, reject))
    for column, reasons in by_column.items():
        after = Share(sum(count for count, _ in reasons) / rows, rows)
        if (rise := judge.change(after, before)) > 0 or not good:
            predicate = (
                f"cannot be read in {after} of the rows, against {'at most ' * (before.value > 0)}{before} in training"
            )
            bars = [("(cannot be read)", before.value, after.value)]
            yield column, Change(max(rise, after.value), f"{predicate}; for example, {why(reasons[0][1])}", bars)


def _unmatched(old: FeatureBaseline, baseline: Baseline, sample: FeatureSample, judge: Judge) -> Iterator[Change]:
    if old.unmatched is not None and len(shares := sample.traits[UNMATCHED]):
        after, before = Share(shares.mean(), len(shares)), Share(old.unmatched, min(baseline.rows, MOST_ROWS))
        if (rise := judge.change(after, before)) > 0:
            usual = f"where over {before} is unusual" if baseline.is_partial else f"against {before} in training"
            bars = [] if baseline.is_partial else [("(not in the lookup)", before.value, after.value)]
            yield Change(rise, f"has {after} of its keys missing from its lookup, {usual}", bars)


def _missing(old: FeatureBaseline, baseline: Baseline, after: Share, judge: Judge) -> Iterator[Change]:
    if old.missing is None:
        if after.value == 1 and after.rows >= _SURELY_EMPTY_ROWS:
            yield Change(1, f"is missing in all {after.rows:,} rows; the model does not record training's share")
        return
    before = Share(old.missing, baseline.rows)
    if change := judge.change(after, before, is_total=after.value in (0, 1)):
        bars = [("(missing)", before.value, after.value), ("(present)", 1 - before.value, 1 - after.value)]
        yield Change(abs(change), f"is missing in {after} of the rows, against {before} in training", bars)
