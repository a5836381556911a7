"""Launches `predict`: as a Beam job into files, or in this process into a DataFrame."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator, Sequence

import pandas as pd
import pyarrow as pa

from beam_pipeline.predict.scoring import plan_scoring, score
from beam_pipeline.predict.writers import WRITERS
from beam_pipeline.rows import step_pool
from beam_pipeline.rows.inference import naming_spec_key
from beam_pipeline.runner.flags import Flags
from beam_pipeline.sources.base import Part
from beam_pipeline.sources.frames import to_frame
from beam_pipeline.sources.reader import ReadLog
from beam_pipeline.sources.tasks import Task
from recordmill_core import arrays, files, progress
from recordmill_core.errors import Error
from recordmill_core.folder.manifest import ModelCard, Predictions
from recordmill_core.folder.scratch import FileScratch, Scratch, claimed
from recordmill_core.folder.staging import stage
from recordmill_core.options import FunctionRef
from recordmill_core.process import borrowing_process

_FORMAT_NAMES = {"pq": "parquet", "json": "jsonl", "ndjson": "jsonl"}


@borrowing_process()
def predict(model_dir: files.PathLike, data: object, steps: Sequence[FunctionRef] | None = None) -> pd.DataFrame:
    """Scores rows with a model folder, in this process. For data that does not fit in memory, use the command.

    Args:
        model_dir: A folder that `train` wrote.
        data: A path, a DataFrame, or any table that exports Arrow. Its labels may be absent.
        steps: The spec's `steps` again, where they were callables, which a folder never stores.

    Returns:
        A row for each row of `data`, in order and with a DataFrame's own index: the kept columns, `<label>`, for
        classes `<label>_score`, and `error`, which says why a row could not be scored.

    Raises:
        Error: The folder is not a whole model, or the data lacks a column or cannot be read.

    Example:
        >>> recordmill.predict("model", "new.csv")[["topic", "topic_score"]]
    """
    with tempfile.TemporaryDirectory() as folder:
        scoring, listing = plan_scoring(files.resolve(model_dir), data, Scratch(folder), steps)
        log = ReadLog()
        # Block by block, since joining the tables first would hold every score twice.
        frames = [_as_frame(table) for table in score(Task(tuple(map(Part, listing.files))), scoring, log)]
    with naming_spec_key(scoring.layout.spec):
        log.check_found(scoring.layout.required)
    frame = pd.concat(frames or [_as_frame(scoring.schema.empty_table())], ignore_index=True)
    return frame.set_axis(data.index) if isinstance(data, pd.DataFrame) and len(data) == len(frame) else frame


def _as_frame(table: pa.Table) -> pd.DataFrame:
    return to_frame({name: arrays.whole(table[name]) for name in table.column_names})


@borrowing_process()
def predict_to_files(
    model_dir: files.PathLike,
    data: files.PathLike,
    out: str,
    format: str | None = None,
    overwrite: bool = False,
    beam_args: Sequence[str] = (),
    wait: bool = True,
) -> Predictions | None:
    """Writes one file in input order or, where `out` ends in a slash, shards. Returns None if the job still runs."""
    flags, model, path, is_sharded = Flags(beam_args), files.resolve(model_dir), files.resolve(out), out.endswith("/")
    flags.check_paths({"MODEL": [model], "DATA": [files.resolve(data)], "--out": [path]})
    suffix = "parquet" if is_sharded else path.rpartition(".")[2].lower()
    if (format := format or _FORMAT_NAMES.get(suffix, suffix)) not in WRITERS:
        raise Error(f"--out {out} must end in .parquet, .jsonl or .csv, or in / for shards; or pass --format.")
    card = ModelCard.read(model)
    with _scratch(path, is_sharded, overwrite) as scratch, contextlib.ExitStack() as stack:
        scoring, listing = plan_scoring(model, data, scratch, None)
        sources = listing.files
        flags.check_paths({name: kind.reader.other_folders for name, kind in scoring.layout.spec.features.items()})
        inputs = {files.real(file.path) for file in sources}
        if files.real(path) in inputs | {files.real(files.join(model, name)) for name in (card.FILE, *card.inventory)}:
            raise Error(f"--out {out} is among the job's own inputs. Choose another.")
        if is_sharded and files.real(path) in map(files.parent, inputs):
            raise Error(f"--out {out} holds the job's own inputs. Choose another.")
        for note in listing.notes:
            progress.say(f"  ! {note}")
        from beam_pipeline.predict.pipeline import Output, Predict
        from beam_pipeline.runner import pipelines
        from beam_pipeline.runner.planning import PlanTasks

        pipeline = pipelines.new_pipeline(flags)
        output = Output(path, format, scratch, overwrite, is_awaited=wait or not flags.is_dataflow)
        pool = stack.enter_context(step_pool.started(flags.step_processes if card.spec["steps"] else 0))
        layout = dataclasses.replace(scoring.layout, step_pool=pool)
        scoring = dataclasses.replace(scoring, layout=layout, with_origin=is_sharded)
        _ = pipeline | PlanTasks(sources, layout.reader, scratch) | Predict(scoring, output)
        with progress.metered(scratch.id, progress.Meter("predict", sum(file.size for file in sources), "writing")):
            if not pipelines.run(pipeline, flags, wait):
                return None
        counts = Predictions.read(path if is_sharded else scratch.temp())
        scratch.discard()
    return counts


@contextlib.contextmanager
def _scratch(path: str, is_sharded: bool, overwrite: bool) -> Iterator[Scratch]:
    if is_sharded:
        with stage(path, Predictions, overwrite, ()) as staging:
            yield staging
        return
    if files.is_folder(path):
        raise Error(f"{path} is a folder. For shards, end --out with a slash.")
    if files.is_file(path) and not overwrite:
        raise Error(f"{path} already exists. Pass --overwrite to replace it.")
    with claimed(scratch := FileScratch.beside(path)):
        yield scratch
