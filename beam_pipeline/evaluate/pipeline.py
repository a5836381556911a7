"""The Beam graph of `check` and `evaluate`."""

from typing import Any

import apache_beam as beam

from beam_pipeline.evaluate.inquiry import Inquiry
from beam_pipeline.runner.adding import add_up
from beam_pipeline.sources.tasks import Task
from recordmill_core import progress
from recordmill_core.folder.manifest import Results
from recordmill_core.folder.staging import Staging


def _read(task: Task, inquiry: Inquiry, staging: Staging) -> Any:
    def on_block(rows: int) -> None:
        staging.check()
        progress.advance(staging.id, rows=rows)

    with staging.guard():
        total = inquiry.read(task, on_block)
    progress.advance(staging.id, work=task.size)
    return total


def _conclude(total: Any, inquiry: Inquiry, staging: Staging) -> Results:
    with staging.guard():
        return inquiry.conclude(total).write(staging)


def _publish(results: Results, staging: Staging) -> None:
    staging.publish(results)


class Inquire(beam.PTransform):
    """Takes tasks, and publishes a result and a report."""

    def __init__(self, inquiry: Inquiry, staging: Staging) -> None:
        super().__init__()
        self._inquiry, self._staging = inquiry, staging

    def expand(self, tasks: beam.PCollection) -> beam.PCollection:
        return (
            tasks
            | "Read" >> beam.Map(_read, self._inquiry, self._staging)
            | "AddUp" >> add_up(self._inquiry.empty, self._staging)
            | "Conclude" >> beam.Map(_conclude, self._inquiry, self._staging)
            # The shuffle fixes the files, so that a second attempt to publish does not write them again.
            | "FixResults" >> beam.Reshuffle()
            | "Publish" >> beam.Map(_publish, self._staging)
        )
