"""`python -m beam_pipeline` is `recordmill prepare`."""

from beam_pipeline import cli, console

if __name__ == "__main__":
    console.run(cli.prepare)
