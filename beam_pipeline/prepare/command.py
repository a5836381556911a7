"""The `prepare` command. Its imports wait until it runs, so that --help is quick."""

import shlex
import time
from typing import TYPE_CHECKING, Any

import click

from beam_pipeline.runner import command_options
from recordmill_core import console

if TYPE_CHECKING:
    from recordmill_core.folder.manifest import Manifest

_NOTES_SHOWN = 8

prepare_options = console.options(
    click.option("--limit", type=click.IntRange(1), metavar="N", help="Read only the first N rows, for a trial."),
    click.option("--materialize", is_flag=True, help="Also write records with the graph applied."),
    click.option("--compression", type=click.Choice(["gzip"]), help="Compress the records."),
    click.option("--reuse-transform", metavar="DIR", help="Use this data folder's graph and classes."),
    click.option("--extend-transform", metavar="DIR", help="Keep this data folder's ids and scales, and add to them."),
)


@click.command(context_settings=command_options.TAKES_BEAM_FLAGS)
@click.argument("spec")
@click.option("--out", required=True, metavar="DIR", help="The data folder to write.")
@console.overwrite
@prepare_options
@command_options.wait
@console.verbose
@command_options.beam_flags
def prepare(spec: str, out: str, **options: Any) -> None:
    """Write typed TFRecords and a transform graph, as SPEC says."""
    if run_prepare(spec, out, **options):
        console.echo(f"Next: recordmill train {shlex.quote(out)} --out {shlex.quote(out.rstrip('/') + '-model')}")


def run_prepare(spec: str, out: str, **options: Any) -> bool:
    """Prepares, prints a summary, and tells whether the job has finished."""
    start = time.monotonic()
    from beam_pipeline.prepare.launch import prepare

    if (manifest := prepare(spec, out, **options)) is None:
        console.echo(f"{out} is ready once it holds manifest.json.")
        return False
    console.echo(f"Prepared {out} in {time.monotonic() - start:.1f} s.")
    echo_rows(manifest)
    if options["reuse_transform"]:
        rates = [
            (name, *(f"{shares.get(split, 0):.1%}" for split in manifest.splits))
            for name, shares in manifest.unknown.items()
        ]
        console.echo_table(["unknown tokens", *manifest.splits], rates)
    console.echo(f"  Report: {out.rstrip('/')}/report.html")
    return True


def echo_rows(manifest: "Manifest") -> None:
    """Prints where the rows went, and what deserves attention."""
    console.echo("  Rows: " + ", ".join(f"{count:,} {name}" for name, count in manifest.rows))
    console.echo("  Splits: " + ", ".join(f"{name} {split.rows:,}" for name, split in manifest.splits.items()))
    for note in manifest.notes[:_NOTES_SHOWN]:
        console.echo(f"  ! {note}")
    if len(manifest.notes) > _NOTES_SHOWN:
        console.echo(f"  ! and {len(manifest.notes) - _NOTES_SHOWN:,} more notes, in the report.")
