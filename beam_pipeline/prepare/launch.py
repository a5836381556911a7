"""Launches `prepare`. Whatever can be refused is refused before Beam and TensorFlow are imported."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import threading
from collections.abc import Sequence

from beam_pipeline.prepare.census import needs_census
from beam_pipeline.prepare.encoding import check_installed, encoder_stamps, with_encoders
from beam_pipeline.prepare.plan import ENTRIES, Compression, Plan, Provenance, checked_code, plan_writing
from beam_pipeline.rows import step_pool
from beam_pipeline.rows.inference import infer_layout
from beam_pipeline.rows.inputs import paths_in, sources_of
from beam_pipeline.runner.flags import Flags
from beam_pipeline.runner.temp_folder import temp_folder
from beam_pipeline.sources import tasks
from beam_pipeline.sources.base import File
from beam_pipeline.sources.listing import list_files
from beam_pipeline.spec import reuse
from beam_pipeline.spec.spec import Spec, SpecLike
from recordmill_core import files, progress
from recordmill_core.errors import Error
from recordmill_core.folder.code import Code
from recordmill_core.folder.contents import UNFINISHED
from recordmill_core.folder.manifest import Manifest
from recordmill_core.folder.staging import stage
from recordmill_core.process import borrowing_process, import_transform

# tf.Transform traces through a global, so the jobs of one process take turns. Each uses every core anyway.
_TRACING = threading.Lock()


@borrowing_process()
def prepare(
    spec: SpecLike,
    out: files.PathLike,
    data: object = None,
    overwrite: bool = False,
    *,
    limit: int | None = None,
    materialize: bool = False,
    compression: Compression = None,
    reuse_transform: files.PathLike | None = None,
    extend_transform: files.PathLike | None = None,
    beam_args: Sequence[str] = (),
    wait: bool = True,
) -> Manifest | None:
    """Writes a data folder: typed TFRecords, vocabularies, label maps, a tf.Transform graph and a report.

    Args:
        spec: The path of a YAML spec, or a dict with the same keys.
        out: The folder to write. It appears whole, or not at all.
        data: Stands in for the spec's `source`: a path, a DataFrame, or any table that exports Arrow.
        overwrite: Whether to replace a data set that is already in `out`.
        limit: Read only this many rows, for a trial.
        materialize: Whether to also write the records with the graph applied, which load faster.
        compression: `"gzip"` to compress the records.
        reuse_transform: A data folder whose graph, ids and classes to use, instead of analysing these rows.
        extend_transform: A data folder whose graph to keep, with these rows' new tokens and classes added to it.
        beam_args: Beam's flags, such as `["--runner=DataflowRunner", …]`.
        wait: Whether to wait for a Dataflow job to finish.

    Returns:
        The manifest, with `rows`, `splits` and `notes`; or None for a Dataflow job that is still running.

    Raises:
        Error: The spec, the flags or the data are at fault. Nothing in `out` has then been replaced.

    Example:
        >>> spec = {"features": {"amount": "number"}, "labels": {"topic": "category"}}
        >>> recordmill.prepare(spec, "data", data="tickets.csv").rows.written
        5000
    """
    flags, out = Flags(beam_args), files.resolve(out)
    if compression not in (None, "gzip"):
        raise Error(f"compression must be 'gzip' or None, not {compression!r}.")
    if limit is not None and limit < 1:
        raise Error(f"limit must be at least 1, not {limit}.")
    provenance = _provenance(compression, reuse_transform, extend_transform)
    flags.check_paths({"--out": [out], "the graph's folder": [provenance.parent] if provenance.parent else []})
    if provenance.extended and files.real(provenance.extended) == files.real(out):
        raise Error("--extend-transform: the new rows would replace the old ones. Choose another --out.")
    loaded, code, notes = _load(spec, provenance)
    check_installed(loaded)
    flags.check_paths({"source": loaded.source.patterns if data is None else paths_in(data)})
    choose_sources = functools.partial(
        sources_of, loaded, code, data, is_output=functools.partial(_is_output, out=files.real(out))
    )
    # Files are listed before the claim, so that a mistyped source does not stop a job that is writing to `out`.
    chosen = choose_sources(None) if data is None or paths_in(data) else None
    with stage(out, Manifest, overwrite, ENTRIES) as staging, contextlib.ExitStack() as stack:
        temp = stack.enter_context(temp_folder(flags, staging))
        loaded, listing = chosen or choose_sources(staging)
        sources = listing.files
        meter = progress.Meter("prepare", sum(file.size for file in sources), "counting tokens and saving the graph")
        stack.enter_context(progress.metered(staging.id, meter))
        layout = infer_layout(loaded, code, sources)
        layout = dataclasses.replace(
            layout,
            spec=with_encoders(layout.spec, staging, provenance.parent),
            graph_columns=Manifest.read(provenance.parent).columns if provenance.parent else None,
            step_pool=stack.enter_context(step_pool.started(flags.step_processes if loaded.steps else 0)),
        )
        flags.check_paths({name: kind.reader.other_folders for name, kind in layout.spec.fields.items()})
        recipe = _recipe(loaded, code, sources, limit, materialize, provenance)
        provenance = dataclasses.replace(provenance, notes=[*listing.notes, *notes], recipe=recipe)
        counts_folder = files.join(temp, "counts") if flags.is_local else None
        writing = plan_writing(layout, sources, staging, flags.workers, provenance, counts_folder)
        plan = Plan(writing, provenance, materialize, temp, needs_census(layout, sources, limit))
        import_transform()
        for function in loaded.train.functions:
            code.load(function, "train")
        is_done = _run(plan, sources, limit, flags, wait, meter)
    manifest = Manifest.read(out) if is_done else None
    progress.warn_from_python(finding["message"] for finding in (manifest.findings if manifest else ()))
    return manifest


def is_prepared(
    spec: SpecLike,
    out: files.PathLike,
    limit: int | None,
    materialize: bool,
    compression: Compression,
    reuse_transform: files.PathLike | None,
    extend_transform: files.PathLike | None,
) -> bool:
    """Tells whether `out` holds what `prepare` made of this very spec, code, source files and options."""
    folder, provenance = files.resolve(out), _provenance(compression, reuse_transform, extend_transform)
    try:
        recipe = Manifest.read(folder).recipe
        loaded, code, _ = _load(spec, provenance)
        sources = list_files(loaded.source, functools.partial(_is_output, out=files.real(folder))).files
    except Error:
        return False
    return recipe == _recipe(loaded, code, sources, limit, materialize, provenance)


def _provenance(compression: Compression, reused: files.PathLike | None, extended: files.PathLike | None) -> Provenance:
    if reused is not None and extended is not None:
        raise Error("give either --reuse-transform or --extend-transform, not both.")
    reused, extended = (None if folder is None else files.resolve(folder) for folder in (reused, extended))
    return Provenance(compression, reused=reused, extended=extended)


def _load(spec: SpecLike, provenance: Provenance) -> tuple[Spec, Code, list[str]]:
    """Returns the spec, under any old graph; its code; and notes for the summary."""
    old = Manifest.read(provenance.parent) if provenance.parent else None
    loaded, notes = Spec.load(spec, verbatim=old is not None and old.spec["verbatim"]), list[str]()
    code = checked_code(loaded)
    if old and provenance.reused:
        loaded = reuse.under_graph(loaded, code, old, provenance.reused)
    if old and provenance.extended:
        loaded, notes = reuse.extending_graph(loaded, old, provenance.extended)
    return loaded, code, notes


def _recipe(
    spec: Spec, code: Code, sources: Sequence[File], limit: int | None, materialize: bool, provenance: Provenance
) -> str:
    options = [limit, materialize, provenance.compression, provenance.reused, provenance.extended]
    inputs = [spec.as_dict(), dict(code.texts), [file.stamp for file in sources], options, *encoder_stamps(spec)]
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()


def _is_output(path: str, out: str) -> bool:
    inner = files.relative(path, out)
    return inner != path and inner.partition("/")[0] in (*ENTRIES, Manifest.FILE, UNFINISHED)


def _run(
    plan: Plan, sources: Sequence[File], limit: int | None, flags: Flags, wait: bool, meter: progress.Meter
) -> bool:
    import apache_beam as beam

    from beam_pipeline.prepare.pipeline import WriteDataFolder
    from beam_pipeline.runner import pipelines
    from beam_pipeline.runner.planning import PlanTasks

    pipeline, writing = pipelines.new_pipeline(flags), plan.writing
    if limit:
        plan_tasks = beam.Create(tasks.limited(sources, limit))
    else:
        plan_tasks = PlanTasks(sources, writing.layout, writing.staging)
    with _TRACING:
        _ = pipeline | plan_tasks | WriteDataFolder(plan)
    with _TRACING if flags.is_local else contextlib.nullcontext():
        meter.restart()
        return pipelines.run(pipeline, flags, wait, bool(writing.layout.spec.encodable))
