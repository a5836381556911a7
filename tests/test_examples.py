import json
import runpy
import shutil

import numpy as np
import pytest
from helpers import ALL_TRAIN, DATA, ROOT, invoke, manifest_of, needs_data, tensors

import recordmill


def run(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


@pytest.mark.slow
def test_audio_embeddings():
    example = run("audio_embeddings")
    assert example["accuracy"] > 0.95
    assert set(example["predictions"].classes_text) == {"siren", "bark", "rain"}
    assert [(spec.dtype.name, spec.shape.as_list()) for spec in example["train"].element_spec] == [
        ("float32", [None, 1024]),
        ("int64", [None]),
    ]


@pytest.mark.slow
def test_recommender():
    example = run("recommender")
    assert example["auc"] > 0.85 and example["scores"][0] > 0.5 > example["scores"][1]


def test_objects_in_images():
    assert run("objects_in_images")["objects"].numpy().tolist() == [[0, 1, 1], [0, 0, 0], [1, 0, 0]]


def test_python_in_tf_data():
    batch = next(run("python_in_tf_data")["batches"].as_numpy_iterator())
    assert (batch["vowels"].tolist(), batch["year"].tolist()) == ([[2, 0, 0, 0, 0], [1, 1, 0, 0, 0]], [1815, 1906])


def test_one_record_a_file():
    example = run("one_record_a_file")
    exploded = example["sequences"].explode("pitch")
    for name in ("pitch", "speaker", "take"):
        assert example["rows"][name].tolist() == exploded[name].tolist()
    assert len(example["sequences"]) == 6


def test_shuffle_words():
    epochs = run("shuffle_words")["epochs"]
    assert (np.array_equal(*epochs["train"]), np.array_equal(*epochs["eval"])) == (False, True)


@needs_data
def test_blood_cells(tmp_path):
    name = "image/object/class/text"
    spec = {
        "source": DATA / "tfrecords" / "blood_cells.record",
        "features": {"image/encoded": "image"},
        "labels": {name: "set"},
    }
    classes = recordmill.prepare(spec | ALL_TRAIN, tmp_path).targets[name].classes
    expected = [[wanted in objects for wanted in classes] for objects in recordmill.read(tmp_path, "train")[name]]
    assert (len(expected), len(classes), tensors(tmp_path)[name].tolist()) == (64, 3, expected)


@needs_data
@pytest.mark.parametrize(
    ("name", "rows", "rejected", "metric", "floor"),
    [("adult", [32_561, 16_281], 1, "accuracy", 0.85), ("goemotions", [43_410, 5_426, 5_427], 0, "micro_f1", 0.4)],
)
@pytest.mark.slow
def test_public_data_sets_from_spec_to_metrics(tmp_path, name, rows, rejected, metric, floor):
    for path in [*(DATA / name).iterdir(), ROOT / "examples" / name / "spec.yaml"]:
        shutil.copyfile(path, tmp_path / path.name)
    invoke("run", tmp_path / "spec.yaml", "--out", tmp_path / "out", "--epochs", 1)
    manifest = manifest_of(tmp_path / "out" / "data")
    assert ([split["rows"] for split in manifest["splits"].values()], manifest["rows"]["rejected"]) == (rows, rejected)
    (metrics,) = json.loads((tmp_path / "out" / "model" / "metrics.json").read_text())["test"].values()
    assert metrics[metric] >= floor
