"""Names for places that cannot take any text: files, and TensorFlow signatures."""

import keyword
import re
from collections.abc import Collection, Iterable

_LONGEST = 100
_RESERVED = {*keyword.kwlist, "self"}


def plain_names(names: Iterable[str]) -> dict[str, str]:
    """Maps each name to one of letters, digits, `_` and `-` that differs from the others in more than letter case.

    A name that is already plain keeps its spelling.
    """
    return _distinct({name: _plain(name) for name in names})


def signature_names(names: Collection[str]) -> dict[str, str]:
    """Maps each name to one that an input of a SavedModel's signature can have: where it can, to itself."""
    # It becomes the name of a node, which cannot start with an underscore, and a keyword argument of a method.
    plain = {name: _plain(name).lstrip("_-") or "x" for name in names}
    plain = {name: f"{allowed}_" if allowed in _RESERVED else allowed for name, allowed in plain.items()}
    distinct = _distinct(dict(plain))
    # TensorFlow treats names that differ only in a hyphen for an underscore as one.
    if len({allowed.replace("-", "_") for allowed in distinct.values()}) == len(names):
        return distinct
    return _distinct({name: allowed.replace("-", "_") for name, allowed in plain.items()})


def _plain(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name, flags=re.ASCII).strip("-")[:_LONGEST] or "x"


def _distinct(plain: dict[str, str]) -> dict[str, str]:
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
