"""A repeated query comes from the result cache, and never when its answer may have changed."""

import os

import pyarrow as pa
import pytest

import slicehouse
from support.checks import fails, rows, scalar
from support.formats import FORMATS
from support.tables import declare, declare_parquet, declare_text, parquet_bytes


def ids(*values):
    return parquet_bytes(pa.table({"id": values}))


def remembered(con, sql, *parameters):
    """Return the answer, having checked that asking again gives the same from the cache."""
    answer, again = rows(con, sql, *parameters), con.sql(sql, *parameters)
    assert again.stats.cached
    assert again.fetchall() == answer
    return answer


@pytest.fixture
def con(con):
    con.sql("create table t (id int); insert into t values (1), (2)")
    return con


def test_a_hit_lists_the_files_but_reads_and_costs_nothing(con, s3, proxy):
    sql = f"select sum(id) from {FORMATS['parquet'].create(con, s3, 'id bigint', {'id': [1, 2]})}"
    assert not con.sql(sql).stats.cached
    proxy.take_requests()
    stats = con.sql(sql).stats
    assert (stats.cached, stats.s3_scanned_bytes, stats.cost) == (True, 0, 0)
    assert stats.requests == len(proxy.requests) > 0
    assert all(request.is_listing for request in proxy.requests)


def test_the_cache_can_be_turned_off(con):
    remembered(con, "select sum(id) from t")
    con.sql("set enable_result_cache_for_session to off")
    assert not con.sql("select sum(id) from t").stats.cached


@pytest.mark.parametrize("source", ["table", "partitioned table", "path", "glob", "view", "join", "subquery"])
def test_new_replaced_and_deleted_files_show(con, store, source):
    url = store.url("t/")
    store.write("t/n=1/a.parquet", ids(1))
    declare_parquet(con, "flat", "id bigint", url)
    declare(con, "parts", "id bigint", "partitioned by (n int) stored as parquet", url)
    con.sql("msck repair table lake.parts; create view v as select * from lake.flat with no schema binding")
    relation = {
        "table": "lake.flat",
        "partitioned table": "lake.parts where n = 1",
        "path": f"'{url}'",
        "glob": f"'{url}*/*.parquet'",
        "view": "v",
        "join": "lake.parts join (select id as n from t) wanted using (n)",
        "subquery": "(select (select sum(id) from lake.flat) as id)",
    }[source]
    sql = f"select sum(id) from {relation}"
    assert remembered(con, sql) == [(1,)]
    store.write("t/n=1/b.parquet", ids(10))
    assert remembered(con, sql) == [(11,)]
    # The same size, and most likely the same second.
    store.write("t/n=1/a.parquet", ids(2))
    assert remembered(con, sql) == [(12,)]
    store.delete("t/n=1/b.parquet")
    assert remembered(con, sql) == [(2,)]


def test_a_file_rewritten_in_place_with_its_old_time_shows(con, folder):
    file = folder.path / "a.txt"
    file.write_text("1\n")
    sql = f"select id from {declare_text(con, 't', 'id int', folder.url())}"
    before = file.stat()
    for number in range(2, 10):
        assert scalar(con, sql) == number - 1
        file.write_text(f"{number}\n")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_changed_manifest_and_its_changed_files_show(con, store):
    def write_manifest(key):
        return store.write("manifest", f'{{"entries": [{{"url": "{store.url(key)}"}}]}}'.encode())

    store.write("a", b"1\n")
    store.write("b", b"2\n")
    sql = f"select id from {declare_text(con, 't', 'id int', write_manifest('a'))}"
    assert remembered(con, sql) == [(1,)]
    write_manifest("b")
    assert remembered(con, sql) == [(2,)]
    store.write("b", b"3\n")
    assert remembered(con, sql) == [(3,)]


def test_a_renamed_file_shows(con, store):
    store.write("t/a", ids(1))
    sql = f'select "$path" from {declare_parquet(con, "t", "id bigint", store.url("t/"))}'
    remembered(con, sql)
    store.write("t/b", ids(1))
    store.delete("t/a")
    assert scalar(con, sql).endswith("t/b")


@pytest.mark.parametrize(
    ("change", "want"),
    [
        ("alter table lake.t add partition (n=2) location '{url}two/'", [(1, 1), (2, 1), (3, 2)]),
        ("alter table lake.t partition (n=1) set location '{url}two/'", [(3, 1)]),
        (
            "alter table lake.t drop partition (n=1);"
            "alter table lake.t add partition (n=5) location '{url}one/'",
            [(1, 5), (2, 5)],
        ),
        ("alter table lake.t set table properties ('skip.header.line.count'='1')", [(2, 1)]),
        ("insert into lake.t select 9, 9", [(1, 1), (2, 1), (9, 9)]),
    ],
)
def test_a_changed_external_table_shows(con, folder, change, want):
    folder.write("one/a", b"1\n2\n")
    folder.write("two/a", b"3\n")
    declare(con, "t", "id int", "partitioned by (n int) stored as textfile", folder.url("t/"))
    con.sql(f"alter table lake.t add partition (n=1) location '{folder.url('one/')}'")
    remembered(con, "select * from lake.t order by id")
    con.sql(change.format(url=folder.url()))
    assert remembered(con, "select * from lake.t order by id") == want


CHANGES = {
    "insert into t values (3)": [(1,), (2,), (3,)],
    "update t set id = id * 10": [(10,), (20,)],
    "delete from t where id = 1": [(2,)],
    "truncate t": [],
    "alter table t add column extra int default 7": [(1, 7), (2, 7)],
    "drop table t; create table t (id int); insert into t values (8), (9)": [(8,), (9,)],
    "create table u as select 5 as id; alter table t rename to old; alter table u rename to t": [(5,)],
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("writer", ["same", "another"])
def test_a_changed_hot_table_shows(tmp_path, change, writer):
    with slicehouse.connect(tmp_path / "wh") as con, slicehouse.connect(tmp_path / "wh") as other:
        con.sql("create table t (id int); insert into t values (1), (2)")
        remembered(con, "select * from t order by 1")
        (con if writer == "same" else other).sql(change)
        assert remembered(con, "select * from t order by 1") == CHANGES[change]


def test_a_transaction_sees_its_own_rows_and_a_rollback_forgets_them(con):
    sql = "select sum(id) from t"
    remembered(con, sql)
    for value in (10, 20):
        con.sql(f"begin; insert into t values ({value})")
        assert scalar(con, sql) == 3 + value
        con.sql("update t set id = id + 1")
        assert scalar(con, sql) == 6 + value
        con.sql("rollback")
        assert scalar(con, sql) == 3


def test_a_snapshot_neither_gets_nor_leaves_the_wrong_answer(tmp_path):
    sql = "select sum(id) from t"
    with slicehouse.connect(tmp_path / "wh") as con, slicehouse.connect(tmp_path / "wh") as other:
        con.sql("create table t as select 1 as id")
        con.sql("begin; select count(*) from t")
        other.sql("insert into t values (10)")
        assert scalar(other, sql) == 11
        assert scalar(con, sql) == 1
        con.sql("commit")
        assert scalar(con, sql) == scalar(other, sql) == 11


def test_the_same_text_may_name_other_things(con):
    sql = "select sum(id) from t"
    remembered(con, sql)
    con.sql("create schema other; create table other.t as select 4 as id; set search_path to other")
    assert scalar(con, sql) == 4
    for value in (5, 6):
        con.sql(f"create temp table t as select {value} as id")
        assert scalar(con, sql) == value
        con.sql("drop table t")
    for value in (7, 8):
        con.register("t", pa.table({"id": [value]}))
        assert scalar(con, sql) == value


def test_a_replaced_view_shows(con):
    for factor in (1, 2):
        con.sql(f"create or replace view v as select id * {factor} as id from t")
        assert remembered(con, "select sum(id) from v") == [(3 * factor,)]


def test_parameters_and_their_types_tell_queries_apart(con):
    for value in (1, 2, "2", 2.5, None):
        found = scalar(con, "select %s from t limit 1", [value])
        assert (found, type(found)) == (value, type(value))


def test_connections_with_other_mounts_do_not_share(tmp_path, folder):
    for number in (1, 2):
        folder.write(f"{number}/a.parquet", ids(number))
        with slicehouse.connect(tmp_path / "wh", mounts={"s3://lake": folder.path / str(number)}) as con:
            assert remembered(con, "select id from 's3://lake/a.parquet'") == [(number,)]


@pytest.mark.parametrize(
    "expression",
    [
        "random()",
        "getdate()",
        "sysdate",
        "current_date",
        "current_timestamp",
        "pg_last_query_id()",
        "'now'::timestamp",
    ],
)
@pytest.mark.parametrize("through", ["query", "view"])
def test_a_volatile_function_bypasses_the_cache(con, expression, through):
    sql = f"select {expression} as value from t"
    if through == "view":
        con.sql(f"create view v as {sql}")
        sql = "select * from v"
    assert not any(con.sql(sql).stats.cached for _ in range(2))


def test_a_system_view_bypasses_the_cache(con):
    sql = "select count(*) from stl_query"
    before = scalar(con, sql)
    con.sql("select * from t")
    assert scalar(con, sql) > before


def test_the_time_zone_shows(con):
    con.sql("create table moments as select '2024-01-01 00:00+00'::timestamptz as moment")
    sql = "select extract(hour from moment) from moments"
    assert remembered(con, sql) == [(0,)]
    con.sql("set timezone to 'Asia/Tokyo'")
    assert remembered(con, sql) == [(9,)]


def test_a_setting_that_makes_the_query_fail_shows(con, folder):
    folder.write("t/a", ids(1))
    sql = f'select "$size" from {declare_parquet(con, "t", "id bigint", folder.url("t/"))}'
    remembered(con, sql)
    con.sql("set spectrum_enable_pseudo_columns to off")
    with fails("$size"):
        con.sql(sql)


def test_an_error_is_not_remembered(con, folder):
    folder.write("t/a", b"x\n")
    sql = f"select id from {declare_text(con, 't', 'id int', folder.url('t/'))}"
    for _ in range(2):
        with fails(kind=slicehouse.DataError):
            con.sql(sql)
    folder.write("t/a", b"1\n")
    assert remembered(con, sql) == [(1,)]


def test_a_large_result_is_not_kept(con):
    con.register("numbers", pa.table({"n": range(4000)}))
    con.sql("create table wide as select n, repeat('x', 60000) || n as text from numbers")
    assert not any(con.sql("select * from wide").stats.cached for _ in range(2))
