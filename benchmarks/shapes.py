"""Times other sources, kinds and commands, at 1,000 rows and at a large size: python shapes.py [NAME...].

The command line's figure is the whole process. The Python API's leaves out the imports.
"""

import gzip
import io
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.Image
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from timing import fresh, header, prepare, python, row

import recordmill
from beam_pipeline.sources.frames import from_series
from recordmill_core import arrays, records
from recordmill_core.storage import Storage

rng = np.random.default_rng(1)
WORDS = np.array(["".join(rng.choice(list("etaoinshrdlué"), rng.integers(2, 9))) for _ in range(30_000)], object)
ORDERS = {"price": "number", "count": "number", "gift": "boolean", "shop": "category", "customer": "category"}
CODE = """
def derive(frame):
    return frame.assign(total=frame.price * frame["count"])
"""


def orders(rows: int) -> pd.DataFrame:
    columns = {
        "price": rng.lognormal(3, 1, rows).round(2),
        "count": rng.integers(1, 9, rows),
        "gift": rng.random(rows) < 0.1,
    }
    names = {
        "shop": WORDS[rng.integers(0, 300, rows)],
        "customer": np.char.add("c", rng.integers(0, rows, rows).astype(str)),
    }
    return pd.DataFrame(columns | names | {"y": rng.choice(["kept", "returned"], rows)})


def texts(rows: int) -> list[str]:
    words = WORDS[rng.zipf(1.2, (rows, 24)) % len(WORDS)]
    return [f'{" ".join(row[:12])},\n"{" ".join(row[12:])}"!' for row in words]


def images(rows: int) -> list[bytes]:
    encoded = []
    for _ in range(100):
        PIL.Image.fromarray(rng.integers(0, 255, (12, 16, 3), np.uint8)).resize((160, 120)).save(
            file := io.BytesIO(), "JPEG"
        )
        encoded.append(file.getvalue())
    return encoded * (rows // 100)


def times(rows: int) -> pd.Series:
    return pd.Series(pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 10**8, rows), "s"))


def save(frame: pd.DataFrame, path: Path) -> None:
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pa.table(frame), path, 100_000)
    elif path.suffix == ".jsonl":
        frame.to_json(path, orient="records", lines=True)
    elif path.suffix == ".tfrecord":
        storages = {"f": Storage(type="float32"), "i": Storage(type="float32"), "b": Storage(type="boolean")}
        columns = {
            name: (from_series(series), storages.get(series.dtype.kind, Storage(type="text")))
            for name, series in frame.items()
        }
        path.write_bytes(arrays.unpack(records.examples(columns).framed(np.arange(len(frame))))[0])
    elif path.suffix == ".gz":
        with gzip.open(path, "wb", 1) as file:
            pyarrow.csv.write_csv(pa.table(frame), file)
    elif path.suffix == ".semicolons":
        frame.to_csv(path, sep=";", decimal=",", index=False)
    elif path.suffix:
        pyarrow.csv.write_csv(pa.table(frame), path)
    else:
        path.mkdir()
        head, *lines = frame.to_csv(index=False).splitlines(keepends=True)
        for start in range(0, len(lines), 10):
            (path / f"{start}.csv").write_text(head + "".join(lines[start : start + 10]))


def day_first(rows: int) -> pd.Series:
    return times(rows).dt.strftime("%d/%m/%Y %H:%M")


def sets(rows: int) -> list[str]:
    return ["|".join(tags) for tags in WORDS[rng.integers(0, 999, (rows, 3))]]


def vectors(rows: int) -> list[str]:
    return list(map(str, rng.random((rows, 64)).round(4).tolist()))


def sequences(rows: int) -> list[np.ndarray]:
    return [rng.random(size) for size in rng.integers(1, 99, rows)]


def alone(make: Callable[[int], object], file: str, kind: str) -> tuple:
    """A case of one column."""
    return (
        lambda rows: pd.DataFrame({"v": make(rows), "y": rng.choice(["a", "b"], rows)}),
        file,
        {"features": {"v": kind}},
    )


JOINED = {
    "both": {"kind": "cross", "of": ["shop", "gift"]},
    "size": {"kind": "number", "column": "shop", "lookup": {"values": {word: len(word) for word in WORDS[:300]}}},
}
# The large number of rows, the table, its file, and the spec's own sections.
CASES = {
    "CSV": (2_000_000, orders, "a.csv", {"features": ORDERS}),
    "CSV with decimal commas": (2_000_000, orders, "a.semicolons", {"features": ORDERS}),
    "gzip": (2_000_000, orders, "a.csv.gz", {"features": ORDERS}),
    "Parquet": (2_000_000, orders, "a.parquet", {"features": ORDERS}),
    "JSON Lines": (2_000_000, orders, "a.jsonl", {"features": ORDERS}),
    "TFRecord": (2_000_000, orders, "a.tfrecord", {"features": ORDERS}),
    "DataFrame": (2_000_000, orders, None, {"features": ORDERS}),
    "files of ten rows": (100_000, orders, "tiny", {"features": ORDERS}),
    "steps": (2_000_000, orders, "a.csv", {"features": ORDERS | {"total": "number"}, "steps": ["code.py:derive"]}),
    "cross and lookup": (2_000_000, orders, "a.csv", {"features": JOINED}),
    "quoted multi-line text": (500_000, *alone(texts, "a.csv", "text")),
    "ISO dates": (2_000_000, *alone(times, "a.csv", "datetime")),
    "day-first dates": (2_000_000, *alone(day_first, "a.csv", "datetime")),
    "sets": (2_000_000, *alone(sets, "a.csv", "set")),
    "vectors of 64, as text": (200_000, *alone(vectors, "a.csv", "vector")),
    "sequences": (500_000, *alone(sequences, "a.parquet", "sequence")),
    "JPEG images, 160 by 120": (20_000, *alone(images, "a.parquet", "image")),
}


def seconds(work: Callable[[], object]) -> str:
    start = time.perf_counter()
    work()
    return f"{time.perf_counter() - start:.1f}"


def time_case(name: str, rows: int) -> dict[str, list[str]]:
    """Returns, for each thing that was timed, the command line's seconds and the API's."""
    (_, make, file, sections), folder = CASES[name], fresh("shape")
    frame, spec, data, model = make(rows), folder / "spec.yaml", folder / "data", folder / "model"
    folder.mkdir(parents=True)
    (folder / "code.py").write_text(CODE)
    spec.write_text(json.dumps({"source": file, "labels": {"y": "category"}, **sections}))
    if file:
        save(frame, folder / file)
    by_command = f"{prepare(folder).seconds:.1f}" if file else ""
    found = {
        f"`prepare`, {name}": [by_command, seconds(lambda: recordmill.prepare(spec, data, None if file else frame))]
    }
    if name in ("CSV", "quoted multi-line text", "JPEG images, 160 by 120"):
        found[f"`read`, {name}"] = ["", seconds(lambda: recordmill.read(data, "train"))]
        found[f"`load`, {name}"] = ["", seconds(lambda: sum(1 for _ in recordmill.load(data, "train", 1024)))]
        recordmill.train(data, model, max_steps=1)
        timed = python("-m", "recordmill", "predict", model, folder / file, "--out", folder / "out.csv")
        found[f"`predict`, {name}"] = [f"{timed.seconds:.1f}", seconds(lambda: recordmill.predict(model, frame))]
        timed = python("-m", "recordmill", "init", folder / file, "--label", "y", "--out", "-")
        found[f"`init`, {name}"] = [f"{timed.seconds:.1f}", seconds(lambda: recordmill.infer(folder / file, "y"))]
    if name == "quoted multi-line text":
        augmented = recordmill.load(data, "train", 1024, augment={"v": lambda text: " ".join(text.split()[::-1])})
        found["`load`, that text with a Python augmentation"] = ["", seconds(lambda: sum(1 for _ in augmented))]
    return found


if __name__ == "__main__":
    time_case("DataFrame", 1000)  # Pays for the imports.
    header("Seconds", "1,000 rows: command", "API", "Large size", "Command", "API")
    for case in sys.argv[1:] or CASES:
        small, large = time_case(case, 1000), time_case(case, CASES[case][0])
        for title in small:
            row(title, *small[title], f"{CASES[case][0]:,}", *large[title])
    fresh("shape")
