"""Shared ids and histories; `--extend-transform` and `--warm-start`."""

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import fails, invoke, tensors, write

import recordmill
from beam_pipeline.kinds import side_tables
from beam_pipeline.spec.spec import Spec
from recordmill_core.folder import vocabulary

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SPEC = """
source: rows.jsonl
split: {train: 1}
features:
  x: number
  item: {kind: category, max_size: 6}
  history: {kind: set, ordered: true, length: 3, shares: item}
  shop: {kind: category, max_size: 9, hash_buckets: 2}
  size: {kind: category, column: item, lookup: {file: items.csv, key: item, value: size}}
  town: category
  cut: {kind: category, column: town, min_count: 99, hash_buckets: 50}
labels: {y: category, tags: set}
"""


def month(items, first_x):
    """The class is the item's own."""
    item = np.tile(items, 60)
    history = [[name, "z", name, name] for name in item]
    columns = {"x": first_x + np.arange(len(item)) % 7, "item": item, "history": history, "shop": item, "town": item}
    return pd.DataFrame(columns | {"y": np.char.upper(item), "tags": item})


OLD, NEW = month(["m", "n", "o"], 0), month(["o", "a", "b", "b", "c"], 100)[:-1]


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    """old/ and new/, which extends it; and a model of old/."""
    folder = tmp_path_factory.mktemp("line")
    write(folder, {"spec.yaml": SPEC, "items.csv": "item,size\nm,S\nn,L\no,L\n"})
    recordmill.prepare(folder / "spec.yaml", folder / "old", data=OLD, materialize=True)
    recordmill.train(folder / "old", folder / "model", max_steps=150)
    write(folder, {"items.csv": "item,size\na,XL\no,L\n", "rows.jsonl": NEW.to_json(orient="records", lines=True)})
    summary = invoke(
        "prepare", folder / "spec.yaml", "--out", folder / "new", "--extend-transform", folder / "old", "--materialize"
    )
    write(folder, {"summary": summary})
    return folder


def tokens(folder, name):
    return vocabulary.read(str(folder / recordmill.describe(folder).vocabularies[name])).to_pylist()


def test_a_history_has_the_items_ids_and_keeps_its_last_in_order(line):
    assert tokens(line / "old", "item") == tokens(line / "old", "history") == ["o", "n", "m", "z"]
    found = tensors(line / "old")
    assert (found["item"][0], found["history"][0].tolist()) == (4, [5, 4, 4])
    model = keras.saving.load_model(line / "model" / "model.keras")
    assert sorted(layer.input_dim for layer in model.layers if isinstance(layer, keras.layers.Embedding)) == [6, 68]


def test_no_id_or_scale_moves_and_what_is_new_comes_last(line):
    assert tokens(line / "new", "item") == tokens(line / "new", "history") == ["o", "n", "m", "z", "b", "a"]
    assert recordmill.describe([line / "new", line / "old"]).targets["y"].classes == [*"MNO", *"ABC"]
    old, both = tensors(line / "old"), tensors([line / "old", line / "new"])
    for name, values in old.items():
        np.testing.assert_array_equal(
            both[name][: len(OLD), ...][..., :3] if name == "tags" else both[name][: len(OLD)], values
        )
    new = {name: values[len(OLD) :] for name, values in both.items()}
    np.testing.assert_allclose(new["x"], (NEW.x - OLD.x.mean()) / OLD.x.std(ddof=0), rtol=1e-5)
    assert (new["item"][:5].tolist(), new["shop"][:5].tolist()) == ([2, 7, 6, 6, 1], [2, 8, 7, 7, 9])
    assert new["cut"][0] == old["cut"][2] and not tokens(line / "new", "cut")
    assert new["size"][:3].tolist() == [2, 4, 0]
    notes = " ".join(recordmill.describe(line / "new").notes)
    for words in (
        "item: 2 new tokens joined, such as 'b', 'a'",
        "no room for 1",
        "y: 3 new classes",
        "size: 1 new rows",
    ):
        assert words in notes
    assert "joined" in (line / "summary").read_text()


def test_a_warm_start_learns_the_new_and_keeps_the_old(line, tmp_path):
    recordmill.train(line / "new", tmp_path, warm_start=line / "model", max_steps=150)
    rows = pd.concat([OLD[:3], NEW[:5]]).assign(x=3)
    assert recordmill.predict(tmp_path, rows).y.tolist() == rows.y.tolist()
    old, new = (keras.saving.load_model(folder / "model.keras") for folder in (line / "model", tmp_path))
    shared = [next(weight for weight in model.weights if weight.shape[1:] == (32,)).numpy() for model in (old, new)]
    np.testing.assert_array_equal(shared[0][3:5], shared[1][3:5])
    with fails("newer than the data's"):
        recordmill.train(line / "old", tmp_path / "back", warm_start=tmp_path)


def test_what_is_not_of_the_line_is_refused_with_the_difference(line, plain, tmp_path):
    with fails("--warm-start", "features differ in 'colour'"):
        recordmill.train(plain, tmp_path, warm_start=line / "model")
    with fails("the default network", "`train.model`"):
        recordmill.train(line / "new", tmp_path, warm_start=line / "model", model=len)
    with fails("different graphs"):
        recordmill.load([line / "new", plain])
    with fails("Choose another --out"):
        recordmill.prepare(line / "spec.yaml", line / "old", overwrite=True, extend_transform=line / "old")
    write(line, {"other.yaml": SPEC.replace("length: 3", "length: 4")})
    with fails("features.history", "`length`"):
        recordmill.prepare(line / "other.yaml", tmp_path, extend_transform=line / "old")


@pytest.mark.parametrize(
    ("history", "words"),
    [
        ({"shares": "itme"}, "'item'?"),
        ({"shares": "x"}, "no vocabulary"),
        ({"shares": "history"}, "itself shares"),
        ({"shares": "item", "max_size": 5}, "set `max_size` there"),
    ],
)
def test_what_cannot_be_shared(history, words):
    with fails(words):
        Spec.load({"features": {"x": "number", "item": "category", "history": {"kind": "set", **history}}})


def test_lookups_into_one_file_read_it_once_though_it_has_no_header(tmp_path, monkeypatch):
    write(tmp_path, {"items.txt": "1|red|5\n2|blue|7\n"})
    file, reads = {"path": str(tmp_path / "items.txt"), "columns": ["id", "colour", "price"]}, []
    monkeypatch.setattr(
        side_tables, "list_files", lambda options, real=side_tables.list_files: reads.append(1) or real(options)
    )
    features = {
        name: {"kind": "category", "lookup": {"file": file, "key": "id", "value": name}} for name in ("colour", "price")
    }
    spec = Spec.load({"features": features})
    assert [kind.lookup.values for kind in spec.features.values()] == [{"1": "red", "2": "blue"}, {"1": "5", "2": "7"}]
    assert len(reads) == 1
