"""What every command shares: quiet libraries, short errors, and text that a terminal shows as it is."""

import logging
import os
import re
import signal
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import click
import rich.console
import rich.table
import rich.text

from recordmill_core import progress, temporary
from recordmill_core.errors import Error

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
Decorator = Callable[[Any], Any]


def printable(text: object) -> str:
    """Escapes control characters, so that a cell cannot command the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], str(text))


def echo(text: object = "") -> None:
    """Prints text with its control characters escaped."""
    click.echo(printable(text))


def echo_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints aligned columns. Cells are plain text, never markup, and no line is cut or wrapped."""

    def plain(cell: object) -> rich.text.Text:
        return rich.text.Text(printable(cell).replace("\n", "\\n"))

    table = rich.table.Table(*(rich.table.Column(plain(name)) for name in header), box=None, padding=(0, 0, 0, 2))
    for row in rows:
        table.add_row(*map(plain, row))
    console = rich.console.Console(width=sys.maxsize)
    with console.capture() as captured:
        console.print(table)
    click.echo(re.sub(r" +$", "", captured.get(), flags=re.MULTILINE), nl=False)


def _set_verbose(context: click.Context, option: click.Parameter, is_verbose: bool) -> None:
    if is_verbose:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "0"
        logging.basicConfig(level=logging.INFO)
    else:
        os.environ.setdefault("GRPC_VERBOSITY", "NONE")
        logging.disable(logging.CRITICAL)
        warnings.simplefilter("ignore")


verbose = click.option(
    "--verbose", is_flag=True, expose_value=False, callback=_set_verbose, help="Show TensorFlow's and Beam's logs."
)


overwrite = click.option("--overwrite", is_flag=True, help="Replace what recordmill wrote there before.")


def options(*decorators: Decorator) -> Decorator:
    """Joins options, so that two commands can share them."""

    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def run(command: click.Command) -> NoReturn:
    """Runs a command as the whole of this process."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = 0
    try:
        with progress.showing():
            status = command.main(standalone_mode=False) or 0
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except click.Abort:
        click.echo("Stopped.", err=True)
        status = 130
    except (Error, OSError) as error:
        if progress.is_verbose() and not isinstance(error, Error):
            raise
        click.echo(f"error: {printable(error)}", err=True)
        status = 1
    if "tensorflow" not in sys.modules:
        sys.exit(status)
    # Taking TensorFlow apart costs a second, and a stopped job may have left threads inside it.
    temporary.remove_all()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
