"""What the fuzzer checks, run on the inputs that it starts from and on any that it finds."""

import tempfile
from pathlib import Path

import pytest

from beam_pipeline.kinds import FEATURES
from beam_pipeline.kinds.base import Hints
from beam_pipeline.rows.inference import join_samples
from beam_pipeline.sources.base import FAULT, LINE, ROW, File, Part
from beam_pipeline.sources.columns import ColumnSelection
from beam_pipeline.sources.options import SourceOptions
from beam_pipeline.sources.reader import Reader, ReadLog
from recordmill_core import arrays
from recordmill_core.errors import Error

FORMATS = [("csv", b""), ("csv", b"a,b\n"), ("jsonl", b'{"a": '), ("tfrecord", b"")]
KINDS = [FEATURES[name]() for name in ("number", "boolean", "category", "set", "vector", "sequence", "datetime")]


def blocks_of(file, block_bytes, in_parts):
    """Returns the file's blocks, or None where it is refused."""
    reader = Reader(SourceOptions(), ColumnSelection(("a",)), block_bytes)
    source, parts = reader.source(file), [Part(file)]
    try:
        if in_parts:
            parts = source.parts([source.survey(stretch) for stretch in source.ranges(file) or parts])
        return list(reader.blocks(parts, ReadLog()))
    except Error:
        return None


def check(data):
    """Returns the values that are read, or None for a refusal.

    The first two bytes choose the format, the block size and the kind; the rest is the file.
    """
    if len(data) < 3:
        return None
    (format, head), kind = FORMATS[data[0] % 4], KINDS[data[1] % len(KINDS)]
    with tempfile.NamedTemporaryFile() as temporary:
        Path(temporary.name).write_bytes(head + data[2:])
        file = File(temporary.name, len(head) + len(data) - 2, format)
        whole, cut = blocks_of(file, 1 << 20, in_parts=False), blocks_of(file, 4 + data[0] // 4, in_parts=True)
    assert (whole is None) == (cut is None)
    if whole is None:
        return None
    names = [ROW, LINE, FAULT, "a"] if format == "csv" else [ROW, LINE]
    found, expected = ([row for block in blocks for row in block.select(names).to_pylist()] for blocks in (cut, whole))
    assert found == expected
    values = []
    for cells in (arrays.whole(block["a"]) for block in whole):
        try:
            inferred = kind.infer_options(join_samples([cells]), Hints())
        except Error:
            return None
        column = inferred.reader.read(cells).values
        column.validate(full=True)
        assert len(column) == len(cells)
        values += column.to_pylist()
    return values


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b'\x01\x00"1,5",x\n"2,25","y\nz"\r\n', "[1.5, 2.25]"),
        (b'\x02\x04[1,2], "b": {"c":null}}\n{"a": "3 4"}\n', "[[1.0, 2.0], [3.0, 4.0]]"),
        (
            b"\x00\x06t\na;b\n13/03/2024 10:00;1\n1 Mar 2024;2\n",
            "[2024-03-13 10:00:00+00:00, 2024-03-01 00:00:00+00:00]",
        ),
        (b"\x01\x03\"['a', 1]\",2\nx|y,3\n", "[['a', '1'], ['x', 'y']]"),
        (b'\x01\x02"never closed,1\n', None),
        (b"\x03\x00not a record file", None),
    ],
)
def test_an_input_gives_the_same_rows_however_it_is_cut_or_is_refused(data, expected):
    values = check(data)
    assert (values and f"[{', '.join(map(str, values))}]") == expected
