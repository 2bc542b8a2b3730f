"""What a scan costs, the estimate beforehand, and the limit."""

import random
import re

import pyarrow as pa
import pytest

import slicehouse
from support.checks import fails, scalar
from support.formats import FORMATS
from support.tables import declare, parquet_bytes

TERABYTE = 10**12
COLUMNS = "id bigint, noise varchar(1000)"


def noise(rows=2000):
    """About a kilobyte a row that does not compress."""
    rng = random.Random(rows)
    return pa.table({"id": range(rows), "noise": [rng.randbytes(500).hex() for _ in range(rows)]})


def estimates(plan):
    found = re.findall(r"Estimated scan: (\d+) files?, (\d+) bytes, \$([\d.]+)", plan)
    return [(int(files), int(size), float(dollars)) for files, size, dollars in found]


def create_days(con, store):
    """Three partitions of 2 MB."""
    for day in range(3):
        store.write(f"t/day={day}/a", parquet_bytes(noise()))
    declare(con, "t", COLUMNS, "partitioned by (day int) stored as parquet", store.url("t/"))
    con.sql("msck repair table lake.t")


def test_the_cost_is_the_scanned_bytes_at_the_price(con, store):
    sql = f"select max(noise) from {FORMATS['text'].create(con, store, COLUMNS, noise())}"
    con.sql("set enable_result_cache_for_session to off")
    stats = con.sql(sql).stats
    assert stats.s3_scanned_bytes == len(store.read("t/part-0"))
    assert stats.cost == pytest.approx(5 * stats.s3_scanned_bytes / TERABYTE)
    con.sql("set spectrum_price_per_tb to 6.25")
    assert con.sql(sql).stats.cost == pytest.approx(stats.cost * 1.25)


def test_hot_tables_cost_nothing(con):
    con.sql("create table t as select 1 as id")
    assert con.sql("select * from t").stats.cost == 0
    assert estimates(con.explain("select * from t")) == []


def test_unread_columns_and_partitions_cost_nothing(con, store):
    create_days(con, store)
    whole = con.sql("select max(noise) from lake.t").stats.cost
    assert con.sql("select max(noise) from lake.t where day = 1").stats.cost == pytest.approx(
        whole / 3, rel=0.01
    )
    assert con.sql("select sum(id) from lake.t").stats.cost < whole / 10


@pytest.mark.parametrize("kind", FORMATS)
def test_the_estimate_of_a_whole_scan_is_near_the_truth(con, store, kind):
    sql = f"select max(id), max(noise) from {FORMATS[kind].create(con, store, COLUMNS, noise(), noise(1000))}"
    con.sql("set spectrum_price_per_tb to 5000")
    [(files, size, dollars)] = estimates(con.explain(sql))
    stats = con.sql(sql).stats
    assert files == stats.files == 2
    assert size == pytest.approx(stats.s3_scanned_bytes, rel=0.1)
    assert dollars == pytest.approx(stats.cost, rel=0.1)


def test_the_estimate_follows_partitions_and_columns(con, store):
    create_days(con, store)
    plan = con.explain("select max(noise) from lake.t where day > 0")
    [(files, size, _)] = estimates(plan)
    assert "Partitions: 2 of 3" in plan
    assert (files, size) == (2, pytest.approx(4_000_000, rel=0.1))
    [(_, narrow, _)] = estimates(con.explain("select sum(id) from lake.t where day > 0"))
    assert narrow < size / 10


def test_the_limit_refuses_a_query_before_it_reads(con, s3, proxy):
    table = FORMATS["text"].create(con, s3, COLUMNS, noise())
    con.sql("set spectrum_scan_limit_mb to 1")
    with fails("spectrum_scan_limit_mb", kind=slicehouse.OperationalError):
        con.sql(f"select max(noise) from {table}")
    assert not any(request.is_read for request in proxy.requests)
    con.sql("set spectrum_scan_limit_mb to 0")
    assert scalar(con, f"select count(*) from {table}") == 2000


@pytest.mark.parametrize(
    "sql",
    [
        "select max(noise) from lake.t",
        "select max(noise) from lake.t where day = 0 union all select min(noise) from lake.t where day = 1",
        "select max(noise) from '{url}t/'",
        "create table copied as select * from lake.t",
        "unload ('select * from lake.t') to '{url}out/'",
    ],
)
def test_the_limit_covers_all_the_scans_of_a_statement(con, folder, sql):
    create_days(con, folder)
    con.sql("set spectrum_scan_limit_mb to 3")
    with fails("spectrum_scan_limit_mb"):
        con.sql(sql.format(url=folder.url()))


@pytest.mark.parametrize(
    "sql", ["select count(noise) from lake.t where day = 1", "select count(id) / 3 from lake.t"]
)
def test_what_is_pruned_does_not_count_against_the_limit(con, folder, sql):
    create_days(con, folder)
    con.sql("set spectrum_scan_limit_mb to 3")
    assert scalar(con, sql) == 2000


def test_explain_works_beyond_the_limit(con, folder):
    create_days(con, folder)
    con.sql("set spectrum_scan_limit_mb to 1")
    assert estimates(con.explain("select max(noise) from lake.t"))[0][0] == 3


@pytest.mark.parametrize("setting", ["spectrum_price_per_tb", "spectrum_scan_limit_mb"])
@pytest.mark.parametrize("value", ["-1", "'much'", "'NaN'"])
def test_a_bad_price_or_limit_is_refused(con, setting, value):
    with fails(setting):
        con.sql(f"set {setting} to {value}")
