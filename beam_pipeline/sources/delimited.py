"""CSV and TSV. Every cell is read as text; the kinds decide what it means."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from beam_pipeline.sources import header, totals
from beam_pipeline.sources.base import FAULT, File, Part, block
from beam_pipeline.sources.lines import Rows
from beam_pipeline.sources.text_files import QUOTE_ADVICE, Dialect, TextSource
from recordmill_core import arrays
from recordmill_core.errors import Error

_MISQUOTED = "text follows a closing quote; if quotes are plain text in this file, set source.quote to none"
_ROW_NAMES = "if the first are row names, set source.skip_rows to 1, and name every column in source.columns"
_IN_TEXT = ",; "  # The delimiters that a quoted cell may well hold.


class Delimited(TextSource):
    """Reads CSV, with any delimiter."""

    def dialect(self, file: File) -> Dialect:
        dialect = header.decide_dialect(file, self.options, self.selection)
        return dataclasses.replace(dialect, keeps_empty_rows=self.selection.keeps_empty_rows and bool(dialect.names))

    def first_rows(self, file: File) -> list[list[str]]:
        return header.first_rows(file, self.options, self.selection)

    def parse(self, rows: Rows, part: Part, ends_file: bool = False) -> Iterator[pa.Table]:
        dialect: Dialect = part.plan
        rows = rows if self.options.escape else rows.with_escapes_where_needed()
        blank, skipped = rows.blank(), dialect.skipped(rows)
        lines = rows.lines[:-1][~skipped] + part.first_line
        if not len(lines):
            return
        if not dialect.names:
            raise Error(f"{part.file} has no header among its first lines. Set source.skip_rows or source.columns.")
        self._check_quotes_are_meant(rows, part)
        dropped = blank.copy()
        for row in rows.misquoted().tolist():
            # Over several lines, the quote has swallowed rows, and there is no telling where they end.
            if row == len(rows) or rows.lines[row + 1] - rows.lines[row] > 1:
                line = part.first_line + rows.lines[row]
                raise Error(f"{part.file}, line {line}: a quote opens here and is not closed properly. {QUOTE_ADVICE}")
            dropped[row] = True
        reasons = {row: None if blank[row] else _MISQUOTED for row in np.flatnonzero(dropped & ~skipped).tolist()}
        names = self.selection.to_read(dialect.names, part.file, part.file.values)
        cells, widths = _cells(rows.cleaned(dropped), dialect, names)
        parsed, places = np.flatnonzero(~dropped), np.cumsum(~skipped) - 1
        for index, width in widths.items():
            advice = f"; {_ROW_NAMES}" if dialect.is_header_short else ""
            reasons[parsed[index]] = f"the row has {width} cell{'s' * (width != 1)}, not {len(dialect.names)}{advice}"
        if ends_file and len(parsed) and self._ends_in_totals(rows, parsed, dialect):
            reasons[parsed[-1]], cells = totals.REASON, cells[: len(cells) - (len(parsed) - 1 not in widths)]
        bad = {int(places[row]): (reason, rows.text(row)) for row, reason in reasons.items()}
        yield _mark_headers(block(cells, part.first_row, len(lines), lines, bad), names)

    def _ends_in_totals(self, rows: Rows, parsed: np.ndarray, dialect: Dialect) -> bool:
        last_row = header.cells_of(rows.text(parsed[-1]), dialect.syntax)
        return not self.selection.keeps_empty_rows and totals.is_totals(last_row, map(rows.text, parsed[:-1]))

    def _check_quotes_are_meant(self, rows: Rows, part: Part) -> None:
        """Many programs write tabs with no quoting. Two plain quotes then pair up, and swallow the rows between."""
        dialect: Dialect = part.plan
        if self.options.quote or dialect.syntax.delimiter in _IN_TEXT or len(dialect.names) < 2:
            return
        for row in rows.swallowing(len(dialect.names))[:1]:
            raise Error(
                f"{part.file}, line {part.first_line + rows.lines[row]}: a quote here joins lines that could each be a "
                """row. If quotes are plain text in this file, set source.quote to none, and otherwise to '"'."""
            )


def _cells(data: np.ndarray, dialect: Dialect, names: list[str]) -> tuple[pa.Table, dict[int, int]]:
    """Parses clean rows. Returns the named columns, and the width of each row that was left out for its width."""
    widths: dict[int, int] = {}

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        widths[row.number - 1] = row.actual_columns
        return "skip"

    if not len(data):
        return pa.table({name: pa.array([], pa.string()) for name in names}), widths
    table = pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(data)),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=dialect.names),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.syntax.delimiter,
            quote_char=dialect.syntax.quote or False,
            newlines_in_values=True,
            invalid_row_handler=skip,
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(dialect.names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            include_columns=names,
        ),
    )
    return table, widths


def _mark_headers(table: pa.Table, names: list[str]) -> pa.Table:
    """Faults the headers left inside a file that was joined from several. One column alone is too little evidence."""
    repeated = np.full(len(table), len(names) > 1)
    for name in names:
        repeated &= arrays.mask(pc.equal(table[name], name))
        if not repeated.any():
            return table
    faults = pc.if_else(pa.array(repeated), "the row repeats the header", table[FAULT])
    return table.set_column(table.column_names.index(FAULT), FAULT, faults)
