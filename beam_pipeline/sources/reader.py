"""Reads parts of files, in any format, as blocks that hold the selected columns under the spec's names."""

import collections
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from beam_pipeline.sources import whole_files
from beam_pipeline.sources.base import FAULT, FILE, LINE, ORIGIN, RAW, RECORD_HASH, ROW, ROW_HASH, File, Part, Source
from beam_pipeline.sources.columns import ColumnSelection, NoColumn, descend, leaves
from beam_pipeline.sources.explode import explode
from beam_pipeline.sources.formats import FORMATS
from beam_pipeline.sources.memory import InMemory
from beam_pipeline.sources.options import SourceOptions
from recordmill_core import arrays, files, threads
from recordmill_core.errors import PLEASE_REPORT, Error
from recordmill_core.hashing import mix

_AHEAD_BYTES, _MOST_AHEAD = 16 << 20, 32


class Span(NamedTuple):
    """The bytes and the rows that one part turned out to hold."""

    path: str
    first_row: int
    start: int
    end_row: int
    end: int
    is_last: bool


@dataclass
class ReadLog:
    """What was learned about the files while reading them."""

    rows: int = 0
    found: set[str] = field(default_factory=set)
    """The selected columns that some record has."""
    offered: set[str] = field(default_factory=set)
    """The columns of files that lack a selected one, to suggest from."""
    decisions: collections.Counter[str] = field(default_factory=collections.Counter)
    """How many files each set of decisions, as JSON, holds for."""
    spans: list[Span] = field(default_factory=list)
    """What was read of the files that were cut into parts."""

    def add(self, other: "ReadLog") -> None:
        self.rows += other.rows
        self.found |= other.found
        self.offered |= other.offered
        self.decisions += other.decisions
        self.spans += other.spans

    def check_whole(self) -> None:
        """Proves that the parts of each file meet, in their bytes and in their rows, and that none was read twice."""
        for path, spans in itertools.groupby(sorted(self.spans), lambda span: span.path):
            first, *others = spans
            joints = itertools.pairwise([first, *others])
            do_meet = all((one.end, one.end_row) == (next_.start, next_.first_row) for one, next_ in joints)
            if first.first_row or not do_meet or not [first, *others][-1].is_last:
                raise Error(f"the parts that were read of {path} do not add up to it. {PLEASE_REPORT}")

    def check_found(self, names: Iterable[str]) -> None:
        """Refuses a column that no record has: where files declare no columns, a misspelling looks like that."""
        for name in names:
            if self.offered and name not in self.found:
                raise NoColumn("the source", name, sorted(self.offered))


@dataclass(frozen=True)
class Reader:
    """Reads the selected columns of any file, through the source for its format."""

    options: SourceOptions
    selection: ColumnSelection
    block_bytes: int = 4 << 20

    def source(self, file: File) -> Source:
        source = FORMATS[file.format][0] if file.table is None else InMemory
        return source(self.options, self.selection, self.block_bytes)

    def blocks(self, parts: Iterable[Part], log: ReadLog) -> Iterator[pa.Table]:
        """Yields the parts' rows in order. Small blocks are joined, since each block has a fixed cost per column."""
        pending: list[pa.Table] = []
        size = 0
        for table in self._tables(list(parts), log):
            if pending and table.schema != pending[0].schema:
                yield pa.concat_tables(pending).combine_chunks()
                pending, size = [], 0
            pending.append(table)
            size += table.get_total_buffer_size()
            if size >= self.block_bytes // 2:
                yield pa.concat_tables(pending).combine_chunks()
                pending, size = [], 0
        if pending:
            yield pa.concat_tables(pending).combine_chunks()

    def _tables(self, parts: Sequence[Part], log: ReadLog) -> Iterator[pa.Table]:
        """Parts in a bucket are begun ahead of their turn, so that no request holds up the work."""
        if len(parts) < 2 or all(files.is_local(part.file.path) for part in parts):
            for part in parts:
                yield from self._read(part, log)
            return

        def begin(part: Part) -> tuple[Iterator[pa.Table], ReadLog]:
            # Most parts are one table, so to ask for two is to finish with them.
            return threads.begun(self._read(part, part_log := ReadLog()), 2), part_log

        count = _AHEAD_BYTES * len(parts) // max(1, sum(part.size for part in parts))
        for tables, part_log in threads.ahead(begin, parts, min(_MOST_AHEAD, max(1, count))):
            try:
                yield from tables
            finally:
                log.add(part_log)

    def _read(self, part: Part, log: ReadLog) -> Iterator[pa.Table]:
        file, source, end_row = part.file, self.source(part.file), part.first_row
        with file.unchanged():
            if not file.size and file.format != whole_files.FORMAT:
                return
            part, decisions = source.decide(part)
            if not part.first_row:
                log.decisions[json.dumps({"format": file.format, **decisions})] += 1
            for table in filter(len, source.read(part)):
                end_row += len(table)
                table = self._pick(table, file, source, log)
                for rows in explode(table, source.wraps_values, self.block_bytes) if self.options.explode else [table]:
                    log.rows += len(rows)
                    yield rows
        if part.end is not None:
            log.spans.append(Span(str(file), part.first_row, part.start, end_row, part.end, part.end == file.size))

    def _pick(self, table: pa.Table, file: File, source: Source, log: ReadLog) -> pa.Table:
        in_file = {
            name: cells for name, cells in zip(table.schema.names, table.columns, strict=True) if name not in ORIGIN
        }
        columns = {}
        for name, (column, *steps) in self.selection.find(list(in_file), file).items():
            if (cells := descend(arrays.whole(in_file[column]), steps)) is not None:
                columns[name] = cells
        for name, value in file.values.items():
            if name not in columns and (self.selection.others or name in self.selection.names):
                columns[name] = pa.repeat(pa.scalar(value), len(table))
        log.found.update(columns)
        for name in self.selection.names:
            if name not in columns:
                offered = [leaf for column, cells in in_file.items() for leaf in leaves(column, cells.type)]
                offered += file.values
                if source.has_schema and name not in self.selection.optional:
                    raise NoColumn(file, name, offered)
                log.offered.update(offered)
                columns[name] = pa.nulls(len(table))
        columns |= {name: table[name] for name in (ROW, LINE, FAULT, RAW)}
        columns[FILE] = np.full(len(table), file.index, np.int32)
        columns[ROW_HASH] = columns[RECORD_HASH] = mix(mix(arrays.numpy(table[ROW])) ^ np.uint64(file.salt))
        return pa.table(columns)
