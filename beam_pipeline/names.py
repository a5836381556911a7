"""Names for places that cannot take any text: files, and TensorFlow signatures."""

import re
from collections.abc import Iterable

_LONGEST = 100


def plain_names(names: Iterable[str], hyphens: bool = True) -> dict[str, str]:
    """Maps each name to one of letters, digits, `_` and `-` that differs from the others in more than letter case.

    A name that is already plain keeps its spelling.
    """
    plain = {
        name: re.sub(r"[^\w-]+" if hyphens else r"\W+", "_", name, flags=re.ASCII).strip("-")[:_LONGEST] or "x"
        for name in names
    }
    used: set[str] = set()
    for name in sorted(plain, key=lambda name: plain[name] != name):
        stem, number = plain[name], 1
        while plain[name].casefold() in used:
            number += 1
            plain[name] = f"{stem}_{number}"
        used.add(plain[name].casefold())
    return plain


def unused_name(name: str, taken: set[str]) -> str:
    """Returns `name`, with underscores added until it is not in `taken`, and adds it there."""
    while name in taken:
        name += "_"
    taken.add(name)
    return name
