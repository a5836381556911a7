"""Blocks follow their decoded bytes, and each limit holds for every source."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import fails, read_cells, write
from sample_data import png, write_records

import recordmill
from beam_pipeline.rows import typed as typed_rows
from beam_pipeline.rows.inference import infer_layout
from beam_pipeline.sources import sizes
from beam_pipeline.sources.base import ORIGIN, Part
from beam_pipeline.sources.columns import ColumnSelection
from beam_pipeline.sources.listing import list_files
from beam_pipeline.sources.options import SourceOptions
from beam_pipeline.sources.reader import Reader, ReadLog
from beam_pipeline.spec.spec import Spec
from recordmill_core import limits
from recordmill_core.folder.code import Code

BLOCK = 100_000


def blocks(path, *names, others=False, **options):
    source = SourceOptions(path=[str(path)], **options)
    reader = Reader(source, ColumnSelection(names, others=others), BLOCK)
    return list(reader.blocks(map(Part, list_files(source).files), ReadLog()))


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_cells_are_measured_decoded():
    table = pa.table(
        {
            "a": pa.array(["abc", None]).dictionary_encode(),
            "b": [[{"x": 1.0, "t": "ab"}], []],
            "c": pa.array([[("k", True)], None], pa.map_(pa.string(), pa.bool_())),
        }
    )
    assert sizes.row_bytes(table).tolist() == [3 + 10 + 2, 0]
    assert list(sizes.cuts(np.array([1, 2, 9, 1]), 3)) == [slice(0, 2), slice(2, 3), slice(3, 4)]


@pytest.mark.parametrize("wrap", [lambda text: text, lambda text: [text], lambda text: {"inner": text}])
def test_long_texts_that_parquet_repeats_come_in_small_blocks(tmp_path, wrap):
    values = [wrap("short")] * 3000 + [wrap("long" * 2500)] * 500
    pyarrow.parquet.write_table(pa.table({"v": values}), tmp_path / "a.parquet")
    found = blocks(tmp_path / "a.parquet", "v")
    assert max(block["v"].nbytes for block in found) < 3 * BLOCK
    assert [value for block in found for value in block["v"].to_pylist()] == values


def test_exploded_rows_come_in_small_blocks(tmp_path):
    write(tmp_path, {"a.jsonl": lines([{"text": "t" * 1000, "n": list(range(5000))}])})
    found = blocks(tmp_path / "a.jsonl", "text", "n", explode=True)
    assert max(block.nbytes for block in found) < 3 * BLOCK
    assert [n for block in found for n in block["n"].to_pylist()] == list(range(5000))


@pytest.mark.parametrize("kind", ["image", {"kind": "text", "lookup": {"values": {"a.png": "w" * 90}}}])
def test_rows_that_grow_as_they_are_typed_come_in_small_blocks(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(typed_rows, "_TYPED_BYTES", 1000)
    write(tmp_path, {"a.csv": "v\n" + "a.png\n" * 100, "a.png": png("red")})
    spec = Spec.load({"source": tmp_path / "a.csv", "features": {"v": kind}})
    (file,) = list_files(spec.source).files
    layout = infer_layout(spec, Code({}), [file])
    counts = [
        rows.good.sum()
        for rows in typed_rows.typed_blocks(layout.reader.blocks([Part(file)], ReadLog()), layout, {0: file})
    ]
    assert sum(counts) == 100 and max(counts) <= 12


def test_json_keys_that_are_data_take_little_room(tmp_path):
    records = [{"m": {"id": n, "votes": {f"u{n}": n}}} for n in range(3000)]
    write(tmp_path, {"a.jsonl": lines(records)})
    assert sum(block.drop_columns(list(ORIGIN)).nbytes for block in blocks(tmp_path / "a.jsonl", "m.id")) < 30_000
    assert sum(block.nbytes for block in blocks(tmp_path / "a.jsonl", others=True)) < 1_000_000
    assert read_cells(tmp_path, {"m.votes.u70": "number"})[0]["m.votes.u70"][69:72] == [None, 70, None]


def test_json_fields_that_few_lines_have_are_still_read(tmp_path):
    records = [{"n": n, "m": {"a": 1}, "l": []} for n in range(5000)]
    records[77] |= {"n": 0.5, "Rare": "x", "m": {"b": 2}, "l": ["t"], "é": 3, "unused": [1, "mixed"]}
    write(tmp_path, {"a.jsonl": lines(records)})
    features = {"n": "number", "rare": "category", "m.b": "number", "l": "set"}
    columns, _ = read_cells(tmp_path, features)
    assert [values[76:78] for values in columns.values()] == [[76, 0.5], [None, "x"], [None, 2], [[], ["t"]]]
    assert read_cells(tmp_path, {"é": "number"})[0]["é"][76:78] == [None, 3]


def save(folder, format, values):
    frame = pd.DataFrame({"v": values, "w": 1})
    if format == "tfrecord":
        write_records(
            folder / "a.tfrecord", [{"v": value.encode() if isinstance(value, str) else value} for value in values]
        )
    else:
        writers = {"csv": lambda: frame.to_csv(index=False), "jsonl": lambda: lines(frame.to_dict("records"))}
        write(folder, {f"a.{format}": writers.get(format, frame.to_parquet)()})


@pytest.mark.parametrize(
    ("format", "place"),
    [("csv", "line 502"), ("jsonl", "line 501"), ("parquet", "row 501"), ("tfrecord", "record 501")],
)
@pytest.mark.parametrize("size", [limits.ROW_BYTES + 10, 3 * limits.ROW_BYTES // 2])
def test_a_row_over_the_limit_stops_the_job_and_is_named(tmp_path, format, place, size):
    save(tmp_path, format, ["a"] * 500 + ["a" * size, "a"])
    with fails(place, "64 MiB, the limit"):
        recordmill.prepare({"source": tmp_path / f"a.{format}", "features": {"v": "category"}}, tmp_path / "out")


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet", "tfrecord"])
@pytest.mark.parametrize("kind", ["set", "sequence"])
def test_a_list_over_the_limit_is_a_rejected_row(tmp_path, monkeypatch, format, kind):
    monkeypatch.setattr(limits, "LIST_LENGTH", 3)
    save(tmp_path, format, [[1, 2, 3], [1, 2, 3, 4]])
    columns, (reject,) = read_cells(tmp_path, {"v": kind})
    assert (len(columns["v"]), reject["column"], reject["reason"]) == (1, "v", limits.LIST_TOO_LONG)


def test_the_limit_on_columns_is_on_one_json_record(tmp_path):
    write(tmp_path, {"a.jsonl": lines({"v": 1, f"key{n}": 1} for n in range(limits.COLUMNS + 1))})
    assert len(read_cells(tmp_path, {"v": "number"})[0]["v"]) == limits.COLUMNS + 1
    write(tmp_path, {"a.jsonl": lines([{"v": 1}, {f"key{n}": 1 for n in range(limits.COLUMNS + 1)}])})
    with fails("line 2 has 20,001 columns"):
        read_cells(tmp_path, {"v": "number"})


def test_the_limits_on_classes_and_splits_count_them_all(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CLASSES", 3)
    spec = {"features": {"x": "number"}, "labels": {"y": "category"}, "split": {"column": "fold"}}
    with fails("over 3 classes"):
        recordmill.prepare(spec, tmp_path, pd.DataFrame({"x": 1, "y": list("abcd"), "fold": ["train", "test"] * 2}))
    with fails("over 3 classes"):
        Spec.load(spec | {"labels": {"y": {"kind": "category", "vocabulary": list("abcd")}}})
    with fails("over 100 splits"):
        Spec.load(spec | {"split": {"train": 1, **{f"s{n}": 0 for n in range(100)}}})
