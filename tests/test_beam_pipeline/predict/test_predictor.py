"""`Predictor`, and every class's probability."""

import concurrent.futures
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import ROOT, fails, invoke, write

import recordmill
from recordmill_core.folder.manifest import Manifest

SPEC = """
source: rows.csv
steps: [code.py:add]
features: {at: datetime, abroad: boolean, amount: number, size: number}
labels: {kind: category}
"""
CODE = "def add(frame): return frame.assign(size=frame.note.str.len())[frame.note != 'skip']"
ROW = {"at": "24-02-2015 11:15", "abroad": "no", "amount": "1,250", "note": "hello"}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """A model of rows as people write them."""
    folder, days = tmp_path_factory.mktemp("written"), np.arange(200) % 28 + 1
    rows = {
        "at": [f"{day:02d}-02-2015 11:15" for day in days],
        "abroad": np.where(days % 2, "yes", "no"),
        "amount": [f"{100.5 * day:,.2f}" for day in days],
        "note": ["x" * day for day in days],
        "kind": np.array(["low", "middle", "high"])[days // 10],
    }
    write(folder, {"spec.yaml": SPEC, "code.py": CODE, "rows.csv": pd.DataFrame(rows).to_csv(index=False)})
    recordmill.prepare(folder / "spec.yaml", folder / "data")
    recordmill.train(folder / "data", folder / "model", max_steps=30)
    return folder


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_cells_are_read_as_a_files_are_though_the_folder_has_gone(written, tmp_path):
    rows = [ROW | {"amount": "oops"}, ROW | {"note": "skip"}, ROW, ROW | {"at": "01-02-2015 11:15", "abroad": None}]
    pd.DataFrame(rows).to_csv(tmp_path / "new.csv", index=False)
    wanted = recordmill.predict(written / "model", tmp_path / "new.csv")
    assert wanted.error.isna().tolist() == [False, False, True, True]
    predictor = recordmill.Predictor(shutil.copytree(written / "model", tmp_path / "model"))
    shutil.rmtree(tmp_path / "model")
    one_by_one = pd.concat([predictor.predict([row]) for row in rows], ignore_index=True)
    for found in (one_by_one, predictor.predict(rows), predictor.predict(pd.DataFrame(rows))):
        pd.testing.assert_frame_equal(found, wanted, atol=1e-6)
    assert predictor.predict([ROW | {"abroad": "\ud83d"}, ROW]).error.isna().tolist() == [False, True]
    assert list(predictor.predict([])) == list(wanted)
    with fails("no column 'amount'"):
        predictor.predict([{key: value for key, value in ROW.items() if key != "amount"}])
    with fails("not a path"):
        predictor.predict(tmp_path / "new.csv")


def test_threads_get_their_own_answers(written):
    predictor, rows = recordmill.Predictor(written / "model"), pd.read_csv(written / "rows.csv", dtype=str)
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        found = pd.concat(pool.map(lambda row: predictor.predict([row]), rows.to_dict("records")), ignore_index=True)
    pd.testing.assert_frame_equal(found, recordmill.predict(written / "model", rows), atol=1e-6)


def test_top_gives_the_served_scores_best_first(written, tmp_path):
    shard = written / "data" / Manifest.read(str(written / "data")).splits["train"].files[0]
    serve = tf.saved_model.load(written / "model" / "saved_model").signatures["serve_examples"]
    scores = serve(examples=next(iter(tf.data.TFRecordDataset(shard).batch(1))))["kind_scores"].numpy()[0]
    invoke("predict", written / "model", written / "rows.csv", "--top", 5, "--out", tmp_path / "top.jsonl")
    found = pd.read_json(tmp_path / "top.jsonl", lines=True).iloc[int(recordmill.read(written / "data")["size"][0]) - 1]
    assert found.kind_top == [["high", "low", "middle"][index] for index in np.argsort(-scores)]
    assert found.kind_top_scores == pytest.approx(sorted(scores, reverse=True), abs=1e-6)
    assert (found.kind, found.kind_score) == (found.kind_top[0], found.kind_top_scores[0])


@pytest.mark.slow
def test_top_serves_sets_and_is_refused_where_it_cannot_be_given(model, table):
    found = recordmill.predict(model, table[:3], top=1)
    assert found.marks_top_scores.map(list).tolist() == [[max(scores)] for scores in found.marks_score]
    with fails("at least 1"):
        recordmill.predict(model, table, top=0)
    with fails("only the best class of 'zone'"):
        recordmill.predict(ROOT / "tests/format_1/model", table, top=2)


def test_a_cells_shape_or_a_keys_case_does_not_change_the_rows_beside_it(model, table):
    predictor, first = recordmill.Predictor(model), table[1:2].to_dict("records")[0]
    odd = {
        "colour": [["red"], {"a": 1}, b"blue", ["red", "blue"]],
        "x": [[1], "1.5", pd.Timedelta(seconds=2)],
        "tags": ["p|q", [], ["p|q"], [7]],
        "when": [pd.Timestamp("2024-05-01 10:00"), pd.Timestamp("2024-05-01 10:00+09:00"), "2024-05-02"],
        "point": ["1 2 3", [1, 2, 3], [[1, 2, 3]], ["1", "2", "x"]],
        "photo": ["nowhere.png"],
    }
    rows = [first, *(first | {name: cell} for name, cells in odd.items() for cell in cells)]
    rows.append({key.upper(): cell for key, cell in first.items()})
    alone, together = pd.concat([predictor.predict([row]) for row in rows], ignore_index=True), predictor.predict(rows)
    assert together.error.isna().tolist() == alone.error.isna().tolist()
    assert together.error.notna().sum() == 4
    np.testing.assert_allclose(together.price, alone.price, rtol=1e-5)
    with fails("row 2", "NoneType"):
        predictor.predict([first, None])
    with fails("whole number"):
        predictor.predict([first], top="2")
