"""pandas and polars frames, on the way in and on the way out."""

import uuid
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import slicehouse
from support.checks import fails, rows, scalar

NOON = datetime(2024, 2, 29, 12)
ONE = uuid.UUID(int=1)


def case(name, column, *expected):
    return pytest.param(column, list(expected), id=name)


PANDAS_COLUMNS = [
    case("float_nan", pd.Series([1.5, np.nan]), 1.5, None),
    case("float32_strided", pd.Series(np.array([1, 9, np.nan], "float32"))[::2], 1.0, None),
    case("big_endian", pd.Series(np.array([1.5], ">f8")), 1.5),
    case("nullable", pd.Series([2**53 + 1, None], dtype="Int64"), 2**53 + 1, None),
    case("boolean", pd.Series([True, None], dtype="boolean"), True, None),
    case("uint8", pd.Series([255], dtype="uint8"), 255),
    case("uint32", pd.Series([2**32 - 1], dtype="uint32"), 2**32 - 1),
    case("uint64", pd.Series([2**64 - 1], dtype="uint64"), Decimal(2**64 - 1)),
    case(
        "categorical", pd.Series(["b", None, "a"], dtype=pd.CategoricalDtype(["z", "b", "a"])), "b", None, "a"
    ),
    case("categorical_numbers", pd.Series([5, 7, 5], dtype="category"), 5, 7, 5),
    case("categorical_of_nothing", pd.Series([None], dtype="category"), None),
    case("bins", pd.cut(pd.Series([1, 9]), [0, 5]), "(0, 5]", None),
    case("seconds", pd.Series([NOON, None], dtype="datetime64[s]"), NOON, None),
    case(
        "nanoseconds",
        pd.to_datetime(pd.Series(["1969-12-31 23:59:59.999999999"])),
        datetime(1969, 12, 31, 23, 59, 59, 999999),
    ),
    case(
        "zone", pd.Series([NOON, None]).dt.tz_localize("Europe/Oslo"), NOON.replace(hour=11, tzinfo=UTC), None
    ),
    case("period", pd.Series([pd.Period("2024-02"), None]), "2024-02", None),
    case("sparse", pd.Series([1.0, np.nan], dtype="Sparse[float]"), 1.0, None),
    case(
        "arrow_backed",
        pd.Series([Decimal("1.50")], dtype=pd.ArrowDtype(pa.decimal128(5, 2))),
        Decimal("1.50"),
    ),
    case("object_text", pd.Series(["a", None, np.nan, pd.NA], dtype=object), "a", None, None, None),
    case("object_dates", pd.Series([NOON.date(), None]), NOON.date(), None),
    case("object_decimals", pd.Series([Decimal("1.5"), Decimal("10.25")]), Decimal("1.50"), Decimal("10.25")),
    case("object_huge", pd.Series([10**30, None], dtype=object), Decimal(10**30), None),
    case("object_nothing", pd.Series([None, None]), None, None),
    case("object_mixed", pd.Series([1, "two", None]), "1", "two", None),
    case("object_dates_and_times", pd.Series([NOON.date(), NOON]), "2024-02-29", "2024-02-29 12:00:00"),
    case("object_uuid", pd.Series([ONE, None]), str(ONE), None),
    case("object_lists", pd.Series([[1, 2], None]), "[1,2]", None),
    case("object_dicts", pd.Series([{"a": 1}, None]), '{"a":1}', None),
    case("empty", pd.Series([], dtype="float64")),
]
POLARS_COLUMNS = [
    case("enum", pl.Series(["b", None], dtype=pl.Enum(["a", "b"])), "b", None),
    case("uint64", pl.Series([2**64 - 1], dtype=pl.UInt64), Decimal(2**64 - 1)),
    case("int128", pl.Series([10**30], dtype=pl.Int128), Decimal(10**30)),
    case("nanoseconds", pl.Series([1999], dtype=pl.Datetime("ns")), datetime(1970, 1, 1, 0, 0, 0, 1)),
    case("zone", pl.Series([NOON]).dt.replace_time_zone("Europe/Oslo"), NOON.replace(hour=11, tzinfo=UTC)),
    case("object", pl.Series([ONE, None], dtype=pl.Object), str(ONE), None),
    case("list", pl.Series([["a"], None]), '["a"]', None),
    case("null", pl.Series([None]), None),
    case("chunks", pl.concat([pl.Series([1]), pl.Series([2])], rechunk=False), 1, 2),
]


@pytest.mark.parametrize(("column", "expected"), PANDAS_COLUMNS + POLARS_COLUMNS)
def test_a_column_keeps_its_values(con, column, expected):
    con.register("frame", column.rename("Value"))
    got = [value for (value,) in con.sql("select value from frame")]
    assert (got, list(map(type, got))) == (expected, list(map(type, expected)))


def test_a_column_with_no_sql_type_is_named(con):
    with fails('"wave"', kind=slicehouse.DataError):
        con.register("frame", pd.DataFrame({"wave": [1j]}))


def test_labels_become_names_and_a_named_index_a_column(con):
    calls = pd.DataFrame({"Team": ["a", "a"], "secs": [1, 2], 7: [0, 0]})
    con.register("plain", calls)
    con.register("summary", calls.groupby("Team").agg({"secs": ["min", "max"]}))
    assert con.sql("select * from plain").columns == ["team", "secs", "7"]
    assert rows(con, "select team, secs_min, secs_max from summary") == [("a", 1, 2)]


def test_names_that_differ_only_in_case_need_the_setting(con):
    frame = pd.DataFrame({"a": [1], "A": [2]})
    with fails("more than one column", kind=slicehouse.ProgrammingError):
        con.register("frame", frame)
    con.sql("set enable_case_sensitive_identifier to on")
    con.register("frame", frame)
    assert scalar(con, 'select "A" from frame') == 2


def test_later_edits_of_a_frame_do_not_reach_the_table(con):
    frame = pd.DataFrame({"n": [1.0, 2.0]})
    con.register("frame", frame)
    frame.loc[0, "n"] = np.nan
    assert scalar(con, "select sum(n) from frame") == 3


def test_numbers_are_registered_without_a_copy(con):
    values = np.zeros(3)
    con.register("frame", pd.DataFrame({"n": values}, copy=False))
    con.sql("set enable_result_cache_for_session to off")
    values[0] = 5
    assert scalar(con, "select sum(n) from frame") == 5


@pytest.mark.parametrize("make", [dict, pl.LazyFrame])
def test_a_dict_or_a_lazy_frame_can_be_registered(con, make):
    con.register("frame", make({"n": [1, 2]}))
    assert scalar(con, "select sum(n) from frame") == 3


def test_a_failing_lazy_frame_is_reported(con):
    with fails("polars", "missing", kind=slicehouse.DataError):
        con.register("frame", pl.LazyFrame({"n": [1]}).select("missing"))


def test_pandas_gets_exact_and_writable_columns(con):
    frame = con.sql(
        """select 9007199254740993 as big, 1 as whole, true as flag, 1.25 as money, current_date as day,
                  'a' as text, '2024-02-29 12:00+01'::timestamptz as at
           union all select null, 2, null, null, null, null, null order by whole"""
    ).to_pandas()
    dtypes = ["Int64", "int32", "boolean", "object", "datetime64[ms]", "str", "datetime64[us, UTC]"]
    assert list(map(str, frame.dtypes)) == dtypes
    assert (frame["big"][0], frame["money"][0]) == (2**53 + 1, Decimal("1.25"))
    frame.loc[0, ["big", "whole"]] = 7
    assert (frame["big"][0], frame["whole"][0]) == (7, 7)


def test_pandas_gets_a_result_of_only_nullable_columns(con):
    frame = con.sql("select 1 as n union all select null order by 1").to_pandas()
    pd.testing.assert_frame_equal(frame, pd.DataFrame({"n": pd.array([1, None], "Int32")}))


def test_decimals_become_floats_on_request(con):
    result = con.sql("select 19.99 as price, 0.07 as rate")
    for frame in (result.to_pandas(coerce_float=True), result.df()):
        assert frame.to_dict("list") == {"price": [19.99], "rate": [0.07]}


def test_intervals_become_durations(con):
    result = con.sql(
        """select span from (select 1 as n, interval '1 month 2 days 3 microseconds' as span
                             union all select 2, null union all select 3, interval '-1 hour') order by n"""
    )
    expected = [timedelta(days=32, microseconds=3), None, timedelta(hours=-1)]
    assert result.to_polars()["span"].to_list() == expected
    assert result.to_pandas()["span"].tolist() == [expected[0], pd.NaT, expected[2]]


def test_a_large_result_reaches_polars_whole_and_in_order(con):
    result = con.sql("select n, n::varchar as text from generate_series(1, 600001) as s(n) order by n")
    assert result.to_polars().equals(pl.DataFrame(result.to_arrow()))


def test_repeated_names_are_numbered(con):
    result = con.sql("select 1 as a, 2 as a, 3 as a_1")
    assert list(result.to_pandas()) == result.pl().columns == ["a", "a_2", "a_1"]


def test_an_empty_result_keeps_its_types(con):
    result = con.sql("select 1 as n, current_date as day where false")
    assert result.to_polars().schema == {"n": pl.Int32, "day": pl.Date}
    assert list(map(str, result.to_pandas().dtypes)) == ["int32", "datetime64[ms]"]


def test_a_statement_without_rows_gives_empty_frames(con):
    result = con.sql("create table t as select %s as day", [date(2024, 1, 1)])
    assert (result.to_pandas().shape, result.to_polars().shape, result.fetchall()) == ((0, 0), (0, 0), [])
