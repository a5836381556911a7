"""A folder of images as a source."""

import pytest
import yaml
from exported import zipped
from helpers import ALL_TRAIN, fails, invoke, read_cells, write
from sample_data import png

import recordmill

PHOTOS = {
    f"{colour}/{number}.PNG": png(shade)
    for colour, shades in {"red": ("red", "darkred"), "blue": ("blue", "navy")}.items()
    for number, shade in enumerate(shades * 10)
}
FEATURES = {"content": "image", "file": "category", "folder": "category"}


@pytest.fixture(autouse=True)
def in_folder_of_photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("photos", PHOTOS | {"README.md": "Hello", "red/Thumbs.db": "\0"})


@pytest.mark.parametrize("source", ["photos", "photos/*/*.PNG", "photos.zip"])
def test_each_file_is_a_row(source):
    write(".", {"photos.zip": zipped(PHOTOS)})
    columns, rejects = read_cells(source, FEATURES | {"number": "number"}, {"path_columns": "{number}.PNG"})
    assert dict(zip(columns["file"], columns["content"], strict=True)) == PHOTOS and not rejects
    assert [
        f"{folder}/{number:.0f}.PNG" for folder, number in zip(columns["folder"], columns["number"], strict=True)
    ] == columns["file"]


def test_a_table_beside_them_is_the_source_unless_the_format_says_otherwise():
    write("photos", {"labels.csv": "name\na\n"})
    with fails("labels.csv has no column 'content'"):
        read_cells("photos", FEATURES)
    assert len(read_cells("photos", FEATURES, {"format": "files"})[0]["file"]) == 40
    with fails("Did you mean 'folder'?"):
        read_cells("photos/red", {"foldr": "category"})


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_from_a_draft_to_predictions_with_bad_files_accounted_for(tmp_path):
    write("photos", {"red/empty.png": "", "red/cut.png": png("red")[:30]})
    spec = yaml.safe_load(drafted := invoke("init", "photos", "--label", "folder", "--out", "-"))
    assert (spec["keep"], spec["labels"]) == (["file"], {"folder": "category"})
    assert spec["features"] == {"content": {"kind": "image"}}
    uncommented = yaml.safe_load(drafted.replace("# encoder:", "encoder:"))
    assert uncommented["features"] == {"content": {"kind": "image", "encoder": "hf://timm/resnet18.a1_in1k"}}
    spec |= ALL_TRAIN | {"features": {"content": {"kind": "image", "size": 4}}, "max_rejected": 0.1}
    assert dict(recordmill.prepare(spec, "data").rows) == {"read": 42, "written": 40, "rejected": 2, "filtered": 0}
    recordmill.train("data", "model", max_steps=60)
    write("new", {"a.png": png("navy"), "b.png": "", "c.png": png("red")})
    found = recordmill.predict("model", "new").fillna("")
    assert found[["file", "folder"]].to_numpy().tolist() == [["a.png", "blue"], ["b.png", ""], ["c.png", "red"]]
    assert found.error[1] == "the file is empty"
