"""MIN, MAX and COUNT of a whole Parquet table, which its footers answer where they are exact."""

import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pytest

from support.checks import fails, rows
from support.tables import Table, create_parquet, declare_parquet, parquet_bytes, set_pushdown

DAY, NOON = dt.date(1969, 12, 1), dt.datetime(1969, 12, 31, 12)
# The first row group holds only NULLs, and the bounds are in different files.
STEPS = [None] * 10 + [3, -40, None, 7] * 5 + [0, 55, -2, None, 1] * 6
EXACT = {
    "smallint": int,
    "int": lambda n: n * 1_000_003,
    "bigint": lambda n: n * 2**56,
    "decimal(9,2)": lambda n: Decimal(n) / 4,
    "decimal(30,4)": lambda n: Decimal(n) * 10**20 / 16,
    "date": lambda n: DAY + dt.timedelta(days=n),
    "timestamp": lambda n: NOON + dt.timedelta(hours=n, microseconds=n),
}
INEXACT = {
    "varchar(9000)": lambda n: chr(ord("m") + n // 6) * 8000,
    "double precision": lambda n: n / 8,
}
QUERY = "select min(x), max(x), count(x), count(*) from {}"


def answer(con, sql):
    """The only row, and whether a file was scanned for it."""
    (row,) = rows(con, sql)
    return row, "S3 Seq Scan" in str(con.explain(sql))


def declare_files(con, folder, sql_type, *files):
    for index, data in enumerate(files):
        folder.write(f"t/{index}.parquet", data)
    return declare_parquet(con, "t", f"n int, x {sql_type}", folder.url("t/"))


def file_of(values, kind=None, **options):
    return parquet_bytes(pa.table({"n": range(len(values)), "x": pa.array(values, kind)}), **options)


@pytest.mark.parametrize("sql_type", [*EXACT, *INEXACT])
def test_only_exact_statistics_replace_the_scan(con, folder, sql_type):
    values = [None if n is None else (EXACT | INEXACT)[sql_type](n) for n in STEPS]
    name = create_parquet(con, folder, Table.of("t", x=(sql_type, values)), files=2, row_group_size=10)
    known = [value for value in values if value is not None]
    want = (min(known), max(known), len(known), len(values))
    assert answer(con, QUERY.format(name)) == (want, sql_type in INEXACT)
    for mode in ("redshift", "none"):
        set_pushdown(con, mode)
        assert answer(con, QUERY.format(name)) == (want, True)


@pytest.mark.parametrize(
    ("other", "want"),
    [
        (file_of([1, 9], write_statistics=False), ((1, 9, 4, 5), True)),
        (parquet_bytes(pa.table({"n": [1, 2]})), ((4, 5, 2, 5), True)),
        (file_of([None, None], pa.int64()), ((4, 5, 2, 5), False)),
        (file_of([], pa.int64()), ((4, 5, 2, 3), False)),
        (file_of([1, 2**32 - 1], pa.uint32()), ((1, 2**32 - 1, 4, 5), True)),
    ],
    ids=["no_statistics", "no_such_column", "only_nulls", "no_rows", "unsigned"],
)
def test_one_file_that_differs(con, folder, other, want):
    name = declare_files(con, folder, "bigint", file_of([5, None, 4]), other)
    assert answer(con, QUERY.format(name)) == want


def test_a_column_of_nulls_has_no_bounds(con, folder):
    name = declare_files(con, folder, "bigint", file_of([None] * 3, pa.int64()))
    assert answer(con, QUERY.format(name)) == ((None, None, 0, 3), False)


def test_the_greatest_float_is_the_nan_that_statistics_leave_out(con, folder):
    name = declare_files(con, folder, "double precision", file_of([1.0, float("nan"), 2.0]))
    assert rows(con, f"select max(x)::varchar from {name}") == [("NaN",)]


def test_a_bound_that_the_declared_type_cannot_hold_is_an_error(con, folder):
    name = declare_files(con, folder, "smallint", file_of([1, 70_000]))
    with fails("0.parquet"):
        con.sql(f"select min(x) from {name}")


def test_partitions_that_a_filter_rules_out_do_not_count(con, folder):
    for year, values in ((2020, [1, 50]), (2021, [7, 8])):
        folder.write(f"t/yr={year}/0.parquet", file_of(values))
    assert rows(con, f"{QUERY.format(repr(folder.url('t/')))} where yr = 2021") == [(7, 8, 2, 2)]
    assert rows(con, f"select min(x), max(yr) from '{folder.url('t/')}'") == [(1, 2021)]
