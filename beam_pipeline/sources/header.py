"""Decides a delimited file's separator and header row. The spec's column names are the strongest evidence."""

import collections
import csv
import dataclasses
import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from beam_pipeline.sources.base import File, Part, open_part
from beam_pipeline.sources.columns import ColumnSelection, fold
from beam_pipeline.sources.lines import Rows, Syntax, whole_lines
from beam_pipeline.sources.options import SourceOptions
from beam_pipeline.sources.text_files import Dialect, bom_bytes, check_utf8, too_long
from recordmill_core import limits

ROWS = 100
"""How many rows are looked at."""
_DELIMITERS = ",\t;|"
_HEAD_BYTES = 1 << 16
_CSV_LIMIT_LOCK = threading.Lock()  # The csv module's limit on a cell is the whole process's.
_Cells = list[str]
_Score = tuple[float, ...]


class _Head(NamedTuple):
    """A file's first rows, in one syntax."""

    syntax: Syntax
    rows: list[_Cells]
    texts: list[str]
    starts: list[tuple[int, int]]
    """The offset and line where the rows begin, and that follow each."""


def decide_dialect(file: File, options: SourceOptions, selection: ColumnSelection) -> Dialect:
    """Works out a CSV file's delimiter, names and first row from its head."""
    head, names, count = _best_reading(file, options, selection)
    is_short = bool(count) and set(map(len, head.rows[count:])) == {len(names) + 1}
    if is_short and _has_row_names(head, count):
        names, is_short = ("", *names), False
    return Dialect(head.syntax, names, *head.starts[count], is_header_short=is_short and len(head.rows) > count + 1)


def first_rows(file: File, options: SourceOptions, selection: ColumnSelection) -> list[_Cells]:
    """Returns the cells of the row that would be taken for the header, and of those that follow it."""
    head, _, count = _best_reading(file, options, selection)
    return head.rows[max(0, count - 1) :]


def names_among(
    rows: list[_Cells], stated: Sequence[str] | None, selection: ColumnSelection
) -> tuple[tuple[str, ...], int]:
    """Returns the columns' names, and how many of the rows lie above the data."""
    return _rated(rows, stated, selection)[1:]


def _rated(
    rows: list[_Cells], stated: Sequence[str] | None, selection: ColumnSelection
) -> tuple[_Score, tuple[str, ...], int]:
    return _named(rows, list(stated), selection.optional) if stated else _headed(rows, set(map(fold, selection.names)))


def _best_reading(file: File, options: SourceOptions, selection: ColumnSelection) -> tuple[_Head, tuple[str, ...], int]:
    data = _head(file, options)
    lines = data[bom_bytes(data) :].splitlines(keepends=True)[: options.skip_rows]
    skipped = bom_bytes(data) + sum(map(len, lines))
    wanted = set(map(fold, selection.names))
    best: tuple[_Score, _Head, tuple[str, ...], int] | None = None
    for syntax in _syntaxes(file, options):
        head = _first_rows(data[skipped:], _with_escapes(data[skipped:], syntax, options), skipped, len(lines) + 1)
        if not head.rows:
            return head, tuple(options.columns or ()), 0
        score, names, count = _rated(head.rows, options.columns, selection)
        if best is None or (score > best[0] and not _are_mere_spaces(head, score, best[1], best[0])):
            best = score, head, names, count
        if len(wanted) > 1 and wanted <= set(map(fold, names)) and not options.columns and syntax.delimiter != " ":
            break
    assert best is not None
    return best[1:]


def _are_mere_spaces(head: _Head, score: _Score, other: _Head, other_score: _Score) -> bool:
    """Text is full of spaces, so they part the cells only where nothing else finds a column, and the rows are even."""
    if head.syntax.delimiter != " " or other.syntax.delimiter == " ":
        return False
    return bool(other_score[0] or not score[0] or _usual_width(head.rows[1:] or head.rows)[1] < 0.9)


def _syntaxes(file: File, options: SourceOptions) -> Iterator[Syntax]:
    quote = {None: '"', "none": ""}.get(options.quote, options.quote) or ""
    usual = sorted(_DELIMITERS, key=lambda mark: mark != "\t" or ".tsv" not in str(file))
    for delimiter in options.delimiter or [*usual, " "]:
        yield Syntax(delimiter, quote)
        if delimiter == " ":
            yield Syntax(delimiter, quote, is_aligned=True)


def _with_escapes(data: bytes, syntax: Syntax, options: SourceOptions) -> Syntax:
    """Backslashes escape where that leaves fewer of the first rows broken."""
    escaped = dataclasses.replace(syntax, has_escapes=True)
    if options.escape or not syntax.quote or f"\\{syntax.quote}".encode() not in data:
        return escaped if options.escape == "backslash" else syntax

    def broken_lines(syntax: Syntax) -> int:
        rows, head = Rows(data, syntax), _first_rows(data, syntax, 0, 1)
        width = _usual_width(head.rows)[0] if head.rows else 0
        return len(rows.misquoted()) + rows.ends_inside + sum(len(cells) != width for cells in head.rows)

    return min(syntax, escaped, key=broken_lines)


def _has_row_names(head: _Head, count: int) -> bool:
    """R's write.table starts each row with a name or number that the header has no cell for.

    An unquoted comma also gives a row a cell too many, so with commas the evidence must be stronger.
    """
    rows, texts = head.rows[count:], head.texts[count:]
    firsts = [cells[0] for cells in rows]
    if len(set(firsts)) < len(firsts):
        return False
    are_quoted = all(text.startswith('"') for text in [head.texts[count - 1], *texts])
    are_numbers = len(rows) > 1 and all(map(str.isdigit, firsts))
    is_evident = are_quoted and are_numbers if head.syntax.delimiter == "," else are_quoted or are_numbers
    return is_evident and any(cells[-1].strip() for cells in rows)


def _head(file: File, options: SourceOptions) -> bytes:
    """Returns the first lines: enough to hold a title, a header and some rows."""
    with open_part(Part(file), options.encoding) as stream:
        head = b""
        while more := stream.read(max(_HEAD_BYTES, len(head))):
            head += more
            count = max(head.count(b"\n"), head.count(b"\r"))
            if count > options.skip_rows + 20 or (count and len(head) > limits.ROW_BYTES):
                head = head[: whole_lines(head)] if stream.read(1) else head
                break
            if len(head) > limits.ROW_BYTES:
                raise too_long(file, 1)
    check_utf8(head, file, 1)
    return head


def _first_rows(data: bytes, syntax: Syntax, offset: int, line: int) -> _Head:
    rows = Rows(data, syntax)
    chosen = (~rows.blank()).nonzero()[0][:ROWS].tolist()
    places = list(zip((rows.offsets + offset).tolist(), (rows.lines + line).tolist(), strict=True))
    texts = [rows.text(row) for row in chosen]
    return _Head(
        syntax, [cells_of(text, syntax) for text in texts], texts, [places[0], *(places[row + 1] for row in chosen)]
    )


def cells_of(text: str, syntax: Syntax) -> _Cells:
    """Cuts one row."""
    if syntax.is_aligned or syntax.has_escapes:
        rows = Rows(text.encode(), syntax)
        text = rows.cleaned(np.zeros(len(rows), bool)).tobytes().decode()
    if not syntax.quote or syntax.quote not in text:
        return text.split(syntax.delimiter)
    reader = csv.reader(
        [text], delimiter=syntax.delimiter, quotechar=syntax.quote, skipinitialspace=bool(syntax.spaces)
    )
    with _CSV_LIMIT_LOCK:
        limit = csv.field_size_limit(2 * limits.ROW_BYTES)
        try:
            return next(reader)
        except (csv.Error, ValueError):
            return [text]
        finally:
            csv.field_size_limit(limit)


def _usual_width(rows: list[_Cells]) -> tuple[int, float]:
    """Returns the commonest number of cells, and the share of rows that have it."""
    widths = collections.Counter(map(len, rows))
    width = max(widths, key=lambda width: (widths[width], width))
    return width, widths[width] / len(rows)


def _fitted(names: list[str], rows: list[_Cells]) -> tuple[str, ...]:
    """Adds or drops unnamed last columns, where the rows and the names differ in nothing else."""
    named = len(list(itertools.dropwhile(lambda name: not name, reversed(names))))
    width = _usual_width(rows)[0] if rows else 0
    spare = [cell for cells in rows if len(cells) == width for cell in cells[len(names) :]]
    # One row is no habit: it may just have a cell too many.
    if width < named or "".join(spare).strip() or (width > len(names) and len(rows) < 2):
        return tuple(names)
    return (*names[:named], *[""] * (width - named))


def _named(rows: list[_Cells], names: list[str], optional: frozenset[str]) -> tuple[_Score, tuple[str, ...], int]:
    """Rates a separator for a file whose column names the spec gives. One to predict on may lack the labels."""
    width, header = _usual_width(rows)[0], [cell.strip() for cell in rows[0]]
    required = [name for name in names if name not in optional]
    is_header = {fold(name) for name in required or names} <= set(map(fold, header))
    fitted = _fitted(header if is_header else required if width == len(required) else names, rows)
    return (sum(len(cells) == len(fitted) for cells in rows) / len(rows), width), fitted, int(is_header)


def _headed(rows: list[_Cells], selection: set[str]) -> tuple[_Score, tuple[str, ...], int]:
    """Rates a separator by its best header: the first row that names the most selected columns and is a full row."""
    width, share = _usual_width(rows)
    best, score = 0, (-1, False)
    for index, cells in enumerate(rows):
        filled = sum(bool(cell.strip()) for cell in cells)
        is_full = len(cells) >= width - 1 and filled >= min(2, width) and 2 * filled >= _filled_width(rows, width)
        rating = (len(selection & set(map(fold, cells))), is_full)
        if rating > score:
            best, score = index, rating
        if score == (len(selection), True):
            break
    names = _fitted([cell.strip() for cell in rows[best]], rows[best + 1 :])
    return (score[0], min(width, len(names)) > 1 and share > 0.5, share, width), names, best + 1


def _filled_width(rows: list[_Cells], width: int) -> int:
    """Returns how many cells the last row fills, which unnamed and empty last columns do not add to."""
    return min(width, sum(bool(cell.strip()) for cell in rows[-1]))
