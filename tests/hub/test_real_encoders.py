"""Encoders from Hugging Face. `make test-hub` runs these, and nothing else in the tests downloads a model."""

import numpy as np
import pandas as pd
import pytest
from helpers import ALL_TRAIN, ROOT, fails, tensors
from sample_data import png
from test_docs import run_snippets

import recordmill
from beam_pipeline.kinds import FEATURES
from recordmill_core.pretrained.encoder import Encoder

MINI_LM = "hf://sentence-transformers/all-MiniLM-L6-v2"
TEXTS = ["My card has not arrived yet.", "I am still waiting for my card to come.", "Owls hunt mice at night."]
IMAGES = [png(colour) for colour in [(250, 0, 0), (240, 10, 10), (0, 0, 90)]]


def encoded(kind, name, values, folder):
    encoding = FEATURES[kind]().fetch_encoder(name, str(folder))
    vectors = Encoder(f"{folder}/{encoding.folder}", encoding).encode(values).numpy()
    assert vectors.shape == (len(values), encoding.width)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("text", "hf://distilbert/distilbert-base-uncased"),
        ("image", "hf://timm/resnet18.a1_in1k"),
        ("image", "hf://google/vit-base-patch16-224"),
        ("image", "hf://facebook/dinov2-small"),
    ],
)
def test_like_values_get_like_vectors(kind, name, tmp_path):
    first, like, unlike = encoded(kind, name, TEXTS if kind == "text" else IMAGES, tmp_path)
    assert first @ like > first @ unlike


def test_words_are_cut_as_the_publishers_tokenizer_cuts_them(tmp_path):
    plain, *others = encoded("text", MINI_LM, ["a cafe bill", "A Café bill", "a cafe\xa0bill"], tmp_path)
    np.testing.assert_allclose(others, [plain, plain], atol=1e-5)


def test_a_tokenizer_with_tables_is_served(tmp_path):
    rows = pd.DataFrame({"text": TEXTS * 4, "is_card": [True, True, False] * 4})
    features = {"text": {"kind": "text", "encoder": "hf://FacebookAI/roberta-base", "ngrams": 1}}
    recordmill.prepare({"features": features, "labels": {"is_card": "boolean"}} | ALL_TRAIN, tmp_path / "data", rows)
    metrics = recordmill.train(tmp_path / "data", tmp_path / "model", max_steps=30)
    scores = recordmill.predict(tmp_path / "model", rows)["is_card_score"]
    log_loss = -np.log(np.where(rows.is_card, scores, 1 - scores)).mean()
    assert log_loss == pytest.approx(metrics["train"]["is_card"]["loss"], abs=1e-4)
    assert tensors(tmp_path / "data")["text_encoded"].shape == (12, 768)


def test_a_family_that_keras_hub_lacks_is_refused(tmp_path):
    spec = {"features": {"text": {"kind": "text", "encoder": "hf://facebook/wav2vec2-base-960h"}}}
    with fails("features.text", "cannot be loaded", "wav2vec2"):
        recordmill.prepare(spec, tmp_path, pd.DataFrame({"text": TEXTS}))


def test_the_docs_run(tmp_path, monkeypatch):
    run_snippets(ROOT / "docs" / "encoders.md", tmp_path, monkeypatch)
    assert recordmill.predict("out/model", [{"message": "Where is my parcel?"}]).error.isna().all()
