"""Which files a source means: each data file once, and nothing else."""

import os
import shutil

import pytest
from helpers import ALL_TRAIN, fails, invoke, write

import recordmill
from beam_pipeline.sources.listing import list_files
from beam_pipeline.sources.options import SourceOptions


def listing(*paths, **splits):
    return list_files(SourceOptions(path={name: [str(path)] for name, path in splits.items()} or list(map(str, paths))))


def names(path):
    return [os.path.basename(file.path) for file in listing(path).files]


def test_only_what_is_not_data_is_passed_over_and_it_is_named(tmp_path):
    data = ["LICENSE.csv", "license_plates.txt", "licensed.csv", "readme_scores.jsonl"]
    write(tmp_path, dict.fromkeys([*data, "LICENSE", "README.md", "_draft.csv", ".git/a", ".git/b"], "x\n1\n"))
    assert names(tmp_path) == data
    assert listing(tmp_path).notes == [
        "passed over in the source, as hidden: '.git/', '_draft.csv'.",
        "passed over in the source, as not data: 'LICENSE', 'README.md'.",
    ]


def test_no_link_makes_a_file_count_twice(tmp_path):
    write(tmp_path, {"src/june/a.csv": "x\n1\n", "elsewhere/b.csv": "x\n2\n"})
    links = {"a_latest": "june", "loop": ".", "june/up": "../..", "more": "../elsewhere", "z.csv": "more/b.csv"}
    for link, target in links.items():
        (tmp_path / "src" / link).symlink_to(target)
    found = listing(tmp_path / "src")
    assert [file.path for file in found.files] == [f"{tmp_path}/src/june/a.csv", f"{tmp_path}/src/more/b.csv"]
    assert list(found.passed_over.values()) == [["a_latest/a.csv", "z.csv"]]
    assert names(tmp_path / "src" / "a_*" / "*.csv") == ["a.csv"]
    with fails("in both 'train' and 'test'"):
        listing(train=tmp_path / "src" / "june", test=tmp_path / "src" / "a_latest")
    (tmp_path / "src" / "gone.csv").symlink_to("nowhere")
    with fails("gone.csv is a link to a file that does not exist"):
        listing(tmp_path / "src")


def test_an_earlier_output_is_read_only_when_it_is_all_that_is_asked_for(plain, tmp_path):
    shutil.copytree(plain, tmp_path / "old")
    assert len(names(tmp_path / "**" / "train" / "*.tfrecord")) == 1
    write(tmp_path, {"a.csv": "x\n1\n", "model/checkpoints/last.zip": "zip"})
    manifest = recordmill.prepare({"source": tmp_path, "features": {"x": "number"}, **ALL_TRAIN}, tmp_path / "new")
    assert manifest.rows.read == 1
    assert manifest.notes[0] == "passed over in the source, as earlier output of recordmill: 'model/', 'old/'."


@pytest.mark.parametrize("source", ["", "table", "table/data", "table/data/*.parquet"])
@pytest.mark.parametrize(
    ("log", "name"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg"), (".hoodie/x", "Hudi")]
)
def test_a_table_with_a_log_is_refused_by_name(tmp_path, source, log, name):
    write(tmp_path, {f"table/{log}": "{}", "table/data/a.parquet": "x", "other/b.csv": "x"})
    with fails(f"{tmp_path}/table is", name):
        listing(tmp_path / source)
    assert names(tmp_path / "other") == ["b.csv"]


def salts(folder, paths, *sources):
    write(folder, dict.fromkeys(paths, "x\n"))
    return [file.salt for file in listing(*(folder / source for source in sources)).files]


def test_only_the_path_inside_the_source_decides_a_split(tmp_path):
    paths = ["day.mon.csv", "day.tue.csv", "more/day.mon.csv"]
    expected = salts(tmp_path / "one", paths, "")
    assert len(set(expected)) == 3
    assert (
        salts(tmp_path / "other" / "deeper", paths, "**/*.csv") == salts(tmp_path / "listed", paths, *paths) == expected
    )
    assert salts(tmp_path / "zipped", [f"{path}.gz" for path in paths], "") == expected
    assert len(set(salts(tmp_path / "twins", ["a.csv", "a.tsv"], ""))) == 2


def test_no_command_replaces_its_input_through_a_link(plain, model, table, tmp_path):
    shutil.copytree(plain, tmp_path / "real")
    table.to_parquet(tmp_path / "real" / "a.parquet")
    (tmp_path / "link").symlink_to("real")
    with fails("own inputs"):
        invoke(
            "predict", model, tmp_path / "link" / "a.parquet", "--out", tmp_path / "real" / "a.parquet", "--overwrite"
        )
    with fails("is the data itself"):
        invoke("init", tmp_path / "link" / "a.parquet", "--out", tmp_path / "real" / "a.parquet", "--overwrite")
    with fails("would replace"):
        recordmill.prepare({"features": {"x": "number"}}, tmp_path / "real", tmp_path / "link" / "records", True)
    with fails("holds the data"):
        recordmill.train(tmp_path / "real", tmp_path / "link")
