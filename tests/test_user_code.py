"""Steps, transforms, augmentation and python_map."""

import random
from operator import methodcaller

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
from helpers import ALL_TRAIN, fails, read_cells, tensors, write

import recordmill
from beam_pipeline.rows.steps import run_steps
from recordmill_core.folder.code import Code
from trainer.input import augment

STEPS = """
from units import FACTOR

def clean(frame):
    frame = frame[frame.metres >= 0]
    return frame.assign(centimetres=frame.metres * FACTOR, initial=frame.name.str[0])

def broken(frame):
    return frame.assign(z=1 / 0)
"""


def test_steps_reach_other_processes_and_predict_replays_them(tmp_path):
    spec = "source: a.csv\nsplit: {train: 1}\nsteps: [clean.py:clean]\ncode: units.py\nlabels: {y: boolean}\n"
    spec += "features: {metres: number, centimetres: number, initial: category}"
    rows = "metres,name,y\n1.5,ann,yes\n-1,bo,\n2,cy,no\n"
    write(tmp_path, {"spec.yaml": spec, "a.csv": rows, "clean.py": STEPS, "units.py": "FACTOR = 100"})
    flags = ["--direct_running_mode=multi_processing", "--direct_num_workers=2"]
    manifest = recordmill.prepare(tmp_path / "spec.yaml", tmp_path / "out", beam_args=flags)
    assert dict(manifest.rows) == {"read": 3, "written": 2, "rejected": 0, "filtered": 1}
    assert recordmill.read(tmp_path / "out", "train").centimetres.tolist() == [150, 200]
    (tmp_path / "clean.py").unlink()
    recordmill.train(tmp_path / "out", tmp_path / "model", max_steps=1)
    predicted = recordmill.predict(tmp_path / "model", pd.DataFrame({"metres": [-5, 1], "name": ["di", "ed"]}))
    assert predicted.error.fillna("").tolist() == ["a step dropped the row", ""]
    assert predicted.y_score.notna().tolist() == [False, True]


def step(function, code=None):
    return run_steps([function], Code(code or {}), {"a": pa.array([3, 1, 2]), "b": pa.array(list("xyz"))}, ["a"])


@pytest.mark.parametrize(
    "function",
    [
        lambda frame: frame[frame.a > 1].assign(c=frame.a * 2),
        lambda frame: frame.assign(c=pd.Series([6, 2, 4])).query("a > 1").sort_values("a"),
        lambda frame: frame[frame.a > 1].reset_index(drop=True).eval("c = a * 2"),
        lambda frame: frame.merge(pd.DataFrame({"b": ["z", "x"], "c": [4, 6]})),
    ],
)
def test_rows_keep_their_identity_through_a_step(function):
    rows, frame = step(function)
    assert (rows.tolist(), frame.c.tolist()) == ([0, 2], [6, 4])


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda frame: frame.assign(a=frame.a + 1), "changed the source column 'a'"),
        (lambda frame: pd.concat([frame, frame]), "added rows"),
        (lambda frame: None, "returned NoneType"),
        ("clean.py:claen", "Did you mean 'clean'?"),
        ("clean.py:broken", 'File "clean.py", line 9, in broken\n    return frame.assign(z=1 / 0)'),
    ],
)
def test_faults_in_steps(function, words):
    with fails(words):
        step(function, {"clean.py": STEPS, "units.py": "FACTOR = 100"})


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda inputs: {"leak": inputs["y"] * 2}, "made from the label 'y'"),
        (lambda inputs: {"z": inputs["xx"]}, "Did you mean 'x'?"),
        (lambda inputs: {"z": tf.strings.split(tf.as_string(inputs["x"]))}, "fixed shape"),
    ],
)
def test_faults_in_a_transform(tmp_path, function, words):
    spec = {"features": {"x": "number"}, "labels": {"y": "number"}, "transform": function, **ALL_TRAIN}
    with fails(words):
        recordmill.prepare(spec, tmp_path / "out", pd.DataFrame({"x": [1], "y": [2]}))


def reorder(text):
    return " ".join(random.sample(text.split(), len(text.split())))


@pytest.mark.slow
@pytest.mark.parametrize("change", [reorder, "word_shuffle"])
def test_augmentation_is_fresh_repeatable_and_for_training_only(prepared, change):
    def epochs(split):
        dataset = recordmill.load(prepared, split, 1000, False, seed=7, features="note", augment={"note": change})
        return [next(iter(dataset))[0].numpy() for _ in range(3)]

    first, second, third = epochs("train")
    assert (first != second).any() and (second != third).any()
    np.testing.assert_equal(epochs("train"), [first, second, third])
    np.testing.assert_equal(np.sort(first), np.sort(tensors(prepared)["note"]))
    np.testing.assert_equal(epochs("eval"), [tensors(prepared, "eval")["note"]] * 3)


def test_functions_augment_every_stored_type(prepared):
    changes = {
        "clock": lambda x: x + 1e6,
        "tags": lambda tags: [],
        "point": lambda point: -point,
        "photo": lambda image: image / 2,
    }
    plain, changed = tensors(prepared), tensors(prepared, augment=changes)
    assert (changed["clock"][plain["clock_missing"] == 0] > 1000).all()
    assert not changed["tags"].any()
    np.testing.assert_equal([changed["point"], changed["clock_missing"]], [-plain["point"], plain["clock_missing"]])
    np.testing.assert_equal(changed["photo"], plain["photo"] / 2)


def test_built_in_augmentations():
    (dropped,) = augment.word_dropout(tf.constant([" ".join(map(str, range(1000)))]), [1, 2], 0.2).numpy()
    assert 750 < len(dropped.split()) < 850
    images = augment.image_flip(tf.tile(tf.reshape([0.0, 1.0], [1, 1, 2, 1]), [100, 1, 1, 1]), [1, 2], 0.5).numpy()
    assert 30 < images[:, 0, 0].sum() < 70 and images.sum() == 100


def test_a_failing_augmentation_shows_its_own_traceback(plain, tmp_path):
    with fails("<lambda> failed", "test_user_code.py", "ZeroDivisionError"):
        recordmill.train(plain, tmp_path, augment={"colour": lambda colour: 1 / 0})


def test_python_map_gives_shapes_that_keras_accepts():
    dataset = tf.data.Dataset.from_tensor_slices({"word": ["é", "bb", "ccc"], "y": [0.0, 1.0, 0.0]})
    mapped = recordmill.python_map(
        dataset, lambda row: {**row, "size": len(row["word"]), "pair": np.ones(2), "letters": list(row["word"])}
    )
    assert [(row["size"], len(row["letters"])) for row in mapped.as_numpy_iterator()] == [(1, 1), (2, 2), (3, 3)]
    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    assert np.isfinite(
        model.fit(mapped.map(lambda row: (row["pair"], row["y"])).batch(2), verbose=0, shuffle=False).history["loss"][0]
    )


def test_python_map_on_batches_and_pairs():
    batches = tf.data.Dataset.from_tensor_slices(({"x": np.ones((5, 2))}, np.arange(5))).batch(2)
    mapped = recordmill.python_map(batches, lambda features, y: ({"twice": features["x"] * 2}, y))
    assert mapped.element_spec[0]["twice"].shape.as_list() == [None, 2]
    assert [features["twice"].sum() for features, _ in mapped.as_numpy_iterator()] == [8, 8, 4]


def test_python_map_never_truncates_a_later_result():
    mapped = recordmill.python_map(tf.data.Dataset.range(2), lambda n: {"half": n / 2 if n else 0})
    with pytest.raises(tf.errors.OpError, match="does not fit int64"):
        list(mapped)


def test_python_map_with_sparse_input_and_sizes_that_vary():
    sparse = tf.data.Dataset.range(1, 4).map(lambda n: {"ids": tf.sparse.from_dense(tf.range(1, n + 1))})
    mapped = recordmill.python_map(
        sparse, lambda row: {"twice": np.repeat(row["ids"], 2), "ends": [0.5, row["ids"][-1]]}
    )
    assert {name: spec.shape.as_list() for name, spec in mapped.element_spec.items()} == {"twice": [None], "ends": [2]}
    assert [len(row["twice"]) for row in mapped] == [2, 4, 6]


@pytest.mark.slow
def test_a_sequence_of_single_steps_trains(tmp_path):
    spec = {"features": {"s": {"kind": "sequence", "length": 1}}, "labels": {"y": "number"}, **ALL_TRAIN}
    recordmill.prepare(spec, tmp_path / "data", pd.DataFrame({"s": [[1.0], [2.0, 3.0]], "y": [1, 2]}))
    assert recordmill.train(tmp_path / "data", tmp_path / "model", max_steps=100)["train"]["y"]["r2"] > 0.5


def test_a_step_whose_result_depends_on_other_rows_is_refused(tmp_path):
    write(tmp_path, {"a.csv": "x\n" + "".join(f"{n}\n" for n in range(50))})
    for derive in (lambda frame: frame.x - frame.x.mean(), lambda frame: frame.x.diff()):
        with fails("a row's 'z' depends on the other rows"):
            read_cells(tmp_path, {"x": "number", "z": "number"}, steps=[methodcaller("assign", z=derive)])
    drawn = [lambda frame: frame.assign(z=np.random.rand(len(frame))).drop_duplicates("x")]
    assert len(read_cells(tmp_path, {"x": "number", "z": "number"}, steps=drawn)[0]["z"]) == 50


@pytest.mark.parametrize("trained_on", ["csv", "frame"])
def test_steps_see_other_columns_in_the_type_that_training_gave_them(tmp_path, trained_on):
    frame = pd.DataFrame({"a": range(20), "b": 2, "y": range(20)})
    frame.to_csv(tmp_path / "a.csv", index=False)
    sources, steps = {"csv": tmp_path / "a.csv", "frame": frame}, [lambda rows: rows.assign(sum=rows.a + rows.b)]
    spec = {"steps": steps, "keep": "sum", "features": {"sum": "number"}, "labels": {"y": "number"}, **ALL_TRAIN}
    recordmill.prepare(spec, tmp_path / "data", sources[trained_on])
    recordmill.train(tmp_path / "data", tmp_path / "model", max_steps=1)
    sums = [recordmill.predict(tmp_path / "model", source, steps)["sum"][3] for source in sources.values()]
    assert sums == ["32" if trained_on == "csv" else "5"] * 2
