"""What the fuzzer checks. Each target takes any bytes, and returns how many values it read, or None for a refusal."""

import json
import tempfile
from pathlib import Path

import pyarrow as pa
import tensorflow as tf
from exported import FILES, IMAGES, SETS, VECTORS
from helpers import inferred, read_with, values_of

from beam_pipeline.parsing import spelling
from beam_pipeline.rows.inference import join_samples
from beam_pipeline.sources.base import FAULT, LINE, ROW, Part
from beam_pipeline.sources.columns import ColumnSelection
from beam_pipeline.sources.listing import list_files
from beam_pipeline.sources.options import SourceOptions
from beam_pipeline.sources.reader import Reader, ReadLog
from recordmill_core import pixels
from recordmill_core.errors import Error

CONTAINERS = [name for name, content in FILES.items() if isinstance(content, bytes)] + ["in.tfrecord"]


def blocks_of(name, data, block_bytes, in_parts):
    """Returns the blocks of a file with that name and those bytes, or None where it is refused."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(data)
        options = SourceOptions(path=[f"{folder}/{name}"])
        reader = Reader(options, ColumnSelection(("y",)), block_bytes)
        try:
            file = list_files(options).files[0]
            source, parts = reader.source(file), [Part(file)]
            if in_parts and file.size:
                parts = source.parts([source.survey(stretch) for stretch in source.ranges(file) or parts]) or parts
            return list(reader.blocks(parts, ReadLog()))
        except Error:
            return None


def check_file(name, data, compared):
    """A file gives rows or an Error, and the same however it is cut."""
    whole, cut = blocks_of(name, data, 1 << 20, False), blocks_of(name, data, 4 + len(data) // 3, True)
    # To cut an Arrow file is to read its first column, so that may come upon damage in a column that is not needed.
    assert (whole is None) == (cut is None) or name == "in.feather"
    if whole is None or cut is None:
        return None
    found, expected = (
        [row for block in blocks for row in block.select(compared).to_pylist()] for blocks in (cut, whole)
    )
    assert found == expected
    join_samples([block["y"] for block in whole]).validate(full=True)
    return len(found)


def check_csv(data):
    return check_file("in.csv", data, [ROW, LINE, FAULT, "y"])


def check_json(data):
    count = check_file("in.json", data, [ROW, LINE])
    try:
        items = json.loads(data.decode())
    except (ValueError, RecursionError):
        return count
    assert not isinstance(items, list) or count == len(items) or (count is None and len(data) > 1000)
    return count


def check_container(data):
    return check_file(CONTAINERS[data[0] % len(CONTAINERS)], data[1:], [ROW]) if data else None


def check_column(kinds, data):
    """Each cell, between bytes of 1, is read alike alone and beside the others."""
    cells, count = data.decode(errors="replace").split("\x01")[:6], 0
    for name in kinds:
        try:
            kind = inferred(name, cells)
        except Error:
            continue
        kind.reader.read(pa.array(cells)).values.validate(full=True)
        together = read_with(kind, cells)
        for cell, value in zip(cells, together, strict=True):
            (alone,) = read_with(kind, [cell])
            assert repr(alone) == repr(value) or (isinstance(alone, str) and isinstance(value, str)), (
                name,
                cell,
                cells,
            )
        count += sum(not isinstance(value, str) for value in together)
    return count


def check_lists(data):
    try:
        tokens = json.loads(text := data.decode())
        if isinstance(tokens, list) and all(isinstance(token, str) for token in tokens) and text == text.strip():
            assert values_of("set", [text]) == [list(filter(None, spelling.spell_all(tokens)))]
    except (ValueError, RecursionError):
        pass
    return check_column(["set", "vector", "sequence"], data)


def check_bytes(data):
    """An image that `prepare` accepts is one that the graph can decode. Packed cells give their numbers or a reason."""
    values_of("sequence", [data, data[1:]], packed="uint8")
    values_of("audio", [data], seconds=1)
    if isinstance(values_of("image", [data])[0], str) or not data:
        return None
    return int(tf.size(RESIZED(data)))


RESIZED = tf.function(
    lambda image: pixels.resized(image, [2, 3]), input_signature=[tf.TensorSpec([], tf.string)], autograph=False
)
TEXTS = {name: content.encode() for name, content in FILES.items() if isinstance(content, str)}
CELLS = [
    *("$1,250.00\x01($4.25)\x01 $-  ", "1.250,5 €\x013,-", "45%\x01-5.5 %", "₹1,23,456", "2024-03-01 09:30:00.25 UTC"),
    *("14/03/22\x0129.02.24 10:00", "20240301093000\x011709285400000", "Fri, 01 Mar 2024 09:30:00 GMT\x011 Mar 2024"),
]
TARGETS = {
    "csv": (
        check_csv,
        [b'y,x\n"1,5",x\n"2,25","y\nz"\r\n', *(text for name, text in TEXTS.items() if "json" not in name)],
    ),
    "json": (
        check_json,
        [b'{"y": [1,2], "b": {"c":null}}\n{"y": "3 4"}\n', *(text for name, text in TEXTS.items() if "json" in name)],
    ),
    "containers": (check_container, [bytes([CONTAINERS.index(name)]) + FILES[name] for name in CONTAINERS[:-1]]),
    "lists": (
        check_lists,
        [
            "\x01".join(cells).encode()
            for cells in [*SETS.values(), *zip(VECTORS), ["numeric", "(7, 1)", "numeric(", "7 1"]]
        ],
    ),
    "cells": (lambda data: check_column(["number", "datetime", "boolean"], data), [cell.encode() for cell in CELLS]),
    "bytes": (check_bytes, list(IMAGES.values())),
}
