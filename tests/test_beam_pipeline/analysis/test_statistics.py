"""What the graph makes of the rows, and where the rows go."""

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import ALL_TRAIN, fails, manifest_of, tensors, write

import recordmill
from beam_pipeline.kinds.classes import in_class_order
from recordmill_core.process import import_transform


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Three rows, with a column for each case."""
    folder = tmp_path_factory.mktemp("small")
    write(folder, {"label.txt": "\ufeffowl\r\nant\r\nbee\r\n"})
    frame = pd.DataFrame(
        {
            "time": [1700000001.0, 1700000002.0, 1700000003.0],
            "gap": [10, None, 30],
            "same": [5, 5, 5],
            "none": [None, None, None],
            "id": pd.array([9007199254740993, None, 9007199254740992], "Int64"),
            "cased": ["ÖL öl", "МИР мир", None],
            "unspaced": ["我爱北京", "ภาษาไทย", "北京"],
            "when": ["2024-02-29 23:30", "1969-12-31 00:00", None],
            "steps": [[[1, 2], [3, 4], [5, 6]], [[7, 8]], None],
            "animal": ["bee", "owl", "bee"],
            "marks": [["a", "c", "a"], [], ["b"]],
        }
    )
    features = dict.fromkeys(["time", "gap", "same", "none"], "number") | {
        "ranged": {"kind": "number", "column": "gap", "scale": "minmax"},
        "logged": {"kind": "number", "column": "gap", "scale": "log"},
        "band": {"kind": "number", "column": "gap", "buckets": 2},
        "id": "category",
        "hashed": {"kind": "category", "column": "id", "hash_buckets": 1000},
        "cased": "text",
        "unspaced": "text",
        "when": {"kind": "datetime", "timezone": "Europe/Paris"},
        "steps": {"kind": "sequence", "length": 2},
    }
    labels = {"animal": {"kind": "category", "vocabulary": folder / "label.txt"}, "marks": "set"}
    recordmill.prepare({"features": features, "labels": labels, **ALL_TRAIN}, folder / "out", data=frame)
    return folder / "out"


@pytest.fixture(scope="module")
def after(small):
    return tensors(small)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("time", [-1.2247, 0, 1.2247]),  # R13
        ("gap", [-1, 0, 1]),  # S1
        ("gap_missing", [0, 1, 0]),
        ("same", [0, 0, 0]),  # S2
        ("none", [0, 0, 0]),
        ("ranged", [0, 0.5, 1]),
        ("logged", [-1, 0, 1]),
        ("band", [2, 0, 3]),
        ("id", [2, 0, 3]),  # R2
        ("cased", [[3, 3], [2, 2], [0, 0]]),  # S8
        ("when_hour", [25, 2, 0]),
        ("when_weekday", [5, 4, 0]),
        ("when_day", [30, 32, 0]),
        ("when_month", [3, 13, 0]),
        ("steps", [[[1, 2], [3, 4]], [[7, 8], [0, 0]], [[0, 0], [0, 0]]]),
        ("steps_mask", [[1, 1], [1, 0], [0, 0]]),
        ("animal", [2, 0, 2]),  # S5
    ],
)
def test_values_after_the_graph(after, name, expected):
    np.testing.assert_allclose(after[name], expected, atol=1e-4)


def test_hashed_ids_avoid_the_reserved_ones(after):
    assert after["hashed"][1] == 0
    assert 2 <= after["hashed"][0] != after["hashed"][2] < 1002


def test_the_summary_names_what_is_empty_or_cut(small):
    notes = manifest_of(small)["notes"]
    assert "none: is missing in every training row." in notes
    assert "steps: a length of 2 cuts 1 items off 1 training rows." in notes


def test_the_label_file_keeps_its_order(small):
    assert (small / "labels" / "animal.txt").read_text() == "owl\nant\nbee\n"


@pytest.mark.parametrize("batch_size", [1, 3])
def test_a_set_label_is_multi_hot_at_any_batch_size(small, batch_size):
    assert tensors(small, batch_size=batch_size)["marks"].tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]


def test_text_without_spaces_is_cut(after):
    assert (after["unspaced"] > 1).sum(1).tolist() == [4, 7, 2]
    assert after["unspaced"][2, :2].tolist() == after["unspaced"][0, 2:4].tolist()


def test_read_gives_exact_values_and_nulls(small):
    rows = recordmill.read(small, "train")
    assert rows.time.tolist() == [1700000001, 1700000002, 1700000003]
    assert rows.id.fillna("").tolist() == ["9007199254740993", "", "9007199254740992"]
    assert rows.when[0] == pd.Timestamp("2024-02-29 22:30Z")
    assert rows.iloc[1].isna()[["gap", "none"]].all()
    assert rows.animal.tolist() == ["bee", "owl", "bee"]
    assert rows.marks.tolist() == [["a", "c", "a"], [], ["b"]]


def test_classes_do_not_move_with_their_counts(tmp_path):
    for dogs in (2, 4):
        frame = pd.DataFrame({"x": 1, "y": ["dog"] * dogs + ["cat"] * 3})
        recordmill.prepare(
            {"features": {"x": "number"}, "labels": {"y": "category"}, **ALL_TRAIN}, tmp_path, frame, overwrite=True
        )
        assert tensors(tmp_path)["y"].tolist() == [1] * dogs + [0] * 3
    assert in_class_order(["10", "9", "-1.5"]) == ["-1.5", "9", "10"]


def presplit(folder, features, labels=None, **texts):
    write(folder, texts)
    spec = {"source": {"path": {name: folder / name for name in texts}}, "features": features, "labels": labels}
    return recordmill.prepare(spec, folder / "out")


def test_classes_that_training_never_sees(tmp_path):
    with fails("labels.y", "'test'", "'a.', 'b.'"):
        presplit(tmp_path, {"x": "number"}, {"y": "category"}, train="x,y\n1,a\n2,b\n", test="x,y\n1,a.\n2,b.\n")
    assert not (tmp_path / "out").exists()


def test_statistics_come_from_train_alone(tmp_path):
    manifest = presplit(tmp_path, {"x": "number", "t": "category"}, train="x,t\n0,p\n2,q\n", eval="x,t\n100,z\n")
    found = tensors(tmp_path / "out", "eval")
    assert (found["x"].tolist(), found["t"].tolist(), manifest.unknown) == ([99], [1], {"t": {"train": 0, "eval": 1}})


def members(folder):
    return {split: sorted(recordmill.read(folder, split).row) for split in manifest_of(folder)["splits"]}


@pytest.mark.parametrize("key", ["key", None])
def test_membership_ignores_workers_and_file_order(tmp_path, key):
    write(
        tmp_path,
        {name: "key,row\n" + "".join(f"k{n % 100},{name[0]}{n}\n" for n in range(300)) for name in ("a.csv", "b.csv")},
    )
    for workers, names in ((1, "ab"), (2, "ba")):
        spec = {
            "source": [tmp_path / f"{name}.csv" for name in names],
            "split": {"key": key},
            "features": {"row": "category"},
        }
        recordmill.prepare(spec, tmp_path / names, beam_args=[f"--direct_num_workers={workers}"])
    found = members(tmp_path / "ab")
    assert found == members(tmp_path / "ba")
    keys = sum(len({int(row[1:]) % 100 for row in rows}) for rows in found.values())
    assert keys == 100 if key else keys > 100


def test_few_distinct_rows_still_spread(tmp_path):
    frame = pd.DataFrame({"x": [True, False] * 5000, "y": [True, True, False, False] * 2500})
    recordmill.prepare({"features": {"x": "boolean"}, "labels": {"y": "boolean"}}, tmp_path, frame)
    for split, share in {"train": 0.8, "eval": 0.1, "test": 0.1}.items():
        rows = recordmill.read(tmp_path, split)
        assert len(rows) == pytest.approx(10_000 * share, abs=120)
        assert rows.value_counts(normalize=True).tolist() == pytest.approx([0.25] * 4, abs=0.05)


def test_splits_by_time(tmp_path):
    frame = pd.DataFrame({"row": list("abcd"), "day": ["2024-05-31", "2024-06-01", "2024-07-01", "1 Jan 2020"]})
    split = {"column": "day", "starts": {"test": "2024-07-01", "eval": "2024-06-01"}}
    recordmill.prepare({"features": {"row": "category"}, "split": split}, tmp_path, frame)
    assert members(tmp_path) == {"train": ["a", "d"], "eval": ["b"], "test": ["c"]}


def test_split_names_stay_apart_and_inside(tmp_path):
    names = ["train", "train_extra", "../x", "Train", "/"]
    frame = pd.DataFrame({"row": list("abcde"), "fold": names})
    recordmill.prepare({"features": {"row": "category"}, "split": {"column": "fold"}}, tmp_path / "out", frame)
    assert members(tmp_path / "out") == {name: [row] for name, row in zip(names, "abcde", strict=True)}
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert len(list((tmp_path / "out" / "records").iterdir())) == 5


def test_an_empty_train_split(tmp_path):
    with fails("'train' has no rows", "1 are in 'test'"):
        recordmill.prepare(
            {"features": {"x": "number"}, "split": {"column": "f"}}, tmp_path, pd.DataFrame({"x": [1], "f": ["test"]})
        )


def test_too_many_rejects_fail_with_their_reasons(tmp_path):
    write(tmp_path, {"a.csv": "x\n" + "1\n" * 20 + "oops\n", "b.csv": "x\nbad\n"})
    spec = {"source": tmp_path / "a.csv", "features": {"x": "number"}}
    with fails("1 of 21 rows", "a.csv, line 22, column 'x' holds 'oops': it is not a number"):
        recordmill.prepare(spec, tmp_path / "out")
    with fails("every row of", "b.csv"):
        recordmill.prepare(spec | {"source": tmp_path / "*.csv", "max_rejected": 0.5}, tmp_path / "out")


def test_a_large_file_of_bad_rows_fails_early(tmp_path):
    write(tmp_path, {"a.csv": "x\n" + f"{'oops' * 50}\n" * 100_000})
    with pytest.raises(recordmill.Error, match=r"^\d\d?,\d{3} rows in a row were rejected"):
        recordmill.prepare({"source": tmp_path / "a.csv", "features": {"x": "number"}}, tmp_path / "out")


def test_float32_that_the_sample_allowed_is_checked_on_every_row(tmp_path):
    write(tmp_path, {"a.csv": "x\n" + "1700000000\n" * 200_000 + "1700000001\n1700000002\n"})
    with fails("features.x", "dtype: float64"):
        recordmill.prepare({"source": tmp_path / "a.csv", "features": {"x": "number"}, **ALL_TRAIN}, tmp_path / "out")


def test_stock_readers_give_what_load_gives(prepared):
    import_transform()
    import tensorflow_transform as tft

    output = tft.TFTransformOutput(str(prepared))
    paths = [str(prepared / path) for path in manifest_of(prepared)["splits"]["train"]["files"]]
    raw = tf.io.parse_example(next(iter(tf.data.TFRecordDataset(paths).batch(1000))), output.raw_feature_spec())
    expected = tensors(prepared)
    for found in (output.transform_raw_features(raw), output.transform_features_layer()(raw)):
        assert found.keys() == expected.keys() == output.transformed_feature_spec().keys()
        for name, values in expected.items():
            np.testing.assert_array_equal(found[name], values)
    assert output.vocabulary_by_name("zone") == [b"cold", b"hot", b"mild"]


def stock_analyzers(inputs):
    import tensorflow_transform as tft

    ids = tft.compute_and_apply_vocabulary(inputs["token"], top_k=30, vocab_filename="stock")
    return {**inputs, "stock_id": ids, "stock_z": tft.scale_to_z_score(inputs["x"])}


def test_results_equal_stock_analyzers(tmp_path):
    """The spec's `transform` runs tf.Transform's own analyzers on the same rows."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.lognormal(size=600), "token": [f"t{n}é" for n in rng.zipf(1.3, 600)]})
    features = {"x": "number", "token": {"kind": "category", "max_size": 30}}
    manifest = recordmill.prepare({"features": features, "transform": stock_analyzers}, tmp_path, frame)
    import tensorflow_transform as tft

    output = tft.TFTransformOutput(str(tmp_path))
    assert output.vocabulary_by_name("token") == output.vocabulary_by_name("stock")
    for split in ("train", "test"):
        found = tensors(tmp_path, split)
        np.testing.assert_array_equal(found["token"], found["stock_id"] + 2)
        np.testing.assert_allclose(found["x"], found["stock_z"], atol=1e-5)
    assert any("cut off" in note for note in manifest.notes)
    assert (manifest.tensors["stock_id"].role, manifest.tensors["stock_id"].ids) == ("codes", 31)


def test_an_indexed_label_holds_positions_in_its_vocabulary(tmp_path):
    indexed = {"vocabulary": ["joy", "anger", "calm"], "indexed": True}
    labels = {"one": {"kind": "category", **indexed}, "some": {"kind": "set", "separator": ",", **indexed}}
    frame = pd.DataFrame({"x": 1.0, "one": ["2", "0", "3", "joy"], "some": ["0,2", "1", "0", "0"]})
    spec = {"features": {"x": "number"}, "labels": labels, "max_rejected": 0.5, **ALL_TRAIN}
    recordmill.prepare(spec, tmp_path, frame)
    assert recordmill.read(tmp_path).one.tolist() == ["calm", "joy"]
    found = tensors(tmp_path)
    assert (found["one"].tolist(), found["some"].tolist()) == ([2, 0], [[1, 0, 1], [0, 1, 0]])
    assert next((tmp_path / "rejects").iterdir()).read_text().count("not a position from 0 to 2") == 2
