"""The Beam steps that turn files into tasks. `prepare` and `predict` share them."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam

from beam_pipeline.rows.layout import Layout
from beam_pipeline.sources import tasks
from beam_pipeline.sources.base import File, Part
from beam_pipeline.sources.reader import Reader
from beam_pipeline.sources.tasks import Task
from recordmill_core import threads
from recordmill_core.folder.scratch import Scratch

_STRETCHES_AT_ONCE = 8


def _stretches(file: File, reader: Reader, scratch: Scratch) -> Iterator[list[Part]]:
    with scratch.guard(), file.unchanged():
        stretches = reader.source(file).ranges(file) or [Part(file)]
    for start in range(0, len(stretches), _STRETCHES_AT_ONCE):
        yield stretches[start : start + _STRETCHES_AT_ONCE]


def _survey(stretches: Sequence[Part], reader: Reader, scratch: Scratch) -> tuple[int, tuple[Part, list[Any]]]:
    first, file = stretches[0], stretches[0].file
    with scratch.guard(), file.unchanged():
        return file.index, (first, threads.each(reader.source(file).survey, stretches, file.path))


def _tasks(surveyed: tuple[int, Iterable[tuple[Part, list[Any]]]], reader: Reader, size: int) -> Iterator[Task]:
    ordered = sorted(surveyed[1], key=lambda pair: pair[0].start)
    parts = reader.source(ordered[0][0].file).parts([survey for _, surveys in ordered for survey in surveys])
    for number, task in enumerate(tasks.batched(parts or [Part(ordered[0][0].file)], size)):
        yield dataclasses.replace(task, number=number)


class PlanTasks(beam.PTransform):
    """Gives tasks that hold each row of the files once. Workers, not the launcher, find where to cut large files."""

    def __init__(self, sources: Sequence[File], layout: Layout, scratch: Scratch) -> None:
        super().__init__()
        self._sources, self._reader, self._scratch = sources, layout.reader, scratch
        self._size = tasks.task_bytes(sources, encodes=bool(layout.spec.encodable))

    def expand(self, pipeline: beam.pvalue.PBegin) -> beam.PCollection:
        size = self._size
        reader = dataclasses.replace(self._reader, block_bytes=min(size, self._reader.block_bytes))
        whole = list(tasks.batched((Part(file) for file in self._sources if file.size <= size), size))
        if not (large := [file for file in self._sources if file.size > size]):
            return pipeline | "SmallFiles" >> beam.Create(whole)
        cut = (
            pipeline
            | "LargeFiles" >> beam.Create(large)
            | "Stretches" >> beam.FlatMap(_stretches, reader, self._scratch)
            | "DealStretches" >> beam.Reshuffle()
            | "Survey" >> beam.Map(_survey, reader, self._scratch)
            | "GatherSurveys" >> beam.GroupByKey()
            | "Cut" >> beam.FlatMap(_tasks, reader, size)
        )
        small = pipeline | "SmallFiles" >> beam.Create(whole, reshuffle=False)
        return (small, cut) | beam.Flatten() | "DealTasks" >> beam.Reshuffle()
