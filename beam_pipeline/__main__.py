"""`python -m beam_pipeline` is `recordmill prepare`."""

from beam_pipeline.prepare import command
from recordmill_core import console

if __name__ == "__main__":
    console.run(command.prepare)
