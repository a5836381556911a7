"""`show`, the reports, and progress."""

import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import invoke

import recordmill
from recordmill_core import console, progress

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
ATTACK = "<script>document.title='owned'</script><img src=x>"
# Runs inside the page, in place of a person: it types into the filter, and reports what is left.
TYPING = """<script nonce="filter">
const box = document.querySelector("input[type=search]");
box.value = "STEADY"; box.dispatchEvent(new Event("input"));
document.body.dataset.left = document.querySelectorAll("section [data-name]:not([hidden])").length;
document.body.dataset.images = document.images.length;
</script>"""


@pytest.fixture(scope="module")
def drifting(tmp_path_factory):
    out, rng = tmp_path_factory.mktemp("drifting"), np.random.default_rng(0)
    frame = pd.DataFrame({"fold": ["train", "test"] * 500, "steady": rng.normal(size=1000), ATTACK: ATTACK})
    frame["moving"] = frame.steady + 2 * (frame.fold == "test")
    frame["y"] = np.where(np.arange(1000) == 0, ATTACK, "1")
    features = {"steady": "number", "moving": "number", ATTACK: "category"}
    return out, recordmill.prepare(
        {"features": features, "labels": {"y": "number"}, "split": {"column": "fold"}}, out, frame
    )


def test_drift_is_noted_and_noise_is_not(drifting):
    assert [note.split(":")[0] for note in drifting[1].notes if "drifts" in note] == ["moving"]


def in_browser(report, tmp_path):
    (tmp_path / "page.html").write_text(report.read_text() + TYPING)
    quiet = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
    line = [CHROMIUM, "--headless", "--no-sandbox", f"--user-data-dir={tmp_path}/profile", *quiet, "--dump-dom"]
    return subprocess.run(
        [*line, (tmp_path / "page.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_evaluations_kept_cells_slices_and_findings_stay_text(model, table, tmp_path):
    rows = table.assign(id=ATTACK, colour=ATTACK, zone=ATTACK, **{ATTACK: ATTACK})
    recordmill.evaluate(model, rows, by=ATTACK, out=tmp_path / "out")
    page = in_browser(tmp_path / "out" / "report.html", tmp_path)
    assert "<title>Evaluation on 400 rows</title>" in page and "<img" not in page
    assert all(title in page for title in ("Against training", "worst first", "Importance", "confident mistakes"))
    assert '<td class="text">&lt;script&gt;document.title' in page


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_cells_stay_text_in_a_browser(drifting, tmp_path):
    page = in_browser(drifting[0] / "report.html", tmp_path)
    assert "<title>Data set of 999 rows</title>" in page
    assert '<body data-left="1" data-images="0">' in page
    assert "<td>&lt;script&gt;document.title='owned'&lt;/script&gt;" in page


def test_the_model_report_has_a_section_for_each_label(model):
    page = (model / "report.html").read_text()
    counts = {"Importance": 1, "By class": 3, "Confusion matrix": 2, "Residuals": 1, "Precision and recall": 2}
    assert {title: page.count(f">{title}") for title in counts} == counts
    assert "threshold 0.5<" in page and "is_big has the threshold 0.5," in invoke("show", model)


def test_show_turns_ids_back_into_tokens(prepared):
    row = recordmill.read(prepared, "test").iloc[0]
    lines = {
        line.split()[0]: line.split()[1:]
        for line in invoke("show", prepared, "--split", "test", "-n", 1).splitlines()
        if line
    }
    assert lines["zone"] == [row.zone, f"{['cold', 'hot', 'mild'].index(row.zone)}={row.zone}"]
    assert [word.partition("=")[2] for word in lines["note"] if "=" in word] == row.note.split()


def test_a_cell_cannot_command_the_terminal():
    assert console.printable("a\x1b[2Jb\nc") == "a\\x1b[2Jb\nc"


def test_a_meter_gives_rows_rate_and_eta(monkeypatch):
    monkeypatch.setattr(progress.time, "monotonic", lambda: 10)
    with progress.metered("job", progress.Meter("prepare", total=100, start=0)) as meter:
        progress.advance("job", rows=5000, work=25)
    assert str(meter) == "5,000 rows, 500 rows/s, ETA 0:00:30"
