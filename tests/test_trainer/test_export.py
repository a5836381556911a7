"""`export` of a model of one's own, `weight` and `train.thresholds`."""

import json
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import fails
from sklearn import metrics

import recordmill

SPEC = {
    "keep": ["id"],
    "weight": "exposure",
    "features": {"x": "number", "colour": "category", "exposure": "number"},
    "labels": {"zone": "category", "is_big": "boolean", "price": "number", "marks": "set"},
    "train": {"thresholds": {"is_big": 0.3}},
    "max_rejected": 0.1,
}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
WIDTHS = {"zone": 3, "is_big": 1, "price": 1, "marks": 2}
SERVE = """
import json, sys, tensorflow as tf
serve = tf.saved_model.load(sys.argv[1] + "/saved_model").signatures["serve_examples"]
outputs = serve(examples=next(iter(tf.data.TFRecordDataset(sys.argv[2]).batch(1000))))
assert "recordmill" not in sys.modules
print(json.dumps({name: values.numpy().tolist() for name, values in outputs.items() if values.dtype.is_floating}))
"""


@pytest.fixture(scope="module")
def rows(table):
    exposure = np.random.default_rng(0).integers(0, 5, len(table)) * 100.0
    return table.assign(exposure=[-1, None, *exposure[2:]])


@pytest.fixture(scope="module")
def data(tmp_path_factory, rows):
    out = tmp_path_factory.mktemp("weighted")
    assert recordmill.prepare(SPEC, out, data=rows, materialize=True).rows.rejected == 2
    return out


class Subclassed(keras.Model):
    def __init__(self, ids):
        super().__init__()
        self.embed, self.drop = keras.layers.Embedding(ids, 4), keras.layers.Dropout(0.5)
        self.scale, self.swap = tf.Variable(100.0), keras.layers.IntegerLookup(vocabulary=[3, 2])
        self.heads = {name: keras.layers.Dense(width) for name, width in WIDTHS.items()}

    def call(self, features, training=False):
        hidden = keras.ops.concatenate([self.embed(self.swap(features["colour"])), features["x"][:, None]], 1)
        outputs = {name: head(self.drop(hidden, training=training)) for name, head in self.heads.items()}
        return outputs | {"price": 1000 + self.scale * outputs["price"][:, 0]}


def sequential(width, activation=None, ids=6):
    """Its logits start below zero, so that they never pass for probabilities."""
    last = keras.layers.Dense(width, activation, bias_initializer=keras.initializers.Constant(-1))
    return keras.Sequential([keras.Input([], dtype="int64"), keras.layers.Embedding(ids, 4), last])


def functional(last):
    return keras.Model(x := keras.Input([]), last(keras.layers.Dense(1)(x[:, None])))


def through_numpy(values):
    return tf.ensure_shape(tf.numpy_function(np.abs, [values], tf.float32), values.shape)


def test_an_exported_model_scores_as_it_did_with_tensorflow_alone(data, rows, tmp_path):
    manifest = recordmill.describe(data)
    model = Subclassed(manifest.tensors["colour"].ids)
    features, _, _ = next(iter(recordmill.load(data, "test", 1000)))
    own = model(features)
    scores = recordmill.export(model, data, tmp_path, from_logits=True)
    shard = data / manifest.splits["test"].files[0]
    served = json.loads(
        subprocess.check_output([sys.executable, "-c", SERVE, tmp_path, shard], stderr=subprocess.DEVNULL)
    )
    np.testing.assert_allclose(served["price"], own["price"], atol=1e-5, rtol=1e-7)
    np.testing.assert_allclose(served["zone_scores"], keras.ops.softmax(own["zone"]), atol=1e-5)
    np.testing.assert_allclose(served["marks_score"], keras.ops.sigmoid(own["marks"]), atol=1e-5)

    test = rows[rows.id.isin(recordmill.read(data, "test").id)]
    found, weight = recordmill.predict(tmp_path, test), test.exposure
    assert (found.is_big == (found.is_big_score >= 0.3)).all()
    expected = {
        ("zone", "accuracy"): metrics.accuracy_score(test.zone, found.zone, sample_weight=weight),
        ("zone", "macro_f1"): metrics.f1_score(test.zone, found.zone, average="macro", sample_weight=weight),
        ("is_big", "auc"): metrics.roc_auc_score(test.is_big, found.is_big_score, sample_weight=weight),
        ("is_big", "f1"): metrics.f1_score(test.is_big, found.is_big, sample_weight=weight),
        ("price", "r2"): metrics.r2_score(test.price, found.price, sample_weight=weight),
    }
    evaluated = recordmill.evaluate(tmp_path, pd.concat([rows[:2], test]))
    assert evaluated["unscored"] + evaluated["unlabelled"] == 2
    for (label, name), value in expected.items():
        assert scores["test"][label][name] == pytest.approx(value, abs=1e-5) == evaluated["metrics"][label][name]
    assert scores["test"]["marks"] == pytest.approx(evaluated["metrics"]["marks"], abs=1e-5)


def test_a_sequential_model_of_one_label_that_gives_probabilities(data, rows, tmp_path):
    model, chosen = sequential(3, "softmax"), {"features": "colour", "labels": "zone"}
    model.compile(keras.optimizers.Adam(0.1), "sparse_categorical_crossentropy")
    model.fit(recordmill.load(data, batch_size=32, **chosen), epochs=3, verbose=0)
    assert recordmill.export(model, data, tmp_path, False, **chosen)["test"]["zone"]["accuracy"] == 1
    found = recordmill.Predictor(tmp_path).predict(rows[2:].drop(columns=list(WIDTHS)))
    assert list(found) == ["id", "zone", "zone_score", "error"] and (found.zone == rows.zone[2:]).all()
    with fails("was not made by `train`"):
        recordmill.train(data, tmp_path / "warm", warm_start=tmp_path)


@pytest.mark.parametrize(
    ("build", "from_logits", "options", "words"),
    [
        (lambda: sequential(2), True, {"labels": "zone"}, "needs a width of 3"),
        (lambda: sequential(3, "softmax"), True, {"labels": "zone"}, "from_logits is True"),
        (lambda: sequential(1, "sigmoid"), True, {"labels": "is_big"}, "from_logits is True"),
        (lambda: sequential(3, "sigmoid"), False, {"labels": "zone"}, "add up to 1"),
        (lambda: sequential(1), False, {"labels": "is_big"}, "from_logits is False"),
        (lambda: sequential(3, ids=4), True, {"labels": "zone"}, "'colour' has 6 ids"),
        (lambda: sequential(3), True, {}, "pass the `labels`"),
        (lambda: sequential(3), True, {"labels": "zone", "features": None}, "Pass the `features`"),
        (lambda: functional(lambda x: {"price": x}), True, {"labels": "is_big", "features": "x"}, "pass the `labels`"),
        (
            lambda: functional(lambda x: keras.ops.sigmoid(x) / 4 + keras.ops.sigmoid(-x) / 2),
            True,
            {"labels": "is_big", "features": "x"},
            "from_logits is True",
        ),
        (
            lambda: functional(keras.layers.Lambda(through_numpy, (1,))),
            True,
            {"labels": "price", "features": "x"},
            "calls Python",
        ),
        (lambda: len, True, {}, "must be a keras.Model"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(data, tmp_path, build, from_logits, options, words):
    with fails(words):
        recordmill.export(build(), data, tmp_path / "model", from_logits, **{"features": "colour"} | options)
    assert not (tmp_path / "model" / "model.json").exists()


def test_weights_decide_what_is_learned(tmp_path):
    """Half the rows are true, but those weigh nine times as much. A prediction needs no weight."""
    rows = pd.DataFrame({"x": 1, "y": np.arange(400) % 2 == 0}).assign(w=lambda rows: np.where(rows.y, 9000, 1000))
    recordmill.prepare(
        {"weight": "w", "features": {"x": "number"}, "labels": {"y": "boolean"}}, tmp_path / "data", data=rows
    )
    _, labels, weights = next(iter(recordmill.load(tmp_path / "data", labels="y")))
    assert (weights == 1000 + 8000 * labels).numpy().all()
    recordmill.train(tmp_path / "data", tmp_path / "model", max_steps=200, thresholds={"y": 0.99})
    ((is_true, score, _),) = recordmill.predict(tmp_path / "model", [{"x": 1}]).to_numpy()
    assert score == pytest.approx(0.9, abs=0.04) and not is_true
    with fails("weight", "no column 'w'"):
        recordmill.evaluate(tmp_path / "model", rows.drop(columns="w"))


@pytest.mark.parametrize(
    ("thresholds", "words"),
    [
        ({"zone": 0.5}, "only a boolean or a set"),
        ({"is_bog": 0.5}, "'is_big'?"),
        ({"marks": {"upp": 0.5}}, "'up'?"),
        ({"is_big": 1}, "less than 1"),
    ],
)
def test_thresholds_that_mean_nothing_are_refused(data, tmp_path, thresholds, words):
    with fails(words):
        recordmill.train(data, tmp_path, thresholds=thresholds)


def test_a_warm_start_needs_the_same_build(plain, tmp_path):
    def building(activation):
        return lambda inputs, outputs: keras.Model(inputs, keras.layers.Dense(1, activation)(inputs["x"][:, None]))

    recordmill.train(plain, tmp_path / "old", model=building("relu"), max_steps=1)
    assert recordmill.train(plain, tmp_path / "new", model=building("relu"), max_steps=1, warm_start=tmp_path / "old")
    with fails("is another network"):
        recordmill.train(plain, tmp_path / "other", model=building("tanh"), warm_start=tmp_path / "old")


def test_a_build_function_may_ask_for_sizes_and_is_told_of_too_small_an_embedding(plain, tmp_path):
    def build(inputs, outputs, manifest):
        embedded = keras.layers.Embedding(manifest.tensors["colour"].ids - 1, 4)(inputs["colour"])
        return keras.Model(inputs, keras.layers.Dense(1)(embedded))

    with fails("'colour' has 6 ids", "recordmill.describe"):
        recordmill.train(plain, tmp_path, model=build)
