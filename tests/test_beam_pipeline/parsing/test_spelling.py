"""One value is one token: in every source, in the spec's lists, and in the graph."""

import datetime
import re
import unicodedata
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
from helpers import ALL_TRAIN, fails, read_cells, tensors, write
from hypothesis import given, settings
from hypothesis import strategies as st

import recordmill
from beam_pipeline.parsing import spelling, spelling_ops
from beam_pipeline.parsing.faults import Faults
from beam_pipeline.spec.spec import Spec

CHANGED = {
    "1.0": "1",
    "-20.000": "-20",
    "-0.0": "0",
    "TRUE": "true",
    "False": "false",
    " a\t": "a",
    "\u00a0 7.00\u3000": "7",
    "  ": "",
    "Zu\u0308rich": "Z\u00fcrich",
    "\u00ea\u0323": "\u1ec7",
    "\u1112\u1161\u11ab": "\ud55c",
    "\u212b": "\u00c5",
}
UNCHANGED = ["007", "007.0", "1.10", "+1", "+1.0", "0e833929", "1.", ".0", "1.0.0", "a\r", "1.0\n", "a  b", "Truer", ""]


def in_arrow(texts):
    return spelling.spell(pa.array(texts, pa.string())).to_pylist()


def in_the_graph(texts):
    return [token.decode() for token in spelling_ops.spell(tf.constant(texts, tf.string)).numpy()]


@pytest.mark.parametrize("spell", [in_arrow, in_the_graph])
def test_the_rule_on_text(spell):
    texts, expected = [*CHANGED, *UNCHANGED], [*CHANGED.values(), *UNCHANGED]
    assert spell(texts) == expected
    assert [spell([text])[0] for text in texts] == expected
    assert spell([]) == []


@pytest.mark.parametrize("spell", [in_arrow, in_the_graph])
def test_every_composed_character_is_put_together_again(spell):
    composed = [f"a{chr(point)}b" for point in [*spelling.accents().decompositions, *range(0xAC00, 0xD7A4)]]
    expected = [unicodedata.normalize("NFC", text) for text in composed]
    assert spell(composed) == spell([unicodedata.normalize("NFD", text) for text in composed]) == expected


PIECES = st.sampled_from(
    [*"ae\u00ea\u1100\u1161\u11a8\uac00\u0301\u0302\u0323\u0344\u0651\u064e\u0dd9\u0dcf\u0dca\u095b -01.\n", "True"]
)


@settings(max_examples=300)
@given(st.lists(st.lists(PIECES, max_size=6).map("".join), max_size=8))
def test_arrow_and_the_graph_agree_with_plain_python(texts):
    def plainly(text):
        text = unicodedata.normalize("NFC", text).strip(" ")
        if re.fullmatch(r"-?(0|[1-9][0-9]*)\.0+", text):
            return str(int(text.partition(".")[0]))
        return "true" if text == "True" else text

    assert in_arrow(texts) == in_the_graph(texts) == list(map(plainly, texts))


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (
            pa.array([7.0, 1.5, -0.0, 1e-5, 12345678901.5, 1e20]),
            ["7", "1.5", "0", "1e-05", "12345678901.5", f"{10**20}"],
        ),
        (pa.array([7.0, 0.1, 1e-7, None], pa.float32()), ["7", "0.1", "1e-07", None]),
        (pa.array([Decimal(7), Decimal(0), Decimal("1e-8")], pa.decimal128(12, 8)), ["7", "0", "0.00000001"]),
        (pa.array([True, False]), ["true", "false"]),
        (pa.array([b" 1.0", b" "]), ["1", None]),
        (
            pa.array([datetime.datetime(2024, 3, 1), datetime.datetime(2024, 3, 1, 9)], pa.timestamp("ns")),
            ["2024-03-01", "2024-03-01 09:00:00"],
        ),
    ],
)
def test_typed_values_are_spelled_as_their_text_is(values, expected):
    assert spelling.tokens(values, Faults()).to_pylist() == expected


def test_markers_are_spelled_too():
    frame = pa.table({"c": ["-1", " ? ", "x"], "n": [" ? ", "-1.00", "True"], "b": [False, True, None]})
    kinds = {
        "c": {"kind": "category", "missing": [-1.0, "?"]},
        "n": {"kind": "number", "missing": [-1, "?"]},
        "b": {"kind": "boolean", "true_values": ["False"], "false_values": ["True"]},
    }
    read = {
        name: kind.reader.read(frame[name].chunk(0)) for name, kind in Spec.load({"features": kinds}).features.items()
    }
    assert [column.values.to_pylist() for column in read.values()] == [
        [None, None, "x"],
        [None, None, 1],
        [True, False, None],
    ]
    assert not any(column.faults for column in read.values())


def test_labels_vocabularies_and_lookups_share_the_rule(tmp_path):
    write(tmp_path, {"a.csv": "k,y\n1,0\n2.0,1.0\n", "classes.txt": "1.0\n0.0\n", "keys.csv": "k,v\n1.0,5\n2,6\n"})
    lookup = {"file": tmp_path / "keys.csv", "key": "k", "value": "v"}
    labels = {"y": {"kind": "category", "vocabulary": tmp_path / "classes.txt"}}
    columns, rejects = read_cells(tmp_path / "a.csv", {"k": {"kind": "number", "lookup": lookup}}, labels=labels)
    assert (columns, rejects) == ({"k": ["1", "2"], "y": ["0", "1"]}, [])
    assert Spec.load({"features": {"k": {"kind": "number", "lookup": lookup}}}).features["k"].lookup.values == {
        "1": "5",
        "2": "6",
    }
    with fails("'1' is listed twice"):
        Spec.load({"features": {"c": {"kind": "category", "vocabulary": ["1", "1.0"]}}})
    with fails("the key 'true' is spelled in two ways"):
        Spec.load({"features": {"c": {"kind": "category", "lookup": {"values": {"True": "a", "true": "b"}}}}})


def test_a_kept_column_stays_as_written_while_its_feature_and_key_are_spelled(tmp_path):
    frame = pd.DataFrame({"id": [f"{number}{ending}" for number in range(50) for ending in ("", ".0", " ")]})
    recordmill.prepare({"keep": "id", "split": {"key": "id"}, "features": {"id": "category"}}, tmp_path, frame)
    kept = recordmill.read(tmp_path, "train").id.tolist()
    assert kept == [f"{number}{ending}" for number in kept[::3] for ending in ("", ".0", " ")]
    ids = tensors(tmp_path)["id"].reshape(-1, 3)
    assert (ids == ids[:, :1]).all() and len(np.unique(ids)) == len(ids) and ids.min() == 2


def test_a_transform_sees_served_values_as_it_saw_stored_ones(tmp_path):
    def transform(raw):
        return {"size": tf.strings.length(raw["c"]), "items": raw["s"].row_lengths(), "gap": tf.math.is_nan(raw["x"])}

    spec = {"source": {"missing": ["?", -1]}, "features": {"c": "category", "s": "set", "x": "number"}, **ALL_TRAIN}
    recordmill.prepare(spec | {"transform": transform}, tmp_path, pd.DataFrame({"c": ["1"], "s": "a", "x": 1}))
    served = tf.constant(["1", " 1.0 ", "?"]), tf.ragged.constant([["a", "?"], [], ["b"]]), tf.constant([1, -1, 2.0])
    outputs = tf.saved_model.load(str(tmp_path / "transform_fn")).transform_fn(*tf.nest.flatten(served, True))
    found = [outputs[name].numpy().tolist() for name in ("size", "c", "items", "gap")]
    assert found == [[1, 1, 0], [2, 2, 0], [1, 0, 1], [0, 1, 0]]
