"""Pretrained encoders, from the spec to serving. tests/hub has real ones."""

import io
import json
import pickle
import random
import shutil
import subprocess
import sys

import keras
import numpy as np
import pandas as pd
import PIL.Image
import pytest
import tensorflow as tf
from helpers import ALL_TRAIN, fails, inferred, invoke, tensors, write
from tiny_encoders import IMAGE_WIDTH, SIDE, TEXT_WIDTH, TOKENS, as_png, reviews, save_image_encoder, save_text_encoder

import recordmill
from beam_pipeline.runner.wheel import pinned
from recordmill_core.pretrained.fetching import fetch_text

FRAME = reviews()
SERVE = """
import importlib, json, pickle, sys
import tensorflow as tf
for name in json.load(open(sys.argv[1] + "/signature.json"))["imports"]:
    importlib.import_module(name)
serve = tf.saved_model.load(sys.argv[1] + "/saved_model").signatures["serving_default"]
rows = {name: tf.constant(values) for name, values in pickle.load(sys.stdin.buffer).items()}
assert serve(**{name: values[:0] for name, values in rows.items()})["liked_score"].shape == [0]
print(json.dumps(serve(**rows)["liked_score"].numpy().tolist()))
assert not {"keras_hub", "recordmill_core"} & set(sys.modules)
"""


def spec_with(folder):
    features = {
        "text": {"kind": "text", "encoder": str(folder / "bert")},
        "photo": {"kind": "image", "encoder": str(folder / "resnet")},
    }
    return {"keep": ["id"], "features": features, "labels": {"liked": "boolean"}}


@pytest.fixture(scope="module")
def presets(tmp_path_factory):
    random.seed(0)
    folder = tmp_path_factory.mktemp("presets")
    return folder, save_text_encoder(folder / "bert"), save_image_encoder(folder / "resnet")


@pytest.fixture(scope="module")
def data(tmp_path_factory, presets):
    """Its encoders are gone once it has been prepared."""
    folder = tmp_path_factory.mktemp("encoded")
    shutil.copytree(presets[0], folder / "presets")
    recordmill.prepare(spec_with(folder / "presets"), folder / "data", data=FRAME, materialize=True)
    shutil.rmtree(folder / "presets")
    return folder / "data"


@pytest.fixture(scope="module")
def frozen(data):
    random.seed(0)
    recordmill.train(data, data.parent / "frozen", max_steps=60)
    return data.parent / "frozen"


def rows_of(data, split="train"):
    return FRAME.iloc[recordmill.read(data, split)["id"].astype(int)]


def served(model, rows):
    given = {"id": list(rows.id), "text": list(rows.text.fillna("")), "photo": [photo or b"" for photo in rows.photo]}
    done = subprocess.run([sys.executable, "-c", SERVE, model], input=pickle.dumps(given), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-2000:]
    return json.loads(done.stdout)


def saved_weights(model, shape):
    reader = tf.train.load_checkpoint(str(model / "saved_model/variables/variables"))
    return [reader.get_tensor(key) for key, found in reader.get_variable_to_shape_map().items() if found == shape]


def test_a_text_gets_keras_hubs_vector_beside_its_n_grams(data, presets):
    found = tensors(data)
    expected = presets[1](presets[1].preprocessor(list(rows_of(data).text.fillna(""))))
    np.testing.assert_allclose(found["text_encoded"], expected, atol=1e-5)
    assert {"text", "text_ngrams", "text_chars"} < found.keys() and not any("raw" in name for name in found)


def test_an_image_is_cropped_sized_and_scaled_as_its_encoder_says(data, presets):
    photos, found = rows_of(data).photo[:8], tensors(data)
    images = [np.zeros((SIDE, SIDE, 3)) if not photo else PIL.Image.open(io.BytesIO(photo)) for photo in photos]
    np.testing.assert_allclose(found["photo"][:8], [presets[2](image) for image in images], atol=1e-4)
    assert found["photo"].shape[1:] == (IMAGE_WIDTH,) and found["photo_missing"].sum() == photos.isna().sum()


def test_serving_takes_raw_values_and_equals_predict_and_the_stored_vectors(data, frozen):
    rows = rows_of(data)
    scores = recordmill.predict(frozen, rows)["liked_score"]
    model = keras.saving.load_model(frozen / "model.keras")
    stored = tensors(data)
    from_stored = tf.sigmoid(model({name: stored[name] for name in model.input})["liked"])[:, 0]
    np.testing.assert_allclose(scores, from_stored, atol=1e-5)
    np.testing.assert_allclose(served(frozen, rows[:6]), scores[:6], atol=1e-5)
    assert ((scores > 0.5) == rows.liked).mean() > 0.95
    assert "text_encoded" not in invoke("show", frozen) and "float32[64]" in invoke("show", data)
    assert set(recordmill.evaluate(frozen, rows)["importance"]) == {"text", "photo"}


def test_augmented_rows_are_encoded_again(data):
    plain = tensors(data)
    same = tensors(data, augment={"text": lambda text: text, "photo": {"kind": "image_flip", "rate": 0}})
    changed = tensors(data, augment={"text": lambda text: "good", "photo": {"kind": "image_flip", "rate": 1}})
    for name in ("text_encoded", "photo"):
        np.testing.assert_allclose(same[name], plain[name], atol=1e-4)
        assert (np.abs(changed[name] - plain[name]).max(1) > 1e-4).mean() > 0.95
    assert len(np.unique(changed["text_encoded"].round(3), axis=0)) <= 2  # The missing text is not changed.


@pytest.mark.slow
def test_a_model_of_the_users_own_is_served_with_the_encoder_that_it_needs(data, tmp_path):
    model = keras.Sequential([keras.Input([TEXT_WIDTH]), keras.layers.Dense(1)])
    recordmill.export(model, data, tmp_path, from_logits=True, features="text_encoded")
    expected = tf.sigmoid(model(tensors(data)["text_encoded"]))[:, 0]
    np.testing.assert_allclose(recordmill.predict(tmp_path, rows_of(data))["liked_score"], expected, atol=1e-5)
    assert not saved_weights(tmp_path, [3, 3, 3, IMAGE_WIDTH])


def build(inputs, outputs):
    joined = keras.layers.Concatenate()([inputs["text_encoded"], inputs["photo"]])
    return keras.Model(inputs, {"liked": keras.layers.Dense(1)(joined)})


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"augment": {"text": "word_dropout", "photo": "image_flip"}},
        {"precision": "mixed_bfloat16", "xla": True},
        {"precision": "mixed_float16", "strategy": "mirrored", "model": build},
    ],
    ids=["augmented", "bfloat16 and XLA", "float16, mirrored and the user's model"],
)
def test_fine_tuning_moves_the_encoders_a_little_and_serves_them(data, frozen, tmp_path, options):
    metrics = recordmill.train(data, tmp_path, fine_tune=True, max_steps=50, **options)
    for shape in ([3, 3, 3, IMAGE_WIDTH], [2, TEXT_WIDTH // 2, TEXT_WIDTH]):
        (before,), (after,) = saved_weights(frozen, shape), saved_weights(tmp_path, shape)
        assert 0 < np.abs(after - before).max() < 0.01
    rows = rows_of(data, "test")
    scores = recordmill.predict(tmp_path, rows)["liked_score"]
    log_loss = -np.log(np.where(rows.liked, scores, 1 - scores)).mean()
    assert log_loss == pytest.approx(metrics["test"]["liked"]["loss"], abs=1e-4)
    np.testing.assert_allclose(served(tmp_path, rows), scores, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("way", ["reuse_transform", "extend_transform"])
def test_new_rows_under_an_old_graph_get_that_folders_encoders(data, frozen, tmp_path, way):
    recordmill.prepare(spec_with(data.parent / "presets"), tmp_path / "new", data=FRAME, **{way: data})
    for name in ("text_encoded", "photo"):
        np.testing.assert_allclose(tensors(tmp_path / "new")[name], tensors(data)[name], atol=1e-5)
    assert recordmill.train(tmp_path / "new", tmp_path / "model", warm_start=frozen, max_steps=1)
    with fails("--warm-start", "another network"):
        recordmill.train(tmp_path / "new", tmp_path / "tuned", warm_start=frozen, fine_tune=True)


@pytest.mark.slow
def test_looked_up_texts_are_encoded_and_rejected_rows_are_not(presets, tmp_path):
    shutil.copytree(presets[0] / "bert", tmp_path / "bert")
    lookup = "{values: {a: good day, b: bad night}}"
    spec = f"source: rows.csv\nsplit: {{train: 1}}\nmax_rejected: 0.5\nweight: w\ntransform: own.py:more\nfeatures:\n  item: {{kind: text, encoder: bert, lookup: {lookup}}}\n  x: number\nlabels: {{y: boolean}}"  # noqa: E501
    rows = "item,x,w,y\na,1,1,1\nb,2,1,\nb,3,1,0\nc,4,1,0\n"
    write(
        tmp_path, {"spec.yaml": spec, "rows.csv": rows, "own.py": "def more(inputs): return {'twice': 2 * inputs['x']}"}
    )
    recordmill.prepare(tmp_path / "spec.yaml", tmp_path / "data")
    expected = presets[1](presets[1].preprocessor(["good day", "bad night", ""]))
    features, *_ = next(iter(recordmill.load(tmp_path / "data", shuffle=False, augment={"item": str})))
    np.testing.assert_allclose(features["item_encoded"], expected, atol=1e-5)
    np.testing.assert_allclose(np.stack(recordmill.read(tmp_path / "data")["item_encoded"]), expected, atol=1e-5)


def test_a_copy_is_named_by_its_weights_and_is_no_longer_than_its_model(tmp_path):
    names = []
    for _ in range(2):
        save_text_encoder(tmp_path / "bert", with_task=False)
        first, again = (fetch_text(str(tmp_path / "bert"), str(tmp_path / "data")) for _ in range(2))
        assert first == again and first.input_shape == (TOKENS,)
        names.append(first.folder)
    assert names[0] != names[1]


@pytest.mark.parametrize(
    ("side", "options", "shape"), [(60, {}, (224, 224)), (32, {}, (160, 160)), (32, {"size": [8, 12]}, (8, 12))]
)
def test_a_size_is_the_stated_one_or_the_encoders_unless_that_would_blur_thumbnails(tmp_path, side, options, shape):
    save_image_encoder(tmp_path / "resnet", side=224, stages=2)
    kind = inferred("image", [as_png(np.zeros((side, 20, 3))), None], encoder=str(tmp_path / "resnet"), **options)
    encoding = kind.fetch_encoder(kind.encoder, str(tmp_path))
    assert (encoding.input_shape, encoding.width) == ((*shape, 3), 2 * IMAGE_WIDTH)


@pytest.mark.parametrize(
    ("column", "kind", "name", "words"),
    [
        ("text", "text", "resnet", "cannot be loaded to encode texts"),
        ("photo", "image", "bert", "it does not take images"),
        ("photo", "image", "bare", "how its images are scaled"),
        ("text", "text", "absent", "write hf://owner/name"),
    ],
)
def test_an_encoder_that_does_not_fit_is_refused(presets, tmp_path, column, kind, name, words):
    if name == "bare":
        save_image_encoder(presets[0] / name, with_converter=False)
    with fails(f"features.{column}", words):
        spec = {"features": {column: {"kind": kind, "encoder": str(presets[0] / name)}}} | ALL_TRAIN
        recordmill.prepare(spec, tmp_path / "data", data=FRAME)
    assert not list(tmp_path.rglob("*.*"))


def test_without_the_extra_each_command_gives_the_install_command(data, frozen, presets, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    monkeypatch.setitem(sys.modules, "tensorflow_text", None)
    for call in (
        lambda: recordmill.prepare(spec_with(presets[0]), tmp_path, data=FRAME),
        lambda: recordmill.train(data, tmp_path),
        lambda: recordmill.predict(frozen, FRAME),
    ):
        with fails("pip install 'recordmill[pretrained]'"):
            call()
    assert "text_encoded" in tensors(data, "test")


def test_fine_tune_needs_an_encoder(plain, tmp_path):
    with fails("fine_tune", "no feature has an `encoder`"):
        recordmill.train(plain, tmp_path, fine_tune=True)
    with fails("fine_tune", "no feature has an `encoder`"):
        spec = {"features": {"text": "text"}, "train": {"fine_tune": True}}
        recordmill.prepare(spec, tmp_path, data=pd.DataFrame({"text": ["a"]}))


def test_workers_are_given_the_extra_only_when_it_is_needed():
    requirements = ['keras-hub; extra == "pretrained"']
    assert not pinned(requirements)
    assert any(pin.startswith("tensorflow-text==") for pin in pinned(requirements, "pretrained"))
