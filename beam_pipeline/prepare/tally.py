"""What the tasks report, in a form that adds up. Counts come from the data, so a retried task is counted once."""

import collections
from dataclasses import dataclass, field

from beam_pipeline.analysis.statistics import SplitStatistics
from beam_pipeline.prepare.shards import Shard
from beam_pipeline.rows.rejects import Reasons
from beam_pipeline.sources.reader import ReadLog
from recordmill_core import limits
from recordmill_core.errors import Error, listed
from recordmill_core.folder.manifest import Rows


@dataclass
class SplitTally:
    """What was measured of one split, and the files that were written for it."""

    statistics: SplitStatistics = field(default_factory=SplitStatistics)
    shards: list[Shard] = field(default_factory=list)
    points: list[str] = field(default_factory=list)
    """The files that give each row the point of its group."""

    def add(self, other: "SplitTally") -> None:
        """Takes in another task's."""
        self.statistics.add(other.statistics)
        self.shards += other.shards
        self.points += other.points


@dataclass
class Tally:
    """What one task did, or all of them."""

    read: collections.Counter[str] = field(default_factory=collections.Counter)
    """Rows by file; so is `rejected`."""
    rejected: collections.Counter[str] = field(default_factory=collections.Counter)
    rejected_classes: collections.Counter[tuple[str, str]] = field(default_factory=collections.Counter)
    """Rows that were rejected for another column, by label and class."""
    filtered: int = 0
    reasons: Reasons = field(default_factory=Reasons)
    splits: dict[str, SplitTally] = field(default_factory=dict)
    log: ReadLog = field(default_factory=ReadLog)

    def split(self, name: str) -> SplitTally:
        """Returns a split's tally, which is empty if the split is new."""
        if name not in self.splits:
            if len(self.splits) >= limits.SPLITS:
                raise Error(
                    f"split.column has over {limits.SPLITS} values, such as {listed(self.splits, 3)}. Is it a `key`?"
                )
            self.splits[name] = SplitTally()
        return self.splits[name]

    def add(self, other: "Tally") -> "Tally":
        """Takes in another task's, and returns itself."""
        self.read.update(other.read)
        self.rejected.update(other.rejected)
        self.rejected_classes.update(other.rejected_classes)
        self.filtered += other.filtered
        self.reasons.add(other.reasons)
        self.log.add(other.log)
        for name, split in other.splits.items():
            self.split(name).add(split)
        self.check_class_limit()
        return self

    @property
    def statistics(self) -> dict[str, SplitStatistics]:
        """By split."""
        return {name: split.statistics for name, split in self.splits.items()}

    @property
    def shards(self) -> list[Shard]:
        """Of every split."""
        return [shard for split in self.splits.values() for shard in split.shards]

    @property
    def rows(self) -> Rows:
        """Where the rows went."""
        written = sum(split.rows for split in self.statistics.values())
        return Rows(read=self.read.total(), written=written, rejected=self.rejected.total(), filtered=self.filtered)

    def classes(self) -> dict[str, set[str]]:
        """Returns, by label, the classes that some written row has."""
        classes: dict[str, set[str]] = collections.defaultdict(set)
        for split in self.statistics.values():
            for label, measure in split.measures.items():
                classes[label].update(measure.classes)
        return classes

    def check_class_limit(self) -> None:
        """Stops a job as soon as a label has too many classes over all its splits, before they fill the memory."""
        for label, classes in self.classes().items():
            if len(classes) > limits.CLASSES:
                raise Error(
                    f"the label {label!r} has over {limits.CLASSES:,} classes, the limit. Is it a number or an id?"
                )
