"""Stops a job that lacks a column, loses too many rows or a whole class, or whose rows do not add up."""

import collections
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from beam_pipeline.kinds import Kind
from beam_pipeline.prepare.tally import Tally
from beam_pipeline.rows.typed import TypedRows
from beam_pipeline.sources.tasks import Task
from recordmill_core.errors import PLEASE_REPORT, Error

ROW_FILES = ""
"""What a tally calls all the files that are each one row."""
_SURE_ROWS = 1000
_FEWEST_LOST_ROWS = 5  # A class with fewer rejected rows may be a misspelling, and is no loss.


@dataclass(frozen=True)
class RowChecks:
    """What a job's rows must meet."""

    required: tuple[str, ...]
    """The columns that some record must have."""
    max_rejected: float
    source_bytes: int | None
    """None where the size of the source is not known."""
    has_weights: bool = False

    def check_task(self, tally: Tally, task: Task) -> None:
        """Stops the job now where this task alone shows that it must fail."""
        if self.source_bytes is None:
            return
        if task.size == self.source_bytes:
            tally.log.check_found(self.required)
        if not tally.log.offered and all(part.end is None for part in task.parts):
            _check_files(tally)
        rows, is_large_enough = tally.rows, task.size > 2 * self.max_rejected * self.source_bytes > 0
        if is_large_enough and rows.rejected == rows.read >= _SURE_ROWS:
            raise tally.reasons.error(
                f"{rows.read:,} rows in a row were rejected, more than max_rejected ({self.max_rejected:g})."
            )

    def check_job(self, tally: Tally) -> None:
        """Checks the sum of all the tasks."""
        tally.log.check_found(self.required)
        _check_files(tally)
        _check_sums(tally)
        rows = tally.rows
        if rows.rejected > self.max_rejected * rows.read:
            raise tally.reasons.error(
                f"{rows.rejected:,} of {rows.read:,} rows were rejected, "
                f"more than max_rejected ({self.max_rejected:g})."
            )
        _check_train(tally)
        _check_classes(tally)
        if self.has_weights and not tally.statistics["train"].weight:
            raise Error("weight: every training row has a weight of 0.")


def rejected_classes(rows: TypedRows, labels: Mapping[str, Kind]) -> collections.Counter[tuple[str, str]]:
    """Counts, by label and class, the rejected rows whose labels are all sound."""
    counts: collections.Counter[tuple[str, str]] = collections.Counter()
    if rows.faults:
        is_lost = np.logical_or.reduce([fault.rows for _, fault in rows.faults]) & ~rows.has_faulty_label
        for label, kind in labels.items():
            classes = kind.measure(pa.chunked_array([rows.fields[label].filter(is_lost)])).classes
            counts.update({(label, name): count for name, count in classes.items()})
    return counts


def _check_files(tally: Tally) -> None:
    """Refuses a file, among those read to their end, that has no good row."""
    for file in sorted(tally.rejected.keys() - {ROW_FILES}):
        if tally.rejected[file] == tally.read[file]:
            raise tally.reasons.error(f"every row of {file} was rejected ({tally.read[file]:,} in all).")


def _check_sums(tally: Tally) -> None:
    tally.log.check_whole()
    rows = tally.rows
    in_shards = sum({shard.path: shard.rows for split in tally.splits.values() for shard in split.shards}.values())
    if not rows.read - rows.rejected - rows.filtered == rows.written == in_shards:
        raise Error(f"the shards hold {in_shards:,} rows, but the job counted {rows}. {PLEASE_REPORT}")


def _check_train(tally: Tally) -> None:
    rows, by_split = tally.rows, {name: split.rows for name, split in tally.statistics.items() if split.rows}
    if not rows.read:
        raise Error("the source has no rows, so the split 'train' is empty.")
    if "train" not in by_split:
        others = ", ".join(f"{count:,} are in {name!r}" for name, count in by_split.items())
        raise Error(
            f"the split 'train' has no rows. Of {rows.read:,} read, {rows.filtered:,} were dropped by steps"
            + (f" and {others}. See `split`." if others else ".")
        )


def _check_classes(tally: Tally) -> None:
    written = tally.classes()
    for (label, name), count in tally.rejected_classes.most_common():
        if count >= _FEWEST_LOST_ROWS and name not in written[label]:
            raise tally.reasons.error(
                f"all {count:,} rows of the class {name!r} of {label!r} were rejected for other columns, "
                "so a model could never learn it."
            )
