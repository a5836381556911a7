"""What a job notes of the rows that it reads under an old graph, in a form that adds up."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from beam_pipeline.analysis.observing import BlockObserver
from beam_pipeline.analysis.statistics import SplitStatistics
from beam_pipeline.drift.compare import Training
from beam_pipeline.drift.finding import Finding
from beam_pipeline.rows.inference import naming_spec_key
from beam_pipeline.rows.layout import Layout
from beam_pipeline.rows.rejects import Reasons
from beam_pipeline.rows.typed import TypedRows, typed_blocks
from beam_pipeline.sources.base import ROW_HASH
from beam_pipeline.sources.reader import ReadLog
from beam_pipeline.sources.tasks import Task
from recordmill_core import arrays
from recordmill_core.folder.manifest import Description


@dataclass
class NewRows:
    """Of one task, or of all: the rows that could be read, those that could not, and those that a step dropped."""

    log: ReadLog = field(default_factory=ReadLog)
    good: SplitStatistics = field(default_factory=SplitStatistics)
    unread: Reasons = field(default_factory=Reasons)
    filtered: int = 0

    def read(self, task: Task, layout: Layout, output_bytes: int = 0) -> Iterator[TypedRows]:
        """Yields a task's rows, and notes them as they pass."""
        with naming_spec_key(layout.spec):
            for rows in typed_blocks(task.blocks(layout.reader, self.log), layout, task.files, output_bytes):
                columns = {name: column for name, column in rows.columns.items() if name in layout.spec.features}
                observer = BlockObserver(columns | rows.crossed, layout.spec.inputs, arrays.numpy(rows.block[ROW_HASH]))
                observer.add_to(self.good, np.flatnonzero(rows.good))
                self.unread.count_all(rows)
                self.filtered += int(rows.filtered.sum())
                yield rows
        self.good.sample.compact()

    def add(self, other: "NewRows") -> Self:
        """Takes in another task's, and returns itself."""
        self.log.add(other.log)
        self.good.add(other.good)
        self.unread.add(other.unread)
        self.filtered += other.filtered
        return self

    def conclude(self, layout: Layout, folder: str, description: Description) -> list[Finding]:
        """Checks that the source was whole and had every column, and compares its rows with the folder's."""
        with naming_spec_key(layout.spec):
            self.log.check_found(layout.required)
        self.log.check_whole()
        return Training.of(folder, description).findings(self.good, self.unread) if self.log.rows else []
