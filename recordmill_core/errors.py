"""The error that users see, and helpers that word it."""

import difflib
from collections.abc import Iterable

PLEASE_REPORT = "Nothing was replaced. Unless another program changed those files, this is a fault in recordmill."


class Error(Exception):
    """A fault in a spec, flags or data. The message says where, what and how to mend it."""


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
