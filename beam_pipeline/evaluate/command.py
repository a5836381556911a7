"""The `evaluate` and `check` commands. Their imports wait until they run, so that --help is quick."""

import time
from collections.abc import Sequence
from typing import Any

import click

from beam_pipeline.runner import command_options
from recordmill_core import console

FOUND = 3
"""The exit status of a `check` that has a finding; 1 is an error, and 2 a wrong use."""
_SLICES_SHOWN, _FEATURES_SHOWN = 10, 5

_options = console.options(
    click.option("--out", metavar="DIR", help="A folder for report.html and result.json."),
    console.overwrite,
    console.verbose,
    command_options.beam_flags,
)


@click.command(context_settings=command_options.TAKES_BEAM_FLAGS)
@click.argument("folder")
@click.argument("data")
@_options
def check(folder: str, data: str, **options: Any) -> None:
    """Compare DATA with the training rows of a data or model FOLDER. Exit with 3 on a finding."""
    start = time.monotonic()
    from beam_pipeline.evaluate.launch import Request, run_check
    from recordmill_core import files

    findings, notes, rows = run_check(Request(files.resolve(folder), data, **options))
    outcome = (
        f"{len(findings):,} {'column differs' if len(findings) == 1 else 'columns differ'}"
        if findings
        else "none differs"
    )
    console.echo(f"Checked the columns of {rows:,} rows in {time.monotonic() - start:.1f} s: {outcome} from training.")
    _echo_end([*(finding["message"] for finding in findings), *notes], options["out"])
    if findings:
        raise click.exceptions.Exit(FOUND)


@click.command(context_settings=command_options.TAKES_BEAM_FLAGS)
@click.argument("model")
@click.argument("data")
@click.option("--by", multiple=True, metavar="COLUMN", help="Slice the metrics by a column; may be repeated.")
@_options
def evaluate(model: str, data: str, by: Sequence[str], **options: Any) -> None:
    """Measure MODEL on the labelled rows of DATA."""
    start = time.monotonic()
    from beam_pipeline.evaluate.launch import Request, run_evaluate
    from recordmill_core import files

    result, notes, rows = run_evaluate(Request(files.resolve(model), data, **options), by)
    console.echo(f"Evaluated {model} on {result['rows']:,} of {rows:,} rows in {time.monotonic() - start:.1f} s.")
    for label in result["metrics"]:
        _echo_label(result, label)
    important = [f"{name} {fall:.3g}" for name, fall in list(result["importance"].items())[:_FEATURES_SHOWN]]
    console.echo(f"\n  Most important: {', '.join(important)}")
    _echo_end([*(finding["message"] for finding in result["findings"]), *notes], options["out"])


def _echo_label(result: dict[str, Any], label: str) -> None:
    from beam_pipeline.evaluate.evaluation import worst_first
    from recordmill_core.folder.page import figure

    metrics, own = result["metrics"][label], result["model"]["metrics"][label]
    rows = [
        [
            name,
            figure(value),
            " to ".join(map(figure, result["intervals"][label][name])),
            figure(own[name]) if name in own else "",
        ]
        for name, value in metrics.items()
    ]
    console.echo()
    console.echo_table([label, "these rows", "95% interval", f"the model's {result['model']['split']}"], rows)
    for column, slices in result["slices"].items():
        rows = [
            [value, f"{count:,}", *(figure(found[name]) if name in found else "" for name in metrics)]
            for value, count, found in worst_first(slices, label)
        ]
        console.echo()
        console.echo_table([f"by {column}, worst first", "rows", *metrics], rows[:_SLICES_SHOWN])
        if len(rows) > _SLICES_SHOWN:
            console.echo(f"  and {len(rows) - _SLICES_SHOWN:,} more slices.")


def _echo_end(notes: Sequence[str], out: str | None) -> None:
    for note in notes:
        console.echo(f"  ! {note}")
    if out is not None:
        console.echo(f"  Report: {out.rstrip('/')}/report.html")
