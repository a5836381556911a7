"""Runs each page's `yaml`, `sh` and `python` snippets in order, in a folder with the demo's data."""

import re
import runpy
import shlex
import sys

import pytest
from helpers import ROOT, invoke

import recordmill

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SNIPPET = re.compile(r"^```(yaml|sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# tests/hub runs the page that downloads a model.
OFFLINE_PAGES = [page for page in PAGES if SNIPPET.search(page.read_text()) and page.name != "encoders.md"]


@pytest.mark.slow
@pytest.mark.parametrize("page", OFFLINE_PAGES, ids=lambda page: page.name)
def test_snippets_run(page, tmp_path, monkeypatch):
    run_snippets(page, tmp_path, monkeypatch)


def run_snippets(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["sample_data.py", "."])
    runpy.run_path(str(ROOT / "examples" / "sample_data.py"), run_name="__main__")
    names = {}
    for language, text in SNIPPET.findall(page.read_text()):
        if language == "python":
            exec(compile(text, page.name, "exec"), names)
        elif language == "yaml":
            (tmp_path / "spec.yaml").write_text(text)
            assert recordmill.prepare("spec.yaml", "checked", overwrite=True).rows.written == 5000
        else:
            for program, *arguments in (shlex.split(line, comments=True) for line in text.splitlines()):
                assert program == "recordmill" and invoke(*arguments)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / path if path else page).read_text()
        assert not anchor or anchor in [
            title.lower().replace(" ", "-") for title in re.findall(r"^#+ (.*)", text, re.MULTILINE)
        ]
