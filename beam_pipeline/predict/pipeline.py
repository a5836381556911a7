"""The Beam graph of `predict`: each task's predictions go to a scratch file, and a last step publishes them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import apache_beam as beam
import pyarrow as pa

from beam_pipeline.drift.new_rows import NewRows
from beam_pipeline.predict.scoring import Scoring
from beam_pipeline.predict.writers import WRITERS
from beam_pipeline.rows.layout import Layout
from beam_pipeline.runner.adding import add_up
from beam_pipeline.sources.tasks import Task
from recordmill_core import files, progress
from recordmill_core.errors import PLEASE_REPORT, Error
from recordmill_core.folder.manifest import Predictions
from recordmill_core.folder.scratch import Scratch
from recordmill_core.folder.staging import Staging

_WHOLE = "whole"


@dataclass(frozen=True)
class Output:
    """Where the predictions go."""

    path: str
    format: str
    scratch: Scratch
    """A `Staging`, where the output is a folder of shards."""
    overwrite: bool
    is_awaited: bool
    """Whether the launcher reads the counts, and clears the scratch folder."""


@dataclass
class _Scored:
    """What one task did, or all of them."""

    new_rows: NewRows = field(default_factory=NewRows)
    parts: dict[str, int] = field(default_factory=dict)
    """How many predictions each file holds."""

    def add(self, other: "_Scored") -> None:
        self.new_rows.add(other.new_rows)
        self.parts |= other.parts


def _score(task: Task, scoring: Scoring, output: Output, layout: Layout) -> _Scored:
    scratch = output.scratch
    path = scratch.new(f"part-{task.name}.{output.format}") if isinstance(scratch, Staging) else scratch.temp(task.name)
    scored = _Scored(parts={path: 0})

    def tables() -> Iterator[pa.Table]:
        for rows in scored.new_rows.read(task, layout, scoring.output_bytes):
            scratch.check()
            yield (table := scoring.predictions(rows, scoring.model.load()))
            scored.parts[path] += len(table)
            progress.advance(scratch.id, rows=len(table))

    with scratch.guard(), files.create(path) as file:
        if isinstance(scratch, Staging):
            WRITERS[output.format](file, scoring.schema, tables())
        else:
            with pa.ipc.new_stream(file, scoring.schema) as writer:
                for table in tables():
                    writer.write_table(table)
    progress.advance(scratch.id, work=task.size)
    return scored


def _tables(paths: Iterable[str], rows: int) -> Iterator[pa.Table]:
    found = 0
    for path in paths:
        with files.open_stream(path) as file:
            for batch in pa.ipc.open_stream(file):
                found += len(batch)
                yield pa.Table.from_batches([batch])
    _check_count(found, rows)


def _check_count(predictions: int, rows: int) -> None:
    if predictions != rows:
        raise Error(f"there are {predictions:,} predictions for {rows:,} rows. {PLEASE_REPORT}")


def _gather(scored: _Scored, scoring: Scoring, output: Output, layout: Layout) -> Predictions:
    """Checks that every row is there, and readies the output in the scratch folder."""
    scratch, new_rows, rows = output.scratch, scored.new_rows, scored.new_rows.log.rows
    with scratch.guard():
        findings = [
            finding.as_dict() for finding in new_rows.conclude(layout, scoring.model.folder, scoring.model.card)
        ]
        _check_count(sum(scored.parts.values()), rows)
        counts = Predictions(rows=rows, unscored=rows - new_rows.good.rows, findings=findings)
        if isinstance(scratch, Staging):
            return counts.describing(scratch.new(), scratch.id)
        with files.create(scratch.temp(_WHOLE)) as file:
            WRITERS[output.format](file, scoring.schema, _tables(sorted(scored.parts), rows))
        files.write(scratch.temp(Predictions.FILE), counts.as_json())
        if files.is_file(output.path) and not output.overwrite:
            raise Error(f"{output.path} has appeared since the job began. Pass --overwrite to replace it.")
    return counts


def _publish(counts: Predictions, output: Output) -> None:
    if isinstance(scratch := output.scratch, Staging):
        return scratch.publish(counts)
    scratch.check_now()
    try:
        files.move(scratch.temp(_WHOLE), output.path)
    except FileNotFoundError:
        scratch.check_now()  # If the claim stands, it is another attempt that has moved it.


class Predict(beam.PTransform):
    """Takes tasks, and writes their predictions."""

    def __init__(self, scoring: Scoring, output: Output, layout: Layout) -> None:
        super().__init__()
        self._scoring, self._output, self._layout = scoring, output, layout

    def expand(self, tasks: beam.PCollection) -> beam.PCollection:
        # Each shuffle fixes what came before it, so that a second attempt at one step does not repeat the others.
        published = (
            tasks
            | "Score" >> beam.Map(_score, self._scoring, self._output, self._layout)
            | "AddUp" >> add_up(_Scored, self._output.scratch)
            | "Gather" >> beam.Map(_gather, self._scoring, self._output, self._layout)
            | "FixCounts" >> beam.Reshuffle()
            | "Publish" >> beam.Map(_publish, self._output)
        )
        if self._output.is_awaited:
            return published
        scratch = self._output.scratch
        return published | "FixOutput" >> beam.Reshuffle() | "ClearUp" >> beam.Map(lambda _: scratch.discard())
