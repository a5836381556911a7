"""Waits for a job on a cluster. Beam's own wait ends at one refused request, and does not cancel on Ctrl-C."""

import time
from collections.abc import Callable
from typing import TypeVar

from apache_beam.runners.runner import PipelineResult, PipelineState

from recordmill_core import progress
from recordmill_core.errors import Error, LeftRunning

Answer = TypeVar("Answer")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 5.0
_SILENT_SECONDS, _CANCELLING_SECONDS = 600, 20


def wait_for(result: PipelineResult, is_dataflow: bool) -> None:
    """Returns once the job has succeeded. Ctrl-C cancels it."""
    start, title = time.monotonic(), f"the Dataflow job {result.job_id()}" if is_dataflow else "the job"
    try:
        while not PipelineState.is_terminal(state := _ask(lambda: result.state, _SILENT_SECONDS, f"ask about {title}")):
            _pause(start)
    except KeyboardInterrupt:
        _ask(result.cancel, _CANCELLING_SECONDS, f"cancel {title}")
        progress.say(f"Cancelled {title}.")
        raise
    reason = "Its logs say why."
    try:
        result.wait_until_finish()  # It is over, but this gives a portable runner's message, and frees its workers.
    except Exception as error:
        reason = reason if is_dataflow else str(error)
    if state != PipelineState.DONE:
        raise Error(f"{title} ended as {state}. {reason}")


def _ask(request: Callable[[], Answer], patience: float, purpose: str) -> Answer:
    start = time.monotonic()
    while True:
        try:
            return request()
        except Exception as error:  # Each runner's client has errors of its own.
            if time.monotonic() > start + patience:
                raise LeftRunning(f"could not {purpose}, so it is left to go on: {error}") from None
        _pause(start)


def _pause(start: float) -> None:
    time.sleep(min(_LONGEST_PAUSE, _FIRST_PAUSE + (time.monotonic() - start) / 20))
