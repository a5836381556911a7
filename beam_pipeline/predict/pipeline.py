"""The Beam graph of `predict`: each task's predictions go to a scratch file, and a last step publishes them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import apache_beam as beam
import pyarrow as pa

from beam_pipeline.predict.scoring import Scoring, score
from beam_pipeline.predict.writers import WRITERS
from beam_pipeline.rows.inference import naming_spec_key
from beam_pipeline.sources.reader import ReadLog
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
    """What one task did."""

    path: str
    log: ReadLog = field(default_factory=ReadLog)
    rows: int = 0
    unscored: int = 0


def _score(task: Task, scoring: Scoring, output: Output) -> _Scored:
    scratch = output.scratch
    path = scratch.new(f"part-{task.name}.{output.format}") if isinstance(scratch, Staging) else scratch.temp(task.name)
    scored = _Scored(path)

    def tables() -> Iterator[pa.Table]:
        for table in score(task, scoring, scored.log):
            scratch.check()
            scored.rows += len(table)
            scored.unscored += len(table) - table["error"].null_count
            progress.advance(scratch.id, rows=len(table))
            yield table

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


def _gather(_: None, scored: Sequence[_Scored], scoring: Scoring, output: Output) -> Predictions:
    """Checks that every row is there, and readies the output in the scratch folder."""
    scratch, log, scored = output.scratch, ReadLog(), sorted(scored, key=lambda part: part.path)
    counts = Predictions(rows=sum(part.rows for part in scored), unscored=sum(part.unscored for part in scored))
    with scratch.guard(), naming_spec_key(scoring.layout.spec):
        for part in scored:
            log.add(part.log)
        log.check_found(scoring.layout.required)
        log.check_whole()
        _check_count(sum({part.path: part.rows for part in scored}.values()), log.rows)
        if isinstance(scratch, Staging):
            return counts.describing(scratch.new(), scratch.id)
        with files.create(scratch.temp(_WHOLE)) as file:
            WRITERS[output.format](file, scoring.schema, _tables((part.path for part in scored), log.rows))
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

    def __init__(self, scoring: Scoring, output: Output) -> None:
        super().__init__()
        self._scoring, self._output = scoring, output

    def expand(self, tasks: beam.PCollection) -> beam.PCollection:
        scored = beam.pvalue.AsList(tasks | "Score" >> beam.Map(_score, self._scoring, self._output))
        # Each shuffle fixes what came before it, so that a second attempt at one step does not repeat the others.
        published = (
            tasks.pipeline
            | beam.Create([None])
            | "Gather" >> beam.Map(_gather, scored, self._scoring, self._output)
            | "FixCounts" >> beam.Reshuffle()
            | "Publish" >> beam.Map(_publish, self._output)
        )
        if self._output.is_awaited:
            return published
        scratch = self._output.scratch
        return published | "FixOutput" >> beam.Reshuffle() | "ClearUp" >> beam.Map(lambda _: scratch.discard())
