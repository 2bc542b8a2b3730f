"""What a query did, as the logs and EXPLAIN ANALYZE tell it, and the advice drawn from that."""

import re

import numpy as np
import pyarrow as pa
import pytest

import slicehouse
from support.checks import assert_same, rows, scalar
from support.oracle import ask_duckdb, load_duckdb
from support.plans import explain
from support.tables import Table, create_hot, insert

# Enough for a table to be given advice.
LARGE = 120_000
KEYED = "distkey(id) sortkey(id)"


@pytest.fixture
def con():
    with slicehouse.connect(nodes=2, slices_per_node=2) as connection:
        connection.sql("set enable_result_cache_for_session to off")
        yield connection


def make(con, name, count, attributes="diststyle even"):
    ids = np.random.default_rng(count).permutation(count)
    columns = {"id": ids, "kind": np.where(ids % 20, 0, ids % 7), "amount": ids * 7919 % 10_007}
    create_hot(
        con, Table.of(name, **{column: ("int", values) for column, values in columns.items()}), attributes
    )


def run(con, sql):
    return con.sql(sql).stats.query_id


def steps(con, sql):
    """The rows that each kind of step produced."""
    found = {}
    for label, count in rows(con, f"select label, rows from svl_query_summary where query = {run(con, sql)}"):
        found.setdefault(label.split()[0], []).append(count)
    return found


def alerts(con, sql):
    found = rows(con, f"select event, solution from stl_alert_event_log where query = {run(con, sql)}")
    assert all(solution.strip() for _, solution in found)
    return "\n".join(event for event, _ in found)


def advice(con, kind, table="t"):
    wanted = f"trim(type) = '{kind}' and trim(table_name) = '{table}'"
    return rows(con, f"select ddl, reason from svv_alter_table_recommendations where {wanted}")


def follow(con, kind):
    """Run the advice on `t`, which must keep its rows, and return the reason given."""
    [(ddl, reason)] = advice(con, kind)
    before = con.sql("select * from t").to_arrow()
    con.sql(ddl)
    assert_same(con.sql("select * from t").to_arrow(), before)
    assert reason.strip()
    return reason


def design(con, column):
    return scalar(con, f"""select {column} from svv_table_info where "table" = 't'""")


def test_a_scan_is_logged_for_each_slice(con):
    make(con, "t", 50_000, "distkey(kind)")
    stored = rows(con, "select slice, rows, id from stv_tbl_perm where rows > 0 order by slice")
    scans = f"stl_scan where query = {run(con, 'select sum(amount) from t')} and rows > 0"
    assert rows(con, f"select slice, rows_pre_filter, tbl from {scans} order by slice") == stored


@pytest.mark.parametrize(("condition", "restricted"), [("id < 10", "t"), ("amount % 2 = 0", "f")])
def test_a_scan_says_whether_it_skipped_blocks(con, condition, restricted):
    make(con, "t", 50_000, KEYED)
    query = run(con, f"select sum(amount) from t where {condition}")
    assert rows(con, f"select distinct is_rrscan from stl_scan where query = {query}") == [(restricted,)]


@pytest.mark.parametrize(
    ("sql", "label", "count"),
    [
        ("select id from t where id < 70", "scan", 70),
        ("select id from t where id < 70", "return", 70),
        ("select t.amount, u.amount from t join u using (id)", "hjoin", 100),
        ("select a.id, b.id from u a join u b on a.id < b.id", "nloop", 4950),
        ("select id % 10, count(*) from t group by 1", "aggr", 10),
        ("select id from u order by amount", "sort", 100),
        ("select id from t limit 5", "limit", 5),
        ("select rank() over (order by id) from u", "window", 100),
    ],
)
def test_the_summary_counts_the_rows_of_each_step(con, sql, label, count):
    make(con, "t", 10_000)
    make(con, "u", 100)
    assert count in steps(con, sql)[label]


def test_the_report_adds_up_to_the_summary(con):
    make(con, "t", 50_000)
    query = run(con, "select kind, sum(amount) from t where id < 30000 group by kind")
    summary = rows(con, f"select seg, step, label, rows from svl_query_summary where query = {query}")
    report = f"from svl_query_report where query = {query}"
    assert sorted(rows(con, f"select segment, step, label, sum(rows) {report} group by 1, 2, 3")) == sorted(
        summary
    )
    [scan] = [label for _, _, label, _ in summary if label.startswith("scan")]
    assert re.search(r"name=t\b", scan)
    assert scalar(con, f"select count(distinct slice) {report} and label like 'scan%'") == 4
    assert scalar(con, f"select count(*) {report} and (elapsed_time < 0 or end_time < start_time)") == 0


def test_logs_belong_to_their_connection(tmp_path):
    with slicehouse.connect(tmp_path) as con:
        make(con, "t", 100)
        con.sql("select sum(amount) from t")
        assert scalar(con, "select count(*) from stl_scan where trim(perm_table_name) = 't'") > 0
    with slicehouse.connect(tmp_path) as con:
        assert scalar(con, "select count(*) from stl_scan where trim(perm_table_name) = 't'") == 0


def test_an_ordinary_query_raises_no_alert(con):
    make(con, "t", LARGE)
    assert alerts(con, "select kind, sum(amount) from t where id % 2 = 0 group by kind") == ""


def test_a_nested_loop_raises_an_alert(con):
    make(con, "t", 300)
    assert "Nested Loop Join in the query" in alerts(con, "select count(*) from t a, t b where a.id < b.id")


def test_a_very_selective_filter_raises_an_alert(con):
    make(con, "t", LARGE)
    assert "Very selective query filter" in alerts(con, "select sum(id) from t where amount = 5000")


def test_ghost_rows_raise_an_alert_until_vacuumed(con):
    make(con, "t", LARGE)
    con.sql("delete from t where id % 10 > 0")
    assert "Scanned a large number of del" in alerts(con, "select sum(amount) from t")
    con.sql("vacuum t")
    assert alerts(con, "select sum(amount) from t") == ""


def test_moving_over_a_million_rows_raises_an_alert(con):
    make(con, "t", 1_100_000)
    sql = "select max(a.amount + b.amount) from t a join t b using (id)"
    moved = "broadcast" if "DS_BCAST_INNER" in explain(con, sql) else "distribut"
    assert moved in alerts(con, sql).lower()


def test_a_merge_join_needs_both_keys_on_both_sides(con):
    designs = {
        "a": KEYED,
        "b": KEYED,
        "c": "distkey(id) sortkey(amount, id)",
        "d": "diststyle even sortkey(id)",
    }
    for name, attributes in designs.items():
        make(con, name, 10_000, attributes)
    sql = "select a.amount, x.amount from a join {} x on a.id = x.id"
    plan = explain(con, sql.format("b"))
    assert "XN Merge Join DS_DIST_NONE" in plan
    assert "Merge Cond:" in plan
    assert steps(con, sql.format("b"))["mjoin"] == [10_000]
    for other in ("c", "d"):
        assert "Merge Join" not in explain(con, sql.format(other))


@pytest.mark.parametrize("key_type", ["int", "varchar(10)"])
@pytest.mark.parametrize("state", ["loaded", "deleted", "unsorted"])
def test_joins_on_sorted_keys_give_the_right_answers(con, duck, key_type, state):
    rng = np.random.default_rng(1)
    # The long run of one key crosses a block boundary on the left.
    for name, low, count, run_length in (("a", 0, 40_000, 5000), ("b", 5000, 25_000, 3)):
        keys = np.concatenate([rng.integers(low, low + 20_000, count), np.full(run_length, 9000)])
        ids = pa.array(keys, mask=rng.random(len(keys)) < 0.02).cast(
            pa.int32() if key_type == "int" else pa.string()
        )
        table = Table.of(name, id=(key_type, ids), n=("int", np.arange(len(keys))))
        create_hot(con, table, KEYED)
        load_duckdb(duck, table)
        if state != "loaded":
            change = "delete from {0}" if state == "deleted" else "insert into {0} select * from {0}"
            for engine in (con, duck):
                engine.sql(f"{change.format(name)} where n % 11 = 0")
    for sql in (
        *(
            f"select a.n, b.n from a {kind} join b on a.id = b.id"
            for kind in ("inner", "left", "right", "full")
        ),
        "select a.n, b.n from a left join b on a.id = b.id and a.n < b.n where a.n % 3 = 0",
        "select n from a where id in (select id from b)",
        "select n from a where not exists (select 1 from b where b.id = a.id)",
        "select n from a where id not in (select id from b)",
        "select n from a where id not in (select id from b where id is not null)",
    ):
        assert_same(con.sql(sql).to_arrow(), ask_duckdb(duck, sql))


def test_explain_analyze_shows_rows_time_and_blocks(con):
    make(con, "t", LARGE, KEYED)
    sql = "select id, amount from t where id < 1000"
    plan = explain(con, f"analyze {sql}")
    assert re.search(r"Seq Scan on t .*\(actual rows=1000 time=[\d.]+ ms", plan), plan
    read, skipped = map(int, re.search(r"Blocks: (\d+) read, (\d+) skipped", plan).groups())
    assert read == 4
    assert read + skipped == scalar(con, "select count(*) from stv_blocklist where col = 0")
    assert "actual" not in explain(con, sql)


@pytest.mark.parametrize(
    "sql",
    ["select max(t.amount + u.amount) from t join u using (id)", "select id, sum(amount) from t group by id"],
)
def test_a_column_joined_or_grouped_on_is_advised_as_distkey(con, sql):
    make(con, "t", LARGE)
    make(con, "u", LARGE, "distkey(id)")
    assert advice(con, "diststyle") == []
    for _ in range(3):
        con.sql(sql)
    follow(con, "diststyle")
    assert design(con, "diststyle") == "KEY(id)"
    assert advice(con, "diststyle") == []


def test_a_column_filtered_on_is_advised_as_sortkey(con):
    make(con, "t", LARGE)
    make(con, "small", 1000)
    for low in (100, 2000, 5000):
        for table in ("t", "small"):
            con.sql(f"select sum(id) from {table} where amount between {low} and {low + 50}")
    columns = "trim(type), trim(database), table_id, group_id is not null, auto_eligible in ('t', 'f')"
    listed = rows(con, f"select {columns} from svv_alter_table_recommendations")
    assert listed == [("sortkey", design(con, "trim(database)"), design(con, "table_id"), True, True)]
    follow(con, "sortkey")
    assert design(con, "sortkey1") == "amount"
    assert advice(con, "sortkey") == []


def test_a_skewed_column_is_not_advised_as_distkey(con):
    make(con, "t", LARGE)
    for _ in range(3):
        con.sql("select kind, sum(amount) from t group by kind")
    assert advice(con, "diststyle") == []


def test_a_skewed_distkey_is_flagged(con):
    make(con, "t", LARGE, "distkey(kind)")
    assert "skew" in follow(con, "diststyle").lower()
    assert design(con, "diststyle") != "KEY(kind)"


def test_an_interleaved_key_that_only_grows_is_flagged(con):
    con.sql("create table t (id int, other int) diststyle even interleaved sortkey(id, other)")
    other = np.random.default_rng(0).permutation(30_000)
    for first in range(0, 150_000, 30_000):
        insert(con, "t", pa.table({"id": first + np.arange(30_000), "other": other}))
    assert re.search(r"\bid\b", follow(con, "sortkey"))
    assert advice(con, "sortkey") == []
