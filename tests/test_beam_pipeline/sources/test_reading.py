"""Files as people really save them."""

import datetime
import gzip
import json

import pandas as pd
import pytest
import tensorflow as tf
from helpers import DATA, fails, needs_data, read_cells, write
from sample_data import png, write_records

from recordmill_core import limits

BOM = "\ufeff"


@pytest.fixture
def read(tmp_path):
    def read(content, features, name="data.csv", **options):
        write(tmp_path, {name: content})
        return read_cells(tmp_path / name, features, **options)

    return read


def column(read, cells, kind, **options):
    text = "".join(f"{cell},x\n" for cell in ["v", *cells])
    columns, rejects = read(text, {"v": kind}, **options)
    return columns["v"], [reject["reason"] for reject in rejects]


def test_codes_keep_their_zeros(read):
    assert column(read, ["007", "07", "7"], "category") == (["007", "07", "7"], [])


@pytest.mark.parametrize("name", ["data.jsonl", "data.parquet"])
def test_large_ids_stay_exact(read, name):
    ids = [9007199254740993, None, 9007199254740992]
    lines = "".join(json.dumps({"a": id, "b": id}) + "\n" for id in ids)
    content = lines if name.endswith("jsonl") else pd.DataFrame({"a": ids, "b": ids}, dtype="Int64").to_parquet()
    expected = ["9007199254740993", None, "9007199254740992"]
    assert read(content, {"a": "category"}, name, keep=["b"])[0] == {"a": expected, "b": expected}


def test_words_for_missing_are_tokens_but_not_numbers(read):
    assert column(read, ["NA", "null", "None", ""], "category") == (["NA", "null", "None", None], [])
    assert column(read, ["NA", "n/a", "NaN", "null", ""], "number") == ([None] * 5, [])


def test_quoted_line_breaks_and_stray_quotes(read):
    columns, rejects = read('text,label\n"good,pos\nbad",neg\n5" pipe,pos\n', {"text": "text", "label": "category"})
    assert (columns, rejects) == ({"text": ["good,pos\nbad", '5" pipe'], "label": ["neg", "pos"]}, [])


def test_files_are_matched_by_header(tmp_path):
    write(
        tmp_path,
        {
            "a.csv": "w,h\n1,20\n",
            "b.csv": f"{BOM}h,w\r\n40,3\r\n",
            "c.csv": "w,h\n",
            "_SUCCESS": "",
            ".DS_Store": b"\0\xff",
        },
    )
    assert read_cells(tmp_path, {"w": "number"})[0] == {"w": [1, 3]}
    write(tmp_path, {"d.csv": "width,h\n1,2\n"})
    with fails("features.w", "d.csv has no column 'w'"):
        read_cells(tmp_path, {"w": "number", "h": "number"})


CLEAN = "name,size\nann,1.5\nbo b,2\n"


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.replace(",", mark) for mark in ";\t|"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        f"{BOM}Sizes, as of May\n\n\n{CLEAN}",
        f"sep=;\n{CLEAN.replace(',', ';')}",
        "name,size\n\nann,1.5\n,,,\n  \nbo b,2\n,\n",
        ' name , size \n  ann ,\t1.5\n "bo b" , 2 \n',
        CLEAN.replace("name,size", "NAME,Size"),
        CLEAN.replace("\n", ",,\n"),
        "name,size\nann,1.5,\nbo b,2,\n",
        "Name,name,size\nx,ann,1.5\ny,bo b,2\n",
    ],
)
def test_untidy_files_read_like_the_clean_one(read, content):
    assert read(content, {"name": "category", "size": "number"}) == ({"name": ["ann", "bo b"], "size": [1.5, 2]}, [])


def test_a_decimal_mark_is_inferred_or_asked_for(read):
    assert read("v;w\n2,6;1\n", {"v": "number"})[0] == {"v": [2.6]}
    assert column(read, ['"1,234.5"'], "number") == ([1234.5], [])
    with fails("features.v", "1,234", "`decimal`"):
        column(read, ['"1,234"', '"2,345"'], "number")
    assert column(read, ['"1,234"'], "number", source={"decimal": "."}) == ([1234], [])


def test_a_sample_that_misled_stops_the_job(read):
    with fails("line 400002", "`decimal`", "sample"):
        read("v;w\n" + "1;x\n" * 400_000 + "2,5;x\n", {"v": "number"})


def test_dates_are_read_as_people_write_them(read):
    def day(*parts):
        return datetime.datetime(2024, 3, *parts, tzinfo=datetime.UTC)

    cells = ["2024-03-01", "1 Mar 2024", "13/03/2024", "2024-03-01T12:00:00+02:00", "02/03/2024"]
    assert column(read, cells, "datetime") == ([day(1), day(1), day(13), day(1, 10), day(2)], [])
    assert column(read, ["2024-03-01 09:00"], {"kind": "datetime", "timezone": "Asia/Tokyo"}) == ([day(1)], [])
    with fails("01/02/2024", "`format`"):
        column(read, ["01/02/2024"], "datetime")
    with fails("`format`", "03/14/2024"):
        column(read, ["13/03/2024"] * 100_000 + ["03/14/2024"], "datetime")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_must_be_named(read, encoding):
    content = "v,w\ncafé,1\n".encode(encoding)
    with fails("data.csv", "source.encoding"):
        read(content, {"v": "category"})
    assert read(content, {"v": "category"}, source={"encoding": encoding})[0] == {"v": ["café"]}


def test_gzip_and_damage(read, tmp_path):
    members = gzip.compress(b"v\n1\n2\n") + gzip.compress(b"3\n")
    assert read(members, {"v": "number"}, "a.csv.gz")[0] == {"v": [1, 2, 3]}
    write_records(tmp_path / "whole", [{"v": [value]} for value in (1, 2, 3)])
    records = (tmp_path / "whole").read_bytes()
    assert read(gzip.compress(records), {"v": "number"}, "a.tfrecord.gz")[0] == {"v": [1, 2, 3]}
    flipped = records[:20] + bytes([records[20] ^ 1]) + records[21:]
    damaged = {
        "b.csv.gz": members[:-10],
        "b.tfrecord.gz": gzip.compress(records)[:-10],
        "c.tfrecord": records[:-10],
        "d.tfrecord": flipped,
    }
    for name, content in damaged.items():
        with fails(name):
            read(content, {"v": "number"}, name)


def test_open_quotes_and_extra_cells(read):
    with fails("data.csv, line 3", "quote"):
        read('v,w\na,1\n"b,2\nc,3\n', {"v": "category"})
    columns, (reject,) = read('v,w\n"a\na",1\nb,2,3\nc,4\n', {"v": "category"})
    assert (columns["v"], reject["line"], reject["value"]) == (["a\na", "c"], 4, "b,2,3")


def test_absent_and_empty_features_of_an_example(read, tmp_path):
    examples = [tf.train.Example() for _ in range(4)]
    for name in ("n", "s"):
        examples[1].features.feature[name].SetInParent()
    examples[2].features.feature["n"].float_list.SetInParent()
    examples[2].features.feature["s"].bytes_list.SetInParent()
    examples[3].features.feature["n"].float_list.value.append(1)
    examples[3].features.feature["s"].bytes_list.value.append(b"a")
    with tf.io.TFRecordWriter(str(tmp_path / "a.tfrecord")) as writer:
        for example in examples:
            writer.write(example.SerializeToString())
    assert read_cells(tmp_path, {"n": "number", "s": "set"}) == ({"n": [None] * 3 + [1], "s": [[], [], [], ["a"]]}, [])
    with fails("no column 'nn'", "Did you mean 'n'?"):
        read_cells(tmp_path, {"nn": "number"})


def test_sequence_examples(tmp_path):
    steps = {"feature": [{"float_list": {"value": step}} for step in ([1, 2], [3, 4], [5, 6])]}
    context = {"feature": {"who": {"bytes_list": {"value": [b"ann"]}}}}
    with tf.io.TFRecordWriter(str(tmp_path / "a.tfrecord")) as writer:
        writer.write(
            tf.train.SequenceExample(context=context, feature_lists={"feature_list": {"at": steps}}).SerializeToString()
        )
    assert read_cells(tmp_path, {"who": "category", "at": "sequence"}) == (
        {"who": ["ann"], "at": [[1, 2, 3, 4, 5, 6]]},
        [],
    )


def test_bytes_of_the_wrong_length(read):
    content = pd.DataFrame({"v": [bytes(16), bytes(8)]}).to_parquet()
    columns, (reject,) = read(content, {"v": {"kind": "vector", "size": 2, "packed": "float32"}}, "a.parquet")
    assert (columns["v"], reject["reason"]) == ([[0, 0]], "it has 16 bytes, not the 8 of 2 float32 values")


def test_a_boolean_is_yes_no_missing_or_rejected(read):
    values, (reason,) = column(read, ["yes", "No", "0", "TRUE", "", "maybe"], "boolean")
    assert values == [True, False, False, True, None]
    assert "neither true nor false" in reason


def test_a_path_may_hold_brackets_and_a_glob_must_match(read, tmp_path):
    assert read("v\n1\n", {"v": "number"}, "my data [1].csv")[0] == {"v": [1]}
    with fails("no data file matches"):
        read_cells(tmp_path / "*.tsv", {"v": "number"})


def test_negatives_as_accountants_write_them(read):
    assert column(read, ["(2.5)", "3-", "−4", "(-1)", "-"], "number")[0] == [-2.5, -3, -4]


def test_infinity_is_rejected(read):
    assert column(read, ["inf", "1", "1e999"], "number")[0] == [1]


def test_sets_as_text_and_as_printed_lists(read):
    assert column(read, ["a|b", " c ", ""], "set")[0] == [["a", "b"], ["c"], []]
    assert column(read, ["\"['a', 'b,c']\"", "[]"], "set")[0] == [["a", "b,c"], []]


def test_nested_fields_and_a_real_column_of_that_name(read):
    line = json.dumps({"meta": {"id": 7, "tag": "x"}, "meta.tag": "y", "items": [{"n": "a"}, {"n": "b"}]})
    features = {"meta.id": "number", "meta.tag": "category", "items.n": "set"}
    columns, (reject,) = read(f"{line}\n{{broken\n", features, "a.jsonl")
    assert columns == {"meta.id": [7], "meta.tag": ["y"], "items.n": [["a", "b"]]}
    assert reject["line"] == 2


def test_values_in_paths(tmp_path):
    write(tmp_path, {"year=2024/ann_1.csv": "v\n1\n", "year=2025/bo_2.csv": "v\n2\n"})
    features = {"v": "number", "year": "number", "who": "category"}
    columns, _ = read_cells(tmp_path, features, {"path_columns": "{who}_{take}.csv"})
    assert columns == {"v": [1, 2], "year": [2024, 2025], "who": ["ann", "bo"]}


def test_explode_rejects_uneven_lists(read):
    content = '{"k": "x", "a": [1, 2], "b": [3, 4]}\n{"k": "y", "a": [1, 2], "b": [5, 6, 7]}\n'
    columns, (reject,) = read(
        content, {"k": "category", "a": "number", "b": "number"}, "a.jsonl", source={"explode": True}
    )
    assert columns == {"k": ["x", "x"], "a": [1, 2], "b": [3, 4]}
    assert reject["reason"] == "its lists differ in length"


def test_images_that_do_not_decode_are_rejected(read, tmp_path, monkeypatch):
    good = png("red")
    write(tmp_path, {"good.png": good, "cut.png": good[:-30], "text.png": "hello"})
    values, reasons = column(read, ["good.png", "cut.png", "text.png", "gone.png", ""], "image")
    assert (values, len(reasons)) == ([good, None], 3)
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 100)
    assert "more than 100 pixels" in column(read, ["good.png"], "image")[1][0]


def test_limits_on_columns_and_lists(read, monkeypatch):
    with fails("20,001 columns"):
        read(",".join(f"c{n}" for n in range(20_001)) + "\n" + "1," * 20_000 + "1\n", {"c0": "number"})
    monkeypatch.setattr(limits, "LIST_LENGTH", 2)
    assert column(read, ["a|b|c", "a|b"], "set") == ([["a", "b"]], ["the list is longer than 10,000,000, the limit"])


@needs_data
@pytest.mark.parametrize("path", sorted((DATA / "csv_spectrum" / "csvs").glob("*.csv")), ids=lambda path: path.stem)
def test_csv_spectrum(path):
    expected = json.loads((DATA / "csv_spectrum" / "json" / f"{path.stem}.json").read_text())
    columns, rejects = read_cells(path, dict.fromkeys(expected[0], "category"))
    assert (columns, rejects) == ({name: [row[name] or None for row in expected] for name in expected[0]}, [])


@needs_data
@pytest.mark.parametrize(
    ("name", "numbers", "options"),
    [
        ("wine_quality/winequality-red.csv", ["fixed acidity", "density"], {"sep": ";"}),
        ("penguins/penguins_raw.csv", ["Culmen Length (mm)", "Delta 15 N (o/oo)"], {}),
        ("untidy/GLB.Ts+dSST.csv", ["Year", "Dec", "D-N"], {"skiprows": 1, "na_values": "***"}),
        ("untidy/oecd_bli.csv", ["Value"], {}),
        ("taxi/taxi.csv", ["fare", "pickup_latitude", "trip_start_timestamp"], {}),
    ],
)
def test_public_tables_read_as_pandas_reads_them(name, numbers, options):
    columns, rejects = read_cells(DATA / name, dict.fromkeys(numbers, "number"), {"missing": ["***"]})
    expected = pd.read_csv(DATA / name, **options)[numbers]
    pd.testing.assert_frame_equal(pd.DataFrame(columns, dtype=float), expected.astype(float))
    assert not rejects


@needs_data
def test_taxi_in_three_formats():
    features = {"fare": "number", "company": "category"}
    csv, parquet, records = (
        pd.DataFrame(read_cells(DATA / "taxi" / name, features)[0]) for name in ("taxi.csv", "taxi.parquet", "*.gz")
    )
    assert (len(csv), len(parquet), len(records)) == (15_002, 10_000, 15_000)
    assert parquet.fare.sum() == pytest.approx(pd.read_parquet(DATA / "taxi" / "taxi.parquet").fare.sum())
    raw = tf.data.TFRecordDataset(sorted(map(str, (DATA / "taxi").glob("*.gz"))), "GZIP").as_numpy_iterator()
    companies = [tf.train.Example.FromString(record).features.feature["company"].bytes_list.value for record in raw]
    assert records.company.fillna("").tolist() == [b"".join(pieces).decode() for pieces in companies]


@needs_data
@pytest.mark.parametrize(
    ("name", "features", "expected"),
    [
        ("parquet/alltypes_plain.parquet", {"bool_col": "boolean", "date_string_col": "category"}, [True, "03/01/09"]),
        ("parquet/datapage_v2.snappy.parquet", {"a": "category", "e": "sequence"}, ["abc", [1, 2, 3]]),
        ("parquet/int32_decimal.parquet", {"value": "number"}, [1]),
        ("parquet/list_columns.parquet", {"utf8_list": "set"}, [["abc", "efg", "hij"]]),
        ("parquet/null_list.parquet", {"emptylist": "set"}, [[]]),
        ("parquet/nullable.impala.parquet", {"id": "number", "nested_struct.A": "number"}, [1, 1]),
    ],
)
def test_public_parquet_files(name, features, expected):
    columns, rejects = read_cells(DATA / name, features)
    assert ([values[0] for values in columns.values()], rejects) == (expected, [])


@needs_data
def test_public_sequence_examples():
    features = {"int_feature": "number", "float_feature": "vector", "feature_lists.int_feature": "sequence"}
    columns, _ = read_cells(DATA / "tfrecords" / "sequence_example.gz", features, {"format": "tfrecord"})
    assert [values[0] for values in columns.values()] == [0, [1, 2, 3, 4], [1, 2, 3, 4]]
