import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sample_data import png

import recordmill
from beam_pipeline.kinds import FEATURES
from beam_pipeline.kinds.base import Hints
from beam_pipeline.rows.inference import infer_layout, naming_spec_key
from beam_pipeline.rows.rejects import rejects_of, stop_if_sample_contradicted
from beam_pipeline.rows.typed import TypedRows
from beam_pipeline.sources.base import Part
from beam_pipeline.sources.listing import list_files
from beam_pipeline.sources.reader import ReadLog
from beam_pipeline.spec.spec import Spec
from recordmill_core.folder.code import Code

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public data sets are not beside the checkout")
ALL_TRAIN = {"split": {"train": 1}}

EVERY_KIND = {
    "keep": ["id"],
    "features": {
        "x": "number",
        "band": {"kind": "number", "column": "x", "buckets": 4},
        "clock": "number",
        "flag": "boolean",
        "colour": {"kind": "category", "missing": ["?"]},
        "warmth": {"kind": "number", "column": "colour", "lookup": {"values": {"red": 9, "blue": 1}, "default": 5}},
        "tags": "set",
        "note": "text",
        "point": {"kind": "vector", "size": 3},
        "track": "sequence",
        "when": "datetime",
        "photo": {"kind": "image", "size": 8},
        "both": {"kind": "cross", "of": ["colour", "flag"], "hash_buckets": 50},
    },
    "labels": {"zone": "category", "is_big": "boolean", "price": "number", "marks": "set"},
}


def every_kind_frame(count):
    rng = np.random.default_rng(0)
    x, colours = rng.normal(size=count).round(3), rng.choice(["red", "blue", "green", "?"], count)
    pictures = [png((shade, 0, 0)) for shade in range(0, 250, 50)]
    frame = pd.DataFrame(
        {
            "id": [f"{row:04d}" for row in range(count)],
            "x": x,
            "clock": 1.7e9 + np.arange(count),
            "flag": pd.array(rng.random(count) < 0.5, "boolean"),
            "colour": colours,
            "tags": [list(rng.choice(["p", "q", "r"], rng.integers(0, 3), replace=False)) for _ in range(count)],
            "note": [" ".join(rng.choice(["hi", "there", "good", "day"], rng.integers(1, 6))) for _ in range(count)],
            "point": list(rng.normal(size=(count, 3))),
            "track": [rng.normal(size=rng.integers(1, 5)) for _ in range(count)],
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 9000, count), "h"),
            "photo": [pictures[index] for index in rng.integers(0, 5, count)],
            "zone": np.where(colours == "red", "hot", np.where(colours == "blue", "cold", "mild")),
            "is_big": x > 0,
            "price": 1000 + 100 * x,
            "marks": [
                ["up"] * int(value > 0) + ["red"] * int(colour == "red")
                for value, colour in zip(x, colours, strict=True)
            ],
        }
    )
    frame.loc[::25, ["clock", "flag", "note", "point", "track", "when", "photo"]] = None
    return frame


def write(folder, files):
    for name, content in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def read_cells(path, features, source=None, **sections):
    """Reads and types rows as the job does, without the job. Returns the good rows by column, and the rejects."""
    spec = Spec.load({"source": {"path": path, **(source or {})}, "features": features, **sections})
    sources = list_files(spec.source).files
    layout, log = infer_layout(spec, Code({}), sources), ReadLog()
    columns, rejects, by_index = {name: [] for name in layout.columns}, [], dict(enumerate(sources))
    with naming_spec_key(spec):
        for block in layout.reader.blocks(map(Part, sources), log):
            rows = TypedRows(block, layout, by_index).finish()
            stop_if_sample_contradicted(rows)
            rejects += rejects_of(rows).values()
            for name, (values, _) in rows.stored.items():
                columns[name] += values.filter(rows.good).to_pylist()
        log.check_found(layout.required)
    return columns, rejects


def tensors(folder, split="train", **options):
    """Returns all of a split after the graph, features and labels together."""
    batches = [
        features | labels
        for features, labels in recordmill.load(folder, split, **{"shuffle": False, **options}).as_numpy_iterator()
    ]
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def manifest_of(folder):
    return json.loads(Path(folder, "manifest.json").read_text())


def command(*arguments, module="recordmill"):
    return [sys.executable, "-m", module, *map(str, arguments)]


def cli(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, timeout=300, **options)


def invoke(*arguments):
    """Runs a command in this process, which spares the imports."""
    from click.testing import CliRunner

    from recordmill.cli import recordmill as group

    result = CliRunner().invoke(group, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def fails(*words):
    """Expects a recordmill.Error whose message holds all the words."""
    return pytest.raises(recordmill.Error, check=lambda error: all(word in str(error) for word in words))


def inferred(kind, cells, **options):
    """Returns a feature with the options that these cells, as its sample, decide."""
    return FEATURES[kind](**options).infer_options(pa.array(cells), Hints())


def read_with(kind, cells):
    """Returns each row's value, or the first reason to reject it."""
    column = kind.reader.read(pa.array(cells))
    values = column.values.to_pylist()
    for fault in reversed(column.faults):
        values = [
            fault.reason if bad and not fault.is_read else value for value, bad in zip(values, fault.rows, strict=True)
        ]
    return values


def values_of(kind, cells, **options):
    return read_with(inferred(kind, cells, **options), cells)
