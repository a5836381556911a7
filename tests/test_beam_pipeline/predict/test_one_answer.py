"""One row, one answer: whatever it comes by, and whatever comes with it."""

import json
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import ALL_TRAIN, tensors
from sample_data import png

import recordmill

LOOKUP = {"values": {"1.0": "low", 2: "high", "True": "high"}, "default": "other"}
SPEC = {
    "keep": ["id"],
    "features": {
        "amount": "number",
        "band": {"kind": "number", "column": "amount", "buckets": 4},
        "clock": "number",
        "flag": "boolean",
        "store": "category",
        "member": "category",
        "size": "category",
        "city": {"kind": "category", "missing": ["?"], "max_size": 3, "hash_buckets": 100},
        "level": {"kind": "category", "column": "store", "lookup": LOOKUP},
        "tags": "set",
        "levels": {"kind": "set", "column": "tags", "lookup": LOOKUP},
        "note": "text",
        "point": {"kind": "vector", "size": 2},
        "track": "sequence",
        "at": {"kind": "datetime", "timezone": "Europe/Paris"},
        "photo": {"kind": "image", "size": 4},
        "pair": {"kind": "cross", "of": ["store", "aisle"]},
    },
    "labels": {"y": "category", "price": "number"},
    **ALL_TRAIN,
}
WORDS = ["Zürich", "Việt", "서울", "007", "1.10", "two words", "?"]


def generated(seed, count, folder):
    """Returns rows of plain values, each in its one right spelling, and with every cell missing at times."""
    rng = np.random.default_rng(seed)

    def pick(choices):
        return choices[rng.integers(len(choices))]

    for colour in ("red", "blue"):
        (folder / f"{colour}.png").write_bytes(png(colour))
    makers = {
        "amount": lambda: round(rng.normal() * pick([1, 1000]), 3),
        "clock": lambda: 1_700_000_000 + int(rng.integers(99)),
        "flag": lambda: pick([True, False]),
        "store": lambda: pick([0, 1, 2, -3, 10**12]),
        "member": lambda: pick([True, False]),
        "size": lambda: pick([0.5, 2, 1e-05]),
        "city": lambda: pick(WORDS),
        "aisle": lambda: pick([1, 2]),
        "tags": lambda: [pick(["1", "2", "true", *WORDS]) for _ in range(rng.integers(4))],
        "note": lambda: " ".join(pick(WORDS) for _ in range(1 + rng.integers(5))),
        "point": lambda: rng.normal(size=2).round(2).tolist(),
        "track": lambda: rng.normal(size=1 + rng.integers(3)).round(2).tolist(),
        "at": lambda: (
            pd.Timestamp("2024-01-01", tz="UTC") + pd.Timedelta(minutes=int(rng.integers(10**5 * (1 + seed))))
        ),
        "photo": lambda: str(folder / f"{pick(['red', 'blue'])}.png"),
    }
    return [
        {"id": f"r{row}", "y": pick([0, 1]), "price": round(rng.normal(), 2)}
        | {name: None if rng.random() < 0.1 else make() for name, make in makers.items()}
        for row in range(count)
    ]


def respelled(value, rng):
    """Returns text that means the same as a token."""
    if value is None or isinstance(value, list):
        return value and [respelled(item, rng) for item in value]
    text = str(value)
    if text.lower() in ("true", "false"):
        text = rng.choice([text.upper(), text.title(), text.lower()])
    elif text.lstrip("-").isdigit() and str(int(text)) == text:
        text += rng.choice(["", ".0", ".00"])
    return rng.choice(["", " "]) + unicodedata.normalize(rng.choice(["NFC", "NFD"]), text) + rng.choice(["", "\t"])


def untidy(rows, seed):
    rng, names = np.random.default_rng(seed), ("store", "member", "size", "city", "aisle", "tags", "note", "y")
    return [row | {name: respelled(row[name], rng) for name in names} for row in rows]


def sources(rows, seed, folder):
    """Yields the same rows in every form."""
    frame, messy = pd.DataFrame(rows), pd.DataFrame(untidy(rows, seed))
    yield frame
    yield messy
    frame.to_csv(folder / "typed.csv", index=False)
    yield folder / "typed.csv"
    yield pd.read_csv(folder / "typed.csv", dtype={"city": str, "note": str})  # Or pandas could read 007 as 7.
    messy.to_csv(folder / "messy.csv", index=False)
    yield folder / "messy.csv"
    frame.assign(store=[None if row["store"] is None else Decimal(f"{row['store']}.00") for row in rows]).to_parquet(
        folder / "a.parquet"
    )
    yield folder / "a.parquet"
    mixed = [pair[index % 2] for index, pair in enumerate(zip(rows, untidy(rows, seed), strict=True))]
    for name, chosen in (("typed.jsonl", rows), ("mixed.jsonl", mixed)):
        (folder / name).write_text("".join(json.dumps(row, default=str) + "\n" for row in chosen))
        yield folder / name


def serving_inputs(rows):
    def column(name, missing, dtype, convert=lambda value: value):
        return tf.constant([missing if row[name] is None else convert(row[name]) for row in rows], dtype)

    def padded(name, filler, dtype):
        return tf.ragged.constant([row[name] or [] for row in rows], dtype, ragged_rank=1).to_tensor(filler)

    texts = {name: column(name, "", tf.string) for name in ("id", "store", "member", "size", "city", "aisle", "note")}
    return texts | {
        "amount": column("amount", np.nan, tf.float32),
        "clock": column("clock", np.nan, tf.float64, float),
        "flag": column("flag", -1, tf.int64, int),
        "tags": padded("tags", "", tf.string),
        "point": column("point", [np.nan] * 2, tf.float32),
        "track": padded("track", np.nan, tf.float32),
        "at": column("at", -(2**63), tf.int64, lambda instant: instant.value // 1000),
        "photo": column("photo", b"", tf.string, lambda path: tf.io.read_file(path).numpy()),
    }


def example(row):
    features = {}
    for name, values in serving_inputs([row]).items():
        items = values.numpy().ravel()
        if row[name] is not None and values.dtype == tf.float64:
            features[name] = {"bytes_list": {"value": [items.tobytes()]}}
        elif row[name] is not None:
            kind = {tf.string: "bytes_list", tf.float32: "float_list", tf.int64: "int64_list"}[values.dtype]
            features[name] = {kind: {"value": items.tolist()}}
    return tf.train.Example(features={"feature": features}).SerializeToString()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one_answer")
    pd.DataFrame(generated(0, 300, folder)).to_csv(folder / "train.csv", index=False)
    recordmill.prepare(SPEC, folder / "data", folder / "train.csv")
    recordmill.train(folder / "data", folder / "model", max_steps=50)
    return folder


def answers(outputs):
    return np.stack([outputs["y_score"], outputs["price"]], 1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_scores_are_the_same_from_every_source_and_among_any_neighbours(trained, tmp_path, seed):
    rows, rng = generated(seed, 40, tmp_path), np.random.default_rng(seed)
    expected = answers(recordmill.predict(trained / "model", pd.DataFrame(rows)))
    assert len(np.unique(expected[:, 1])) == len(rows)
    signatures = tf.saved_model.load(str(trained / "model" / "saved_model")).signatures
    for chosen in (range(40), rng.choice(40, 7), *rng.choice(40, (2, 1))):
        some = [rows[index] for index in chosen]
        found = [recordmill.predict(trained / "model", source) for source in sources(some, seed, tmp_path)]
        found.append(signatures["serving_default"](**serving_inputs(untidy(some, seed))))
        found.append(signatures["serve_examples"](examples=tf.constant(list(map(example, untidy(some, seed))))))
        for outputs in found:
            np.testing.assert_allclose(answers(outputs), expected[list(chosen)], atol=1e-5)


@pytest.mark.slow
def test_tensors_are_the_same_from_every_source(trained, tmp_path):
    expected = tensors(trained / "data")
    for source in sources(generated(0, 300, trained)[100:150], 0, tmp_path):
        recordmill.prepare(SPEC, tmp_path / "out", source, overwrite=True, reuse_transform=trained / "data")
        for name, values in tensors(tmp_path / "out").items():
            np.testing.assert_allclose(values, expected[name][100:150], atol=1e-6, err_msg=name)
