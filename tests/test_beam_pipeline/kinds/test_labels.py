"""Labels and class tables as data sets ship them."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ALL_TRAIN, fails, read_cells, write

import recordmill

X = {"x": "number"}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def labels_of(cells, **options):
    write(".", {"in.jsonl": "".join(json.dumps({"x": 1, "y": cell}) + "\n" for cell in cells)})
    columns, rejects = read_cells("in.jsonl", X, labels={"y": {"kind": "set", **options}})
    return columns["y"], [reject["reason"] for reject in rejects]


@pytest.mark.parametrize(
    "cells",
    [
        [[1, 0, 0], [0, 1, 1], [0, 0, 0]],
        [[True, False, False], [False, True, True], None],
        ["[1. 0. 0.]", "[0. 1. 1.]", "[0. 0. 0.]"],
        ["1 0 0", "0 1 1", "0 0 0"],
        ["{t,f,f}", "{f,t,t}", "{f,f,f}"],
        ["{1,0,0}", "{0,1,1}", "{0,0,0}"],
    ],
)
def test_multi_hot_cells_name_the_classes_that_are_on(cells):
    assert labels_of(cells) == ([["0"], ["1", "2"], []], [])
    assert labels_of(cells, vocabulary=["a", "b", "c"])[0] == [["a"], ["b", "c"], []]
    with fails("3 flags", "2 classes"):
        labels_of(cells, vocabulary=["a", "b"])
    with fails("multi-hot", "`vector`"):
        read_cells("in.jsonl", {"y": "set"})


def test_class_ids_are_not_flags_and_odd_flags_are_rejected():
    assert labels_of([[0], [0, 1], [1]])[0] == [["0"], ["0", "1"], ["1"]]
    assert labels_of([[0, 1], [1, 0]])[0] == [["1"], ["0"]]
    short, two = labels_of([[0, 1, 1]] * 20 + [[0, 1], [0, 2, 1]])[1]
    assert "each of the 3 classes" in short and "neither 0 nor 1" in two


def test_spaces_between_classes_that_the_sample_lacks_stop_the_job():
    write(".", {"in.csv": "x,y\n" + "1,rust\n2,scab\n" * 100_000 + "3,rust scab\n"})
    with fails("labels.y", "'rust scab'", "`separator`"):
        recordmill.prepare({"source": "in.csv", "features": X, "labels": {"y": "set"}, **ALL_TRAIN}, "out")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.csv", 'index,mid,display_name\n0,/m/a,Speech\n1,/m/b,"Dog, big"\n'),
        ("classes.txt", "label_id\tdisplay_name\n1\tDog, big\n0\tSpeech\n"),
        ("classes.csv", 'display_name\nSpeech\n"Dog, big"\n'),
    ],
)
def test_a_class_table_is_read_by_its_column_and_never_by_its_lines(name, text):
    write(".", {name: text})
    assert labels_of([[1], [0]], indexed=True, vocabulary={"file": name, "column": "display_name"})[0] == [
        ["Dog, big"],
        ["Speech"],
    ]
    with fails("labels.y", "is a table", "column: NAME"):
        labels_of([[1]], indexed=True, vocabulary=name)


def test_a_class_table_may_lack_a_header_but_must_count_from_0():
    write(".", {"classes.txt": "1 cat\n2 dog\n3 owl\n"})
    table = {"file": {"path": "classes.txt", "delimiter": " ", "columns": ["id", "name"]}, "column": "name"}
    assert labels_of([["owl"]], vocabulary=table)[0] == [["owl"]]
    with fails("does not count from 0"):
        labels_of([[1]], vocabulary=table, indexed=True)
    with fails("is a table"):
        labels_of([["owl"]], vocabulary="classes.txt")


def test_hugging_faces_minus_one_is_no_label():
    features = {"y": {"names": ["neg", "pos"], "_type": "ClassLabel"}, "x": {"_type": "Value"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table({"x": [-1, 2, 3], "y": [1, -1, 0]}, metadata=metadata), "in.parquet")
    columns, (reject,) = read_cells("in.parquet", X, labels={"y": "category"})
    assert (columns, reject["reason"]) == ({"x": [-1, 3], "y": ["1", "0"]}, "the label is missing")
