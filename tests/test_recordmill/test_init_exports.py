"""`init` on sorted data, and on what other programs write."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from helpers import fails, invoke, read_cells, write

import recordmill
from beam_pipeline.sources import sampling

RNG = np.random.default_rng(0)
COUNT = 300
NOISE, CLASSES = RNG.normal(size=COUNT).round(3), RNG.choice(["bad", "fine", "good"], COUNT)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def drafted(**columns):
    pd.DataFrame({"x": NOISE, "y": CLASSES} | columns).to_csv("in.csv", index=False)
    return recordmill.infer("in.csv", "y")


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz", "in.jsonl", "in.parquet", "in.feather"])
def test_a_large_sorted_file_is_sampled_all_over(name, monkeypatch):
    monkeypatch.setattr(sampling, "_READ_BYTES", 1 << 18)
    rows = pd.DataFrame({"row": range(60_000), "note": 'two\n"lines", here', "y": np.arange(60_000) // 6000})
    rows["late"] = np.where(rows.row > 33_333, RNG.choice(["p", "q"], len(rows)), "p")
    writers = {"jsonl": lambda name: rows.to_json(name, orient="records", lines=True), "parquet": rows.to_parquet}
    writers |= {"feather": lambda name: rows.to_feather(name, chunksize=1000)}
    writers.get(name.split(".")[1], lambda name: rows.to_csv(name, index=False))(name)
    text = invoke("init", name, "--label", "y", "--out", "-")
    assert "10 whole numbers" in text and "\n  late: category" in text and "- row" in text
    assert "max_rejected" not in text


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("price", [f"${50 * row + 1000:,}.00" for row in RNG.integers(0, 60, COUNT)], "number"),
        ("price", [f"{row},5 %" for row in RNG.integers(0, 60, COUNT)], "number"),
        ("price", RNG.choice(["$1.50", "€2.50"], COUNT), None),
        *(
            (
                "age",
                np.where(NOISE > 1, marker, RNG.integers(0, 90, COUNT).astype(str)),
                {"kind": "number", "missing": [marker]},
            )
            for marker in ("\\N", "#DIV/0!", "#REF!", "ask")
        ),
        ("price", [f"{row}.{row}00 €" for row in RNG.integers(1, 9, COUNT)], None),
        ("far", RNG.choice(["12,345 km", "12,000 km", "3,345 km", "3,000 km"], COUNT), "category"),
        ("version", RNG.choice(["3.11.14", "3.12.13"], COUNT), "category"),
        ("day", 20230101 + RNG.integers(0, 28, COUNT), "datetime"),
        ("children", [2, *RNG.integers(0, 2, COUNT - 1)], "number"),
        ("user_id", RNG.integers(0, 40, COUNT), "category"),
        ("Unnamed: 0", RNG.integers(0, 9999, COUNT), None),
        ("X", RNG.permutation(COUNT), None),
        ("at", 20240301093000 + 10**6 * RNG.integers(0, 20, COUNT), "datetime"),
        ("born", RNG.choice(["14/03/52", "25/12/67"], COUNT), None),
        ("amenities", RNG.choice(['{wifi,"hot tub"}', "{wifi}", "{}"], COUNT), "set"),
        ("genres", RNG.choice(["[{'id': 1, 'name': 'Drama'}]", "[{'id': 2}]", "[]"], COUNT), None),
        ("point", [f"{{{value},0.5}}" for value in NOISE[::-1]], {"kind": "vector", "size": 2}),
        ("complaint", np.where(CLASSES == "bad", NOISE[::-1], np.nan), None),
        ("reason", np.where((CLASSES == "bad") & (NOISE > -0.6), NOISE[::-1], np.nan), None),
        ("praise", np.where(CLASSES == "bad", np.nan, NOISE[::-1]), None),
        ("sparse", np.where(NOISE > 0.5, NOISE[::-1], np.nan), "number"),
    ],
)
def test_what_a_column_is_drafted_as(name, cells, expected):
    draft = drafted(**{name: cells})
    assert draft["features"].get(name) == expected
    assert read_cells("in.csv", draft["features"])[1] == []


@pytest.mark.parametrize(
    ("choices", "expected"),
    [
        (["$1,250.00", "$80.00"], "number"),
        (["[0, 1, 1]", "[1, 0, 0]"], "set"),
        (["{3,7}", "{3}"], "set"),
        (["rust", "scab", "rust scab"], {"kind": "set", "separator": " "}),
        (["very good", "good", "very bad", "bad"], "category"),
        ([-1, 0, 1, 2], "category"),
        (
            [" ".join(RNG.choice(["c#", "java", ".net", "go"], size, False)) for size in [2, 3, 4] * 9],
            {"kind": "set", "separator": " "},
        ),
        ([-1, *[0, 1, 2] * 10], {"kind": "category", "missing": ["-1"]}),
        ([-1, 0, 1], "category"),
    ],
)
def test_what_a_label_is_drafted_as(choices, expected):
    assert drafted(y=RNG.choice(choices, COUNT))["labels"] == {"y": expected}


@pytest.mark.parametrize(
    ("cell", "words"), [(None, "empty"), ({"a": 1}, "'y.a'"), ([0.5, 0.25], "amounts"), ([], "empty")]
)
def test_a_label_that_cannot_be_one_is_refused(cell, words):
    write(".", {"in.jsonl": "".join(json.dumps({"x": row, "y": cell}) + "\n" for row in range(5))})
    with fails("--label y", words):
        recordmill.infer("in.jsonl", "y")


def test_a_file_with_no_header_keeps_its_first_row():
    pd.DataFrame({"x": NOISE, "y": CLASSES}).to_csv("in.data", index=False, header=False)
    draft = recordmill.infer("in.data", "column_2")
    assert draft["source"]["columns"] == ["column_1", "column_2"]
    assert len(read_cells("in.data", draft["features"], {"columns": ["column_1", "column_2"]})[0]["column_1"]) == COUNT
    with fails("no header", "column_1 to column_2"):
        recordmill.infer("in.data", "y")
    for names in (["2020"], ["1990", "2000", "2005"], ["400.5", "401.5"], ["1/22/20", "1/23/20"]):
        pd.DataFrame({"y": CLASSES} | dict.fromkeys(names, NOISE)).to_csv("named.csv", index=False)
        assert list(recordmill.infer("named.csv")["features"]) == ["y", *names]
    pd.DataFrame({"y": CLASSES, "2019": NOISE, "2020": NOISE[::-1]}).to_csv("years.csv", index=False)
    assert list(recordmill.infer("years.csv", "y")["features"]) == ["2019", "2020"]


def test_a_data_sets_own_class_names_are_used():
    metadata = {
        "huggingface": json.dumps({"info": {"features": {"y": {"names": ["no", "yes"], "_type": "ClassLabel"}}}})
    }
    pq.write_table(pa.table({"x": NOISE, "y": RNG.integers(-1, 2, COUNT)}, metadata=metadata), "in.parquet")
    assert recordmill.infer("in.parquet", "y")["labels"]["y"] == {
        "kind": "category",
        "indexed": True,
        "vocabulary": ["no", "yes"],
    }


def test_frames_of_packed_bytes_are_a_sequence():
    with tf.io.TFRecordWriter("set.tfrecord") as writer:
        for row in range(4):
            example = tf.train.SequenceExample()
            example.context.feature["y"].int64_list.value.extend([row, 7])
            tensor = tf.io.serialize_tensor(tf.constant([row, 2], tf.int32)).numpy()
            example.context.feature["counts"].bytes_list.value.append(tensor)
            for step in range(3):
                example.feature_lists.feature_list["frames"].feature.add().bytes_list.value.append(bytes([step, 255]))
            writer.write(example.SerializeToString())
    write(".", {"y.labels.txt": "\n".join("abcdefgh")})
    draft = recordmill.infer("set.tfrecord", "y")
    assert draft["features"] == {
        "counts": {"kind": "vector", "size": 2, "packed": "int32"},
        "frames": {"kind": "sequence", "packed": "uint8"},
    }
    assert read_cells("set.tfrecord", draft["features"], labels=draft["labels"])[0]["y"][1] == ["b", "h"]


def test_views_and_dictionaries_are_sampled_too():
    rows = pa.table(
        {"x": pa.array(["p", "q", "r"] * 9000, pa.string_view()), "y": pa.array(["a", "b"] * 13500).dictionary_encode()}
    )
    pq.write_table(rows, "in.parquet")
    assert (
        recordmill.infer("in.parquet", "y")["features"] == recordmill.infer(rows, "y")["features"] == {"x": "category"}
    )
