"""Times each form of file and cell on a million rows: reading and typing in one thread, with no job around it.

python benchmarks/forms.py [ROWS] [FORM…]
"""

import bz2
import gzip
import io
import json
import lzma
import sys
import tempfile
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import PIL.ExifTags
import PIL.Image
import pyarrow as pa
import tensorflow as tf

from beam_pipeline.rows.inference import infer_layout
from beam_pipeline.rows.typed import typed_blocks
from beam_pipeline.sources.base import Part
from beam_pipeline.sources.listing import list_files
from beam_pipeline.sources.reader import ReadLog
from beam_pipeline.spec.spec import Spec
from recordmill_core import arrays, records
from recordmill_core.folder.code import Code
from recordmill_core.storage import Storage

ROWS = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
RNG = np.random.default_rng(0)
AMOUNTS = RNG.lognormal(7, 2, ROWS).round(2)
TIMES = pd.Series(pd.Timestamp("2001-01-01") + pd.to_timedelta(RNG.integers(0, 7e8, ROWS), "s"))
TOKENS = np.array([f"tag {number}" if number % 3 else f"tag{number}" for number in range(1000)])[
    RNG.integers(0, 1000, (ROWS, 4))
]
FLOATS = RNG.normal(size=(ROWS, 8)).round(4)
TABLE = pd.DataFrame({"x": AMOUNTS, "tag": TOKENS[:, 0], "note": np.char.add('say "', np.char.add(TOKENS[:, 1], '"'))})
FEATURES = {"x": "number", "tag": "category", "note": "category"}


def joined(rows, start, item, separator, end):
    return [start + separator.join(map(item.format, row)) + end for row in rows.tolist()]


CELLS = {
    "set, bars": ("set", lambda: joined(TOKENS, "", "{}", "|", "")),
    "set, JSON": ("set", lambda: list(map(json.dumps, TOKENS.tolist()))),
    "set, NumPy 2": ("set", lambda: joined(TOKENS, "[", "np.str_({!r})", ", ", "]")),
    "set, Postgres": ("set", lambda: joined(TOKENS, "{", '"{}"', ",", "}")),
    "set, Spark": ("set", lambda: joined(TOKENS, "[", "{}", ", ", "]")),
    "set, R": ("set", lambda: joined(TOKENS, "c(", '"{}"', ", ", ")")),
    "vector, JSON": ("vector", lambda: joined(FLOATS, "[", "{}", ", ", "]")),
    "vector, NumPy 2": ("vector", lambda: joined(FLOATS, "[", "np.float64({})", ", ", "]")),
    "sequence, nested": ("sequence", lambda: list(map(str, FLOATS.reshape(-1, 4, 2).tolist()))),
    "number": ("number", lambda: AMOUNTS),
    "dollars": ("number", lambda: [f"${amount:,.2f}" for amount in AMOUNTS]),
    "euros": ("number", lambda: [f"{amount:_.2f} €".replace(".", ",").replace("_", ".") for amount in AMOUNTS]),
    "percentages": ("number", lambda: [f"{amount}%" for amount in AMOUNTS]),
    "time, ISO": ("datetime", lambda: TIMES),
    "time, BigQuery": ("datetime", lambda: TIMES.astype(str) + " UTC"),
    "time, compact": ("datetime", lambda: TIMES.dt.strftime("%Y%m%d%H%M%S")),
    "time, day first": ("datetime", lambda: TIMES.dt.strftime("%d/%m/%Y %H:%M")),
    "time, two-digit year": ("datetime", lambda: TIMES.dt.strftime("%d/%m/%y %H:%M")),
}


def csv():
    return TABLE.to_csv(index=False).encode()


def write_zip(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("in.csv", csv())


def write_aligned(path):
    rows = (f'{x:12}  {f"{chr(34)}{tag}{chr(34)}":12}  "say"\n' for x, tag, _ in TABLE.itertuples(index=False))
    path.write_text("x  tag  note\n" + "".join(rows))


FILES = {
    "in.csv": lambda path: path.write_bytes(csv()),
    "spark.csv": lambda path: TABLE.to_csv(path, index=False, quoting=2, doublequote=False, escapechar="\\"),
    "r.txt": lambda path: TABLE.rename(str).to_csv(path, sep=" ", quoting=2, index_label=False),
    "aligned.data": write_aligned,
    "in.csv.gz": lambda path: path.write_bytes(gzip.compress(csv(), 6)),
    "in.csv.bz2": lambda path: path.write_bytes(bz2.compress(csv())),
    "in.csv.zst": lambda path: path.write_bytes(pa.compress(csv(), "zstd")),
    "in.csv.xz": lambda path: path.write_bytes(lzma.compress(csv(), preset=1)),
    "in.zip": write_zip,
    "in.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "array.json": lambda path: TABLE.to_json(path, orient="records"),
    "in.parquet": TABLE.to_parquet,
    "in.feather": TABLE.to_feather,
    "in.xlsx": lambda path: TABLE.to_excel(path, index=False),
}


def write_column(path, cells):
    pd.DataFrame({"x": cells, "y": 1}).to_parquet(path := path.with_suffix(".parquet"))
    return str(path)


def labels(path, cells, **options):
    return {
        "source": write_column(path, cells),
        "features": {"y": "number"},
        "labels": {"x": {"kind": "set", **options}},
    }


def class_table(path):
    pd.DataFrame({"index": range(1000), "name": [f"class {number}" for number in range(1000)]}).to_csv(
        path, index=False
    )
    cells = joined(RNG.integers(0, 1000, (ROWS, 4)), "", "{}", ",", "")
    return labels(path, cells, separator=",", indexed=True, vocabulary={"file": str(path), "column": "name"})


def serialized_tensors(path):
    head = tf.io.serialize_tensor(np.float32(FLOATS[0])).numpy()[: -4 * FLOATS.shape[1]]
    cells = [head + row.tobytes() for row in np.float32(FLOATS)]
    return {"source": write_column(path, cells), "features": {"x": {"kind": "vector", "packed": "float32"}}}


def images(path, form, mode, as_struct=False):
    """They are 16 pixels square, so that the time is what each image costs whatever its size."""
    (exif := PIL.Image.Exif())[PIL.ExifTags.Base.Orientation] = 6
    image = PIL.Image.fromarray(RNG.integers(0, 256, (16, 16, 4 if mode == "RGBA" else 3), np.uint8)).convert(mode)
    image.save(file := io.BytesIO(), form, exif=exif)
    cell = {"bytes": file.getvalue(), "path": "a"} if as_struct else file.getvalue()
    return {"source": write_column(path, [cell] * ROWS), "features": {"x": "image"}}


def dataset_folder(path):
    (folder := path.with_suffix("")).mkdir()
    framed = records.examples({"x": (pa.array(AMOUNTS), Storage(type="float32"))}).framed(np.arange(ROWS))
    (folder / "set-train.tfrecord-00000-of-00001").write_bytes(arrays.unpack(framed)[0].tobytes())
    (folder / "dataset_info.json").write_text('{"name": "set"}')
    return {"source": str(folder), "features": {"x": "number"}}


SPECS = {
    "multi-hot label": lambda path: labels(path, joined(RNG.integers(0, 2, (ROWS, 8)), "[", "{}", ", ", "]")),
    "labels between spaces": lambda path: labels(
        path, joined(RNG.integers(0, 9, (ROWS, 3)), "", "c{}", " ", ""), separator=" "
    ),
    "class table": class_table,
    "serialized tensors": serialized_tensors,
    "tensorflow-datasets": dataset_folder,
    "JPEG with EXIF": lambda path: images(path, "jpeg", "RGB", as_struct=True),
    "transparent PNG": lambda path: images(path, "png", "RGBA"),
    "palette BMP": lambda path: images(path, "bmp", "P"),
}


def spec_of(name, folder):
    if name in SPECS:
        return SPECS[name](Path(folder, "side.csv"))
    if name in FILES:
        FILES[name](path := Path(folder, name))
        return {"source": str(path), "features": FEATURES}
    kind, cells = CELLS[name]
    pd.DataFrame({"x": cells()}).to_csv(path := Path(folder, "cells.csv"), index=False)
    return {"source": str(path), "features": {"x": kind}}


def seconds_to_read(given):
    spec = Spec.load(given)
    sources = list_files(spec.source).files
    layout, start = infer_layout(spec, Code({}), sources), time.perf_counter()
    blocks = layout.reader.blocks(map(Part, sources), ReadLog())
    assert sum(rows.good.sum() for rows in typed_blocks(blocks, layout, dict(enumerate(sources)))) == ROWS
    return time.perf_counter() - start


with tempfile.TemporaryDirectory() as folder:
    for name in sys.argv[2:] or [*CELLS, *FILES, *SPECS]:
        print(f"{name:24}{seconds_to_read(spec_of(name, folder)):6.2f} s", flush=True)
