"""The first pass of a stratified split of a small table."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from beam_pipeline.rows.inference import naming_spec_key
from beam_pipeline.rows.layout import Layout
from beam_pipeline.rows.typed import TypedRows, typed_blocks
from beam_pipeline.sources.base import ROW_HASH, File, Part
from beam_pipeline.sources.reader import ReadLog
from beam_pipeline.sources.tasks import Task
from beam_pipeline.spec.strata import CENSUS_ROWS, Census, classes_of
from recordmill_core import arrays
from recordmill_core.folder.scratch import Scratch


def needs_census(layout: Layout, sources: Sequence[File], limit: int | None) -> bool:
    """Counts the rows, until there prove to be too many for one."""
    if layout.spec.splitter.stratify is None:
        return False
    if limit is not None and limit <= CENSUS_ROWS:
        return True
    # Parquet can give one column alone. A text file's header is found by all of the spec's.
    reader = layout.reader
    if all(file.format == "parquet" for file in sources):
        reader = dataclasses.replace(reader, selection=dataclasses.replace(reader.selection, names=layout.sources[-1:]))
    with naming_spec_key(layout.spec):
        blocks = Task(tuple(map(Part, sources)), limit=CENSUS_ROWS + 1).blocks(reader, ReadLog())
        return sum(map(len, blocks)) <= CENSUS_ROWS


def census_of(rows: TypedRows) -> Census:
    """Takes a block's good rows."""
    assert rows.split_values is not None
    good = np.flatnonzero(rows.good)
    return Census(classes_of(rows.split_values.take(good)), arrays.numpy(rows.block[ROW_HASH])[good])


def take_census(task: Task, layout: Layout, scratch: Scratch) -> Iterator[Census]:
    """Reads a task's rows just as they will be when they are written, so that rejected ones do not count."""
    with scratch.guard(), naming_spec_key(layout.spec):
        yield from map(census_of, typed_blocks(task.blocks(layout.reader, ReadLog()), layout, task.files))
