"""The command-line options of every command that launches a Beam job."""

import click

TAKES_BEAM_FLAGS = {"ignore_unknown_options": True}

beam_flags = click.argument("beam_args", nargs=-1, type=click.UNPROCESSED, metavar="[BEAM FLAGS]...")
wait = click.option("--wait", is_flag=True, help="Wait for a Dataflow job to finish.")
