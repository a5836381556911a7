import re

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import DATA, fails, invoke, needs_data, read_cells, write
from sample_data import png, tickets

import recordmill
from beam_pipeline.spec.spec import Spec


@pytest.fixture(scope="module")
def frame():
    rng, count = np.random.default_rng(0), 300
    labels = rng.choice(["cat", "dog", "eel"], count)
    return pd.DataFrame(
        {
            "order_id": rng.permutation(count) + 1000,
            "price": np.where(rng.random(count) < 0.1, "?", rng.normal(50, 9, count).round(2).astype(str)),
            "no": rng.choice(["yes", "no"], count),
            "branch": rng.choice(["007", "07", "7"], count),
            "review": [f"{message} number {n}" for n, message in enumerate(tickets(count).message)],
            "day": [f"{rng.integers(1, 29)}/03/2024" for _ in range(count)],
            "unsure": [f"0{rng.integers(1, 9)}/03/2024" for _ in range(count)],
            "tags": ["|".join(rng.choice(list("abcdef"), rng.integers(1, 4))) for _ in range(count)],
            "point": [str(row) for row in rng.normal(size=(count, 3)).round(2).tolist()],
            "photo": rng.choice(["a.png", "b.png"], count),
            "shop\n# name": "main",
            "code of y": [label.upper() for label in labels],
            "y": labels,
        }
    )


def test_the_draft_finds_every_kind_and_says_why(frame, tmp_path):
    write(
        tmp_path,
        {"data/a.csv": frame.to_csv(index=False, sep=";"), "data/a.png": png("red"), "data/b.png": png("blue")},
    )
    invoke("init", tmp_path / "data" / "a.csv", "--label", "y", "--out", tmp_path / "spec.yaml")
    text = (tmp_path / "spec.yaml").read_text()
    spec = yaml.safe_load(text)
    assert (spec["source"], spec["keep"], spec["labels"]) == ("data/a.csv", ["order_id"], {"y": "category"})
    assert spec["features"] == {
        "price": {"kind": "number", "missing": ["?"]},
        "no": "boolean",
        "branch": "category",
        "review": {"kind": "text"},
        "day": "datetime",
        "tags": {"kind": "set", "separator": "|"},
        "point": {"kind": "vector", "size": 3},
        "photo": {"kind": "image"},
    }
    assert all(why in text for why in ("gives 'y' away", "the same in every", "the day or the month"))
    assert all(" # " in line for line in text.splitlines() if re.match(r"  \S", line))
    assert recordmill.prepare(tmp_path / "spec.yaml", tmp_path / "out").rows.written == len(frame)
    with fails("--overwrite"):
        invoke("init", tmp_path / "data" / "a.csv", "--out", tmp_path / "spec.yaml")


def test_infer_reads_a_frame(table):
    spec = Spec.load(recordmill.infer(table.drop(columns=["price", "is_big"]), label="marks"))
    kinds = {name: kind.kind for name, kind in spec.fields.items()}
    expected = {
        "point": "vector",
        "track": "sequence",
        "photo": "image",
        "when": "datetime",
        "tags": "set",
        "marks": "set",
    }
    assert expected.items() <= kinds.items()
    with fails("Did you mean 'zone'?"):
        recordmill.infer(table, label="zoen")


@needs_data
@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("banking77/train.csv", "category"),
        ("penguins/penguins.csv", "sex"),
        ("penguins/penguins_raw.csv", "Species"),
        ("wine_quality/winequality-white.csv", "quality"),
        ("taxi/taxi.csv", "tips"),
        ("taxi/taxi.parquet", "payment_type"),
        ("taxi/*.gz", "fare"),
        ("tfrecords/mnist.tfrecord", "image_class"),
        ("untidy/GLB.Ts+dSST.csv", "J-D"),
        ("untidy/oecd_bli.csv", "Value"),
    ],
)
def test_drafts_of_public_tables_read_them(name, label):
    spec = recordmill.infer(DATA / name, label)
    columns, rejects = read_cells(DATA / name, spec["features"], labels=spec["labels"], keep=spec.get("keep"))
    assert len(rejects) <= spec.get("max_rejected", 0.01) * len(columns[label]) > 0
