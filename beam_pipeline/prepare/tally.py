"""What the tasks report, in a form that adds up. Counts come from the data, so a retried task is counted once."""

import collections
from dataclasses import dataclass, field

from beam_pipeline.analysis.sample import Sample
from beam_pipeline.kinds.measures import Measure
from beam_pipeline.prepare import lost_classes
from beam_pipeline.prepare.shards import Shard
from beam_pipeline.rows.rejects import Reasons
from beam_pipeline.sources.reader import ReadLog
from recordmill_core import limits
from recordmill_core.errors import PLEASE_REPORT, Error, listed
from recordmill_core.folder.manifest import Rows


@dataclass
class SplitTally:
    rows: int = 0
    shards: list[Shard] = field(default_factory=list)
    points: list[str] = field(default_factory=list)
    """The files that give each row the point of its group."""
    measures: dict[str, Measure] = field(default_factory=lambda: collections.defaultdict(Measure))
    missing: collections.Counter[str] = field(default_factory=collections.Counter)
    sample: Sample = field(default_factory=Sample)

    def measured(self, name: str, measure: Measure) -> None:
        self.measures[name].add(measure)
        _check_class_count(name, len(self.measures[name].classes))

    def add(self, other: "SplitTally") -> None:
        self.rows += other.rows
        self.shards += other.shards
        self.points += other.points
        self.missing.update(other.missing)
        self.sample.add(other.sample)
        for name, measure in other.measures.items():
            self.measured(name, measure)


@dataclass
class Tally:
    read: collections.Counter[str] = field(default_factory=collections.Counter)
    """Rows by file; so is `rejected`."""
    rejected: collections.Counter[str] = field(default_factory=collections.Counter)
    rejected_classes: collections.Counter[tuple[str, str]] = field(default_factory=collections.Counter)
    """Rows that were rejected for another column, by label and class."""
    filtered: int = 0
    reasons: Reasons = field(default_factory=Reasons)
    splits: dict[str, SplitTally] = field(default_factory=dict)
    log: ReadLog = field(default_factory=ReadLog)
    spills: list[str] = field(default_factory=list)
    """The files of token counts."""

    def split(self, name: str) -> SplitTally:
        if name not in self.splits:
            if len(self.splits) >= limits.SPLITS:
                raise Error(
                    f"split.column has over {limits.SPLITS} values, such as {listed(self.splits, 3)}. Is it a `key`?"
                )
            self.splits[name] = SplitTally()
        return self.splits[name]

    def add(self, other: "Tally") -> "Tally":
        self.read.update(other.read)
        self.rejected.update(other.rejected)
        self.rejected_classes.update(other.rejected_classes)
        self.filtered += other.filtered
        self.reasons.add(other.reasons)
        self.log.add(other.log)
        self.spills += other.spills
        for name, split in other.splits.items():
            self.split(name).add(split)
        return self

    @property
    def rows(self) -> Rows:
        written = sum(split.rows for split in self.splits.values())
        return Rows(read=self.read.total(), written=written, rejected=self.rejected.total(), filtered=self.filtered)

    def check_files(self) -> None:
        """Refuses a file, among those read to their end, that has no good row."""
        for file in sorted(self.rejected):
            if self.rejected[file] == self.read[file]:
                raise self.reasons.error(f"every row of {file} was rejected ({self.read[file]:,} in all).")

    def check(self, max_rejected: float) -> None:
        """Refuses a finished job whose rows do not add up, or that lost too many."""
        self.check_files()
        self.log.check_whole()
        rows = self.rows
        in_shards = {shard.path: shard.rows for split in self.splits.values() for shard in split.shards}
        if not rows.read - rows.rejected - rows.filtered == rows.written == sum(in_shards.values()):
            raise Error(
                f"the shards hold {sum(in_shards.values()):,} rows, but the job counted {rows}. {PLEASE_REPORT}"
            )
        if rows.rejected > max_rejected * rows.read:
            raise self.reasons.error(
                f"{rows.rejected:,} of {rows.read:,} rows were rejected, more than max_rejected ({max_rejected:g})."
            )
        if not rows.read:
            raise Error("the source has no rows, so the split 'train' is empty.")
        if not self.split("train").rows:
            others = ", ".join(f"{split.rows:,} are in {name!r}" for name, split in self.splits.items() if split.rows)
            raise Error(
                f"the split 'train' has no rows. Of {rows.read:,} read, {rows.filtered:,} were dropped by steps"
                + (f" and {others}. See `split`." if others else ".")
            )
        self._check_classes()

    def _check_classes(self) -> None:
        written: dict[str, set[str]] = collections.defaultdict(set)
        for split in self.splits.values():
            for label, measure in split.measures.items():
                written[label] |= measure.classes.keys()
                _check_class_count(label, len(written[label]))
        for (label, name), count in self.rejected_classes.most_common():
            if count >= lost_classes.FEWEST_ROWS and name not in written[label]:
                raise self.reasons.error(
                    f"all {count:,} rows of the class {name!r} of {label!r} were rejected for other columns, "
                    "so a model could never learn it."
                )


def _check_class_count(label: str, count: int) -> None:
    if count > limits.CLASSES:
        raise Error(f"the label {label!r} has over {limits.CLASSES:,} classes, the limit. Is it a number or an id?")
