import json
import subprocess
import sys

import pytest
from helpers import cli, fails, invoke, write

from beam_pipeline.spec.spec import Spec


@pytest.fixture
def load(tmp_path):
    def load(text, **others):
        write(tmp_path, {"spec.yaml": text, **others})
        return Spec.load(tmp_path / "spec.yaml")

    return load


def test_names_stay_as_typed(load):
    spec = load("features: {no: number, 2020: number}\nlabels: {y: {kind: category, vocabulary: [yes, no, 007]}}")
    assert (list(spec.features), spec.labels["y"].vocabulary) == (["no", "2020"], ["yes", "no", "007"])


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("features:\n  a: number\n  a: text", ["line 3", "'a' is given twice"]),
        ("featurs: {a: number}", ["unknown key 'featurs'", "Did you mean 'features'?"]),
        ("features: {a: nuber}", ["features.a", "Did you mean 'number'?"]),
        ("features: {a: {kind: text, lenght: 3}}", ["features.a", "Did you mean 'length'?"]),
        ("features: {a: {kind: text, length: -1}}", ["features.a.length", "greater than 0"]),
        ("features: {a: number}\nsplit: {train: 0.5, test: 0.1}", ["add up to 0.6"]),
        ("features: {a: number}\nlabels: {b: text}", ["labels.b", "'text' is not a kind"]),
        ("features: {a: {kind: category, column: y}}\nlabels: {y: category}", ["gives the model the answer"]),
        ("features: {a: {kind: cross, of: [b, y]}}\nlabels: {y: category}", ["gives the model the answer"]),
        ("features: {a: number}\ntrain: {augment: {b: word_dropout}}", ["no feature 'b'"]),
        ("features: [a", ["not valid YAML"]),
        ("a: " + "[" * 100_000, ["nest"]),
        ("a: " + "[" * 30 + "]" * 30, ["nested more than 20"]),
        ("a: &a [*a]", ["nested more than 20"]),
        (BOMB, ["more than 500,000 values"]),
        ("#" * (5 << 20), ["larger than 4 MiB"]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_faults_say_where_and_what(load, text, words):
    with fails("spec.yaml", *words):
        load(text)


def test_a_repeated_class_is_an_error(load):
    with fails("'owl' is listed twice"):
        load("features: {a: number}\nlabels: {y: {kind: category, vocabulary: l.txt}}", **{"l.txt": "owl\nant\nowl\n"})


def test_a_lookup_file_is_read_into_the_spec(load):
    text = "features: {a: {kind: number, lookup: {file: t.csv, key: k, value: v}}}"
    spec = load(text, **{"t.csv": "k;v\n007;1\nb;2\n"})
    assert Spec.load(spec.as_dict()).features["a"].lookup.values == {"007": "1", "b": "2"}


def test_the_json_schema_describes_the_kinds():
    schema = json.loads(invoke("schema"))
    assert "hash_buckets" in schema["$defs"]["Category"]["properties"]
    assert {"source", "split", "features", "labels", "train"} <= schema["properties"].keys()


def test_a_fault_is_a_few_lines_and_leaves_nothing(tmp_path):
    write(tmp_path, {"spec.yaml": "source: orders.csv\nfeatures: {price: number}", "orders.csv": "unit_price,n\n1,2\n"})
    result = cli("prepare", tmp_path / "spec.yaml", "--out", tmp_path / "out")
    expected = (
        f"error: spec.yaml, features.price: {tmp_path}/orders.csv has no column 'price'. Did you mean 'unit_price'?\n"
    )
    assert (result.returncode, result.stderr) == (1, expected)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "arguments", ["--help", "prepare bad.yaml --out o", "init a.csv --label y --out -", "train . --out m"]
)
def test_quick_answers_import_neither_tensorflow_nor_beam(tmp_path, arguments):
    write(tmp_path, {"bad.yaml": "features: {a: nuber}", "a.csv": "x,y\n1,a\n2,b\n3,a\n"})
    line = [sys.executable, "-X", "importtime", "-m", "recordmill", *arguments.split()]
    imported = subprocess.run(line, capture_output=True, text=True, cwd=tmp_path).stderr
    assert "click" in imported
    assert not any(word in imported for word in ("tensorflow", "apache_beam", "Traceback"))
