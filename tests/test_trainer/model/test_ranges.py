"""Outliers leave the rest of a column sharp, and no value takes the model where training never was."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import ALL_TRAIN, tensors

import recordmill
from beam_pipeline.kinds.bulk import Bulk

START, ROWS = pd.Timestamp("2024-02-17"), 2400
NORMAL = np.random.default_rng(0).normal(size=1000)


@pytest.mark.parametrize(
    ("usual", "others"),
    [
        (NORMAL, [1e10]),
        (NORMAL, [-999_999] * 3000),
        ([0, 1] * 500, [1e9, 2e9, 3e9]),
        ([0] * 990 + [7, 8, 9], [1e8]),
        ([5], []),
    ],
)
def test_the_bulk_is_all_but_the_far_values(usual, others):
    assert Bulk.of(np.append(usual, others)).is_inside.tolist() == [True] * len(usual) + [False] * len(others)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Each label follows one feature that holds one absurd value. The dates span ten days, but for one."""
    folder, rng = tmp_path_factory.mktemp("ranges"), np.random.default_rng(0)
    x, point, raw = rng.normal(size=ROWS), rng.normal(size=(ROWS, 2)), rng.normal(size=(ROWS, 2))
    at = START + pd.to_timedelta(rng.integers(0, 10 * 86_400, ROWS), "s")
    frame = pd.DataFrame({"x": x, "noise": rng.normal(size=ROWS), "at": at, "fold": "train"})
    frame = frame.assign(by_x=x > 0, by_point=point[:, 0] > 0, by_raw=raw[:, 1] > 0, by_hour=at.hour < 12)
    frame = frame.assign(clock=1_700_000_000 + (10 * frame.noise).round(), price=frame.noise.copy())
    frame.loc[2000:, "fold"] = ["eval", "test"] * 200
    frame.loc[5, ["x", "price"]] = point[6, 0] = raw[0, 1] = 1e10
    frame.loc[7, "at"], frame.loc[2000, "price"] = pd.Timestamp("1970-06-01"), 1e30
    frame = frame.assign(point=list(point), raw=list(raw))
    features = {"x": "number", "noise": "number", "at": "datetime", "point": {"kind": "vector", "scale": "standard"}}
    labels = dict.fromkeys(["by_x", "by_point", "by_raw", "by_hour"], "boolean") | {
        "clock": "number",
        "price": "number",
    }
    spec = {"features": features | {"raw": "vector"}, "labels": labels, "split": {"column": "fold"}}
    recordmill.prepare(spec, folder / "data", frame, materialize=True)
    recordmill.train(folder / "data", folder / "model", max_steps=500)
    return folder, frame


def scores(folder, rows):
    predicted = recordmill.predict(folder / "model", rows)
    return predicted[[name for name in predicted if name.endswith("_score")]].to_numpy()


def test_one_outlier_erases_neither_a_feature_nor_a_label(trained):
    text = (trained[0] / "model" / "metrics.json").read_text()
    metrics = json.loads(text, parse_constant=pytest.fail)
    assert min(metrics["test"][name]["accuracy"] for name in ("by_x", "by_point", "by_raw")) > 0.93
    assert metrics["test"]["price"]["r2"] > 0.95
    assert metrics["eval"]["price"]["rmse"] == pytest.approx(1e30 / 200**0.5)


def test_a_standard_tensor_stays_the_exact_z_score_beside_a_robust_one(trained):
    found, x = tensors(trained[0] / "data"), trained[1].x[:2000]
    np.testing.assert_allclose(found["x"], (x - x.mean()) / x.std(ddof=0), rtol=1e-6)
    assert sorted(name for name in found if name.endswith("_robust")) == ["point_robust", "x_robust"]
    assert np.argsort(found["x_robust"]).tolist() == np.argsort(x).tolist()


def test_a_float64_label_is_exact_and_so_is_its_reported_error(trained):
    folder, frame = trained
    rows = frame[frame.fold == "test"]
    assert tensors(folder / "data", "test")["clock"].tolist() == rows.clock.tolist()
    real = np.sqrt(np.mean((recordmill.predict(folder / "model", rows).clock - rows.clock) ** 2))
    reported = json.loads((folder / "model" / "metrics.json").read_text())["test"]["clock"]["rmse"]
    assert reported == pytest.approx(real, rel=1e-3) and real < 2


@pytest.mark.parametrize("days", [-3000, -91, 30, 120, 182, 364, 36_500])
def test_a_model_works_long_before_and_after_its_dates(trained, days):
    folder, frame = trained
    rows = frame[2000:].assign(at=frame["at"] + pd.Timedelta(days=days))
    predicted = recordmill.predict(folder / "model", rows)
    assert min((predicted[name] == rows[name]).mean() for name in ("by_x", "by_hour")) > 0.93


def test_a_number_far_outside_its_range_counts_as_the_end_of_it(trained):
    folder, frame = trained
    rows, top = frame[2000:], np.stack(frame.raw[:2000])[:, 0].max()
    at_the_end = rows.assign(noise=frame.noise[:2000].max(), raw=[[top, 0]] * 400)
    np.testing.assert_allclose(
        scores(folder, rows.assign(noise=1e30, raw=[[1e30, 0]] * 400)), scores(folder, at_the_end), atol=1e-4
    )


def test_the_graph_keeps_each_part_of_a_date_to_what_training_saw(tmp_path):
    """Training has the working hours of two weeks: from Monday the 5th to Friday the 16th of February."""
    working = [day + pd.Timedelta(hours=hour) for day in pd.bdate_range("2024-02-05", "2024-02-16") for hour in (9, 17)]
    others = [pd.Timestamp(text) for text in ("2024-08-07 09:00", "2025-03-01 20:00", "2019-06-02 07:00")]
    frame = pd.DataFrame({"at": working + others, "fold": ["train"] * 20 + ["test"] * 3})
    recordmill.prepare({"features": {"at": "datetime"}, "split": {"column": "fold"}}, tmp_path, frame)
    train, test = tensors(tmp_path), tensors(tmp_path, "test")
    assert (train["at_day"] - 1).tolist() == [instant.day for instant in working]
    fields = [(test[f"at_{field}"] - 2).tolist() for field in ("hour", "weekday", "day", "month")]
    assert fields == [[9, 17, 9], [2, 4, 0], [15, 15, 4], [1, 1, 1]]
    assert test["at"][:, 0].tolist() == train["at"][[-1, -1, 0], 0].tolist()


def test_a_number_that_float32_cannot_hold_unscaled_has_a_robust_tensor(tmp_path):
    spec = {"features": {"x": {"kind": "number", "scale": "none"}}, **ALL_TRAIN}
    recordmill.prepare(spec, tmp_path, pd.DataFrame({"x": 1.7e9 + np.arange(3)}))
    np.testing.assert_allclose(tensors(tmp_path)["x_robust"], np.arcsinh([-1, 0, 1]), atol=1e-6)
