"""The command line. It mounts the packages' own commands, and adds those that span them."""

import json
import shlex
from typing import Any, NoReturn

import click

from beam_pipeline.evaluate.command import check, evaluate
from beam_pipeline.predict.command import predict
from beam_pipeline.prepare.command import prepare, prepare_options, run_prepare
from beam_pipeline.runner import command_options
from recordmill_core import console
from recordmill_core.errors import Error
from trainer import task


@click.group(commands=[prepare, task.train, predict, evaluate, check])
@click.version_option(package_name="recordmill")
def recordmill() -> None:
    """From one spec: typed TFRecords, a tf.Transform graph and a trained, servable model."""


@recordmill.command(context_settings=command_options.TAKES_BEAM_FLAGS)
@click.argument("spec")
@click.option("--out", required=True, metavar="DIR", help="The folder for data/ and model/.")
@console.overwrite
@prepare_options
@task.train_options
@console.verbose
@command_options.beam_flags
def run(spec: str, out: str, overwrite: bool, **options: Any) -> None:
    """Prepare into DIR/data, then train into DIR/model."""
    data, model = (f"{out.rstrip('/')}/{name}" for name in ("data", "model"))
    preparing = {
        parameter.name: options.pop(parameter.name) for parameter in prepare.params if parameter.name in options
    }
    if _can_resume(spec, data, model, overwrite, preparing):
        console.echo(f"{data} is already prepared from this spec and source.")
    elif not run_prepare(spec, data, overwrite=overwrite, wait=True, **preparing):
        return
    task.run_train((data,), model, overwrite=overwrite, **options)


def _can_resume(spec: str, data: str, model: str, overwrite: bool, preparing: dict[str, Any]) -> bool:
    """Tells whether an earlier `run` of the same thing was stopped after it had prepared the data."""
    from beam_pipeline.prepare.launch import is_prepared
    from trainer.train import has_unfinished_run

    if overwrite and not has_unfinished_run(model):
        return False
    return is_prepared(spec, data, **{name: value for name, value in preparing.items() if name != "beam_args"})


@recordmill.command()
@click.argument("data")
@click.option("--label", "labels", multiple=True, metavar="COLUMN", help="The column to predict; may be repeated.")
@click.option("--out", default="spec.yaml", show_default=True, metavar="FILE", help="Where to write it; - prints it.")
@click.option("--encoding", help="Of text that is not UTF-8.")
@click.option("--sheet", help="Of a workbook that has several.")
@click.option("--delimiter", help="Of CSV, where it is not found.")
@click.option("--path-columns", metavar="PATTERN", help='Columns in the files\' names, as in "{digit}_*.wav".')
@click.option("--quote", help="Of CSV; none where quotes are plain text.")
@console.overwrite
def init(data: str, labels: tuple[str, ...], out: str, overwrite: bool, **source: str | None) -> None:
    """Draft a commented spec from a sample of DATA."""
    from recordmill.draft import draft
    from recordmill_core import files

    path = files.resolve(out)
    if out != "-" and files.is_file(path) and not overwrite:
        raise Error(f"{out} already exists. Pass --overwrite to replace it.")
    drafted = draft(data, labels, {option: value for option, value in source.items() if value is not None})
    if out == "-":
        return console.echo(drafted.text(files.parent(path)).rstrip())
    if files.real(path) in map(files.real, drafted.paths):
        raise Error(f"--out {out} is the data itself. Choose another.")
    files.write(path, drafted.text(files.parent(path)))
    console.echo(f"Wrote {out}: {drafted.summary}.")
    console.echo(f"Next: read it, then recordmill {'run' if labels else 'prepare'} {shlex.quote(out)} --out out")


@recordmill.command()
@click.argument("folder", metavar="DIR")
@click.option("--split", default="train", show_default=True)
@click.option("-n", "count", default=5, show_default=True, type=click.IntRange(0), help="How many rows.")
@console.verbose
def show(folder: str, split: str, count: int) -> None:
    """Describe a data folder, with rows before and after the graph; or a model folder, with a request."""
    from recordmill.show import show

    show(folder, split, count)


@recordmill.command()
def schema() -> None:
    """Print the spec's JSON Schema, for an editor."""
    from beam_pipeline.spec.spec import Spec

    click.echo(json.dumps(Spec.model_json_schema(), indent=1))


def main() -> NoReturn:
    """The `recordmill` program."""
    console.run(recordmill)
