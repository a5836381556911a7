"""Peak memory on small files that decode to much more, and at ten times their rows: python memory.py [CASE...]."""

import gzip
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
from timing import Timed, fresh, header, python, row


def recordmill(*arguments: object) -> Timed:
    return python("-m", "recordmill", *arguments)


def prepare(folder: Path, source: str, features: dict, label: str = "category") -> Timed:
    (folder / "spec.yaml").write_text(json.dumps({"source": source, "features": features, "labels": {"y": label}}))
    return recordmill("prepare", folder / "spec.yaml", "--out", folder / "data")


def unused_keys(folder: Path, rows: int) -> Timed:
    """`prepare`, JSON Lines with an unused object whose keys never repeat"""
    with (folder / "a.jsonl").open("w") as file:
        for n in range(rows):
            print(json.dumps({"x": n % 7, "y": n % 2, "votes": {f"u{n}": 1}}), file=file)
    return prepare(folder, "a.jsonl", {"x": "number"})


def chinese_text(folder: Path, rows: int) -> Timed:
    """`prepare`, gzipped texts of 300 Chinese characters"""
    rng = np.random.default_rng(0)
    with gzip.open(folder / "a.csv.gz", "wt", 1) as file:
        file.write("t,y\n")
        for n in range(rows):
            characters = (0x4E00 + rng.integers(0, 3000, 300)).astype("<u2")
            file.write(f"{characters.tobytes().decode('utf-16-le')},{n % 2}\n")
    return prepare(folder, "a.csv.gz", {"t": "text"})


def repeated_texts(folder: Path, rows: int) -> Timed:
    """`prepare`, Parquet that repeats 20 texts of 20 kB"""
    texts = pa.array([f"word{n} and more " * 1300 for n in range(20)])
    table = pa.table({"t": pa.DictionaryArray.from_arrays(np.arange(rows) % 20, texts), "y": np.arange(rows) % 2})
    pyarrow.parquet.write_table(table, folder / "a.parquet", store_schema=False)
    return prepare(folder, "a.parquet", {"t": "text"})


def many_classes(folder: Path, rows: int) -> Timed:
    """`train`, 20,000 classes, 50 steps"""
    pd.DataFrame({"x": np.arange(rows) % 97, "y": np.arange(rows) % 20_000}).to_csv(folder / "a.csv", index=False)
    prepare(folder, "a.csv", {"x": "number"})
    return recordmill("train", folder / "data", "--out", folder / "model", "--max-steps", 50)


def many_set_classes(folder: Path, rows: int) -> Timed:
    """`predict`, a set of 5,000 classes"""
    frame = pd.DataFrame({"x": np.arange(rows) % 97, "y": [f"{n % 5000}|{n * 7 % 5000}" for n in range(rows)]})
    frame.to_csv(folder / "a.csv", index=False)
    frame[:20_000].to_csv(folder / "train.csv", index=False)
    prepare(folder, "train.csv", {"x": "number"}, "set")
    recordmill("train", folder / "data", "--out", folder / "model", "--max-steps", 2)
    return recordmill("predict", folder / "model", folder / "a.csv", "--out", folder / "scores.parquet")


CASES = {
    unused_keys: 20_000,
    chinese_text: 100_000,
    repeated_texts: 60_000,
    many_classes: 100_000,
    many_set_classes: 60_000,
}

if __name__ == "__main__":
    header("Work", "Rows", "Peak GiB", "At ten times the rows", "Growth")
    for case, rows in CASES.items():
        if case.__name__ in (sys.argv[1:] or [case.__name__]):
            peaks = []
            for count in (rows, 10 * rows):
                (folder := fresh("memory")).mkdir(parents=True)
                timed = case(folder, count)
                print(f"{case.__name__}, {count:,} rows: {timed.seconds:.0f} s", file=sys.stderr)
                peaks.append(timed.gibibytes)
            row(case.__doc__, f"{rows:,}", *(f"{figure:.2f}" for figure in (*peaks, peaks[1] / peaks[0])))
    fresh("memory")
