"""`check` names the column that was broken and no other, and so do the jobs that say it unasked."""

import io
import json
import shutil
import warnings

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from helpers import ROOT, cli, fails, invoke
from sample_data import png

import recordmill
from beam_pipeline.drift.shares import Judge, Share
from recordmill_core.folder.manifest import Manifest, ModelCard

SPEC = {
    "keep": ["owner", "area"],
    "features": {
        "area": "number",
        "pool": "number",
        "floor": "number",
        "plan": "category",
        "street": "category",
        "owner": "category",
        "zone": {"kind": "category", "column": "code", "lookup": {"values": {"a": "north", "b": "south"}}},
        "is_new": "boolean",
        "pair": {"kind": "cross", "of": ["plan", "agent"]},
        "note": {"kind": "text", "ngrams": 1},
        "tags": "set",
        "point": "vector",
        "sold": "datetime",
        "photo": {"kind": "image", "size": 4},
    },
    "labels": {"price": "number"},
}


def houses(count, seed):
    rng = np.random.default_rng(seed)
    area = rng.lognormal(7.3, 0.3, count).round()
    frame = pd.DataFrame(
        {
            "area": area,
            "pool": np.where(rng.random(count) < 0.03, rng.uniform(200, 800, count).round(), 0),
            "floor": np.where(rng.random(count) < 0.2, np.nan, rng.integers(1, 9, count)),
            "plan": rng.choice(["open plan", "closed", "loft"], count, p=[0.6, 0.3, 0.1]),
            "street": [f"street {number}" for number in rng.zipf(1.3, count)],
            "owner": rng.choice(["Secret Holdings", "Private Trust"], count),
            "agent": np.resize(["ann", "bo"], count),
            "code": rng.choice(["a", "b"], count),
            "is_new": rng.random(count) < 0.3,
            "note": [" ".join(rng.choice(["big", "old", "roof", "view"], rng.integers(2, 9))) for _ in range(count)],
            "tags": [list(rng.choice(list("pqrs"), rng.integers(0, 4), replace=False)) for _ in range(count)],
            "point": list(rng.normal(size=(count, 4))),
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, count), "D"),
            "photo": png("red"),
        }
    )
    return frame.assign(price=100 * area)


def tiny_photo():
    PIL.Image.new("RGB", (3, 20)).save(image := io.BytesIO(), "PNG")
    return image.getvalue()


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    out = tmp_path_factory.mktemp("houses")
    recordmill.prepare(SPEC, out / "data", houses(3000, 0))
    recordmill.train(out / "data", out / "model", max_steps=5)
    return out


@pytest.fixture(scope="module")
def new():
    return houses(1000, 1)


def some(cells, value):
    return cells.mask(np.arange(len(cells)) % 3 == 0, value)


BREAKS = [
    ("area", lambda cells: cells * 0.0929, "has a median value of 1"),
    ("area", lambda cells: some(cells, 0), "is 0 in 33% of its values, against 0% in training"),
    ("area", lambda cells: 1500, "is 1,500 in 100%"),
    ("area", lambda cells: None, "is missing in 100% of the rows, against 0% in training"),
    ("area", lambda cells: some(cells.astype(str), "12 sqm"), "cannot be read in 33% of the rows"),
    ("pool", lambda cells: cells * 0.0929, "where it is not 0"),
    ("floor", lambda cells: cells.fillna(0), "is missing in 0% of the rows"),
    ("plan", lambda cells: cells.str.replace(" ", "_"), "'open_plan' may be another spelling of 'open plan'"),
    ("plan", lambda cells: "loft", "has 'loft' as 100% of its tokens"),
    ("street", lambda cells: cells + " st", "100% unknown tokens"),
    ("owner", lambda cells: "Private Trust", "100% of its tokens, against at most 5"),
    ("code", lambda cells: some(cells, "A"), "33% of its keys missing from its lookup, against 0%"),
    ("agent", lambda cells: cells.str.upper(), "of its tokens, against"),
    ("is_new", lambda cells: False, "has 'false' as 100%"),
    ("note", lambda cells: cells + " " + cells, "has a median length of"),
    ("note", lambda cells: cells.str.replace("roof", "dach"), "unknown tokens, such as 'dach'"),
    ("tags", lambda cells: cells.map(lambda tags: tags[:1]), "length"),
    ("point", lambda cells: cells * 5, "magnitude"),
    ("sold", lambda cells: some(cells, pd.Timestamp(0)), "is 1970-01-01 in 33%"),
    ("sold", lambda cells: some(cells, pd.Timestamp("2200-01-01")), "is 2200-01-01 in 33%"),
    ("photo", lambda cells: tiny_photo(), "has a median width of 3, against 24 in training"),
]


@pytest.mark.parametrize(("column", "broken", "words"), BREAKS, ids=[f"{case[0]}: {case[2]}" for case in BREAKS])
def test_a_break_names_its_column_alone(folders, new, column, broken, words):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*could not be read")
        (finding,) = recordmill.check(folders / "model", new.assign(**{column: broken(new[column])}))
    assert finding["column"] == column and words in finding["message"]


def test_a_token_with_other_figures_is_not_called_another_spelling(folders, new):
    (finding,) = recordmill.check(folders / "data", new.assign(plan=new.plan + " 2"))
    assert "unknown tokens" in finding["message"] and "spelling" not in finding["message"]


@pytest.mark.parametrize("count", [1, 10, 300, 10_000])
def test_sound_rows_raise_no_alarm_without_labels_and_with_later_dates(folders, count):
    rows = houses(count, count).drop(columns="price")
    assert recordmill.check(folders / "data", rows.assign(sold=rows.sold + pd.Timedelta(days=2000))) == []
    assert recordmill.check(folders / "data", rows.assign(sold=pd.Timestamp("2026-01-01"))) == []


def test_the_bar_rises_with_the_columns_and_falls_with_the_rows_but_not_to_nothing():
    def is_found(change, rows, tests):
        return bool(Judge(tests).change(Share(0.2 + change, rows), Share(0.2, rows)))

    assert [is_found(0.11, rows, 3) for rows in (100, 1000)] == [False, True]
    assert not is_found(0.11, 1000, 3000) and not is_found(0.02, 10**9, 3)


def test_the_command_exits_with_a_finding_and_writes_what_the_call_returns(folders, new, tmp_path):
    rows = new.assign(area=some(new.area, 0), floor=None)
    rows.to_parquet(tmp_path / "new.parquet")
    result = cli("check", folders / "data", tmp_path / "new.parquet", "--out", tmp_path / "out")
    findings = json.loads((tmp_path / "out" / "result.json").read_text())
    assert (result.returncode, [finding["column"] for finding in findings]) == (3, ["floor", "area"])
    assert findings == recordmill.check(folders / "model", rows)
    assert all(finding["message"] in result.stdout for finding in findings)
    assert findings[1]["message"] in (tmp_path / "out" / "report.html").read_text()
    new.to_parquet(tmp_path / "sound.parquet")
    assert "none differs" in invoke("check", folders / "data", tmp_path / "sound.parquet")


def test_other_jobs_say_it_unasked(folders, new, tmp_path):
    rows, words = new.assign(floor=None), "floor is missing in 100%"
    for call in (recordmill.predict, recordmill.evaluate):
        with pytest.warns(UserWarning, match=words) as caught:
            call(folders / "model", rows)
        assert [warning.filename for warning in caught if words in str(warning.message)] == [__file__]
    with pytest.warns(UserWarning, match=words):
        manifest = recordmill.prepare(SPEC, tmp_path / "more", rows, reuse_transform=folders / "data")
    page = (tmp_path / "more" / "report.html").read_text()
    assert manifest.notes[0].startswith(words) and words in page and "Nothing stands out" not in page
    rows.to_parquet(tmp_path / "new.parquet")
    assert words in invoke("predict", folders / "model", tmp_path / "new.parquet", "--out", tmp_path / "out.csv")


def test_a_model_folder_holds_no_kept_value(folders):
    assert not [path for path in (folders / "model").rglob("*") if path.is_file() and b"Secret" in path.read_bytes()]
    (baseline,) = json.loads((folders / "model" / "baseline.json").read_text())
    assert all(point % 10 == 0 for point in baseline["features"]["area"]["spread"]["points"] if point > 1000)


def test_steps_get_nulls_for_an_absent_label_and_no_rows_are_no_pass(tmp_path):
    spec = {"features": {"x": "number"}, "labels": {"y": "number"}}
    rows, steps = pd.DataFrame({"x": range(50), "y": range(50)}), [lambda frame: frame[(frame.x >= 0) & ~(frame.y < 0)]]
    recordmill.prepare(spec | {"steps": steps}, tmp_path, rows)
    assert recordmill.check(tmp_path, rows[["x"]], steps=steps) == []
    with fails("no row is left", "A step dropped 50 rows"):
        recordmill.check(tmp_path, rows.assign(x=-1), steps=steps)
    with fails("features.x", "no column 'x'"):
        recordmill.check(tmp_path, rows[["y"]], steps=steps)


def test_a_lacking_column_is_refused_by_name(folders, new):
    with fails("features.area", "no column 'area'"):
        recordmill.check(folders / "data", new.drop(columns="area"))


@pytest.mark.parametrize("name", ["data", "model"])
def test_a_folder_without_a_baseline_tells_what_it_can(folders, new, tmp_path, name):
    folder = shutil.copytree(folders / name, tmp_path / name)
    description = (Manifest if name == "data" else ModelCard).read(str(folder))
    del description.inventory["baseline.json"]
    (folder / description.FILE).write_text(description.as_json())
    assert recordmill.check(folder, new) == []
    rows = new.assign(area=new.area * 0.0929, plan=new.plan.str.upper(), code="c", is_new=None)
    assert {finding["column"] for finding in recordmill.check(folder, rows)} == {"area", "plan", "code", "is_new"}


@pytest.mark.parametrize("name", ["data", "model"])
def test_folders_of_format_1_are_checked(name):
    old = ROOT / "tests" / "format_1"
    rows = recordmill.read(old / "data")
    assert recordmill.check(old / name, rows) == []
    assert [finding["column"] for finding in recordmill.check(old / name, rows.assign(x=rows.x + 1000))] == ["x"]
