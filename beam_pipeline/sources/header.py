"""Decides a delimited file's separator and header row. The spec's column names are the strongest evidence."""

import collections
import csv
import itertools
import threading
from typing import NamedTuple

from beam_pipeline.sources.base import File, Part, open_part
from beam_pipeline.sources.columns import ColumnSelection, fold
from beam_pipeline.sources.lines import Rows, Syntax, whole_lines
from beam_pipeline.sources.options import SourceOptions
from beam_pipeline.sources.text_files import Dialect, bom_bytes, check_utf8, too_long
from recordmill_core import limits

_DELIMITERS = ",\t;|"
_ROWS = 100
_HEAD_BYTES = 1 << 16
_CSV_LIMIT_LOCK = threading.Lock()  # The csv module's limit on a cell is the whole process's.


class _Row(NamedTuple):
    cells: list[str]
    after: tuple[int, int]
    """The offset and line that follow it."""


def decide_dialect(file: File, options: SourceOptions, selection: ColumnSelection) -> Dialect:
    """Works out a CSV file's delimiter, names and first row from its head."""
    head = _head(file, options)
    lines = head[bom_bytes(head) :].splitlines(keepends=True)[: options.skip_rows]
    skipped = bom_bytes(head) + sum(map(len, lines))
    folded = {fold(name) for name in selection.names}
    best: tuple[tuple[float, ...], Dialect] | None = None
    for delimiter in options.delimiter or sorted(_DELIMITERS, key=lambda mark: mark != "\t" or ".tsv" not in file.path):
        syntax = Syntax(delimiter, "" if options.quote == "none" else options.quote)
        rows = _first_rows(head[skipped:], syntax, skipped, len(lines) + 1)
        if not rows:
            return Dialect(syntax, tuple(options.columns or ()), skipped, len(lines) + 1)
        if options.columns:
            found = _named(rows, Dialect(syntax, tuple(options.columns), skipped, len(lines) + 1), selection.optional)
        else:
            found = _headed(rows, syntax, folded)
        if best is None or found[0] > best[0]:
            best = found
        if len(folded) > 1 and folded <= set(map(fold, found[1].names)) and not options.columns:
            break
    assert best is not None
    return best[1]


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


def _first_rows(data: bytes, syntax: Syntax, offset: int, line: int) -> list[_Row]:
    rows = Rows(data, syntax)
    chosen = (~rows.blank()).nonzero()[0][:_ROWS].tolist()
    places = list(zip((rows.offsets + offset).tolist(), (rows.lines + line).tolist(), strict=True))
    return [_Row(_cells(rows.text(row), syntax), places[row + 1]) for row in chosen]


def _cells(text: str, syntax: Syntax) -> list[str]:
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


def _usual_width(rows: list[_Row]) -> tuple[int, float]:
    """Returns the commonest number of cells, and the share of rows that have it."""
    widths = collections.Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda width: (widths[width], width))
    return width, widths[width] / len(rows)


def _fitted(names: list[str], rows: list[_Row]) -> tuple[str, ...]:
    """Adds or drops unnamed last columns, where the rows and the names differ in nothing else."""
    named = len(list(itertools.dropwhile(lambda name: not name, reversed(names))))
    width = _usual_width(rows)[0] if rows else 0
    spare = [cell for row in rows if len(row.cells) == width for cell in row.cells[len(names) :]]
    # One row is no habit: it may just have a cell too many.
    if width < named or "".join(spare).strip() or (width > len(names) and len(rows) < 2):
        return tuple(names)
    return (*names[:named], *[""] * (width - named))


def _named(rows: list[_Row], stated: Dialect, optional: frozenset[str]) -> tuple[tuple[float, ...], Dialect]:
    """Rates a separator for a file whose column names the spec gives. One to predict on may lack the labels."""
    first, width, names = rows[0], _usual_width(rows)[0], list(stated.names)
    required = [name for name in names if name not in optional]
    header = [cell.strip() for cell in first.cells]
    is_header = {fold(name) for name in required or names} <= set(map(fold, header))
    fitted = _fitted(header if is_header else required if width == len(required) else names, rows)
    score = (sum(len(row.cells) == len(fitted) for row in rows) / len(rows), width)
    return score, Dialect(stated.syntax, fitted, *(first.after if is_header else (stated.offset, stated.line)))


def _headed(rows: list[_Row], syntax: Syntax, selection: set[str]) -> tuple[tuple[float, ...], Dialect]:
    """Rates a separator by its best header: the first row that names the most selected columns and is a full row."""
    width, share = _usual_width(rows)
    best, score = 0, (-1, False)
    for index, row in enumerate(rows):
        filled = sum(bool(cell.strip()) for cell in row.cells)
        is_full = len(row.cells) >= width - 1 and filled >= min(2, width) and 2 * filled >= _filled_width(rows, width)
        rating = (len(selection & set(map(fold, row.cells))), is_full)
        if rating > score:
            best, score = index, rating
        if score == (len(selection), True):
            break
    header = rows[best]
    names = _fitted([cell.strip() for cell in header.cells], rows[best + 1 :])
    return (score[0], width > 1 and share > 0.5, share, width), Dialect(syntax, names, *header.after)


def _filled_width(rows: list[_Row], width: int) -> int:
    """Returns how many cells the last row fills, which unnamed and empty last columns do not add to."""
    return min(width, sum(bool(cell.strip()) for cell in rows[-1].cells))
