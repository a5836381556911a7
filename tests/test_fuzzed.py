"""What the fuzzer checks, run on the inputs that it starts from and on any that it finds."""

import contextlib
import tempfile
from pathlib import Path

import pyarrow as pa
import pytest

from beam_pipeline.kinds import FEATURES
from beam_pipeline.kinds.base import Hints
from beam_pipeline.sources.base import FAULT, LINE, ROW, File, Part
from beam_pipeline.sources.columns import Wanted
from beam_pipeline.sources.options import SourceOptions
from beam_pipeline.sources.reader import Reader, ReadLog
from recordmill_core import arrays
from recordmill_core.errors import Error

FORMATS = [("csv", b""), ("csv", b"a,b\n"), ("jsonl", b'{"a": '), ("tfrecord", b"")]
KINDS = [FEATURES[name]() for name in ("number", "boolean", "category", "set", "vector", "sequence", "datetime")]


def check(data):
    """The first two bytes choose the format, the block size and the kind; the rest is the file."""
    if len(data) < 3:
        return
    (format, head), kind = FORMATS[data[0] % 4], KINDS[data[1] % len(KINDS)]
    with tempfile.NamedTemporaryFile() as temporary, contextlib.suppress(Error):
        Path(temporary.name).write_bytes(head + data[2:])
        file = File(temporary.name, len(head) + len(data) - 2, format)
        whole, cut = (Reader(SourceOptions(), Wanted(("a",)), size) for size in (1 << 20, 4 + data[0] // 4))
        blocks = list(whole.blocks([Part(file)], ReadLog()))
        source = cut.source(file)
        parts = source.parts([source.survey(stretch) for stretch in source.ranges(file) or [Part(file)]])
        names = [ROW, LINE, FAULT, "a"] if format == "csv" else [ROW, LINE]
        found, expected = (
            [row for block in own for row in block.select(names).to_pylist()]
            for own in (cut.blocks(parts, ReadLog()), blocks)
        )
        assert found == expected
        for cells in (arrays.whole(block["a"]) for block in blocks):
            values = kind.settle(cells, Hints()).coerce(cells).values
            values.validate(full=True)
            assert isinstance(values, pa.Array) and len(values) == len(cells)


INPUTS = [
    b'\x01\x00"1,5",x\n2.5,"y\nz"\r\n',
    b'\x02\x04[1,2], "b": {"c":null}}\n{"a": "x"}\n',
    b"\x00\x06t\na;b\n13/03/2024 10:00;1\n1 Mar 2024;2\n",
    b"\x01\x03\"['a', 1]\",2\nx|y,3\n",
]


@pytest.mark.parametrize("data", INPUTS)
def test_any_input_gives_rows_or_an_error(data):
    check(data)
