"""Launches `prepare`. Whatever can be refused is refused before Beam and TensorFlow are imported."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import threading
from collections.abc import Sequence
from typing import Literal

from beam_pipeline.analysis.counting import bucket_count
from beam_pipeline.prepare.shards import Sharding
from beam_pipeline.prepare.writing import Plan
from beam_pipeline.rows.inference import settle
from beam_pipeline.rows.inputs import sources_of
from beam_pipeline.runner.flags import Flags
from beam_pipeline.sources import tasks
from beam_pipeline.sources.base import File
from beam_pipeline.sources.listing import list_files
from beam_pipeline.spec import reuse
from beam_pipeline.spec.spec import Spec, SpecLike
from recordmill_core import files, progress
from recordmill_core.errors import Error
from recordmill_core.folder.code import Code
from recordmill_core.folder.contents import UNFINISHED
from recordmill_core.folder.manifest import REPORT, RUNS, Manifest
from recordmill_core.folder.staging import Staging, stage
from recordmill_core.process import borrowing_process, import_transform

_USUAL_COMPRESSION = 4
# tf.Transform traces through a global, so the jobs of one process take turns. Each uses every core anyway.
_TRACING = threading.Lock()
ENTRIES = (
    "records",
    "materialized",
    "points",
    "rejects",
    "labels",
    "code",
    "transform_fn",
    "transformed_metadata",
    "metadata",
    REPORT,
    RUNS,
)


@borrowing_process()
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
    loaded, code = _load(spec, reused)
    flags.check_paths({"source": loaded.source.patterns if data is None else []})
    with stage(out, Manifest, overwrite, ENTRIES) as staging, contextlib.ExitStack() as stack:
        loaded, listing = sources_of(loaded, code, data, staging, functools.partial(_is_output, out=files.real(out)))
        sources, recipe = listing.files, _recipe(loaded, code, listing.files, limit, materialize, compression, reused)
        meter = progress.Meter("prepare", sum(file.size for file in sources), "counting tokens and saving the graph")
        stack.enter_context(progress.metered(staging.id, meter))
        plan = make_plan(loaded, code, sources, staging, flags.workers, compression)
        layout = plan.layout.stored_as(Manifest.read(reused).columns) if reused else plan.layout
        plan = dataclasses.replace(
            plan, layout=layout, materialize=materialize, reused=reused, notes=tuple(listing.notes), recipe=recipe
        )
        flags.check_paths({"the images": [getattr(kind, "folder", "") for kind in layout.spec.fields.values()]})
        is_done = _run(plan, sources, limit, flags, wait, meter)
    return Manifest.read(out) if is_done else None


def is_prepared(
    spec: SpecLike,
    out: files.PathLike,
    limit: int | None,
    materialize: bool,
    compression: Literal["gzip"] | None,
    reuse_transform: files.PathLike | None,
) -> bool:
    """Tells whether `out` holds what `prepare` made of this very spec, code, source files and options."""
    folder, reused = files.resolve(out), None if reuse_transform is None else files.resolve(reuse_transform)
    try:
        recipe = Manifest.read(folder).recipe
        loaded, code = _load(spec, reused)
        sources = list_files(loaded.source, functools.partial(_is_output, out=files.real(folder))).files
    except Error:
        return False
    return recipe == _recipe(loaded, code, sources, limit, materialize, compression, reused)


def _load(spec: SpecLike, reused: str | None) -> tuple[Spec, Code]:
    old = Manifest.read(reused) if reused else None
    loaded = Spec.load(spec, verbatim=old is not None and old.spec["verbatim"])
    code = checked_code(loaded)
    return reuse.under_graph(loaded, code, old, reused) if old and reused else loaded, code


def _recipe(spec: Spec, code: Code, sources: Sequence[File], *options: object) -> str:
    inputs = [spec.as_dict(), dict(code.texts), [file.stamp for file in sources], options]
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()


def checked_code(spec: Spec) -> Code:
    """Gathers the user's files, and loads the steps, so that a wrong name shows before the job starts."""
    code = Code({}).extended(spec.functions, spec.code, spec.base)
    for step in spec.steps:
        code.load(step, "steps")
    return code


def make_plan(
    spec: Spec, code: Code, sources: Sequence[File], staging: Staging, workers: int, compression: Literal["gzip"] | None
) -> Plan:
    layout, size = settle(spec, code, sources), sum(file.size for file in sources)
    return Plan(
        layout,
        staging,
        Sharding(staging.new(), size, compression),
        bucket_count(sum(map(_decoded_size, sources)), workers),
        tuple(layout.required),
    )


def _decoded_size(file: File) -> int:
    """A guess, since neither gzip nor Parquet says."""
    return file.size * (_USUAL_COMPRESSION if file.format == "parquet" or file.path.endswith(".gz") else 1)


def _is_output(path: str, out: str) -> bool:
    inner = files.relative(path, out)
    return inner != path and inner.split("/")[0] in (*ENTRIES, Manifest.FILE, UNFINISHED)


def _run(
    plan: Plan, sources: Sequence[File], limit: int | None, flags: Flags, wait: bool, meter: progress.Meter
) -> bool:
    import_transform()
    import apache_beam as beam

    from beam_pipeline.prepare.pipeline import Mill
    from beam_pipeline.runner import pipelines
    from beam_pipeline.runner.planning import PlanTasks

    for function in plan.layout.spec.train.functions:
        plan.layout.code.load(function, "train")
    pipeline = pipelines.new_pipeline(flags)
    first = (
        beam.Create(tasks.limited(sources, limit)) if limit else PlanTasks(sources, plan.layout.reader, plan.staging)
    )
    with _TRACING:
        _ = pipeline | first | Mill(plan)
    with _TRACING if flags.is_local else contextlib.nullcontext():
        meter.restart()
        return pipelines.run(pipeline, flags, wait)
