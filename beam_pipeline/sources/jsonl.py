"""JSON Lines. Arrow parses a chunk; one that it cannot read exactly goes through Python's parser, line by line."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from beam_pipeline import arrays
from beam_pipeline.errors import Error
from beam_pipeline.sources.base import File, Part, block, open_part
from beam_pipeline.sources.frames import from_objects
from beam_pipeline.sources.lines import Rows
from beam_pipeline.sources.text_files import Dialect, TextSource, bom_bytes

# Arrow recurses into nested values, so a line with this many brackets, which may be nested too deep, is kept from it.
_BRACKETS = 1000


class JsonLines(TextSource):
    has_schema = False

    def dialect(self, file: File) -> Dialect:
        with open_part(Part(file), self.options.encoding) as stream:
            head = stream.read(64)
        if head[bom_bytes(head) :].lstrip().startswith(b"["):
            raise Error(f"{file} is one JSON array. Save it as JSON Lines, with one object on each line.")
        return Dialect(offset=bom_bytes(head))

    def parse(self, rows: Rows, part: Part) -> pa.Table:
        filled = np.flatnonzero(~rows.blank())
        lines = rows.lines[filled] + part.first_line
        if not len(filled):
            return block(pa.table({}), 0, 0)
        if (cells := self._parse_fast(rows, len(filled), part.file)) is not None:
            return block(cells, part.first_row, len(filled), lines)
        objects, bad = [], {}
        for index, row in enumerate(filled.tolist()):
            try:
                objects.append(_object(rows.text(row)))
            except (ValueError, RecursionError):
                bad[index] = ("the line is not one JSON object", rows.text(row))
        keys = list(dict.fromkeys(key for found in objects for key in found))
        needed = {path[0] for path in self.wanted.find(keys, part.file).values()}
        cells = pa.table({key: from_objects([found.get(key) for found in objects]) for key in keys if key in needed})
        return block(cells, part.first_row, len(filled), lines, bad)

    def _parse_fast(self, rows: Rows, count: int, file: File) -> pa.Table | None:
        data = rows.finished()
        if not _suits_arrow(arrays.pack(data, rows.offsets)):
            return None
        try:
            table = _read(data, None)
            needed = {path[0] for path in self.wanted.find(table.column_names, file).values()}
            # Arrow takes text that looks like a date for one, and would give it back spelled another way.
            fields = [field.with_type(_undated(field.type)) for field in table.schema if field.name in needed]
            if any(field.type != table.schema.field(field.name).type for field in fields):
                table = _read(data, pa.schema(fields))
            table.validate()
        except pa.ArrowException:
            return None
        is_exact = len(table) == count and not any(_is_rounded(arrays.whole(table[field.name])) for field in fields)
        return table if is_exact else None


def _suits_arrow(lines: pa.Array) -> bool:
    """Tells whether every line looks like one object of ordinary depth."""
    if not pc.all(pc.match_substring_regex(lines, r"^\s*(\{|$)")).as_py():
        return False
    long = lines.filter(pc.greater(pc.binary_length(lines), _BRACKETS))
    data, offsets = arrays.unpack(long)
    opening = np.flatnonzero(data | 32 == ord("{"))  # The bit makes "[" a "{".
    return bool(np.diff(np.searchsorted(opening, offsets)).max(initial=0) < _BRACKETS)


def _object(text: str) -> dict[str, object]:
    found = json.loads(text)
    if not isinstance(found, dict):
        raise ValueError
    if "\\ud" in text.lower():
        json.dumps(found, ensure_ascii=False).encode()  # Refuses half of a surrogate pair.
    return found


def _read(data: np.ndarray, schema: pa.Schema | None) -> pa.Table:
    others = "infer" if schema is None else "ignore"
    return pyarrow.json.read_json(
        pa.BufferReader(pa.py_buffer(data)),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior=others),
    )


def _undated(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_list(kind):
        return pa.list_(_undated(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_undated(field.type)) for field in kind])
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _is_rounded(values: pa.Array) -> bool:
    """Tells whether a large integer may have been read as a float, along with the floats beside it."""
    if arrays.is_list(values.type):
        return _is_rounded(values.flatten())
    if pa.types.is_struct(values.type):
        return any(map(_is_rounded, values.flatten()))
    return bool(pa.types.is_floating(values.type) and (pc.max(pc.abs(values)).as_py() or 0) >= 2**53)
