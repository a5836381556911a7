"""The Flex Template's launcher. Dataflow passes each parameter of metadata.json as --name=value."""

from typing import Any

import click

from beam_pipeline.prepare import command
from beam_pipeline.runner import command_options
from recordmill_core import console


@click.command(context_settings=command_options.TAKES_BEAM_FLAGS)
@click.option("--spec", required=True)
@click.option("--out", required=True)
@click.option("--sdk_container_image", required=True)
@click.option("--overwrite", type=bool, default=False, is_flag=False)
@click.option("--materialize", type=bool, default=False, is_flag=False)
@click.option("--limit", type=click.IntRange(1))
@click.option("--compression", type=click.Choice(["gzip"]))
@click.option("--reuse_transform")
@click.option("--extend_transform")
@command_options.beam_flags
def launch(sdk_container_image: str, beam_args: tuple[str, ...], **options: Any) -> None:
    """Write the job file of `recordmill prepare`."""
    image = [f"--sdk_container_image={sdk_container_image}", "--sdk_location=container"]
    command.run_prepare(**options, beam_args=[*beam_args, *image], wait=False)


if __name__ == "__main__":
    console.run(launch)
