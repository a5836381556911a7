"""Nothing stale or damaged is used, and nothing private is copied."""

import shutil

import pandas as pd
import pytest
import tensorflow as tf
from helpers import ALL_TRAIN, ROOT, fails, invoke, tensors, write

import recordmill
from recordmill_core.folder.code import Code
from trainer import session

SPEC = {"features": {"x": "number"}, "labels": {"y": "category"}, **ALL_TRAIN}
FRAME = pd.DataFrame({"x": range(40), "y": ["a", "b"] * 20})


@pytest.fixture
def stopped(monkeypatch):
    """Calls a function that trains, and stops it as Ctrl-C would, just before it publishes."""

    def interrupt(*arguments):
        raise InterruptedError

    def stopped(function, *arguments, **options):
        with monkeypatch.context() as patch, pytest.raises(InterruptedError):
            patch.setattr(session, "publish", interrupt)
            function(*arguments, **options)

    return stopped


def test_a_checkpoint_of_other_labels_or_limits_is_not_resumed(tmp_path, stopped):
    data, model = tmp_path / "data", tmp_path / "model"
    recordmill.prepare(SPEC, data, FRAME)
    stopped(recordmill.train, data, model, max_steps=2)
    with fails("with another 'max_steps'"):
        recordmill.train(data, model, max_steps=100)
    recordmill.prepare(SPEC, data, FRAME.assign(y=["a"] * 20 + ["b"] * 20), overwrite=True)
    with fails("from other data"):
        recordmill.train(data, model, max_steps=2)
    assert recordmill.train(data, model, max_steps=100, overwrite=True)["train"]["y"]["accuracy"] > 0.9


def test_run_goes_on_after_a_stop_unless_the_source_has_changed(tmp_path, stopped):
    write(
        tmp_path, {"spec.yaml": "source: a.csv\nfeatures: {x: number}\nlabels: {y: category}", "a.csv": FRAME.to_csv()}
    )
    line = ("run", tmp_path / "spec.yaml", "--out", tmp_path / "out", "--max-steps", 2)
    stopped(invoke, *line)
    assert "is already prepared" in invoke(*line)
    write(tmp_path, {"a.csv": FRAME[::-1].to_csv()})
    with fails("already holds a data set"):
        invoke(*line)


def scaled_by(factor):
    return lambda raw: {"scaled": raw["x"] * factor}


def test_reuse_takes_only_the_same_transform(tmp_path):
    recordmill.prepare(SPEC | {"transform": scaled_by(2)}, tmp_path / "old", FRAME)
    for other in (scaled_by(3), lambda raw: {"scaled": raw["x"] + 2}, None):
        with fails("`transform` is not the function"):
            recordmill.prepare(SPEC | {"transform": other}, tmp_path / "new", FRAME, reuse_transform=tmp_path / "old")
    recordmill.prepare(SPEC | {"transform": scaled_by(2)}, tmp_path / "new", FRAME, reuse_transform=tmp_path / "old")


def test_a_digest_follows_a_functions_helpers_but_not_its_comments():
    texts = {"a.py": "from units import FACTOR\ndef f(raw): return FACTOR", "units.py": "FACTOR = 2", "b.py": ""}
    changes = [{}, {"units.py": "FACTOR = 2  # Two."}, {"b.py": "x = 1"}, {"units.py": "FACTOR = 3"}]
    same, commented, unrelated, changed = (Code(texts | change).digest("a.py:f") for change in changes)
    assert same == commented == unrelated != changed


def test_a_live_dataset_never_reads_the_rows_that_replaced_its_own(tmp_path):
    recordmill.prepare(SPEC, tmp_path, FRAME)
    dataset = recordmill.load(tmp_path)
    recordmill.prepare(SPEC, tmp_path, FRAME.assign(x=FRAME.x + 1), overwrite=True)
    with pytest.raises(tf.errors.OpError, match=r"part-.* has been replaced"):
        list(dataset)


def flip(path):
    content = bytearray(path.read_bytes())
    place = content.rindex(b"1") if path.suffix == ".json" else len(content) // 2
    content[place] ^= 2
    path.write_bytes(content)


@pytest.mark.parametrize(
    "name", ["manifest.json", "runs.json", "transform_fn/saved_model.pb", "transform_fn/assets/recordmill.table"]
)
def test_a_damaged_file_of_a_data_folder_is_named(prepared, tmp_path, name):
    folder = shutil.copytree(prepared, tmp_path / "data")
    flip(folder / name)
    with fails(f"{folder / name} is damaged"):
        recordmill.load(folder)


def test_load_names_a_damaged_shard(plain, tmp_path):
    folder = shutil.copytree(plain, tmp_path / "data")
    flip(shard := next((folder / "records" / "train").iterdir()))
    with pytest.raises(tf.errors.OpError, match=f"{shard} cannot be read whole"):
        list(recordmill.load(folder))


@pytest.mark.parametrize(
    "name", ["model.json", "saved_model/assets/recordmill.table", "saved_model/variables/variables.data-00000-of-00001"]
)
def test_a_damaged_file_of_a_model_folder_is_named(model, table, tmp_path, name):
    folder = shutil.copytree(model, tmp_path / "model")
    flip(folder / name)
    with fails(f"{folder / name} is damaged"):
        recordmill.predict(folder, table)


def test_a_damaged_model_of_format_1_is_an_error_too(tmp_path):
    old = shutil.copytree(ROOT / "tests" / "format_1" / "verbatim", tmp_path / "old")
    graph = old / "model" / "saved_model" / "saved_model.pb"
    graph.write_bytes(bytes(graph.stat().st_size))
    with fails(str(graph.parent), "damaged"):
        recordmill.predict(old / "model", old / "rows.csv")


def test_only_the_code_that_the_spec_names_is_gathered(tmp_path):
    write(
        tmp_path,
        {"clean.py": "import json, helper", "helper.py": "def f():\n import settings", "settings.py": "KEY = 1"},
    )
    with fails("clean.py imports helper.py", "code: [helper.py]"):
        Code({}).extended(["clean.py:step"], [], str(tmp_path))
    with fails("helper.py imports settings.py"):
        Code({}).extended(["clean.py:step"], ["helper.py"], str(tmp_path))
    write(tmp_path, {"helper.py": ""})
    assert list(Code({}).extended(["clean.py:step"], ["helper.py"], str(tmp_path)).texts) == ["clean.py", "helper.py"]


def test_reuse_takes_a_lookup_file_that_has_not_changed(tmp_path):
    write(tmp_path, {"weights.csv": "name,weight\na,1\nb,2\n"})
    lookup = {"file": str(tmp_path / "weights.csv"), "key": "name", "value": "weight"}
    spec = SPEC | {"features": {"weight": {"kind": "number", "column": "name", "lookup": lookup}}}
    frame = FRAME.assign(name=FRAME.y)
    recordmill.prepare(spec, tmp_path / "old", frame)
    recordmill.prepare(spec, tmp_path / "new", frame[:2], reuse_transform=tmp_path / "old")
    assert tensors(tmp_path / "new")["weight"].tolist() == tensors(tmp_path / "old")["weight"][:2].tolist()
