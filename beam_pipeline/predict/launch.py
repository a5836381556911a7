"""Launches `predict` as a Beam job, into files."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

from beam_pipeline.predict.model import Model
from beam_pipeline.predict.scoring import Scoring
from beam_pipeline.predict.writers import WRITERS
from beam_pipeline.rows.old_graph import Reading
from beam_pipeline.runner.flags import Flags
from beam_pipeline.runner.launching import run_over
from recordmill_core import files
from recordmill_core.errors import Error
from recordmill_core.folder.manifest import Predictions
from recordmill_core.folder.scratch import FileScratch, Scratch, claimed
from recordmill_core.folder.staging import stage
from recordmill_core.process import borrowing_process

_FORMAT_NAMES = {"pq": "parquet", "json": "jsonl", "ndjson": "jsonl"}


@borrowing_process()
def predict_to_files(
    model_dir: files.PathLike,
    data: files.PathLike,
    out: str,
    format: str | None = None,
    overwrite: bool = False,
    beam_args: Sequence[str] = (),
    wait: bool = True,
    top: int | None = None,
) -> Predictions | None:
    """Writes one file in input order or, where `out` ends in a slash, shards. Returns None if the job still runs."""
    flags, model, path, is_sharded = Flags(beam_args), files.resolve(model_dir), files.resolve(out), out.endswith("/")
    flags.check_paths({"MODEL": [model], "DATA": [files.resolve(data)], "--out": [path]})
    suffix = "parquet" if is_sharded else path.rpartition(".")[2].lower()
    if (format := format or _FORMAT_NAMES.get(suffix, suffix)) not in WRITERS:
        raise Error(f"--out {out} must end in .parquet, .jsonl or .csv, or in / for shards; or pass --format.")
    scoring = Scoring(Model.open(model), top, with_origin=is_sharded)
    reading = Reading.of(model, card := scoring.model.card, steps=None)
    layout = reading.layout(listing := reading.listing(data))
    with _scratch(path, is_sharded, overwrite) as scratch:
        inputs = {files.real(file.path) for file in listing.files}
        if files.real(path) in inputs | {files.real(files.join(model, name)) for name in (card.FILE, *card.inventory)}:
            raise Error(f"--out {out} is among the job's own inputs. Choose another.")
        if is_sharded and files.real(path) in map(files.parent, inputs):
            raise Error(f"--out {out} holds the job's own inputs. Choose another.")
        from beam_pipeline.predict.pipeline import Output, Predict

        output = Output(path, format, scratch, overwrite, is_awaited=wait or not flags.is_dataflow)
        if not run_over("predict", listing, layout, functools.partial(Predict, scoring, output), scratch, flags, wait):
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
