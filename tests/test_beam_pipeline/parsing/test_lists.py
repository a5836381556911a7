"""Lists as other programs print them."""

import io
import json

import numpy as np
import pytest
import tensorflow as tf
from exported import SETS, VECTORS
from helpers import fails, inferred, read_with, values_of
from hypothesis import given
from hypothesis import strategies as st

from beam_pipeline.parsing import spelling


@pytest.mark.parametrize("cells", SETS.values(), ids=SETS)
def test_no_bracket_or_quote_is_part_of_a_token(cells):
    assert values_of("set", [*cells, None]) == [["wifi", "hot tub"], ["wifi"], [], []]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["{NA,O'Brien}", "{NA}", '{"NULL","a\\"b,}"}'], [["NA", "O'Brien"], ["NA"], ["NULL", 'a"b,}']]),
        (["[None, Pool (big)]", "[None]", "[1 2]"], [["None", "Pool (big)"], ["None"], ["1 2"]]),
        (["[1. 2.5]", "[10 20]", "[np.True_, 1.50]"], [["1", "2.5"], ["10", "20"], ["true", "1.5"]]),
        (["c(1L, 5L)", "3:5", "a, b", "NA"], [["1", "5"], ["3", "4", "5"], ["a, b"], []]),
        (["a|b", "(no genres listed)", "[x]|[y]", "c"], [["a", "b"], ["(no genres listed)"], ["[x]", "[y]"], ["c"]]),
        (["(1995)", "[deleted]", "a", "b", "c"], [["(1995)"], ["[deleted]"], ["a"], ["b"], ["c"]]),
        (["rust", "scab", "rust  scab"], [["rust"], ["scab"], ["rust", "scab"]]),
        (["hot tub", "wifi", "hot plate"], [["hot tub"], ["wifi"], ["hot plate"]]),
    ],
)
def test_the_column_decides_what_a_cell_means(cells, expected):
    assert values_of("set", cells) == expected


@given(st.lists(st.lists(st.text(st.characters(codec="utf-8"), max_size=6), max_size=4), min_size=1, max_size=4))
def test_any_tokens_come_back_from_any_printer(rows):
    def postgres(row):
        return "{" + ",".join('"' + token.replace("\\", "\\\\").replace('"', '\\"') + '"' for token in row) + "}"

    expected = [list(filter(None, spelling.spell_all(row))) for row in rows]
    for printer in (json.dumps, repr, lambda row: repr(tuple(row)), postgres):
        assert values_of("set", list(map(printer, rows))) == expected


@pytest.mark.parametrize(
    "cell", ["[{'id': 1, 'name': 'Drama'}]", '{"a": 1}', "[{1, Drama}]", "['a', 'b", "['a' ... 'z']", "[1 2 ... 9]"]
)
def test_dicts_and_lists_cut_short_are_rejected(cell):
    assert "not a whole list" in values_of("set", [cell, "['a']", "['b']"])[0]


def test_a_model_reads_any_form_that_leaves_no_doubt():
    assert read_with(inferred("set", [["a"]]), ["{a,b}", "[a, b]", "('a', 'b')", "a|b"]) == [["a", "b"]] * 4
    assert read_with(inferred("set", ["a,b"]), ["{a,b}", "['a', 'b']"]) == [["a", "b"]] * 2
    assert "set `form`" in read_with(inferred("set", ["a,b"]), ["(a,b)"])[0]
    assert values_of("set", ["{a,b}"], form="delimited") == [["{a", "b}"]]


def test_spaces_in_doubt_ask_for_the_separator():
    with fails("`separator`"):
        inferred("set", ["clear primary", "haze primary", "clear water", "haze water"])


def test_vectors_in_every_form():
    assert values_of("vector", [*VECTORS, "numeric(0)", None]) == [[1.5, 2, -3]] * len(VECTORS) + [None, None]


@pytest.mark.parametrize(
    ("cell", "word"),
    [
        ("(4,[0,3],[1.5,2.0])", "sparse"),
        ("{1:1.5}/4", "sparse"),
        ("[1, 2, 3", "cut short"),
        ("[1 ... 9]", "number"),
        ("1,5;2,5", "decimal"),
        ("[1,,3]", "missing"),
    ],
)
def test_numbers_that_would_be_misread_are_rejected(cell, word):
    assert word in values_of("sequence", [cell])[0]


def test_nested_lists_give_a_sequence_its_steps():
    steps = [[1.0, 2.0], [3.0, 4.0]]
    cells = [str(steps), str(np.array(steps)), repr(list(np.array(steps))), str([list(row) for row in np.array(steps)])]
    cells += ["{{1,2},{3,4}}", "list(c(1, 2), c(3, 4))", "((1, 2), (3, 4))", "array([1, 2, 3, 4])", "[[1], [2, 3, 4]]"]
    kind = inferred("sequence", cells)
    *good, uneven = read_with(kind, cells)
    assert (kind.size, good) == (2, [[1, 2, 3, 4]] * 8)
    assert "one of its steps" in uneven


@pytest.mark.parametrize("size", [1, 128, 5000])
def test_a_serialized_tensor_loses_its_header(size):
    values = np.arange(size, dtype=np.float32)
    np.save(npy := io.BytesIO(), values)
    cells = [tf.io.serialize_tensor(values).numpy(), None, values.tobytes()]
    cells += [tf.io.serialize_tensor(values.astype(np.int32)).numpy(), npy.getvalue()]
    *good, other_dtype, saved = values_of("vector", cells, packed="float32")
    assert good == [values.tolist(), None, values.tolist()]
    assert "tensor of int32" in other_dtype and ".npy" in saved
