"""One table, from every source, gives one data set."""

import gzip
import json

import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import tensorflow as tf
from helpers import ALL_TRAIN, fails, manifest_of, tensors, write

import recordmill

SPEC = {
    "keep": ["id"],
    "features": {
        "x": "number",
        "ok": "boolean",
        "city": "category",
        "tags": "set",
        "note": "text",
        "point": "vector",
        "day": "datetime",
    },
    "labels": {"y": "category"},
}
ROWS = [
    {
        "id": 9007199254740993 + n,
        "x": None if n % 7 == 0 else n / 4,
        "ok": None if n % 9 == 0 else n % 2 == 0,
        "city": [None, "Zürich", "007", 'a "b", c'][n % 4],
        "tags": ["p", "q", "r"][: n % 4],
        "note": f"line {n % 5}\nand more",
        "point": [n / 2, 1.5],
        "day": f"2024-03-{n % 28 + 1:02d}",
        "y": n % 3,
    }
    for n in range(120)
]


def example(row):
    features = {}
    for name, value in row.items():
        if items := [
            item.encode() if isinstance(item, str) else item
            for item in (value if isinstance(value, list) else [value])
            if item is not None
        ]:
            kind = {bytes: "bytes_list", float: "float_list"}.get(type(items[0]), "int64_list")
            features[name] = {kind: {"value": [int(item) if isinstance(item, bool) else item for item in items]}}
    return tf.train.Example(features={"feature": features}).SerializeToString()


def data_as(source, folder):
    frame = pd.DataFrame(ROWS)
    lines = "".join(json.dumps(row) + "\n" for row in ROWS)
    match source:
        case "csv":
            frame.assign(tags=frame.tags.str.join("|")).to_csv(folder / "a.csv", index=False)
        case "jsonl.gz":
            write(folder, {"a.jsonl.gz": gzip.compress(lines.encode())})
        case "parquet":
            frame.to_parquet(folder / "a.parquet", row_group_size=50)
        case "tfrecord":
            with tf.io.TFRecordWriter(str(folder / "a.tfrecord")) as writer:
                for row in ROWS:
                    writer.write(example(row))
        case "typed pandas":
            types = {"x": "Float64", "ok": "boolean", "city": "category", "day": "datetime64[ns]"}
            return frame.astype(types).assign(point=frame.point.map(np.array))
        case "polars":
            return polars.DataFrame(ROWS)
    return folder / f"a.{source}"


def everything(out):
    manifest = manifest_of(out)
    records = {
        split: b"".join((out / path).read_bytes() for path in entry["files"])
        for split, entry in manifest["splits"].items()
    }
    return records, {name: (out / path).read_bytes() for name, path in manifest["vocabularies"].items()}, tensors(out)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    out = tmp_path_factory.mktemp("reference")
    recordmill.prepare(SPEC, out, data=pd.DataFrame(ROWS))
    return everything(out)


@pytest.mark.parametrize("source", ["csv", "jsonl.gz", "parquet", "tfrecord", "typed pandas", "polars"])
def test_every_source_gives_the_same_data_set(source, tmp_path, reference):
    recordmill.prepare(SPEC, tmp_path / "out", data=data_as(source, tmp_path))
    np.testing.assert_equal(everything(tmp_path / "out"), reference)
    stored = recordmill.read(tmp_path / "out", "train")
    x = np.array([ROWS[int(id) - ROWS[0]["id"]]["x"] for id in stored.id], float)
    np.testing.assert_allclose(reference[2]["x"], np.nan_to_num((x - np.nanmean(x)) / np.nanstd(x)), atol=1e-6)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_a_large_file_is_cut_without_losing_or_moving_a_row(tmp_path, name):
    count = 150_000
    frame = pd.DataFrame({"n": np.arange(count), "text": [f'good,{n % 9}\nbad 5" {"pad" * 8}' for n in range(count)]})
    writers = {
        "a.csv": lambda path: frame.to_csv(path, index=False),
        "a.jsonl": lambda path: frame.to_json(path, orient="records", lines=True),
        "a.parquet": lambda path: frame.to_parquet(path, row_group_size=20_000, compression=None, use_dictionary=False),
    }
    writers[name](tmp_path / name)
    spec = {"source": tmp_path / name, "features": {"n": "number", "text": "category"}, **ALL_TRAIN}
    assert len(recordmill.prepare(spec, tmp_path / "out").splits["train"].files) > 1
    pd.testing.assert_frame_equal(recordmill.read(tmp_path / "out", "train"), frame, check_dtype=False)


@pytest.mark.slow
def test_a_pipeline_of_ones_own(tmp_path):
    import apache_beam as beam

    spec = SPEC | {"split": {"key": "id"}}
    recordmill.prepare(spec, tmp_path / "frame", data=pd.DataFrame(ROWS))
    dicts = [{name: value for name, value in row.items() if value is not None} for row in ROWS[:70]]
    with beam.Pipeline("FnApiRunner") as pipeline:
        rows = pipeline | beam.Create([*dicts, pa.RecordBatch.from_pylist(ROWS[70:])])
        _ = rows | recordmill.Prepare(spec, tmp_path / "beam", sample=pd.DataFrame(ROWS[:5]))
    for split in ("train", "test"):
        found, expected = (
            recordmill.read(tmp_path / name, split).sort_values("id", ignore_index=True) for name in ("beam", "frame")
        )
        pd.testing.assert_frame_equal(found, expected)
    assert everything(tmp_path / "beam")[1] == everything(tmp_path / "frame")[1]
    with fails("`key`"):
        recordmill.Prepare(SPEC, tmp_path / "unkeyed")


def test_limit_reads_the_first_rows(tmp_path):
    assert recordmill.prepare(SPEC | ALL_TRAIN, tmp_path, pd.DataFrame(ROWS), limit=10).rows.read == 10
    assert recordmill.read(tmp_path, "train").id.tolist() == [str(row["id"]) for row in ROWS[:10]]


def test_new_rows_under_an_old_graph(tmp_path):
    spec = {"features": {"x": "number", "t": "category"}, "labels": {"y": "category"}, "max_rejected": 0.5, **ALL_TRAIN}
    recordmill.prepare(spec, tmp_path / "old", pd.DataFrame({"x": [0, 2], "t": ["p", "q"], "y": ["a", "b"]}))
    grown = pd.DataFrame({"x": [100, 1, 1], "t": ["z", "p", "p"], "y": ["b", "b", "c"]})
    manifest = recordmill.prepare(spec, tmp_path / "new", grown, reuse_transform=tmp_path / "old")
    assert (manifest.rows.rejected, manifest.unknown) == (1, {"t": {"train": 0.5}})
    found = tensors([tmp_path / "old", tmp_path / "new"])
    assert [found[name].tolist() for name in "xty"] == [[-1, 1, 99, 0], [3, 2, 1, 3], [0, 1, 1, 1]]
    assert "y" in recordmill.train([tmp_path / "old", tmp_path / "new"], tmp_path / "model", max_steps=2)["train"]
    with fails("features.x", "`scale`"):
        changed = spec | {"features": {"x": {"kind": "number", "scale": "log"}, "t": "category"}}
        recordmill.prepare(changed, tmp_path / "bad", grown, reuse_transform=tmp_path / "old")


def test_folders_with_different_graphs_do_not_mix(prepared, plain):
    with fails("different graphs", "--reuse-transform"):
        recordmill.load([prepared, plain], "train")
