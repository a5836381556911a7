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
from beam_pipeline.spec.spec import Spec
from beam_pipeline.spec.strata import CENSUS_ROWS, Census, Cuts, classes_of, cuts_of
from recordmill_core import arrays
from recordmill_core.errors import Error
from recordmill_core.folder.scratch import Scratch

_FEWEST_TO_TELL = 20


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


def cut_classes(censuses: Sequence[Census], spec: Spec, scratch: Scratch) -> Cuts:
    """Refuses a column that the spec does not describe, and that proves to hold ids or amounts."""
    cuts, rows = cuts_of(censuses, spec.splitter), sum(len(census.hashes) for census in censuses)
    with scratch.guard():
        if spec.stratum_field is None and 2 * len(cuts.classes) > rows >= _FEWEST_TO_TELL:
            raise Error(
                f"split: `stratify` takes a category or a boolean, and most of {spec.split_column!r} is distinct."
            )
    return cuts
