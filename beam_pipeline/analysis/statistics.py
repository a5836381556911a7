"""What analysis starts from: all that was measured while the rows were written."""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from beam_pipeline.analysis.sample import Sample
from beam_pipeline.kinds.measures import Measure


@dataclass
class SplitStatistics:
    """Of one split's rows, in a form that adds up across tasks."""

    rows: int = 0
    measures: dict[str, Measure] = field(default_factory=lambda: collections.defaultdict(Measure))
    """By field: of every field in `train`, and of the labels in other splits."""
    missing: collections.Counter[str] = field(default_factory=collections.Counter)
    """How many rows lack each field."""
    sample: Sample = field(default_factory=Sample)
    weight: float = 0
    """The sum of the rows' weights, where the spec has any."""

    def add(self, other: "SplitStatistics") -> None:
        """Takes in the statistics of other rows."""
        self.rows += other.rows
        self.weight += other.weight
        self.missing.update(other.missing)
        self.sample.add(other.sample)
        for name, measure in other.measures.items():
            self.measures[name].add(measure)


class Statistics(NamedTuple):
    """Of a whole job."""

    splits: Mapping[str, SplitStatistics]
    training_shards: Sequence[str]
    """The paths of the training records, which only a `transform` needs."""
