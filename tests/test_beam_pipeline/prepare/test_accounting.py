"""Every row once: none lost, doubled or leaked."""

import json
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import ALL_TRAIN, fails, invoke, write

import recordmill
from beam_pipeline.sources import tasks
from beam_pipeline.sources.base import ROW, Part
from beam_pipeline.sources.columns import ColumnSelection
from beam_pipeline.sources.listing import list_files
from beam_pipeline.sources.options import SourceOptions
from beam_pipeline.sources.reader import Reader, ReadLog
from recordmill_core.folder import graph
from trainer.input.folders import DataFolders
from trainer.input.records import Selection, read_records

SPEC = {"features": {"x": "number"}, "labels": {"y": "category"}}


@pytest.fixture(scope="module")
def plain_model(plain, tmp_path_factory):
    out = tmp_path_factory.mktemp("plain_model")
    recordmill.train(plain, out, max_steps=50)
    return out


@pytest.fixture
def with_empty_groups(tmp_path):
    rows = pa.table({"x": np.linspace(-2, 2, 150_000), "colour": ["red"] * 150_000, "pad": np.arange(150_000)})
    with pyarrow.parquet.ParquetWriter(tmp_path / "a.parquet", rows.schema, compression="none") as writer:
        for part in (rows[:0], rows, rows[:0], rows):
            writer.write_table(part)
    return tmp_path / "a.parquet"


def test_an_empty_row_group_doubles_no_prediction(plain_model, with_empty_groups, tmp_path):
    invoke("predict", plain_model, with_empty_groups, "--out", tmp_path / "out.parquet")
    assert pyarrow.parquet.read_metadata(tmp_path / "out.parquet").num_rows == 300_000


def test_tasks_that_share_a_name_or_go_missing_stop_either_job(plain_model, with_empty_groups, tmp_path, monkeypatch):
    batched = tasks.batched
    for name, fault in [("Task.name", "same"), ("batched", lambda parts, size: list(batched(parts, size))[1:])]:
        with monkeypatch.context() as patch:
            patch.setattr(f"beam_pipeline.sources.tasks.{name}", fault)
            with fails("a fault in recordmill"):
                invoke("predict", plain_model, with_empty_groups, "--out", tmp_path / "out.parquet")
            with fails("a fault in recordmill"):
                recordmill.prepare({"features": {"x": "number"}, **ALL_TRAIN}, tmp_path / "out", with_empty_groups)
    assert os.listdir(tmp_path) == ["a.parquet"]


@pytest.mark.parametrize(
    ("text", "columns", "expected"),
    [
        ('x,c\n1,a\n,\n\n"",""\n,,,\n2,b\n', None, ["1", None, None, None, "2"]),
        ('x\n1\n\n""\n2\n', None, ["1", None, None, "2"]),
        (",\n1,a\n", ["x", "c"], [None, "1"]),
    ],
)
@pytest.mark.parametrize("block_bytes", [3, 1000])
def test_a_row_of_missing_cells_is_a_row_to_predict_on(tmp_path, text, columns, expected, block_bytes):
    write(tmp_path, {"a.csv": text})
    options = SourceOptions(path=[str(tmp_path / "a.csv")], columns=columns)
    reader, log = Reader(options, ColumnSelection(("x",), keeps_empty_rows=True), block_bytes), ReadLog()
    source = reader.source(file := list_files(options).files[0])
    table = pa.concat_tables(reader.blocks(source.parts(list(map(source.survey, source.ranges(file)))), log))
    log.check_whole()
    assert (table["x"].to_pylist(), table[ROW].to_pylist()) == (expected, list(range(len(expected))))


def test_predictions_do_not_shift_after_an_empty_row(plain_model, tmp_path):
    write(tmp_path, {"a.csv": "x,colour\n2,red\n,\n-2,red\n"})
    predicted = recordmill.predict(plain_model, tmp_path / "a.csv")
    assert (predicted.is_big[[0, 2]].tolist(), predicted.error.isna().all()) == ([True, False], True)


@pytest.mark.parametrize("change", ["replaced", "cut", "deleted"])
def test_a_file_that_changes_while_it_is_read_stops_the_job(tmp_path, change):
    write(tmp_path, {"a.csv": "x\n" + "1\n" * 1000, "next": "x\n" + "2\n" * 1000})
    options = SourceOptions(path=[str(tmp_path / "a.csv")])
    blocks = Reader(options, ColumnSelection(("x",)), 100).blocks(map(Part, list_files(options).files), ReadLog())
    next(blocks)
    if change == "replaced":
        os.replace(tmp_path / "next", tmp_path / "a.csv")
    else:
        os.truncate(tmp_path / "a.csv", 1000) if change == "cut" else os.remove(tmp_path / "a.csv")
    with fails("a.csv was changed or replaced"):
        list(blocks)


@pytest.mark.parametrize(
    ("kind", "usual", "lost"), [("category", "ok", "fraud"), ("boolean", "no", "true"), ("set", "a", "b")]
)
def test_a_class_that_rejects_take_away_stops_the_job(tmp_path, kind, usual, lost):
    frame = pd.DataFrame({"x": ["1"] * 995 + ["oops"] * 5, "y": [usual] * 995 + [lost] * 5})
    with fails(f"all 5 rows of the class {lost!r} of 'y'", "it is not a number"):
        recordmill.prepare(SPEC | {"labels": {"y": kind}}, tmp_path, frame)


def test_other_rejects_stay_ordinary_and_empty_sets_are_counted(tmp_path):
    rejected = [("oops", "few")] * 4 + [("oops", "unlisted")] * 5 + [("oops", None)] * 5 + [("oops", "ok")] * 5
    frame = pd.DataFrame([("1", "ok")] * 20 + rejected, columns=["x", "y"]).assign(tags=["", "a", "a"] * 13)
    labels = {"y": {"kind": "category", "vocabulary": ["ok", "few"]}, "tags": "set"}
    manifest = recordmill.prepare(SPEC | {"labels": labels, "max_rejected": 0.5}, tmp_path, frame)
    assert manifest.rows.rejected == 19
    assert any(note.startswith("tags: 7 rows have an empty set") for note in manifest.notes)


def ids_between(data, low, high, materialized=False):
    runs = data.runs("train", materialized, with_points=True)
    batches = read_records(runs, 100, 64, Selection(between=(low, high)), seed=np.int64(1))
    if materialized:
        return [int(id) for batch in batches for id in graph.unpack(batch, data.manifest.tensors)["id"]]
    return [int(id) for batch in batches for id in graph.parse(batch, data.manifest.columns)["id"]]


@pytest.mark.parametrize("grouping", ["key", "explode"])
def test_rows_of_one_group_are_never_parted(tmp_path, grouping):
    for name, ids in (("a", range(300)), ("b", range(300, 600))):
        records = [{"id": id, "x": [1, 2, 3], "y": "ab"[id % 2]} for id in ids]
        records = records if grouping == "explode" else [record | {"x": x} for x in range(3) for record in records]
        write(
            tmp_path, {f"rows/{name}.jsonl": "".join(json.dumps(row | {"pad": "p" * 9000}) + "\n" for row in records)}
        )
    spec = SPEC | {
        "source": {"path": tmp_path / "rows", "explode": grouping == "explode"},
        "split": {"train": 0.8, "test": 0.2} | ({"key": "id"} if grouping == "key" else {}),
        "features": {"x": "number", "id": {"kind": "number", "scale": "none"}},
    }
    assert len(recordmill.prepare(spec, tmp_path / "data", materialize=True).splits["train"].points) > 1
    train, test = (set(recordmill.read(tmp_path / "data", split).id) for split in ("train", "test"))
    assert not train & test
    data = DataFolders(tmp_path / "data")
    for materialized in (False, True):
        held_out, rest = (
            ids_between(data, *ends, materialized) for ends in [(0, data.point_after(0.1)), (data.point_after(0.1), 1)]
        )
        assert not set(held_out) & set(rest) and len(held_out) + len(rest) == 3 * len(train)
        assert len(held_out) == pytest.approx(0.3 * len(train), abs=3)


@pytest.mark.parametrize(("keys", "splits"), [(1, ["train"]), (2, ["held_out", "train"])])
def test_few_groups_still_train(tmp_path, keys, splits):
    frame = pd.DataFrame({"x": range(100), "y": "a", "k": np.arange(100) % keys})
    recordmill.prepare(SPEC | {"split": {"train": 1, "key": "k"}}, tmp_path / "data", frame)
    assert list(recordmill.train(tmp_path / "data", tmp_path / "model", max_steps=5)) == splits


def test_a_validation_split_under_another_name_decides_when_to_stop(tmp_path):
    frame = pd.DataFrame({"x": range(200), "y": "a"})
    recordmill.prepare(SPEC | {"split": {"train": 0.6, "test": 0.2, "dev": 0.2}}, tmp_path / "data", frame)
    assert DataFolders(tmp_path / "data").eval_split == "dev"
    assert list(recordmill.train(tmp_path / "data", tmp_path / "model", max_steps=5)) == ["dev", "test"]
