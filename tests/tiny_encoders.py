"""Encoders with random weights, small enough to build in a test."""

import io

import numpy as np
import pandas as pd
import PIL.Image

WORDS = ["good", "bad", "day", "night", "cafe", "very", "##s"]
TOKENS, TEXT_WIDTH, SIDE, IMAGE_WIDTH = 24, 16, 16, 64


def save_text_encoder(folder, with_task=True):
    import keras_hub

    tokenizer = keras_hub.tokenizers.BertTokenizer(
        ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS], lowercase=True
    )
    backbone = keras_hub.models.BertBackbone(
        tokenizer.vocabulary_size(), 1, 2, TEXT_WIDTH, 16, max_sequence_length=TOKENS
    )
    preprocessor = keras_hub.models.BertTextEmbedderPreprocessor(tokenizer, sequence_length=TOKENS)
    embedder = keras_hub.models.BertTextEmbedder(backbone, preprocessor, compile=False)
    for part in [embedder] if with_task else [backbone, tokenizer]:
        part.save_to_preset(str(folder))
    return embedder


def save_image_encoder(folder, with_converter=True, side=SIDE, stages=1):
    import keras_hub

    backbone = keras_hub.models.ResNetBackbone(
        [IMAGE_WIDTH], [3], [IMAGE_WIDTH] * stages, [1] * stages, [1] * stages, "basic_block"
    )
    converter = keras_hub.layers.ResNetImageConverter(
        image_size=(side, side), scale=[0.01, 0.02, 0.03], offset=[-1, 0, -2], antialias=True
    )
    for part in [backbone, converter] if with_converter else [backbone]:
        part.save_to_preset(str(folder))
    return lambda image: backbone(converter(np.float32(image)[None])).numpy().mean((0, 1, 2))


def as_png(image):
    PIL.Image.fromarray(np.uint8(image)).save(file := io.BytesIO(), "png")
    return file.getvalue()


def reviews(count=200):
    """The first word and the photo's brightness each tell the label."""
    rng = np.random.default_rng(0)
    liked = rng.random(count) < 0.5
    rest = [" ".join(rng.choice(["day", "night", "very", "Days", "what"], rng.integers(1, 30))) for _ in liked]
    frame = pd.DataFrame(
        {
            "id": np.arange(count).astype(str),
            "text": [f"{'good' if good else 'bad'} {words}" for good, words in zip(liked, rest, strict=True)],
            "photo": [as_png(rng.integers(0, 128, (20, 28, 3)) + 127 * good) for good in liked],
            "liked": liked,
        }
    )
    frame.loc[3, "text"] = frame.loc[4, "photo"] = None
    return frame
