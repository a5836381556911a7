"""What `check` and `evaluate` have in common, so that one pipeline and one launcher serve both."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from beam_pipeline.drift.new_rows import NewRows
from beam_pipeline.rows import rejects
from beam_pipeline.rows.layout import Layout
from beam_pipeline.sources.tasks import Task
from recordmill_core import files
from recordmill_core.errors import Error
from recordmill_core.folder import page
from recordmill_core.folder.manifest import REPORT, Description, Results
from recordmill_core.folder.staging import Staging

RESULT = "result.json"
_REASONS_SHOWN = 3
OnBlock = Callable[[int], None]
"""Is told how many rows each block had."""


class Conclusion(NamedTuple):
    """What an inquiry found."""

    result: Any
    """What the Python call returns."""
    notes: Sequence[str]
    """What became of the rows that the result is not about."""
    rows_read: int
    shown: dict[str, object]
    """The values for the report's template."""

    def write(self, staging: Staging) -> Results:
        """Writes the result and the report into the staging folder, and returns its description."""
        template = os.path.join(os.path.dirname(__file__), REPORT)
        files.write(staging.new(RESULT), json.dumps(self.result, indent=1, ensure_ascii=False))
        files.write(staging.new(REPORT), page.render(template, notes=self.notes, read=self.rows_read, **self.shown))
        return Results(read_rows=self.rows_read, notes=list(self.notes)).describing(staging.new(), staging.id)


class Inquiry(Protocol):
    """One pass over some rows. Each task gives a total, which can `add` another."""

    def empty(self) -> Any:
        """Returns the total of no rows."""

    def read(self, task: Task, on_block: OnBlock) -> Any:
        """Returns a task's total."""

    def conclude(self, total: Any) -> Conclusion:
        """Takes the total of all the tasks."""


def notes_on(new_rows: NewRows, verb: str) -> list[str]:
    """Accounts for the rows that could not be read, and those that a step dropped."""
    if not new_rows.log.rows:
        raise Error("the data has no rows.")
    notes = [f"A step dropped {new_rows.filtered:,} rows."] if new_rows.filtered else []
    if unread := new_rows.unread.counts.total():
        reasons = [
            f"{count:,} such as {rejects.where(reject)}, {rejects.why(reject)}"
            for count, reject in new_rows.unread.commonest(_REASONS_SHOWN)
        ]
        notes.append(f"{unread:,} of {new_rows.log.rows:,} rows could not be {verb}: {'; '.join(reasons)}.")
    return notes


@dataclass(frozen=True)
class Checking:
    """The inquiry of `check`."""

    folder: str
    description: Description
    layout: Layout

    def empty(self) -> NewRows:
        return NewRows()

    def read(self, task: Task, on_block: OnBlock) -> NewRows:
        new_rows = NewRows()
        for rows in new_rows.read(task, self.layout):
            on_block(len(rows.block))
        return new_rows

    def conclude(self, total: NewRows) -> Conclusion:
        findings = total.conclude(self.layout, self.folder, self.description)
        notes = notes_on(total, "read")
        if not findings and not total.good.rows:
            raise Error(" ".join(["no row is left to compare with training.", *notes]))
        result = [finding.as_dict() for finding in findings]
        return Conclusion(result, notes, total.log.rows, {"findings": findings, "result": None})
