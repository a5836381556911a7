"""`evaluate` against scikit-learn on the output of `predict`."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import ROOT, every_kind_frame, fails, invoke
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

import recordmill
from beam_pipeline.evaluate.slices import Slices
from recordmill_core.folder.tensors import Target
from recordmill_core.metrics import ranking
from recordmill_core.metrics.intervals import GROUPS, intervals
from recordmill_core.metrics.outcomes import Outcomes
from recordmill_core.metrics.scorers import scorer_for

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BOOLEAN = Target(task="boolean", classes=["false", "true"])


@pytest.fixture(scope="module")
def noisy():
    """Rows with some wrong labels, and with classes that the model lacks."""
    frame, rng = every_kind_frame(900).assign(shop=["north", "south", None] * 300), np.random.default_rng(1)
    wrong = rng.random(len(frame)) < 0.25
    for label in ("zone", "is_big", "price", "marks"):
        frame[label] = frame[label].mask(wrong, rng.permutation(frame[label].to_numpy()))
    frame.loc[::40, "zone"] = "arctic"
    frame["marks"] = [[*marks, "new", "new"] if row % 30 == 0 else marks for row, marks in enumerate(frame.marks)]
    return frame


def by_scikit_learn(rows, predicted):
    sets = MultiLabelBinarizer().fit([*rows.marks, *predicted.marks])
    true_marks, marks, is_big = sets.transform(rows.marks), sets.transform(predicted.marks), rows.is_big.astype(bool)
    return {
        "zone": {
            "accuracy": metrics.accuracy_score(rows.zone, predicted.zone),
            "macro_f1": metrics.f1_score(rows.zone, predicted.zone, average="macro"),
        },
        "is_big": {
            "accuracy": metrics.accuracy_score(is_big, predicted.is_big),
            "auc": metrics.roc_auc_score(is_big, predicted.is_big_score),
            "average_precision": metrics.average_precision_score(is_big, predicted.is_big_score),
            "f1": metrics.f1_score(is_big, predicted.is_big),
            "precision": metrics.precision_score(is_big, predicted.is_big),
            "recall": metrics.recall_score(is_big, predicted.is_big),
        },
        "price": {
            "r2": metrics.r2_score(rows.price, predicted.price),
            "rmse": metrics.root_mean_squared_error(rows.price, predicted.price),
            "mae": metrics.mean_absolute_error(rows.price, predicted.price),
        },
        "marks": {
            "micro_f1": metrics.f1_score(true_marks, marks, average="micro"),
            "macro_f1": metrics.f1_score(true_marks, marks, average="macro"),
            "precision": metrics.precision_score(true_marks, marks, average="micro"),
            "recall": metrics.recall_score(true_marks, marks, average="micro"),
        },
    }


def assert_same(found, wanted, tolerance=1e-6):
    for label, values in wanted.items():
        assert {name: found[label][name] for name in values} == pytest.approx(values, abs=tolerance, rel=tolerance)


def test_metrics_and_slices_are_scikit_learns(model, noisy):
    result, predicted = recordmill.evaluate(model, noisy, by=["shop", "flag"]), recordmill.predict(model, noisy)
    assert_same(result["metrics"], by_scikit_learn(noisy, predicted))
    assert set(result["slices"]["flag"]) == {"true", "false", "(missing)"}
    for shop, rows in noisy.groupby(noisy.shop.fillna("(missing)")):
        assert result["slices"]["shop"][shop]["rows"] == 300
        assert_same(result["slices"]["shop"][shop]["metrics"], by_scikit_learn(rows, predicted.loc[rows.index]))
    for label, found in result["metrics"].items():
        assert all(low < found[name] < high for name, (low, high) in result["intervals"][label].items())


def test_the_test_split_gives_the_models_own_figures(model, prepared):
    result = recordmill.evaluate(model, recordmill.read(prepared, "test"))
    assert result["model"] == {"split": "test", "metrics": json.loads((model / "metrics.json").read_text())["test"]}
    assert_same(result["metrics"], result["model"]["metrics"], 1e-3)
    importance = result["importance"]
    assert min(importance["x"], importance["colour"]) > 5 * max(abs(importance[name]) for name in ("note", "photo"))


def test_a_job_over_several_tasks_gives_what_one_process_does(model, noisy, tmp_path):
    (tmp_path / "rows").mkdir()
    for start in range(0, len(noisy), 10):  # So many files make two tasks.
        noisy[start : start + 10].to_parquet(tmp_path / "rows" / f"{start:03d}.parquet")
    printed = invoke("evaluate", model, tmp_path / "rows", "--by", "shop", "--by", "x", "--out", tmp_path / "out")
    found, wanted = (
        json.loads((tmp_path / "out/result.json").read_text()),
        recordmill.evaluate(model, noisy, ["shop", "x"]),
    )
    assert_same(found["metrics"], wanted["metrics"], 1e-4)
    assert [(name, part["rows"]) for name, part in found["slices"]["x"].items()] == [
        (name, part["rows"]) for name, part in wanted["slices"]["x"].items()
    ]
    assert "by shop, worst first" in printed and "classes that the model lacks" in printed
    with fails("already holds a report"):
        recordmill.evaluate(model, noisy, out=tmp_path / "out")


def test_every_row_is_accounted_for(model, noisy):
    rows = noisy[:100].astype({"x": str, "is_big": object})
    rows.loc[:4, "x"], rows.loc[10:19, "price"], rows.loc[20:22, "is_big"] = "oops", None, "maybe"
    with pytest.warns(UserWarning) as caught:
        result = recordmill.evaluate(model, rows.drop(columns="id"))
    assert [result[key] for key in ("read", "rows", "unscored", "filtered", "unlabelled")] == [100, 95, 5, 0, 0]
    said = " ".join(str(warning.message) for warning in caught)
    assert all(
        words in said for words in ("5 of 100 rows could not", "10 rows have no 'price'", "3 rows have no 'is_big'")
    )


def test_what_is_lacking_is_refused_by_name(model, noisy):
    with fails("labels.zone", "no column 'zone'"):
        recordmill.evaluate(model, noisy.drop(columns="zone"))
    with fails("features.x", "no column 'x'"):
        recordmill.evaluate(model, noisy.drop(columns="x"))
    with fails("--by", "Did you mean 'shop'?"):
        recordmill.evaluate(model, noisy, by="shops")
    with fails("has the label 'price'"):
        recordmill.evaluate(model, noisy.assign(price=None))
    with fails("no rows"):
        recordmill.evaluate(model, noisy[:0])


def test_a_model_of_format_1_is_evaluated():
    rows, model = recordmill.read(ROOT / "tests/format_1/data"), ROOT / "tests/format_1/model"
    found = recordmill.evaluate(model, rows)["metrics"]["zone"]
    assert found["accuracy"] == (recordmill.predict(model, rows).zone == rows.zone).mean() and "loss" not in found


def boolean_outcomes(rng, count):
    truth = rng.random(count) < 0.3
    scores = (1 / (1 + np.exp(0.5 - truth - rng.normal(size=count)))).astype(np.float32)
    return Outcomes(truth, scores > 0.5, scores, np.zeros(count))


def test_intervals_hold_the_truth_about_95_times_in_100(monkeypatch):
    monkeypatch.setattr("recordmill_core.metrics.intervals._DRAWS", 200)
    rng, hits = np.random.default_rng(0), []
    truth = scorer_for(BOOLEAN, boolean_outcomes(rng, 400_000)).metrics()
    for _ in range(100):
        scorer = scorer_for(BOOLEAN, outcomes := boolean_outcomes(rng, 4 * GROUPS))
        sums = np.stack([scorer.sums_of(outcomes.take(rows)) for rows in np.arange(scorer.rows).reshape(GROUPS, -1)])
        hits += [low <= truth[name] <= high for name, (low, high) in intervals(scorer, sums).items() if name != "loss"]
    assert 0.91 < np.mean(hits) < 0.985


def test_a_ranking_of_many_rows_stays_small_and_close():
    outcomes, merged = boolean_outcomes(np.random.default_rng(0), 300_000), ranking.Ranking()
    for rows in np.arange(300_000).reshape(10, -1):
        (part := ranking.Ranking()).add(outcomes.score[rows], outcomes.truth[rows])
        merged.merge(part)
    wanted = [
        score(outcomes.truth, outcomes.score) for score in (metrics.roc_auc_score, metrics.average_precision_score)
    ]
    assert merged.counts().shape[1] < 10_000
    assert list(ranking.areas(merged.counts()).values()) == pytest.approx(wanted, abs=2e-4)


@pytest.mark.parametrize(
    ("values", "rows_by_name"),
    [
        (np.arange(100.0, 400), {"100 to 200": 100, "200 to 300": 100, "300 to 400": 100}),
        (pd.date_range("2024-01-01", periods=60), {"2024-01": 31, "2024-02": 29}),
        (pd.date_range("2023-01-01", periods=24, freq="MS"), {"2023": 12, "2024": 12}),
    ],
)
def test_many_values_are_joined_into_ranges_however_they_are_shared_out(values, rows_by_name):
    for size in (len(values), 2):
        total = Slices("x", {}, most=5)
        for start in range(0, len(values), size):
            (part := Slices("x", {}, most=5)).add_rows(pa.array(values[start : start + size]), {})
            total.merge(part)
        assert {name: found["rows"] for name, found in total.results().items()} == rows_by_name
    with fails("--by x", "over 5 values"):
        Slices("x", {}, most=5).add_rows(pa.array(list("abcdef")), {})


def test_amounts_outside_the_spec_are_sliced_in_ranges_and_codes_one_by_one(model, table):
    rows = table[:300].assign(weight=np.linspace(1.001, 50, 300), store=np.arange(300))
    slices = recordmill.evaluate(model, rows, by=["weight", "store"])["slices"]
    assert len(slices["store"]) == 300
    assert slices["weight"]["10 to 11"]["rows"] == rows.weight.between(10, 11, "left").sum()
