"""Writes a benchmark workload and its spec: python make_data.py WORKLOAD ROWS FOLDER [SEED]."""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import yaml

NUMBERS = [f"i{n}" for n in range(13)]
CATEGORIES = [f"c{n}" for n in range(26)]
# From a handful of values to millions, as in ad-click logs.
CARDINALITIES = np.geomspace(3, 10_000_000, len(CATEGORIES)).astype(np.int64)
CHUNK_ROWS = 100_000
HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


def hex_tokens(ranks: np.ndarray, missing: np.ndarray | None = None) -> pa.Array:
    mixed = ranks.astype(np.uint64) * 2654435761 & 0xFFFFFFFF
    digits = HEX[(mixed[:, None] >> np.arange(0, 32, 4, dtype=np.uint64)) & 15]
    return pa.array(digits.copy().view("S8").ravel(), pa.binary(8), mask=missing).cast(pa.string())


def joined(tokens: pa.Array, lengths: np.ndarray, separator: str) -> pa.Array:
    offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, tokens), separator)


def clicks_chunk(rng: np.random.Generator, rows: int) -> pa.Table:
    numbers = rng.lognormal(2, 1.5, (len(NUMBERS), rows)).astype(np.int64)
    ranks = [(rng.zipf(1.15, rows) - 1) % size for size in CARDINALITIES]
    logit = 0.5 * np.log1p(numbers[0]) + ranks[6] % 3 - ranks[14] % 2 - 2.5
    columns = {"label": pa.array((rng.logistic(size=rows) < logit).astype(np.int64))}
    for n, name in enumerate(NUMBERS):
        columns[name] = pa.array(numbers[n], mask=rng.random(rows) < 0.05 * (n % 8))
    for n, name in enumerate(CATEGORIES):
        columns[name] = hex_tokens(ranks[n] + 7919 * n, rng.random(rows) < 0.1 * (n % 5 == 0))
    return pa.table(columns)


def reviews_chunk(rng: np.random.Generator, rows: int) -> pa.Table:
    words, tags = rng.integers(5, 116, rows), rng.integers(1, 5, rows)
    tokens = hex_tokens(rng.zipf(1.3, words.sum()) % 500_000)
    return pa.table(
        {
            "text": joined(pc.utf8_slice_codeunits(tokens, 0, 6), words, " "),
            "tags": joined(hex_tokens(rng.zipf(1.5, tags.sum()) % 200), tags, "|"),
        }
    )


def write_csv(path: Path, make_chunk, rng: np.random.Generator, rows: int) -> None:
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    with path.open("wb") as file:
        for start in range(0, rows, CHUNK_ROWS):
            chunk = make_chunk(rng, min(CHUNK_ROWS, rows - start))
            if start == 0:
                file.write(",".join(chunk.column_names).encode() + b"\n")
            pyarrow.csv.write_csv(chunk, file, options)


def clicks(folder: Path, rng: np.random.Generator, rows: int) -> dict:
    write_csv(folder / "data.csv", clicks_chunk, rng, rows)
    features = dict.fromkeys(NUMBERS, "number")
    features |= {name: {"kind": "category", "max_size": 100_000, "min_count": 1} for name in CATEGORIES}
    return {"source": "data.csv", "features": features, "labels": {"label": "boolean"}}


def wide(folder: Path, rng: np.random.Generator, rows: int) -> dict:
    """1,000 columns, a third of them categories, with the values of `clicks`."""

    def chunk(rng: np.random.Generator, rows: int) -> pa.Table:
        tables = [clicks_chunk(rng, rows) for _ in range(52)]
        columns = {f"c{n}": tables[n // 26][f"c{n % 26}"] for n in range(333)}
        columns |= {f"i{n}": tables[n // 13][f"i{n % 13}"] for n in range(666)}
        return pa.table(columns | {"label": tables[0]["label"]})

    write_csv(folder / "data.csv", chunk, rng, rows)
    features = {f"c{n}": "category" for n in range(333)} | {f"i{n}": "number" for n in range(666)}
    return {"source": "data.csv", "features": features, "labels": {"label": "boolean"}}


def reviews(folder: Path, rng: np.random.Generator, rows: int) -> dict:
    write_csv(folder / "data.csv", reviews_chunk, rng, rows)
    return {
        "source": "data.csv",
        "features": {"text": {"kind": "text", "max_size": 50_000, "min_count": 1, "ngrams": 1}},
        "labels": {"tags": {"kind": "set", "separator": "|"}},
    }


def embeddings(folder: Path, rng: np.random.Generator, rows: int) -> dict:
    import tensorflow as tf

    centres = rng.normal(0, 0.1, (50, 1024))
    for shard, classes in enumerate(np.array_split(rng.integers(0, 50, rows), 8)):
        with tf.io.TFRecordWriter(str(folder / f"data-{shard}.tfrecord")) as writer:
            for n in classes:
                example = tf.train.Example()
                fields = example.features.feature
                fields["sound"].bytes_list.value.append(b"sound_%d" % n)
                fields["data"].bytes_list.value.append(rng.normal(centres[n]).astype("<f4").tobytes())
                writer.write(example.SerializeToString())
    return {
        "source": "data-*.tfrecord",
        "features": {"data": {"kind": "vector", "size": 1024, "packed": "float32"}},
        "labels": {"sound": "category"},
    }


if __name__ == "__main__":
    workload = {"clicks": clicks, "wide": wide, "reviews": reviews, "embeddings": embeddings}[sys.argv[1]]
    folder = Path(sys.argv[3])
    folder.mkdir(parents=True, exist_ok=True)
    spec = workload(folder, np.random.default_rng(int(sys.argv[4]) if sys.argv[4:] else 0), int(sys.argv[2]))
    (folder / "spec.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
