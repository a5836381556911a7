"""Launches `check` and `evaluate`: as a Beam job over files, or in this process over a table."""

import contextlib
import functools
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from beam_pipeline.evaluate.evaluation import Evaluation
from beam_pipeline.evaluate.inquiry import RESULT, Checking, Inquiry
from beam_pipeline.predict.model import Model
from beam_pipeline.rows.inputs import paths_in
from beam_pipeline.rows.layout import Layout
from beam_pipeline.rows.old_graph import Reading
from beam_pipeline.runner.flags import Flags
from beam_pipeline.runner.launching import run_over
from beam_pipeline.sources.base import Part
from beam_pipeline.sources.tasks import Task
from recordmill_core import files, progress
from recordmill_core.errors import Error
from recordmill_core.folder.manifest import REPORT, Manifest, ModelCard, Results
from recordmill_core.folder.staging import stage
from recordmill_core.options import FunctionRef
from recordmill_core.process import borrowing_process


class Answer(NamedTuple):
    """What an inquiry gave."""

    result: Any
    notes: Sequence[str]
    rows_read: int


class Request(NamedTuple):
    """What to inquire into, and how."""

    folder: str
    data: object
    out: files.PathLike | None = None
    overwrite: bool = False
    beam_args: Sequence[str] = ()
    steps: Sequence[FunctionRef] | None = None

    def checked_flags(self) -> Flags:
        flags, outs = Flags(self.beam_args), [] if self.out is None else [files.resolve(self.out)]
        flags.check_paths({"the folder": [self.folder], "DATA": paths_in(self.data), "--out": outs})
        return flags


def check(
    folder: files.PathLike,
    data: object,
    *,
    out: files.PathLike | None = None,
    overwrite: bool = False,
    beam_args: Sequence[str] = (),
    steps: Sequence[FunctionRef] | None = None,
) -> list[dict[str, str | None]]:
    """Compares new rows with the training rows. They need no labels.

    Args:
        folder: A data folder or a model folder.
        data: A path, which a Beam job reads; or a DataFrame or another table, which is done in this process.
        out: A folder for report.html and result.json.
        overwrite: Whether to replace a report that is already in `out`.
        beam_args: Beam's flags.
        steps: The spec's `steps` again, where they were callables, which a folder never stores.

    Returns:
        A `column` and a `message` for each column that differs, worst first.

    Raises:
        Error: The folder is not whole, or the data lacks a column or cannot be read.

    Example:
        >>> recordmill.check("model", "this_week.csv")
        [{'column': 'area', 'message': 'area has a median value of 139.4, against 1,500 in training.'}]
    """
    answer = run_check(Request(files.resolve(folder), data, out, overwrite, beam_args, steps))
    progress.warn_from_python(answer.notes)
    return list(answer.result)


def evaluate(
    model_dir: files.PathLike,
    data: object,
    by: str | Sequence[str] = (),
    *,
    out: files.PathLike | None = None,
    overwrite: bool = False,
    beam_args: Sequence[str] = (),
    steps: Sequence[FunctionRef] | None = None,
) -> dict[str, Any]:
    """Gives the metrics of `train` on any labelled rows. It warns of findings, and of rows that it leaves out.

    Args:
        model_dir: A folder that `train` wrote.
        data: A path, which a Beam job reads; or a DataFrame or another table, which is done in this process.
        by: Columns to slice the metrics by. They need not be features.
        out: A folder for report.html and result.json.
        overwrite: Whether to replace a report that is already in `out`.
        beam_args: Beam's flags.
        steps: The spec's `steps` again, where they were callables, which a folder never stores.

    Returns:
        `metrics` and their 95% `intervals`, by label and name; the `model`'s own; `slices`; `importance`; `findings`,
        as from `check`; and counts of rows: `read` is the sum of `rows`, `unscored`, `filtered` and `unlabelled`.

    Raises:
        Error: The folder is not a whole model, or the data lacks a label or a column, or cannot be read.

    Example:
        >>> result = recordmill.evaluate("model", "next_year.csv", by=["plan"])
        >>> result["metrics"]["urgent"]["auc"], result["slices"]["plan"]["pro"]["rows"]
    """
    answer = run_evaluate(Request(files.resolve(model_dir), data, out, overwrite, beam_args, steps), by)
    progress.warn_from_python([*(finding["message"] for finding in answer.result["findings"]), *answer.notes])
    return dict(answer.result)


@borrowing_process()
def run_check(request: Request) -> Answer:
    """Does the work of `check`."""
    flags, folder = request.checked_flags(), request.folder
    is_model = files.is_file(files.join(folder, ModelCard.FILE))
    if not is_model and files.is_file(files.join(folder, "model", ModelCard.FILE)):
        raise Error(f"{folder} is neither a data folder nor a model folder. Did you mean {folder}/model?")
    description = (ModelCard if is_model else Manifest).read(folder)
    reading = Reading.of(folder, description, request.steps)._replace(needs_kept=False)
    return _run("check", request, flags, reading, functools.partial(Checking, folder, description))


@borrowing_process()
def run_evaluate(request: Request, by: str | Sequence[str]) -> Answer:
    """Does the work of `evaluate`."""
    flags, model = request.checked_flags(), Model.open(request.folder)
    columns = tuple(dict.fromkeys([by] if isinstance(by, str) else map(str, by or ())))
    reading = Reading.of(model.folder, model.card, request.steps)._replace(
        needs_kept=False, needs_labels=True, extra=columns
    )
    return _run("evaluate", request, flags, reading, functools.partial(Evaluation, model))


def _run(title: str, request: Request, flags: Flags, reading: Reading, inquiry: Callable[[Layout], Inquiry]) -> Answer:
    layout = reading.layout(listing := reading.listing(request.data))
    with _out_folder(request, flags) as out:
        with stage(out, Results, request.overwrite, (RESULT, REPORT)) as staging:
            if paths_in(request.data):
                from beam_pipeline.evaluate.pipeline import Inquire

                run_over(
                    title, listing, layout, lambda layout: Inquire(inquiry(layout), staging), staging, flags, wait=True
                )
            else:
                total = inquiry(layout).read(Task(tuple(map(Part, listing.files))), lambda rows: None)
                staging.publish(inquiry(layout).conclude(total).write(staging))
        results = Results.read(out)
        return Answer(results.read_json(out, RESULT), results.notes, results.read_rows)


@contextlib.contextmanager
def _out_folder(request: Request, flags: Flags) -> Iterator[str]:
    """Without --out, the workers still need a place from which the launcher can read their result."""
    if request.out is not None:
        yield files.resolve(request.out)
    elif flags.is_local or not flags.temp_location:
        with tempfile.TemporaryDirectory() as folder:
            flags.check_paths({"without --out or --temp_location, the result's folder": [folder]})
            yield folder
    else:
        yield (folder := files.join(flags.temp_location, f"recordmill-{uuid.uuid4().hex[:12]}"))
        files.delete_tree(folder)
