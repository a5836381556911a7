"""Folders that earlier releases wrote open whole, and give the answers that they gave."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, fails, manifest_of, tensors, write

import recordmill

FORMAT_1 = ROOT / "tests" / "format_1"
# What it was trained on: "1.0", "True" and " a" are tokens, and a set's lookup takes the whole cell.
VERBATIM = FORMAT_1 / "verbatim"


@pytest.mark.parametrize("folder", [FORMAT_1, ROOT / "tests" / "format_2"], ids=lambda folder: folder.name)
def test_folders_of_each_format_open_without_unpickling(folder, monkeypatch):
    expected = json.loads((folder / "expected.json").read_text())
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.setattr(f"pickle.{name}", None)
    found = tensors(folder / "data")
    assert {name: found[name].tolist() for name in expected["tensors"]} == expected["tensors"]
    predicted = recordmill.predict(folder / "model", recordmill.read(folder / "data", "train"))
    assert predicted.y_score.tolist() == pytest.approx(expected["scores"], abs=1e-5)


def test_a_model_of_format_1_keeps_its_spelling_and_what_it_inferred():
    expected = json.loads((VERBATIM / "scores.json").read_text())
    assert recordmill.predict(VERBATIM / "model", VERBATIM / "rows.csv").y_score.tolist() == pytest.approx(
        expected, abs=1e-5
    )
    rows = pd.read_csv(VERBATIM / "rows.csv", dtype=str)[:3].assign(at=["02/11/2024", "25/03/2024", "26/03/2024"])
    assert recordmill.predict(VERBATIM / "model", rows).y_score[0] == pytest.approx(expected[0], abs=1e-5)


def test_new_rows_under_a_graph_of_format_1_keep_its_spelling(tmp_path):
    recordmill.prepare(VERBATIM / "spec.yaml", tmp_path / "data", reuse_transform=VERBATIM / "data")
    np.testing.assert_equal(tensors(tmp_path / "data"), tensors(VERBATIM / "data"))
    assert manifest_of(tmp_path / "data")["format_version"] == 2
    recordmill.train([tmp_path / "data", VERBATIM / "data"], tmp_path / "model", max_steps=100)
    rows = pd.read_csv(VERBATIM / "rows.csv", dtype=str)
    assert recordmill.predict(tmp_path / "model", rows).y.tolist() == rows.y.tolist()


@pytest.mark.parametrize(("name", "use"), [("manifest.json", recordmill.read), ("model.json", recordmill.predict)])
def test_a_newer_format_is_refused_by_name(tmp_path, name, use):
    write(tmp_path, {name: '{"format_version": 3}'})
    with fails("format_version 3", "Upgrade"):
        use(tmp_path, "train")
