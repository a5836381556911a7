"""Money, percentages and dates as other programs write them."""

import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import fails, inferred, read_cells, read_with, values_of

from beam_pipeline.sources.objects import from_objects


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (
            ["$1,250.00", "-$80.50", "$-3", "($4.25)", " $ (5.00) ", " $-   ", "7", "NA"],
            [1250, -80.5, -3, -4.25, -5, 0, 7, None],
        ),
        (["1.250,00 €", "-80,5\u00a0€", "€ 3", "1 250,5 €"], [1250, -80.5, 3, 1250.5]),
        (["$1,250", "$80"], [1250, 80]),
        (["CHF 1'250.50", "CHF 3.-"], [1250.5, 3]),
        (["₹1,23,456", "₹99"], [123456, 99]),
        (["R$ 1.250,50", "R$ 2"], [1250.5, 2]),
        (["45%", "5.5 %", "-120%", "0"], [0.45, 0.055, -1.2, 0]),
        (["12,5%", "3%"], [0.125, 0.03]),
    ],
)
def test_money_and_percentages_are_numbers(cells, expected):
    assert values_of("number", cells) == expected


def test_amounts_in_doubt_are_refused():
    with fails("'$', '€'", "`unit`"):
        inferred("number", ["$1", "€2"])
    with fails("`decimal`"):
        inferred("number", ["1.250 €", "80 €"])
    assert values_of("number", ["$1", "€2"], unit="$") == [1, "it is in €, not $; see `unit`"]
    assert values_of("number", ["ABC12", "1$2", "3"]) == ["it is not a number", "it is not a number", 3]
    assert read_with(inferred("number", [1.5]), ["$2", "45%"]) == [2, "it is in %; see `unit`"]
    assert "lacks the %" in read_with(inferred("number", ["45%"]), ["45"])[0]
    assert inferred("number", ["$1"]).reader.read(pa.array(["€2"])).faults[0].contradicts_sample


def shown(values):
    return [value.strftime("%Y-%m-%d %H:%M") if isinstance(value, datetime.datetime) else value for value in values]


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("2024-03-01 09:30:00 UTC", {"timezone": "Asia/Tokyo"}),
        ("2024-03-01 09:30:00.25 UTC", {}),
        ("2024-03-01 10:30:00+01", {}),
        ("Fri, 01 Mar 2024 09:30:00 GMT", {"timezone": "Asia/Tokyo"}),
        ("20240301093000", {}),
        (20240301093000, {}),
        ("202403010930", {}),
        ("20240301093000123", {}),
        ("20240301T093000", {}),
        *((f"03{mark}01{mark}{year} 09:30", {"format": "month-first"}) for mark in "/-. " for year in (2024, 24)),
        *((f"01{mark}03{mark}{year} 09:30", {"format": "day-first"}) for mark in "/-. " for year in (2024, 24)),
        ("01.03.2024 09:30", {}),
    ],
)
def test_one_instant_in_many_spellings(cell, options):
    assert shown(values_of("datetime", [cell], **options)) == ["2024-03-01 09:30"]


def test_a_compact_time_is_no_count_since_1970():
    with fails("`format`"):
        inferred("datetime", ["2.02403E+13"])
    assert shown(read_with(inferred("datetime", ["1709285400000"]), ["20240301093000"])) == ["2024-03-01 09:30"]
    assert shown(values_of("datetime", ["2024030109", "2024030210"])) == ["2024-03-01 09:00", "2024-03-02 10:00"]


@pytest.mark.parametrize("format", [None, "%d/%m/%y"])
def test_two_digit_years_need_a_century(format):
    cells = ["14/03/52", "25/12/85", "19/07/29", "29/02/00", "30/02/24"]
    *old, recent, leap, impossible = shown(values_of("datetime", cells, format=format))
    assert all("`first_year`" in reason for reason in old) and "not a date" in impossible
    assert (recent, leap) == ("2029-07-19 00:00", "2000-02-29 00:00")
    assert [day.year for day in values_of("datetime", cells[:4], format=format, first_year=1930)] == [
        1952,
        1985,
        2029,
        2000,
    ]
    assert "not a date" in values_of("datetime", cells, format=format, first_year=1900)[3]


def test_dates_that_may_have_the_year_first_ask_for_the_format():
    with fails("year first", "`format`"):
        inferred("datetime", ["24/03/01", "24/03/02", "24/03/25"])


def test_sparks_far_dates_keep_their_years(tmp_path):
    times = pa.array([datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1)], pa.timestamp("us"))
    pq.write_table(
        pa.table({"x": times}), tmp_path / "in.parquet", use_deprecated_int96_timestamps=True, store_schema=False
    )
    assert [time.year for time in read_cells(tmp_path / "in.parquet", {"x": "datetime"})[0]["x"]] == [9999, 1]


def test_times_with_and_without_a_zone_in_one_frame():
    cells = [pd.Timestamp("2024-07-01 12:00"), pd.Timestamp("2024-07-01 12:00+09:00"), datetime.date(2024, 7, 1)]
    column = inferred("datetime", [None], timezone="America/New_York").reader.read(from_objects(cells))
    assert shown(column.values.to_pylist()) == ["2024-07-01 16:00", "2024-07-01 03:00", "2024-07-01 04:00"]
