"""Files as Spark, R, spreadsheets and download pages give them."""

import bz2
import datetime
import json

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pytest
from exported import CSV, FILES, FRAME, zipped
from helpers import fails, read_cells, write
from hypothesis import given
from hypothesis import strategies as st

from beam_pipeline.sources.base import ROW_HASH, File, Part
from beam_pipeline.sources.columns import ColumnSelection
from beam_pipeline.sources.json_values import as_lines
from beam_pipeline.sources.listing import list_files
from beam_pipeline.sources.options import SourceOptions
from beam_pipeline.sources.reader import Reader, ReadLog
from recordmill_core import limits

FEATURES = {"x": "number", "y": "category"}
EXPECTED = {"x": [0.5, 18, None], "y": list(FRAME.y)}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hashes_of(path, in_parts=False):
    options = SourceOptions(path=[path])
    reader, (file,) = Reader(options, ColumnSelection(("x", "y")), 8), list_files(options).files
    source = reader.source(file)
    parts = source.parts(list(map(source.survey, source.ranges(file)))) if in_parts else [Part(file)]
    blocks = list(reader.blocks(parts, log := ReadLog()))
    log.check_whole()
    return [hash for block in blocks for hash in block[ROW_HASH].to_pylist()]


@pytest.mark.parametrize("name", FILES)
def test_each_form_gives_the_rows_and_the_splits_of_a_plain_file(name):
    write(".", {name: FILES[name], "plain.csv": CSV})
    assert read_cells(name, FEATURES) == (EXPECTED, [])
    assert hashes_of(name) == hashes_of(name, in_parts=True) == hashes_of("plain.csv")


@pytest.mark.parametrize("name", [name for name in FILES if not isinstance(FILES[name], str) or "json" in name])
def test_a_file_that_is_cut_short_is_named(name):
    write(".", {name: FILES[name][:-10]})
    with fails(name):
        read_cells(name, FEATURES)


def test_an_escape_is_found_wherever_it_first_comes():
    write(".", {"late.csv": "x,y\n" + "1,plain\n" * 20_000 + '2,"a \\"b\\" c"\n', "inches.csv": 'x,y\n1,"5\\""\n2,b\n'})
    assert read_cells("late.csv", FEATURES)[0]["y"][-1] == 'a "b" c'
    assert read_cells("inches.csv", FEATURES)[0]["y"] == ['5"', "b"]
    with fails("source.escape"):
        read_cells("inches.csv", FEATURES, {"escape": "none"})


def test_a_backslash_before_a_closing_quote_is_text():
    write(".", {"in.csv": 'y,x\n"C:\\dir\\",1\n"a\\\\b",2\n'})
    assert read_cells("in.csv", FEATURES)[0]["y"] == ["C:\\dir\\", "a\\\\b"]


def test_quotes_that_pair_up_across_the_rows_of_a_tsv_ask_for_quote():
    write(".", {"in.tsv": 'y\tx\n"It opens\t1\nplain\t2\nand closes"\t3\n', "meant.tsv": 'y\tx\n"two\nlines"\t1\n'})
    with fails("in.tsv, line 2", "source.quote"):
        read_cells("in.tsv", FEATURES)
    assert read_cells("in.tsv", FEATURES, {"quote": "none"})[0]["x"] == [1, 2, 3]
    assert read_cells("in.tsv", FEATURES, {"quote": '"'})[0]["x"] == [3]
    assert read_cells("meant.tsv", FEATURES)[0]["y"] == ["two\nlines"]


def test_a_cell_too_many_in_every_row_is_not_taken_for_row_names():
    write(".", {"in.csv": "y,x\n1,2,5\n2,3,5\n"})
    columns, rejects = read_cells("in.csv", FEATURES)
    assert not columns["x"] and "row names" in rejects[0]["reason"]


JSON_VALUES = st.recursive(
    st.text('ab"\\[]{},\n') | st.integers(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('a"]'), inner),
    max_leaves=6,
)


@given(st.lists(JSON_VALUES, max_size=5), st.integers(1, 40), st.sampled_from([None, 1]))
def test_an_array_gives_its_items_however_it_is_chunked(items, chunk_bytes, indent):
    stream = pa.BufferReader(json.dumps(items, indent=indent).encode()[1:])
    lines = b"".join(as_lines(stream, True, chunk_bytes, File("in.json", 0, "jsonl"))).splitlines()
    assert [json.loads(line) for line in lines if line.strip()] == items


def test_what_is_wrong_in_an_array_is_said():
    write(".", {"odd.json": '[{"x": 1, "y": "a"}, 7]', "lists.json": "[1, 2]\n[3, 4]\n"})
    assert [(reject["row"], reject["value"]) for reject in read_cells("odd.json", FEATURES)[1]] == [(2, "7")]
    with fails("goes on after its JSON array"):
        read_cells("lists.json", FEATURES)


def test_a_workbooks_cells_keep_their_types_and_its_sheet_is_the_one_with_the_columns():
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    rows = [
        ["Sales"],
        [],
        ["x", "y", "at"],
        [1.234, "007", datetime.datetime(2024, 3, 1)],
        [],
        ["2,5", 7, "2024-03-02"],
    ]
    for row in [*rows, ["#DIV/0!", True, datetime.datetime(2024, 3, 1, 9, 30)], ["oops", "b", None]]:
        book["Sales"].append(row) if "Sales" in book else book.create_sheet("Sales").append(row)
    book.save("in.xlsx")
    columns, (reject,) = read_cells("in.xlsx", FEATURES | {"at": "datetime"}, {"decimal": ","})
    assert (columns["x"], columns["y"], reject["line"]) == ([1.234, 2.5, None], ["007", "7", "true"], 8)
    assert [f"{time:%d %H:%M}" for time in columns["at"]] == ["01 00:00", "02 00:00", "01 09:30"]
    book.copy_worksheet(book["Sales"])
    book.save("two.xlsx")
    with fails("'Sales', 'Sales Copy'", "source.sheet"):
        read_cells("two.xlsx", FEATURES)
    with fails("Did you mean 'Sales'?"):
        read_cells("two.xlsx", FEATURES, {"sheet": "sale"})
    assert len(read_cells("two.xlsx", {"y": "category"}, {"sheet": "Sales"})[0]["y"]) == 4


def test_a_zip_is_a_folder():
    write(".", {"all/in.zip": zipped({"train.csv": CSV, "test.csv": "x\n1\n"})})
    assert read_cells("all/in.zip/train.csv", FEATURES)[0] == read_cells("all/in.zip/tr*", FEATURES)[0] == EXPECTED
    with fails("in.zip/test.csv has no column 'y'"):
        read_cells("all/in.zip", FEATURES)
    with fails("Did you mean 'train.csv'?"):
        read_cells("all/in.zip/trian.csv", FEATURES)
    write(".", {"all/train.csv": CSV})
    assert read_cells("all", {"x": "number"})[0]["x"] == [1, *EXPECTED["x"]]


@pytest.mark.parametrize("name", ["in.csv.bz2", "in.zip"])
def test_unpacking_has_a_limit(name, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1000)
    monkeypatch.setattr(limits, "UNPACKED_RATIO", 100)
    text = b"x,y\n" + b"1,a\n" * 100_000
    write(".", {name: zipped({"in.csv": text}) if name == "in.zip" else bz2.compress(text)})
    with fails(name, "100 times its size"):
        read_cells(name, FEATURES)


def test_the_files_that_describe_a_data_set_are_not_its_rows():
    others = ["dataset_info.json", "state.json", "features.json", "y.labels.txt", "cache-0a1b.arrow", "~$open.xlsx"]
    write("set/train", dict.fromkeys(others, '{\n "name": "set"\n}') | {"data-00000-of-00001.arrow": FILES["in.arrow"]})
    write("set", {"dataset_dict.json": "{}"})
    assert read_cells("set", FEATURES) == (EXPECTED, [])


def test_a_lone_column_of_sets_is_not_cut_at_their_bars():
    write(".", {"in.csv": "tags\na|b\nc|d\ne|f\n"})
    assert read_cells("in.csv", {"tags": "set"}) == ({"tags": [["a", "b"], ["c", "d"], ["e", "f"]]}, [])


@pytest.mark.parametrize("name", ["in.csv", "in.xlsx"])
def test_a_last_row_of_totals_is_rejected_unless_total_is_a_value(name):
    def read(names):
        rows = pd.DataFrame({"y": names, "x": [1.5, 2, 3.5]})
        (rows.to_csv if name == "in.csv" else rows.to_excel)(name, index=False)
        columns, rejects = read_cells(name, FEATURES)
        return columns["x"], [(reject["line"], "totals" in reject["reason"]) for reject in rejects]

    assert read(["a", "b", "Total"]) == ([1.5, 2], [(4, True)])
    assert read(["Total", "b", "Total"]) == ([1.5, 2, 3.5], [])
