"""What `evaluate` adds up, over one task or all of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from beam_pipeline.analysis.sample import Sample
from beam_pipeline.drift.new_rows import NewRows
from beam_pipeline.evaluate.slices import Slices, groups
from recordmill_core import arrays
from recordmill_core.folder.tensors import Target
from recordmill_core.metrics.details import Describe, Details
from recordmill_core.metrics.intervals import GROUPS
from recordmill_core.metrics.outcomes import Outcomes
from recordmill_core.metrics.scorers import scorer_for


class LabelScores:
    """One label's metrics, the sums for their intervals, and the details for the report."""

    def __init__(self, target: Target) -> None:
        self.scorer, self.details = scorer_for(target), Details(target)
        self.empty_sets = 0
        self.sums_by_group = np.zeros((GROUPS, 1))  # Adding the first rows gives it its width.

    def add_rows(self, outcomes: Outcomes, group_of_row: np.ndarray, describe: Describe) -> None:
        self.scorer.add(outcomes)
        self.details.add(outcomes, describe)
        if self.scorer.target.task == "set":
            unseen = 0 if outcomes.unseen is None else arrays.unnest(outcomes.unseen)[1]
            self.empty_sets += int(np.count_nonzero(outcomes.truth.sum(1) + unseen == 0))
        sums = np.zeros((GROUPS, len(self.scorer.sums)))
        for group, members in groups(group_of_row):
            sums[group] = self.scorer.sums_of(outcomes.take(members))
        self.sums_by_group = self.sums_by_group + sums

    def merge(self, other: "LabelScores") -> None:
        self.scorer.merge(other.scorer)
        self.details.merge(other.details)
        self.empty_sets += other.empty_sets
        self.sums_by_group = self.sums_by_group + other.sums_by_group


@dataclass
class Scores:
    """Of some rows."""

    labels: Mapping[str, LabelScores]
    slices: Mapping[str, Slices]
    new_rows: NewRows = field(default_factory=NewRows)
    rows: int = 0
    """Those that were scored and have some label."""
    sample: Sample = field(default_factory=Sample)
    """Some of those, for the features' importance."""

    def add(self, other: "Scores") -> None:
        """Takes in another task's."""
        for label, scores in self.labels.items():
            scores.merge(other.labels[label])
        for column, slices in self.slices.items():
            slices.merge(other.slices[column])
        self.new_rows.add(other.new_rows)
        self.rows += other.rows
        self.sample.add(other.sample)
