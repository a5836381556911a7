"""The error that users see, and helpers that word it."""

import difflib
import errno
import os
from collections.abc import Iterable

PLEASE_REPORT = "Nothing was replaced. Unless another program changed those files, this is a fault in recordmill."
_PASSING = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.EMFILE, errno.ENFILE}


class Error(Exception):
    """A fault in a spec, flags or data. The message says where, what and how to mend it."""


class StoreError(Error):
    """Storage did not answer. Neither the spec nor the data is at fault, so the same step may succeed later."""


class Denied(StoreError):
    """A store refused for want of a right. That may pass too, since a new right takes a while to spread."""


class LeftRunning(Error):
    """The launcher has lost touch with its job, which may yet finish. So the job's files must stay."""


def raise_if_passing(error: Exception, path: str) -> None:
    """Raises a StoreError for what a mounted disk, or a busy machine, may not do a second time."""
    if isinstance(error, OSError) and error.errno in _PASSING:
        raise StoreError(f"{path} cannot be reached: {os.strerror(error.errno)}") from None


def nearest(name: str, choices: Iterable[str]) -> str | None:
    """Returns the choice that `name` is most likely a misspelling of."""
    folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(name.casefold(), folded, n=1)
    return folded[matches[0]] if matches else None


def suggest(name: str, choices: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest choice, or lists some."""
    choices = list(choices)
    if (match := nearest(name, choices)) is not None:
        return f"Did you mean {match!r}?"
    return f"Choose from {listed(choices)}." if choices else "There are none to choose from."


def listed(values: Iterable[object], most: int = 12) -> str:
    """Returns the first values, quoted, and how many more there are."""
    quoted = [brief(value) for value in values]
    more = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


def brief(value: object) -> str:
    """Returns a value quoted, cut to fit a line, with control characters escaped."""
    text = repr(value)
    return text if len(text) <= 60 else text[:59] + "…"
