"""Decides which columns the records hold, and how each is read."""

import dataclasses
import functools
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from beam_pipeline.kinds import Category, Kind
from beam_pipeline.sources.columns import Wanted
from beam_pipeline.sources.reader import Reader
from beam_pipeline.spec.spec import Spec
from recordmill_core.folder.code import Code
from recordmill_core.folder.manifest import Column
from recordmill_core.names import unused_name

_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN, _LARGEST_BLOCK = 8 << 20, 32 << 10, 32 << 20


class Use(NamedTuple):
    """One reading of a source column."""

    source: str
    kind: Kind
    field: str | None = None
    """The feature or label. There is none for a column that is kept, crossed or split by."""
    is_stored: bool = True


@dataclass(frozen=True)
class Layout:
    spec: Spec
    code: Code
    decider: Kind | None = None
    """What reads the column that decides the split."""
    derived: frozenset[str] = frozenset()
    """The columns that the steps add."""
    optional: frozenset[str] = frozenset()
    """The columns that a file may lack."""
    fixed: Mapping[str, Column] | None = None
    """The columns of a folder whose graph the rows must fit."""
    to_predict: bool = False
    """Whether the rows are to be scored. Their labels are then shown to the steps, but not needed."""

    @functools.cached_property
    def uses(self) -> list[Use]:
        spec = self.spec
        uses = [
            Use(column, kind, name)
            for name, kind in spec.fields.items()
            if (column := kind.column_of(name)) is not None
        ]
        crossed = [name for kind in spec.features.values() for name in kind.ingredients() if name not in spec.features]
        uses += [Use(name, Category(verbatim=spec.verbatim)) for name in dict.fromkeys(crossed)]
        uses += [Use(name, Category(verbatim=True)) for name in dict.fromkeys(spec.keep)]
        if self.decider and spec.splitter.source_column is not None:
            uses.append(Use(spec.splitter.source_column, self.decider, is_stored=False))
        return uses

    @functools.cached_property
    def groups(self) -> dict[str, list[int]]:
        """For each stored column, the uses that share it. A column that is stored twice gets a second name."""
        if self.fixed:
            return {
                name: [n for n, use in enumerate(self.uses) if _fills(use, own)] for name, own in self.fixed.items()
            }
        groups: dict[tuple[str, Hashable], list[int]] = {}
        for index, use in enumerate(self.uses):
            if use.is_stored:
                groups.setdefault((use.source, use.kind.reading), []).append(index)
        taken, named = {source for source, _ in groups}, {}
        for (source, _), indices in groups.items():
            other = f"{source}_{self.uses[indices[0]].kind.storage.type}"
            named[unused_name(other, taken) if source in named else source] = indices
        return named

    @functools.cached_property
    def columns(self) -> dict[str, Column]:
        columns = {}
        for name, indices in self.groups.items():
            uses = [self.uses[index] for index in indices]
            columns[name] = Column(
                **uses[0].kind.storage.model_dump(),
                source=uses[0].source,
                fields=[use.field for use in uses if use.field is not None],
                is_plain=uses[-1].field is None,
                kept=uses[-1].field is None and uses[0].source in self.spec.keep,
            )
        return columns

    def stored_as(self, columns: Mapping[str, Column]) -> "Layout":
        return dataclasses.replace(self, fixed=columns)

    def text_column(self, source: str) -> str:
        """Returns the stored column that holds a kept or crossed column as it was."""
        return next(name for name, own in self.columns.items() if own.source == source and own.is_plain)

    @property
    def sources(self) -> tuple[str, ...]:
        """The columns that come from the files."""
        return tuple(dict.fromkeys(use.source for use in self.uses if use.source not in self.derived))

    @property
    def required(self) -> list[str]:
        """The columns that some record must have."""
        return [name for name in self.sources if name not in self.optional]

    @functools.cached_property
    def reader(self) -> Reader:
        # Each block has a fixed cost per column, so a wide table needs larger ones.
        size = min(_LARGEST_BLOCK, max(_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * len(self.uses)))
        return Reader(
            self.spec.source, Wanted(self.sources, self.optional, bool(self.spec.steps), self.to_predict), size
        )


def _fills(use: Use, column: Column) -> bool:
    if use.field is not None:
        return use.field in column.fields
    return use.is_stored and column.is_plain and use.source == column.source
