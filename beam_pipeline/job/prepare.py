"""Launches `prepare`. Whatever can be refused is refused before Beam and TensorFlow are imported."""

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import Literal

from beam_pipeline import files, progress
from beam_pipeline.analysis.counting import bucket_count
from beam_pipeline.errors import Error
from beam_pipeline.folder.code import Code
from beam_pipeline.folder.manifest import REPORT, RUNS, UNFINISHED, Manifest
from beam_pipeline.folder.staging import Staging, stage
from beam_pipeline.frameworks import collecting_seldom, import_transform
from beam_pipeline.job import reuse, tasks
from beam_pipeline.job.flags import Flags
from beam_pipeline.job.inputs import sources_of
from beam_pipeline.job.mill import Plan
from beam_pipeline.job.settle import settle
from beam_pipeline.job.shards import Sharding
from beam_pipeline.sources.base import File
from beam_pipeline.spec import Spec, SpecLike

ENTRIES = (
    "records",
    "materialized",
    "rejects",
    "labels",
    "code",
    "transform_fn",
    "transformed_metadata",
    "metadata",
    REPORT,
    RUNS,
)


@collecting_seldom()
def prepare(
    spec: SpecLike,
    out: files.PathLike,
    data: object = None,
    overwrite: bool = False,
    *,
    limit: int | None = None,
    materialize: bool = False,
    compression: Literal["gzip"] | None = None,
    reuse_transform: files.PathLike | None = None,
    beam_args: Sequence[str] = (),
    wait: bool = True,
) -> Manifest | None:
    """Writes the data folder `out` from a spec, which is a path or a dict.

    `data` stands in for the spec's `source`: a path, a DataFrame or any table that exports Arrow. Returns the manifest,
    or None for a Dataflow job that was submitted and not waited for.
    """
    flags, out = Flags(beam_args), files.resolve(out)
    if compression not in (None, "gzip"):
        raise Error(f"compression must be 'gzip' or None, not {compression!r}.")
    if limit is not None and limit < 1:
        raise Error(f"limit must be at least 1, not {limit}.")
    reused = None if reuse_transform is None else files.resolve(reuse_transform)
    flags.check_paths({"--out": [out], "--reuse-transform": [reused] if reused else []})
    loaded = Spec.load(spec, verbatim=reused is not None and Manifest.read(reused).spec["verbatim"])
    flags.check_paths({"source": loaded.source.patterns if data is None else []})
    code = checked_code(loaded)
    if reused:
        loaded = reuse.under_graph(loaded, Manifest.read(reused), reused)
    with stage(out, Manifest, overwrite, ENTRIES) as staging, contextlib.ExitStack() as stack:
        loaded, listing = sources_of(loaded, code, data, staging, functools.partial(_is_output, out=files.real(out)))
        sources = listing.files
        meter = progress.Meter("prepare", sum(file.size for file in sources), "counting tokens and saving the graph")
        stack.enter_context(progress.metered(staging.id, meter))
        plan = make_plan(loaded, code, sources, staging, flags.workers, compression)
        layout = plan.layout.stored_as(Manifest.read(reused).columns) if reused else plan.layout
        plan = dataclasses.replace(
            plan, layout=layout, materialize=materialize, reused=reused, notes=tuple(listing.notes)
        )
        flags.check_paths({"the images": [getattr(kind, "folder", "") for kind in layout.spec.fields.values()]})
        is_done = _run(plan, sources, limit, flags, wait, meter)
    return Manifest.read(out) if is_done else None


def checked_code(spec: Spec) -> Code:
    """Gathers the user's files, and loads the steps, so that a wrong name shows before the job starts."""
    code = Code.gather(spec.functions, spec.base)
    for step in spec.steps:
        code.load(step, "steps")
    return code


def make_plan(
    spec: Spec, code: Code, sources: Sequence[File], staging: Staging, workers: int, compression: Literal["gzip"] | None
) -> Plan:
    layout, size = settle(spec, code, sources), sum(file.size for file in sources)
    return Plan(
        layout, staging, Sharding(staging.new(), size, compression), bucket_count(size, workers), tuple(layout.required)
    )


def _is_output(path: str, out: str) -> bool:
    inner = files.relative(path, out)
    return inner != path and inner.split("/")[0] in (*ENTRIES, Manifest.FILE, UNFINISHED)


def _run(
    plan: Plan, sources: Sequence[File], limit: int | None, flags: Flags, wait: bool, meter: progress.Meter
) -> bool:
    import_transform()
    import apache_beam as beam

    from beam_pipeline.job import runners
    from beam_pipeline.job.pipeline import Mill
    from beam_pipeline.job.planning import PlanTasks

    for function in plan.layout.spec.train.functions:
        plan.layout.code.load(function, "train")
    pipeline = runners.new_pipeline(flags)
    first = (
        beam.Create(tasks.limited(sources, limit)) if limit else PlanTasks(sources, plan.layout.reader, plan.staging)
    )
    _ = pipeline | first | Mill(plan)
    meter.restart()
    return runners.run(pipeline, flags, wait)
