"""Runs a job that reads new rows under an old graph."""

import dataclasses
from collections.abc import Callable
from typing import Any

from beam_pipeline.rows import step_pool
from beam_pipeline.rows.layout import Layout
from beam_pipeline.runner.flags import Flags
from beam_pipeline.sources.listing import Listing
from recordmill_core import progress
from recordmill_core.folder.scratch import Scratch


def run_over(
    title: str,
    listing: Listing,
    layout: Layout,
    job: Callable[[Layout], Any],
    scratch: Scratch,
    flags: Flags,
    wait: bool,
) -> bool:
    """Gives the files' tasks to the PTransform that `job` makes, and tells whether it has finished."""
    flags.check_paths({name: kind.reader.other_folders for name, kind in layout.spec.features.items()})
    for note in listing.notes:
        progress.say(f"  ! {note}")
    from beam_pipeline.runner import pipelines
    from beam_pipeline.runner.planning import PlanTasks

    pipeline, meter = (
        pipelines.new_pipeline(flags),
        progress.Meter(title, sum(file.size for file in listing.files), "writing"),
    )
    with step_pool.started(flags.step_processes if layout.spec.steps else 0) as pool:
        _ = pipeline | PlanTasks(listing.files, layout, scratch) | job(dataclasses.replace(layout, step_pool=pool))
        with progress.metered(scratch.id, meter):
            return pipelines.run(pipeline, flags, wait, bool(layout.spec.encodable))
