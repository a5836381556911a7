"""A sheet of an Excel or OpenDocument workbook. Its cells keep their types, and a formula gives its saved value."""

import contextlib
import itertools
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_pipeline.sources import header, totals
from beam_pipeline.sources.base import File, Part, Source, block, naming_file
from beam_pipeline.sources.columns import fold
from beam_pipeline.sources.objects import from_objects
from recordmill_core import compression
from recordmill_core.errors import Error, listed, suggest
from recordmill_core.values import as_text

_CELL_BYTES = 64  # About what Python takes for one.
_Row = tuple[int, list[Any]]
"""A row's number, from 1, and its cells. An empty one is empty text."""


class _Sheet(NamedTuple):
    title: str
    names: tuple[str, ...]
    rows: Iterator[_Row]
    """Those below the header."""


class Workbook(Source):
    """Reads the one sheet that has the selected columns, unless `sheet` names it. A sheet is held in memory whole."""

    def survey(self, stretch: Part) -> list[Part]:
        return [stretch]

    def read(self, part: Part) -> Iterator[pa.Table]:
        with _open(part.file) as book:
            sheet, row = self._sheet(book, part.file), 0
        names = self.selection.to_read(sheet.names, f"{part.file}, sheet {sheet.title!r},", part.file.values)
        places = {name: sheet.names.index(name) for name in names}
        size = 1 + self.block_bytes // _CELL_BYTES // len(sheet.names)
        batches = iter(lambda: list(itertools.islice(sheet.rows, size)), [])
        for some, following in itertools.pairwise(itertools.chain(batches, [[]])):
            numbers, bad = np.array([number for number, _ in some]), dict[int, tuple[str | None, str]]()
            (last_row,), firsts = _texts(some[-1:]), (str(cells[0]) for _, cells in some[:-1])
            if not following and not self.selection.keeps_empty_rows and totals.is_totals(last_row, firsts):
                some, bad = some[:-1], {len(some) - 1: (totals.REASON, ",".join(last_row))}
            columns = {
                name: from_objects([_value(cells[place]) for _, cells in some]) for name, place in places.items()
            }
            yield block(pa.table(columns), row, len(numbers), numbers, bad)
            row += len(numbers)

    def first_rows(self, file: File) -> list[list[str]]:
        with _open(file) as book:
            sheet = self._sheet(book, file)
        return [list(sheet.names), *_texts(itertools.islice(sheet.rows, header.ROWS))]

    def _sheet(self, book: Any, file: File) -> _Sheet:
        from python_calamine import SheetTypeEnum, SheetVisibleEnum

        if (title := self.options.sheet) is not None:
            if title not in book.sheet_names:
                raise Error(f"source.sheet: {file} has no sheet {title!r}. {suggest(title, book.sheet_names)}")
            titles = [title]
        else:
            shown = (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
            titles = [sheet.name for sheet in book.sheets_metadata if (sheet.typ, sheet.visible) == shown]
        if not (sheets := [sheet for title in titles if (sheet := self._headed(book, title)).names]):
            raise Error(f"{file} has no rows.")
        wanted = set(map(fold, self.selection.names))
        matches = [len(wanted.intersection(map(fold, sheet.names))) for sheet in sheets]
        best = [sheet for sheet, count in zip(sheets, matches, strict=True) if count == max(matches)]
        if len(best) > 1:
            raise Error(f"{file} has the sheets {listed(sheet.title for sheet in best)}. Set source.sheet to one.")
        return best[0]

    def _headed(self, book: Any, title: str) -> _Sheet:
        sheet = book.get_sheet_by_name(title, load_merged_cells=False)
        numbered = itertools.islice(
            enumerate(sheet.iter_rows() if sheet.start else (), 1), self.options.skip_rows, None
        )
        rows = ((number, cells) for number, cells in numbered if cells.count("") < len(cells))
        if not (first := list(itertools.islice(rows, header.ROWS))):
            return _Sheet(title, (), rows)
        names, count = header.names_among(_texts(first), self.options.columns, self.selection)
        if len(names) > sheet.width:
            raise Error(f"source.columns: the sheet {title!r} has {sheet.width} columns, not {len(names)}.")
        return _Sheet(title, names, itertools.chain(first[count:], rows))


def _texts(rows: Iterable[_Row]) -> list[list[str]]:
    return [[as_text(cell) or "" for cell in cells] for _, cells in rows]


def _value(cell: Any) -> Any:
    return (cell.strip(" \t") or None) if isinstance(cell, str) else cell


@contextlib.contextmanager
def _open(file: File) -> Iterator[Any]:
    # Imported here, as the trainer reads specs where it is not installed.
    import python_calamine

    with naming_file(file), file.open() as opened:
        if zipfile.is_zipfile(opened):
            compression.check_unpacked(
                file, file.size, sum(part.file_size for part in zipfile.ZipFile(opened).infolist())
            )
        opened.seek(0)
        try:
            yield python_calamine.load_workbook(opened)
        except python_calamine.CalamineError as error:
            raise Error(f"{file} cannot be read as a workbook: {error}") from None
