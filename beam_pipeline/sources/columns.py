"""Finds the spec's columns among a file's: by exact name, by dotted path, or in another letter case."""

import collections
import functools
import unicodedata
from collections.abc import Container, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from beam_pipeline.sources import mixed
from recordmill_core import arrays, limits
from recordmill_core.errors import Error, listed, suggest


class NoColumn(Error):
    """A file lacks a column that is needed."""

    def __init__(self, file: object, column: str, names: Sequence[str]) -> None:
        super().__init__(f"{file} has no column {column!r}. {suggest(column, names)}")
        self.column = column

    def __reduce__(self) -> tuple[type[Error], tuple[str]]:
        return Error, (str(self),)


def fold(name: str) -> str:
    """Returns a column's name without the differences of case, spacing and accent form that people overlook."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


@dataclass(frozen=True)
class ColumnSelection:
    """The columns to read."""

    names: tuple[str, ...] = ()
    optional: frozenset[str] = frozenset()
    """Those that a file may lack."""
    others: bool = False
    """Whether to read every other column too."""
    keeps_empty_rows: bool = False
    """Whether a row of text with nothing in its cells counts, as it must where each row is owed a prediction."""

    def find(self, names: Sequence[str], file: object, may_be_many: bool = False) -> dict[str, tuple[str, ...]]:
        """Returns the path to each selected column that may be in the file: its own column, then any nested fields.

        Names that were gathered from many records `may_be_many`, as long as they are not all to be read.
        """
        if len(names) > limits.COLUMNS and (self.others or not may_be_many):
            raise Error(f"{file} has {len(names):,} columns, and the limit is {limits.COLUMNS:,}.")
        try:
            return _find(self, tuple(names))
        except LookupError as error:
            name, matches = error.args
            raise Error(f"{file} has several columns that could be {name!r}: {listed(matches)}. Rename one.") from None

    def to_read(self, names: Sequence[str], file: object, from_path: Container[str] = ()) -> list[str]:
        """Returns which of a file's columns are needed. `from_path` names those that its folders give."""
        paths = self.find(names, file)
        for name in self.names:
            if name not in paths and name not in self.optional and name not in from_path:
                raise NoColumn(file, name, [name for name in names if name])
        return list(dict.fromkeys(path[0] for path in paths.values()))


@functools.lru_cache(maxsize=64)
def _find(selection: ColumnSelection, names: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    counts, asked = collections.Counter(names), set(selection.names)
    by_fold = collections.defaultdict(list)
    for name in names:
        if name not in asked:
            by_fold[fold(name)].append(name)
    paths: dict[str, tuple[str, ...]] = {}
    for name in selection.names:
        steps = name.split(".")
        for cut in range(len(steps), 0, -1):
            head = ".".join(steps[:cut])
            if matches := [head] * counts[head] or by_fold[fold(head)]:
                if len(matches) > 1:
                    raise LookupError(name, matches)
                paths[name] = (matches[0], *steps[cut:])
                break
    if selection.others:
        renamed = {path[0] for path in paths.values() if len(path) == 1}
        paths |= {name: (name,) for name in names if name and name not in renamed and counts[name] == 1}
    return paths


def descend(cells: pa.Array, steps: Sequence[str]) -> pa.Array | None:
    """Returns a nested field, through any lists on the way, or None where there is no such field."""
    if not steps:
        return cells
    if mixed.is_mixed(cells.type):
        inner = [found for part in mixed.parts(cells) if (found := descend(part, steps)) is not None]
        return mixed.of(inner) if inner else None
    if pa.types.is_map(cells.type) and arrays.is_text(cells.type.key_type):
        return descend(pc.map_lookup(cells, pa.scalar(steps[0], cells.type.key_type), "first"), steps[1:])
    if arrays.is_list(cells.type):
        items, lengths = arrays.unnest(cells)
        found = descend(items, steps)
        return None if found is None else arrays.nest(found, lengths, arrays.nulls(cells))
    if pa.types.is_struct(cells.type):
        fields = {fold(name): name for name in cells.type.names} | {name: name for name in cells.type.names}
        for cut in range(len(steps), 0, -1):
            head = ".".join(steps[:cut])
            if (name := fields.get(head, fields.get(fold(head)))) is not None:
                return descend(pc.struct_field(cells, [cells.type.get_field_index(name)]), steps[cut:])
    return None


def leaves(name: str, kind: pa.DataType) -> list[str]:
    """Returns the dotted names of the fields inside a column, or its own name where it has none."""
    if arrays.is_list(kind):
        return leaves(name, kind.value_type)
    if mixed.is_mixed(kind):
        return list(dict.fromkeys(leaf for part in kind for leaf in leaves(name, part.type)))
    if pa.types.is_struct(kind):
        return [leaf for inner in kind for leaf in leaves(f"{name}.{inner.name}", inner.type)]
    return [name]
