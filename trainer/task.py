"""The `train` command. `python -m trainer.task` runs it alone, as Vertex AI does."""

import shlex
import time
from collections.abc import Mapping
from typing import Any

import click

from recordmill_core import console

train_options = console.options(
    click.option("--epochs", type=click.IntRange(1), metavar="N", help="The most passes over the training rows."),
    click.option("--max-steps", type=click.IntRange(1), metavar="N", help="Stop after N batches, for a trial."),
    click.option("--batch-size", type=click.IntRange(1), metavar="N", help="Rows in a step, over all replicas."),
    click.option("--learning-rate", type=float, metavar="RATE"),
    click.option("--fine-tune/--no-fine-tune", default=None, help="Train the pretrained encoders too."),
    click.option("--warm-start", metavar="MODEL", help="Begin from this model, whose graph the data's extends."),
    click.option("--seed", type=click.IntRange(0), metavar="N"),
    click.option(
        "--device", type=click.Choice(["auto", "gpu", "tpu"]), default="auto", help="Stop if TensorFlow lacks this one."
    ),
    click.option("--strategy", type=click.Choice(["auto", "mirrored", "multi-worker", "tpu"])),
    click.option("--precision", type=click.Choice(["float32", "mixed_bfloat16", "mixed_float16"])),
    click.option("--xla/--no-xla", default=None, help="Compile the training step; by default on for one GPU."),
)


@click.command()
@click.argument("folders", nargs=-1, required=True, metavar="DIR...")
@click.option("--out", required=True, envvar="AIP_MODEL_DIR", metavar="MODEL", help="The model folder to write.")
@click.option("--overwrite", is_flag=True, help="Replace the model that is there.")
@train_options
@click.option("--checkpoint-dir", envvar="AIP_CHECKPOINT_DIR", metavar="DIR", help="By default MODEL/checkpoints.")
@click.option(
    "--log-dir", envvar="AIP_TENSORBOARD_LOG_DIR", metavar="DIR", help="For TensorBoard; by default MODEL/logs."
)
@console.verbose
def train(folders: tuple[str, ...], out: str, **options: Any) -> None:
    """Train on one data folder, or on several that share a graph, and export a servable model."""
    run_train(folders, out, **options)


def run_train(folders: tuple[str, ...], out: str, **options: Any) -> None:
    """Trains, and prints the outcome."""
    start = time.monotonic()
    import trainer.train

    if metrics := trainer.train.train(folders, out, **options):
        console.echo(f"Trained {out} in {time.monotonic() - start:.1f} s.")
        echo_metrics(metrics)
        console.echo(f"  Report: {out.rstrip('/')}/report.html")
        console.echo(f"Next: recordmill predict {shlex.quote(out)} DATA --out predictions.csv")


def echo_metrics(metrics: Mapping[str, Mapping[str, Mapping[str, float]]]) -> None:
    """Prints a table for each label, with a row for each split."""
    for label in next(iter(metrics.values())):
        names = list(dict.fromkeys(name for labels in metrics.values() for name in labels[label]))
        rows = [
            [split, *(f"{by_label[label][name]:.4g}" if name in by_label[label] else "" for name in names)]
            for split, by_label in metrics.items()
        ]
        console.echo_table([label, *names], rows)


if __name__ == "__main__":
    console.run(train)
