"""JSON Lines. Arrow parses the needed fields of a chunk, with the types that Python's parser finds in a few lines.

Lines that Arrow cannot read exactly that way go through Python's parser, one by one.
"""

import contextlib
import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from beam_pipeline.sources import json_values
from beam_pipeline.sources.base import LINE, File, Part, block, open_part
from beam_pipeline.sources.columns import descend, fold
from beam_pipeline.sources.lines import Rows
from beam_pipeline.sources.objects import from_objects
from beam_pipeline.sources.text_files import Dialect, TextSource, bom_bytes, check_utf8
from recordmill_core import arrays, limits
from recordmill_core.errors import Error

# Arrow recurses into nested values, so a line with this many brackets, which may be nested too deep, is kept from it.
_BRACKETS = 1000
_PROBED_LINES, _PROBED_BYTES, _SLICE_LINES = 32, 256 << 10, 2048
_SHORTEST_FIELD = len('"":0,')
_HEAD_BYTES = 1024
_ARRAY, _INDENTED = re.compile(rb"\s*\["), re.compile(rb"\s*\{[ \t]*[\r\n]+\s*\"")
Record = dict[str, Any]


class JsonLines(TextSource):
    """Reads a JSON object from each line, or from each item of an array."""

    has_schema = False

    def dialect(self, file: File) -> Dialect:
        with open_part(Part(file), self.options.encoding) as stream:
            head = stream.read(_HEAD_BYTES)
        if array := _ARRAY.match(head, bom_bytes(head)):
            return Dialect(offset=array.end(), layout="array")
        return Dialect(offset=bom_bytes(head), layout="indented" if _INDENTED.match(head, bom_bytes(head)) else "lines")

    def read(self, part: Part) -> Iterator[pa.Table]:
        if part.plan.layout == "lines":
            yield from super().read(part)
            return
        with open_part(part, self.options.encoding) as stream:
            stream.read(part.plan.offset)
            for lines in json_values.as_lines(stream, part.plan.layout == "array", self.block_bytes, part.file):
                check_utf8(lines, part.file, None)
                for table in self.parse(Rows(lines, part.plan.syntax), part):
                    part = dataclasses.replace(part, first_row=part.first_row + len(table))
                    yield table.set_column(table.column_names.index(LINE), LINE, pa.nulls(len(table), pa.int64()))

    def parse(self, rows: Rows, part: Part, ends_file: bool = False) -> Iterator[pa.Table]:
        is_filled = ~rows.blank()
        texts = arrays.pack(rows.finished(), rows.offsets)
        texts = texts if is_filled.all() else texts.filter(is_filled)
        numbers = rows.lines[:-1][is_filled] + part.first_line
        _check_width(texts, numbers, part.file)
        if len(texts) > _SLICE_LINES and (cells := self._parse_with_arrow(texts, part.file)) is not None:
            yield block(cells, part.first_row, len(texts), numbers)
            return
        # In slices, one odd line slows only its neighbours, and keys that differ from line to line stay few.
        for start in range(0, len(texts), _SLICE_LINES):
            some, bad = texts[start : start + _SLICE_LINES], dict[int, tuple[str | None, str]]()
            if len(some) <= _PROBED_LINES or (cells := self._parse_with_arrow(some, part.file)) is None:
                records, bad = _records(some)
                cells = self._table(records, part.file)
            yield block(cells, part.first_row + start, len(some), numbers[start : start + len(some)], bad)

    def _table(self, records: Sequence[Record], file: File) -> pa.Table:
        """Returns the needed columns. Where one is absent, some others stay as nulls, for an error to suggest from."""
        keys = list(dict.fromkeys(key for record in records for key in record))
        paths = self.selection.find(keys, file, may_be_many=True)
        needed = {path[0] for path in paths.values()}
        others = keys[:_SLICE_LINES] if not paths.keys() >= {*self.selection.names} else []
        columns = {key: from_objects([record.get(key) for record in records]) for key in keys if key in needed}
        return pa.table(dict.fromkeys(others, pa.nulls(len(records))) | columns)

    def _parse_with_arrow(self, texts: pa.Array, file: File) -> pa.Table | None:
        if not _suits_arrow(texts) or (probe := self._probe(texts, file)) is None:
            return None
        needs: dict[str, list[Sequence[str]]] = {}
        for column, *steps in self.selection.find(probe.column_names, file).values():
            needs.setdefault(column, []).append(steps)
        data = pa.py_buffer(arrays.unpack(texts)[0])
        # A column of whole numbers in the probe may have fractions further on.
        for integer in (pa.int64(), pa.float64()):
            schema = pa.schema({name: _to_parse(probe[name].type, paths, integer) for name, paths in needs.items()})
            with contextlib.suppress(pa.ArrowException):
                table = pyarrow.json.read_json(
                    pa.BufferReader(data),
                    pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                    pyarrow.json.ParseOptions(
                        schema, unexpected_field_behavior="error" if self.selection.others else "ignore"
                    ),
                )
                table.validate()
                if len(table) != len(texts) or any(_is_rounded(arrays.whole(cells)) for cells in table.columns):
                    return None
                others = {name: pa.nulls(len(table)) for name in probe.column_names if name not in needs}
                return pa.table(others | dict(zip(table.column_names, table.columns, strict=True)))
        return None

    def _probe(self, texts: pa.Array, file: File) -> pa.Table | None:
        """Parses a few lines that show the type of every needed field, or returns None where they may not."""
        count = int(np.clip(_PROBED_BYTES * len(texts) // texts.nbytes, 2, _PROBED_LINES))
        records = _records(texts.take(np.linspace(0, len(texts) - 1, count).astype(int)))[0]
        unseen = self._unseen(probe := self._table(records, file), file)
        for name in unseen:
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII):  # JSON has many ways to write any other name.
                return None
            key = re.escape(name.rpartition(".")[2])
            having = texts.filter(pc.match_substring_regex(texts, rf'(?i){key}\s*"\s*:\s*(?:[^n\s\[]|\[\s*[^\]\s])'))
            if len(having):
                records += _records(having[:_PROBED_LINES])[0]
                if name in self._unseen(probe := self._table(records, file), file):
                    return None
        return probe

    def _unseen(self, probe: pa.Table, file: File) -> list[str]:
        """Returns the selected names of which the probe holds no value."""
        found = {
            name: descend(arrays.whole(probe[column]), steps)
            for name, (column, *steps) in self.selection.find(probe.column_names, file).items()
        }
        return [name for name in self.selection.names if (cells := found.get(name)) is None or _is_untyped(cells.type)]


def _check_width(texts: pa.Array, numbers: np.ndarray, file: File) -> None:
    is_long = arrays.numpy(pc.binary_length(texts)) > _SHORTEST_FIELD * limits.COLUMNS
    for row in np.flatnonzero(is_long).tolist():
        if texts[row].as_py().count(b":") > limits.COLUMNS:
            for record in _records(texts[row : row + 1])[0]:
                if len(record) > limits.COLUMNS:
                    raise Error(
                        f"{file}, line {numbers[row]} has {len(record):,} columns, and the limit is {limits.COLUMNS:,}."
                    )


def _records(texts: pa.Array) -> tuple[list[Record], dict[int, tuple[str | None, str]]]:
    """Returns the objects and, by its place, the reason and text of each line that is not one."""
    records, bad = [], dict[int, tuple[str | None, str]]()
    for index, encoded in enumerate(texts.to_pylist()):
        text = encoded.decode().strip(" \t\r\n")
        try:
            records.append(_record(text))
        except (ValueError, RecursionError):
            bad[index] = ("the line is not one JSON object", text)
    return records, bad


def _record(text: str) -> Record:
    found = json.loads(text)
    if not isinstance(found, dict):
        raise ValueError
    if "\\ud" in text.lower():
        json.dumps(found, ensure_ascii=False).encode()  # Refuses half of a surrogate pair.
    return found


def _suits_arrow(lines: pa.Array) -> bool:
    """Tells whether every line looks like one object of ordinary depth."""
    if not pc.all(pc.match_substring_regex(lines, r"^\s*\{")).as_py():
        return False
    long = lines.filter(pc.greater(pc.binary_length(lines), _BRACKETS))
    data, offsets = arrays.unpack(long)
    opening = np.flatnonzero(data | 32 == ord("{"))  # The bit makes "[" a "{".
    return bool(np.diff(np.searchsorted(opening, offsets)).max(initial=0) < _BRACKETS)


def _is_untyped(kind: pa.DataType) -> bool:
    return _is_untyped(kind.value_type) if arrays.is_list(kind) else bool(pa.types.is_null(kind))


def _to_parse(kind: pa.DataType, paths: Sequence[Sequence[str]], integer: pa.DataType) -> pa.DataType:
    """Returns the type for Arrow's parser: with only the nested fields on the paths, or all below a path's end."""
    if arrays.is_list(kind):
        return pa.list_(_to_parse(kind.value_type, paths, integer))
    if not pa.types.is_struct(kind):
        return integer if pa.types.is_integer(kind) else kind
    fields = {}
    for field in kind:
        steps = fold(field.name).split(".")
        below = [path[len(steps) :] for path in paths if not path or list(map(fold, path[: len(steps)])) == steps]
        if below:
            fields[field.name] = _to_parse(field.type, below, integer)
    return pa.struct(fields)


def _is_rounded(values: pa.Array) -> bool:
    """Tells whether a large integer may have been read as a float, along with the floats beside it."""
    if arrays.is_list(values.type):
        return _is_rounded(values.flatten())
    if pa.types.is_struct(values.type):
        return any(map(_is_rounded, values.flatten()))
    return bool(pa.types.is_floating(values.type) and (pc.max(pc.abs(values)).as_py() or 0) >= 2**53)
