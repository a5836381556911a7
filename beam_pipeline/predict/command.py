"""The `predict` command. Its imports wait until it runs, so that --help is quick."""

import time
from typing import Any

import click

from beam_pipeline.runner import command_options
from recordmill_core import console


@click.command(context_settings=command_options.TAKES_BEAM_FLAGS)
@click.argument("model")
@click.argument("data")
@click.option(
    "--out",
    required=True,
    metavar="FILE",
    help="A .parquet, .jsonl or .csv file; or, ending in /, a folder for shards.",
)
@click.option(
    "--format", type=click.Choice(["parquet", "jsonl", "csv"]), help="By default from the name; Parquet for shards."
)
@click.option("--top", type=click.IntRange(1), metavar="K", help="Also give the K likeliest classes, and their scores.")
@console.overwrite
@command_options.wait
@console.verbose
@command_options.beam_flags
def predict(model: str, data: str, out: str, **options: Any) -> None:
    """Score every row of DATA with MODEL."""
    start = time.monotonic()
    from beam_pipeline.predict.launch import predict_to_files

    if (counts := predict_to_files(model, data, out, **options)) is not None:
        console.echo(f"Wrote {counts.rows:,} rows to {out} in {time.monotonic() - start:.1f} s.")
        if counts.unscored:
            console.echo(f"  ! {counts.unscored:,} could not be scored; their `error` column says why.")
        for finding in counts.findings:
            console.echo(f"  ! {finding['message']}")
