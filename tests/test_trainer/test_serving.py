"""The exported model, and `predict`."""

import csv
import json
import shutil
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import ALL_TRAIN, fails, invoke, manifest_of, tensors, write

import recordmill

ALONE = """
import json, sys
sys.modules.update(dict.fromkeys("recordmill_core beam_pipeline trainer apache_beam tensorflow_transform".split()))
import tensorflow as tf
serve = tf.saved_model.load(sys.argv[1]).signatures["serving_default"]
outputs = serve(**{name: tf.constant(values) for name, values in json.loads(sys.argv[2]).items()})
print(json.dumps(outputs["z_score"].numpy().tolist()))
"""
TOKENS = ["a", "a\nb", "a\r", "a\0"]
NAMES = ("unit_price", "Unit Price", "a/b", "2020", "e-mail", "_c0", "class", "self", "日本")


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Awkward names and tokens, in no alphabetical order. The model has been moved, and its data folder deleted."""
    folder, rng = tmp_path_factory.mktemp("awkward"), np.random.default_rng(0)
    frame = pd.DataFrame({name: rng.normal(size=400) for name in NAMES})
    frame["Token"], frame["key"] = pd.Series(TOKENS * 100, dtype=object), "k"
    frame["z"], frame["b c"] = ["w", "x", "y", "z"] * 100, 5 + frame["Unit Price"] - 2 * frame["unit_price"]
    features = dict.fromkeys(NAMES, "number") | {"Token": "category"}
    recordmill.prepare(
        {"features": features, "labels": {"z": "category", "b c": "number"}, "keep": "key", **ALL_TRAIN},
        folder / "data",
        frame,
    )
    assert len(set(tensors(folder / "data")["Token"].tolist()) - {0, 1}) == 4
    recordmill.train(folder / "data", folder / "first", max_steps=250)
    shutil.rmtree(folder / "data")
    return (folder / "first").rename(folder / "moved"), frame


def test_names_and_tokens_survive_export(awkward):
    model, frame = awkward
    predicted = recordmill.predict(model, frame.drop(columns=["z", "b c"]).iloc[:, ::-1])
    assert list(predicted) == ["key", "z", "z_score", "b c", "error"]
    assert predicted.z.tolist() == frame.z.tolist()
    assert np.abs(predicted["b c"] - frame["b c"]).mean() < 0.3
    with fails("no column 'unit_price'", "Did you mean 'unit_prise'?"):
        recordmill.predict(model, frame.rename(columns={"unit_price": "unit_prise"}))


def test_tensorflow_alone_gives_the_same_predictions(awkward):
    model, frame = awkward
    rows = frame[:5].assign(Token=[*TOKENS, "unseen"])
    inputs = json.loads((model / "signature.json").read_text())["inputs"]
    assert {"unit_price", "2020", "e-mail", "Token", "c0", "class_"} < inputs.keys()
    request = json.dumps({name: rows[entry["column"]].tolist() for name, entry in inputs.items()})
    served = subprocess.run(
        [sys.executable, "-c", ALONE, model / "saved_model", request], capture_output=True, check=True
    )
    np.testing.assert_allclose(json.loads(served.stdout), recordmill.predict(model, rows).z_score, atol=1e-5)


def test_the_model_learns_every_kind_of_label(model):
    metrics = json.loads((model / "metrics.json").read_text())["test"]
    assert (
        min(metrics["zone"]["accuracy"], metrics["is_big"]["auc"], metrics["price"]["r2"], metrics["marks"]["micro_f1"])
        > 0.8
    )


def raw_inputs(rows):
    def padded(lists, filler, dtype):
        return tf.ragged.constant([[] if items is None else list(items) for items in lists], dtype).to_tensor(filler)

    return {
        **{name: tf.constant(rows[name].fillna("").tolist()) for name in ("id", "colour", "note", "photo")},
        "x": tf.constant(rows.x, tf.float32),
        "clock": tf.constant(rows.clock, tf.float64),
        "flag": tf.constant(rows.flag.astype("Int64").fillna(-1).tolist(), tf.int64),
        "tags": padded(rows.tags, "", tf.string),
        "point": padded(rows.point, np.nan, tf.float32),
        "track": padded(rows.track, np.nan, tf.float32),
        "when": tf.constant(rows.when.to_numpy("datetime64[us]").view(np.int64)),
    }


def test_both_signatures_keras_and_predict_agree(model, prepared, table):
    rows = table.set_index("id", drop=False).loc[recordmill.read(prepared, "train").id]
    predicted, signatures = recordmill.predict(model, rows), tf.saved_model.load(str(model / "saved_model")).signatures
    paths = [str(prepared / path) for path in manifest_of(prepared)["splits"]["train"]["files"]]
    examples = next(iter(tf.data.TFRecordDataset(paths).batch(1000)))
    for served in (signatures["serving_default"](**raw_inputs(rows)), signatures["serve_examples"](examples=examples)):
        assert served.keys() == {*predicted, "zone_scores"} - {"error"}
        for name in ("price", "zone_score", "is_big_score", "marks_score"):
            np.testing.assert_allclose(served[name], np.stack(predicted[name]), rtol=1e-5, atol=1e-5)
        assert [[mark.decode() for mark in row if mark] for row in served["marks"].numpy()] == list(
            map(list, predicted.marks)
        )
    features, _ = next(iter(recordmill.load(prepared, "train", 1000, shuffle=False)))
    logits = keras.saving.load_model(model / "model.keras")(features)["is_big"]
    np.testing.assert_allclose(tf.sigmoid(logits[:, 0]), predicted.is_big_score, atol=1e-5)


def test_both_signatures_take_an_empty_batch(model, table):
    signatures = tf.saved_model.load(str(model / "saved_model")).signatures
    no_rows = {name: values[:0] for name, values in raw_inputs(table[1:3]).items()}
    for served in (
        signatures["serving_default"](**no_rows),
        signatures["serve_examples"](examples=tf.constant([], tf.string)),
    ):
        assert {values.shape[0] for values in served.values()} == {0}


def test_the_export_holds_no_optimizer_state(model):
    weights = sum(weight.nbytes for weight in keras.saving.load_model(model / "model.keras").get_weights())
    assert sum(path.stat().st_size for path in (model / "saved_model" / "variables").iterdir()) < 1.1 * weights


def test_a_row_does_not_depend_on_its_batch(model, table):
    def scores(notes):
        return recordmill.predict(model, table.iloc[[1] * len(notes)].assign(note=notes)).is_big_score.tolist()

    short, alone, long = scores(["hi", ""]), scores([""]), scores(["hi", "good day " * 25])
    assert [short[0], short[1], len(long)] == pytest.approx([long[0], alone[0], 2], abs=1e-6)


def test_the_request_that_show_prints_works(model):
    """As TensorFlow Serving reads its row format: each input is stacked from the instances, and {"b64": …} is bytes."""
    (row,) = json.loads(invoke("show", model).split(" -d ")[1].strip().strip("'"))["instances"]
    serve = tf.saved_model.load(str(model / "saved_model")).signatures["serving_default"]
    specs = serve.structured_input_signature[1]
    outputs = serve(
        **{
            name: tf.constant([value["b64"] if isinstance(value, dict) else value], specs[name].dtype)
            for name, value in row.items()
        }
    )
    assert {output.shape[0] for output in outputs.values()} == {1}


@pytest.fixture
def to_score(awkward, tmp_path):
    model, frame = awkward
    rows = frame[:4].assign(key=["@x", "+1", 'a "b"\n', "+1+1"], Token="a").astype({"unit_price": object})
    rows.loc[1, "unit_price"] = "oops"
    rows.drop(columns=["z", "b c"]).to_csv(tmp_path / "in.csv", index=False, sep=";")
    return model, tmp_path / "in.csv", rows.key.tolist()


def test_formulas_are_text_in_csv_and_exact_elsewhere(to_score, tmp_path):
    model, source, keys = to_score
    for name in ("out.csv", "out.jsonl", "out.parquet"):
        assert "1 could not be scored" in invoke("predict", model, source, "--out", tmp_path / name)
    with open(tmp_path / "out.csv", newline="") as file:
        assert [row["key"] for row in csv.DictReader(file)] == ["'@x", "+1", 'a "b"\n', "'+1+1"]
    lines = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    exact = pd.read_parquet(tmp_path / "out.parquet")
    pd.testing.assert_frame_equal(pd.DataFrame(lines), exact, check_dtype=False)
    assert exact.key.tolist() == keys
    assert exact.error.fillna("").tolist() == ["", "column 'unit_price' holds 'oops': it is not a number", "", ""]


def test_shards_say_where_each_row_came_from(to_score, tmp_path):
    model, source, keys = to_score
    invoke("predict", model, source, "--out", f"{tmp_path}/shards/")
    found = pd.read_parquet(tmp_path / "shards")
    assert (found.key.tolist(), found.row.tolist(), set(found.file)) == (keys, [1, 2, 3, 4], {str(source)})
    with fails("--overwrite"):
        invoke("predict", model, source, "--out", f"{tmp_path}/shards/")


def test_predict_replaces_nothing_unasked_or_in_part(to_score, tmp_path):
    model, source, _ = to_score
    write(tmp_path, {"old.csv": "precious", "cut.csv": source.read_text() + '"never closed'})
    with fails("--overwrite"):
        invoke("predict", model, source, "--out", tmp_path / "old.csv")
    with fails("own inputs"):
        invoke("predict", model, source, "--out", source, "--overwrite")
    with fails("never closes"):
        invoke("predict", model, tmp_path / "cut.csv", "--out", tmp_path / "old.csv", "--overwrite")
    assert (tmp_path / "old.csv").read_text() == "precious"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cut.csv", "in.csv", "old.csv"]


def test_a_file_with_no_header_may_lack_its_label(tmp_path):
    write(tmp_path, {"a.csv": "1,yes,a\n2,no,b\n", "bare.csv": "1,a\n2,b\n", "headed.csv": "t,x\na,1\nb,2\n"})
    source = {"path": tmp_path / "a.csv", "columns": ["x", "y", "t"]}
    spec = {"source": source, "features": {"x": "number", "t": "category"}, "labels": {"y": "boolean"}, **ALL_TRAIN}
    recordmill.prepare(spec, tmp_path / "data")
    recordmill.train(tmp_path / "data", tmp_path / "model", max_steps=1)
    whole, *others = (
        recordmill.predict(tmp_path / "model", tmp_path / f"{name}.csv") for name in ("a", "bare", "headed")
    )
    assert whole.error.isna().all() and all(whole.equals(other) for other in others)
