"""What the sample decides: `prepare` stops where a later cell contradicts it, and `predict` never decides it again."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
from helpers import ALL_TRAIN, fails, read_cells, tensors, write
from sample_data import png

import recordmill
from beam_pipeline.rows.inference import infer_layout
from beam_pipeline.rows.typed import TypedRows
from beam_pipeline.sources.base import Part
from beam_pipeline.sources.listing import list_files
from beam_pipeline.sources.reader import ReadLog
from beam_pipeline.spec.spec import Spec
from recordmill_core.folder.code import Code

MILLISECONDS = ["1700000000000", "1710000000000"]
BIRTHDAYS = ["36633600000", "631152000000", "946684800000"]


def utc(*parts):
    return datetime.datetime(*parts, tzinfo=datetime.UTC)


def csv(cells):
    return "v,w\n" + "".join(f'"{cell}",x\n' for cell in cells)


def read_to_predict(folder, kind, trained_on, cells):
    """Returns each cell's value as a model that was trained on other cells reads it, or "error"."""
    write(folder, {"old.csv": csv(trained_on), "new.csv": csv(cells)})
    spec = Spec.load({"source": folder / "old.csv", "features": {"v": kind}})
    stored = infer_layout(spec, Code({}), list_files(spec.source).files).spec.as_dict()
    spec = Spec.load(stored | {"source": folder / "new.csv"})
    (file,) = list_files(spec.source).files
    layout = infer_layout(spec, Code({}), [file], to_predict=True)
    (block,) = layout.reader.blocks([Part(file)], ReadLog())
    rows = TypedRows(block, layout, {0: file}).finish()
    values = rows.stored["v"][0].to_pylist()
    return [value if is_good else "error" for value, is_good in zip(values, rows.good, strict=True)]


@pytest.mark.parametrize(
    ("kind", "trained_on", "expected"),
    [
        (
            "datetime",
            ["01/15/2024"],
            {"02/11/2024": utc(2024, 2, 11), "25/03/2024": utc(2024, 3, 25), "2024-01-15": utc(2024, 1, 15)},
        ),
        (
            "datetime",
            ["2024-01-15"],
            {
                "02/11/2024": "error",
                "03/25/2024": utc(2024, 3, 25),
                "05/05/2024": utc(2024, 5, 5),
                "1700000000": "error",
            },
        ),
        (
            "datetime",
            BIRTHDAYS,
            {"36633600000": utc(1971, 3, 1), "864000000": utc(1970, 1, 11), "1 May 2024": utc(2024, 5, 1)},
        ),
        ("datetime", MILLISECONDS, {"36633600000": utc(1971, 3, 1), "1700000000": "error", "20240301": "error"}),
        ("datetime", ["1700000000"], {"86400.0": utc(1970, 1, 2), "1700000000000": "error"}),
        ("number", ["1,234.5"], {"250,000": 250_000, "2,5": 2.5, "1.250": 1.25}),
        ("number", ["2,5"], {"250,000": 250, "1.5": 1.5, "1.250": 1250}),
        ("number", ["7"], {"250,000": "error", "2,5": 2.5, "1,234.5": 1234.5, "1.250": 1.25}),
        ({"kind": "number", "decimal": "."}, ["7"], {"250,000": 250_000, "2,5": "error"}),
        ("set", ["a|b"], {"a|b": ["a", "b"], "a;b": "error", "['a;b']": ["a;b"]}),
        ("set", ["a"], {"a|b": ["a", "b"], "Paris, France": "error"}),
    ],
)
def test_a_cell_to_predict_on_reads_the_same_alone_and_among_others(tmp_path, kind, trained_on, expected):
    assert read_to_predict(tmp_path, kind, trained_on, expected) == list(expected.values())
    assert [read_to_predict(tmp_path, kind, trained_on, [cell])[0] for cell in expected] == list(expected.values())


CHANGES = [
    ("datetime", MILLISECONDS, "1700000000", "`format`"),
    ("datetime", BIRTHDAYS[1:], "1700000000", "`format`"),
    ("datetime", ["1700000000"], "1700000000000", "`format`"),
    ("datetime", ["1700000000"], "20240301", "`format`"),
    ("datetime", ["2024-03-01"], "1700000000", "`format`"),
    ("datetime", ["2024-03-01"], "01/02/2024", "`format`"),
    ("datetime", MILLISECONDS, "13/02/2024", "`format`"),
    ("number", ["1.5"], "2,5", "`decimal`"),
    ("number", ["1"], "1,234", "`decimal`"),
    ("set", ["a|b"], "a;b", "`separator`"),
    ("set", ["a;b"], "a;b,c", "`separator`"),
    ({"kind": "set", "lookup": {"values": {"1": "a|b"}}}, ["1"], "1|2", "`single_key`"),
]


@pytest.mark.parametrize(("kind", "first", "late", "option"), CHANGES)
def test_one_late_cell_that_contradicts_the_sample_stops_the_job(tmp_path, kind, first, late, option):
    write(tmp_path, {"a.csv": csv([*first * (200_000 // len(first)), late])})
    with fails("line 200002", repr(late), option):
        read_cells(tmp_path / "a.csv", {"v": kind})


@pytest.mark.parametrize(("kind", "first", "late", "option"), [change for change in CHANGES if change[0] == "datetime"])
def test_a_change_between_files_stops_the_job(tmp_path, kind, first, late, option):
    write(tmp_path, {"a.csv": csv(first * 3), "b.csv": csv([late])})
    with fails(option):
        read_cells(tmp_path, {"v": kind})


def test_birthdays_may_lie_in_1970_but_not_all_at_once(tmp_path):
    days = np.arange(-7000, 11_000)
    write(tmp_path, {"a.csv": csv(days * 86_400_000)})
    assert read_cells(tmp_path, {"v": "datetime"})[0]["v"][7010] == utc(1970, 1, 11)
    write(tmp_path, {"b.csv": csv(np.tile(days, 2)[::3] * 86_400)})
    with fails("`format`"):
        read_cells(tmp_path, {"v": "datetime"})


def test_decimal_commas_in_one_column_hold_for_one_that_shows_none(tmp_path):
    write(tmp_path, {"a.csv": "n;x\n" + "7;2,5\n" * 300_000 + "1.234;2,5\n"})
    assert read_cells(tmp_path, {"n": "number", "x": "number"})[0]["n"][-1] == 1234


def test_a_reused_graph_keeps_what_was_inferred(tmp_path):
    spec = {"features": {"at": "datetime"}, **ALL_TRAIN}
    recordmill.prepare(spec, tmp_path / "old", pd.DataFrame({"at": MILLISECONDS}))
    recordmill.prepare(spec, tmp_path / "new", pd.DataFrame({"at": BIRTHDAYS[:1]}), reuse_transform=tmp_path / "old")
    assert recordmill.read(tmp_path / "new")["at"].tolist() == [utc(1971, 3, 1)]


def test_each_file_has_the_images_beside_it(tmp_path):
    write(tmp_path, {"a/t.csv": "v\n1.png\n", "a/1.png": png("red"), "b/t.csv": "v\n1.png\n", "b/1.png": png("blue")})
    assert read_cells(tmp_path, {"v": "image"}) == ({"v": [png("red"), png("blue")]}, [])


def test_a_delimited_cell_in_an_example_is_split_whatever_its_neighbours(tmp_path):
    with tf.io.TFRecordWriter(str(tmp_path / "a.tfrecord")) as writer:
        for tokens in ([b"a|b"], [b"c", b"d"], []):
            writer.write(
                tf.train.Example(features={"feature": {"v": {"bytes_list": {"value": tokens}}}}).SerializeToString()
            )
    assert read_cells(tmp_path, {"v": {"kind": "set", "separator": "|"}})[0] == {"v": [["a", "b"], ["c", "d"], []]}


def test_a_lookup_swaps_each_item_of_a_set_or_one_key_for_a_whole_set(tmp_path):
    colours = {"values": {255: "red", 286: "blue", 3: ["red", "green"]}}
    features = {
        "listed": {"kind": "set", "lookup": colours, "vocabulary": ["red", "blue", "green"]},
        "film": {"kind": "set", "lookup": {"values": {1: "a|b", 2: "b"}}, "vocabulary": ["a", "b"]},
    }
    labels = {"y": {"kind": "set", "lookup": colours | {"default": "other"}}}
    frame = pa.table({"listed": [[255, 286], [9], [3, 286]], "film": [1, 2, 3], "y": ["255;286", "9;255.0", ""]})
    manifest = recordmill.prepare({"features": features, "labels": labels, **ALL_TRAIN}, tmp_path, frame)
    found = tensors(tmp_path)
    assert found["listed"].tolist() == [[2, 3, 0], [0, 0, 0], [2, 4, 3]]
    assert found["film"].tolist() == [[2, 3], [3, 0], [0, 0]]
    assert (manifest.targets["y"].classes, found["y"].tolist()) == (
        ["blue", "other", "red"],
        [[1, 0, 1], [0, 1, 1], [0, 0, 0]],
    )
    assert [column.is_list for column in manifest.columns.values()] == [True, False, True]
