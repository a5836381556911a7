"""Tells the person who waits how far a command has come: a bar on a terminal, and plain lines in a log.

Nothing is shown unless the command line has asked for it with `showing`.
"""

import contextlib
import datetime
import logging
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

_TERMINAL_SECONDS, _LOG_SECONDS = 0.25, 10.0
_OWN_PACKAGES = ("beam_pipeline", "recordmill", "recordmill_core", "trainer", "contextlib")
_shown = threading.Event()
_lock = threading.Lock()


@dataclass
class Meter:
    """How far a job has come."""

    title: str
    total: float
    """How much work there is, in any unit; 0 where that is unknown."""
    afterwards: str = ""
    """What goes on once the work is done."""
    bound: str = ""
    """What goes before the ETA, where the work may end sooner."""
    rows: int = 0
    work: float = 0
    detail: str = ""
    start: float = field(default_factory=time.monotonic)
    moved: float = 0
    """When work was last done."""

    def restart(self) -> None:
        """Keeps the time that start-up took out of the rate."""
        self.start = time.monotonic()

    def finish(self, afterwards: str) -> None:
        self.work, self.afterwards = self.total, afterwards

    def __str__(self) -> str:
        if not self.rows:
            return f"starting, {time.monotonic() - self.start:.0f} s"
        if self.afterwards and self.work >= 0.99 * self.total > 0:
            return f"{self.rows:,} rows, {self.afterwards}"
        parts = [f"{self.rows:,} rows", f"{self.rows / max(1e-3, time.monotonic() - self.start):,.0f} rows/s"]
        if self.work and self.total:
            end = self.start + (self.moved - self.start) * self.total / self.work
            parts.append(f"ETA {self.bound}{datetime.timedelta(seconds=round(max(0, end - time.monotonic())))}")
        return ", ".join([*parts, self.detail] if self.detail else parts)


_meters: dict[str, Meter] = {}


def advance(job: str, rows: int = 0, work: float = 0) -> None:
    """Adds to a job's meter. A worker in another process has none, and its launcher shows only the time."""
    with _lock:
        if meter := _meters.get(job):
            meter.rows += rows
            if work:
                meter.work, meter.moved = meter.work + work, time.monotonic()


def is_verbose() -> bool:
    """Tells whether the libraries' logs were asked for."""
    return logging.getLogger().isEnabledFor(logging.INFO)


def say(message: str) -> None:
    """Prints a line of progress. The command line shows it, and the API does not."""
    if _shown.is_set():
        print(message, file=sys.stderr, flush=True)


def warn_from_python(messages: Iterable[object]) -> None:
    """Gives a caller of the API, as warnings, what a command prints in its summary."""
    for message in () if _shown.is_set() else messages:
        warnings.warn(str(message), stacklevel=_callers_level())


def _callers_level() -> int:
    """Returns the level, for a warning from the function above, of the first frame that is not recordmill's."""
    frames = traceback.walk_stack(sys._getframe(1))
    modules = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames)
    return next((level for level, module in enumerate(modules, 1) if module not in _OWN_PACKAGES), 1)


@contextlib.contextmanager
def showing() -> Iterator[None]:
    """Shows progress for as long as the block runs."""
    _shown.set()
    try:
        yield
    finally:
        _shown.clear()


@contextlib.contextmanager
def metered(job: str, meter: Meter) -> Iterator[Meter]:
    """Lets a job's work move a meter, and paints it if progress is being shown."""
    done = threading.Event()
    painter = threading.Thread(target=_paint if sys.stderr.isatty() else _log, args=(meter, done), daemon=True)
    _meters[job] = meter
    if _shown.is_set():
        painter.start()
    try:
        yield meter
    finally:
        done.set()
        del _meters[job]
        if painter.is_alive():
            painter.join()


def _log(meter: Meter, done: threading.Event) -> None:
    while not done.wait(_LOG_SECONDS):
        say(f"{meter.title}: {meter}")


def _paint(meter: Meter, done: threading.Event) -> None:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

    columns = (SpinnerColumn(), TextColumn(meter.title), BarColumn(20), TextColumn("{task.description}", markup=False))
    with Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
        task = bar.add_task("", total=meter.total * 1.02 or None)
        while not done.wait(_TERMINAL_SECONDS):
            bar.update(task, completed=meter.work, description=str(meter), refresh=True)
