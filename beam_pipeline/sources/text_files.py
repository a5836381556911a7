"""What CSV and JSON Lines share: cutting a text file into parts of whole rows, and reading them in chunks.

A line break may lie inside quotes, so a worker that starts in the middle of a file cannot tell where a row begins.
The survey settles that in parallel. The file is cut at line ends into stretches, and each is scanned twice: as if it
started outside quotes, and as if inside. Take this file, in two stretches:

    stretch 1    1,"a        if outside: one row starts, and it ends inside quotes
    stretch 2    b"          if outside: rows start at `b"` and at `2,c`
                 2,c         if inside:  a row starts at `2,c`

The first stretch is known to start outside. It ends inside, which picks the second one's reading, and so on down the
file. Each part then begins at a true row, and knows its row and line numbers.
"""

import abc
import codecs
import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa

from beam_pipeline.sources.base import File, Part, Source, join_parts, open_part
from beam_pipeline.sources.lines import Rows, Syntax, whole_lines
from recordmill_core import arrays, limits
from recordmill_core.errors import Error

_LINE_END = re.compile(rb"\r\n|\n|\r(?=[^\n])")
_SURVEY_BYTES = 8 << 20
_PEEK_BYTES = 1 << 16
QUOTE_ADVICE = (
    "Close the quote. If quotes are plain text in this file, set source.quote to none; "
    'if it writes them as \\", set source.escape to backslash.'
)


@dataclass(frozen=True)
class Dialect:
    """How one file is written, and where its rows begin."""

    syntax: Syntax = dataclasses.field(default_factory=Syntax)
    names: tuple[str, ...] = ()
    offset: int = 0
    line: int = 1
    keeps_empty_rows: bool = False
    is_header_short: bool = False
    """Whether all the first rows have one cell more than there are names."""
    layout: Literal["lines", "array", "indented"] = "lines"
    """JSON may be laid out in the last two ways, and cannot then be cut."""

    def skipped(self, rows: Rows) -> np.ndarray:
        """Marks the rows that do not count. In a file of one column, an empty line is how a missing cell is written."""
        if not self.keeps_empty_rows:
            return rows.blank()
        return np.zeros(len(rows), bool) if len(self.names) == 1 else rows.blank(with_delimiters=False)


class _Reading(NamedTuple):
    """A stretch of lines, on one assumption about whether it starts inside quotes."""

    first_offset: int | None
    lines_before: int
    rows: int
    ends_inside: bool


class _Survey(NamedTuple):
    stretch: Part
    line_count: int
    readings: tuple[_Reading, ...]


def too_long(file: File, line: int) -> Error:
    """Returns the error for a row that is over the limit."""
    advice = f" A quote may have been left open. {QUOTE_ADVICE}" if file.format == "csv" else ""
    return Error(f"{file}, line {line}: a row is longer than {limits.ROW_BYTES >> 20} MiB, the limit.{advice}")


def check_utf8(data: bytes, file: File, first_line: int | None) -> None:
    """Raises an Error that names the first line that is not UTF-8, if these are the file's own lines."""
    try:
        arrays.pack(data, np.array([0, len(data)])).cast(pa.large_string())
    except pa.ArrowInvalid:
        before = data.count(b"\n", 0, len(data.decode(errors="replace").partition("�")[0].encode()))
        place = file if first_line is None else f"{file}, line {first_line + before}"
        raise Error(
            f"{place}: this is not UTF-8 text. Set source.encoding (such as cp1252 or utf-16) "
            "or, if the file is not text, source.format."
        ) from None


def bom_bytes(head: bytes) -> int:
    """Returns the length of the byte order mark that a file starts with, or 0."""
    return len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0


class TextSource(Source):
    """A format whose rows are lines of text."""

    @abc.abstractmethod
    def dialect(self, file: File) -> Dialect: ...

    @abc.abstractmethod
    def parse(self, rows: Rows, part: Part, ends_file: bool = False) -> Iterator[pa.Table]:
        """Makes blocks of rows, the first of which is at the part's first row and line."""

    def decide(self, part: Part) -> tuple[Part, dict[str, object]]:
        if part.plan is None:
            dialect = self.dialect(part.file)
            part = dataclasses.replace(part, plan=dialect, first_line=dialect.line)
        if delimiter := part.plan.syntax.delimiter:
            return part, {"delimiter": delimiter, "first_data_line": part.plan.line}
        return part, {}

    def read(self, part: Part) -> Iterator[pa.Table]:
        with open_part(part, self.options.encoding) as stream:
            if part.end is None:
                stream.read(part.plan.offset)
            # A part was cut to be about one block, so it is read at once.
            size = min(part.size + 1, 2 * self.block_bytes) if part.end else self.block_bytes
            rest, finished = b"", False
            while not finished:
                asked = max(size, len(rest))
                more = stream.read(asked)
                data, finished = rest + more, len(more) < asked
                lines = data if finished else data[: whole_lines(data)]
                check_utf8(lines, part.file, part.first_line)
                rows = Rows(lines, part.plan.syntax)
                rest = data[rows.offsets[-1] :]
                is_long = np.append(np.diff(rows.offsets), len(rest)) > limits.ROW_BYTES
                if is_long.any():
                    raise too_long(part.file, part.first_line + int(rows.lines[is_long.argmax()]))
                first_row = part.first_row
                for table in self.parse(rows, part, finished and part.end in (None, part.file.size)):
                    first_row += len(table)
                    yield table
                part = dataclasses.replace(part, first_row=first_row, first_line=part.first_line + int(rows.lines[-1]))
                if finished and rest:
                    raise Error(f"{part.file}, line {part.first_line}: a quote opens and never closes. {QUOTE_ADVICE}")

    def ranges(self, file: File) -> list[Part]:
        if self.options.encoding != "utf-8" or not file.can_be_cut():
            return [Part(file)]
        dialect, step = self.dialect(file), min(self.block_bytes, _SURVEY_BYTES)
        if dialect.layout != "lines":
            return [Part(file)]
        starts = range(dialect.offset, file.size, step)
        return [Part(file, start, min(start + step, file.size), plan=dialect) for start in starts]

    def scattered(self, file: File, count: int) -> list[Part]:
        """Spares the survey by a guess: a stretch starts outside quotes, unless its quotes then make no sense."""
        first, *others = self.ranges(file) or [Part(file)]
        if not others:
            return [Part(file)]
        size, parts = min(self.block_bytes, (file.size - first.start) // count), []
        with file.open() as opened:
            for place in np.linspace(first.start, file.size - size, count).astype(int).tolist():
                start = place if place == first.start else _next_line(opened, place, file)
                data = opened.read_at(_next_line(opened, place + size, file) - start, start)
                rows = Rows(data, first.plan.syntax)
                if len(rows.misquoted()) or not len(rows):
                    rows = Rows(data, first.plan.syntax, inside=True)
                if len(rows) > 1:  # The first may be the end of another.
                    begin, end = (start + int(offset) for offset in rows.offsets[[int(place > first.start), -1]])
                    parts.append(Part(file, begin, end, first_row=begin, plan=first.plan))
        return parts

    def survey(self, stretch: Part) -> _Survey:
        """Counts the rows that start in a stretch, both ways: only the stretches before it know which is right."""
        if stretch.end is None:
            return _Survey(stretch, 0, ())
        with stretch.file.open() as file:
            is_first = stretch.start == stretch.plan.offset
            start = stretch.start if is_first else _next_line(file, stretch.start, stretch.file)
            data = file.read_at(_next_line(file, stretch.end, stretch.file) - start, start)
        outside = Rows(data, stretch.plan.syntax)
        readings = [
            _Reading(start, 0, int((~stretch.plan.skipped(outside)).sum()) + outside.ends_inside, outside.ends_inside)
        ]
        quote = stretch.plan.syntax.quote.encode()
        if quote and quote in data and len(inside := Rows(data, stretch.plan.syntax, inside=True)):
            count = int((~stretch.plan.skipped(inside)[1:]).sum()) + inside.ends_inside
            readings.append(_Reading(start + int(inside.offsets[1]), int(inside.lines[1]), count, inside.ends_inside))
        else:
            readings.append(_Reading(None, 0, 0, True))
        return _Survey(stretch, outside.line_count, tuple(readings))

    def parts(self, surveys: Sequence[_Survey]) -> list[Part]:
        file, dialect = surveys[0].stretch.file, surveys[0].stretch.plan
        if dialect is None:
            return [Part(file)]
        starts, inside, row, line = [], False, 0, dialect.line
        for survey in surveys:
            reading = survey.readings[inside]
            if reading.first_offset is not None:
                starts.append((reading.first_offset, row, line + reading.lines_before))
            inside, row, line = reading.ends_inside, row + reading.rows, line + survey.line_count
        ends = [start for start, _, _ in starts[1:]] + [file.size]
        parts = [
            Part(file, start, end, row, line, dialect) for (start, row, line), end in zip(starts, ends, strict=True)
        ]
        return join_parts([part for part in parts if part.size], self.block_bytes)


def _next_line(opened: pa.NativeFile, position: int, file: File) -> int:
    """Returns the first start of a line at or after a position."""
    for start in range(position - 1, position + limits.ROW_BYTES, _PEEK_BYTES):
        data = opened.read_at(min(_PEEK_BYTES + 1, file.size - start), start)
        if end := _LINE_END.search(data):
            return start + end.end()
        if start + len(data) >= file.size:
            return file.size
    raise too_long(file, _line_at(opened, position))


def _line_at(opened: pa.NativeFile, position: int) -> int:
    """Counts the lines from the start of the file, which is worth it only for an error."""
    line = 1
    for start in range(0, position, _SURVEY_BYTES):
        size = min(_SURVEY_BYTES, position - start)
        data = opened.read_at(size + 1, start)
        line += data.count(b"\n", 0, size) + data.count(b"\r", 0, size) - data.count(b"\r\n")
    return line
