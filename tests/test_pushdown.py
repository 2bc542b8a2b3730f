"""Work that the `full` mode moves to the files: the same answers in every mode, from fewer shipped rows."""

import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.checks import assert_same
from support.oracle import ask_duckdb
from support.tables import PUSHDOWN_MODES, declare, set_pushdown

COUNT = 24_000
NUMBERS = range(COUNT)
COLD = pa.table(
    {
        "id": NUMBERS,
        "kind": [None if n % 13 == 0 else f"k{n % 5}" for n in NUMBERS],
        "amount": [None if n % 17 == 0 else n * 7919 % 10_007 for n in NUMBERS],
        "yr": [2020 + n % 4 for n in NUMBERS],
    }
)
HOT = "select 1000000::bigint as id, 'k1'::varchar as kind, 5::bigint as amount, 2023::bigint as yr"

# `cold` is partitioned by `yr`, and `everything` is a UNION ALL of it and `hot`.
PUSHED = {
    "distinct": "select distinct kind, yr from {cold}",
    "count_distinct": "select count(distinct kind) from {cold}",
    "grouped_count_distinct": "select yr, count(distinct kind), sum(amount) from {cold} group by 1",
    "two_count_distincts": "select count(distinct kind), count(distinct yr) from {cold}",
    "limit": "select count(*) from (select id from {cold} where amount > 5 limit 10) s",
    "top_n": "select id, amount from {cold} order by amount, id limit 10",
    "top_n_with_nulls_first": "select id, amount from {cold} order by amount desc, id limit 10 offset 5",
    "top_n_of_an_expression": "select id from {cold} where id > 9 order by amount % 100, id desc limit 7",
    "window_by_partition": """select id, yr from (
        select id, yr, row_number() over (partition by yr order by amount, id) as place from {cold}
        ) s where place <= 3""",
    "window_by_partition_and_more": """select id from {cold}
        qualify rank() over (partition by kind, yr order by id desc) = 1""",
    "filter_through_a_union": "select id from everything where amount = 5",
    "aggregate_through_a_union": """select kind, count(*), sum(amount), min(id), avg(amount::float8)
        from everything group by 1""",
    "distinct_through_a_union": "select distinct kind from everything",
    "top_n_through_a_union": "select id from everything order by id desc limit 3",
}
# Each would give another answer if it ran on every file apart.
KEPT = {
    "window_across_partitions": """select id from {cold}
        qualify row_number() over (partition by kind order by id) = 1""",
    "window_by_a_function_of_the_key": """select id from {cold}
        qualify row_number() over (partition by yr % 2 order by id) = 1""",
    "window_over_a_union": """select id from everything
        qualify row_number() over (partition by yr order by id desc) = 1""",
    "filter_above_a_limit": "select id from (select id from {cold} order by id limit 20) s where id > 15",
    "limit_above_an_aggregate": "select kind, count(*) from {cold} group by 1 order by 2 desc, 1 limit 2",
    "limit_above_distinct": "select count(*) from (select distinct kind from {cold} limit 5) s",
    "union_without_all": "select count(*) from (select kind from {cold} union select kind from hot) s",
    "no_rows": "select count(*), sum(amount), count(distinct kind) from everything where yr = 1999",
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Two files in each partition."""
    folder = tmp_path_factory.mktemp("cold")
    for half in (COLD[: COUNT // 2], COLD[COUNT // 2 :]):
        pq.write_to_dataset(half, folder, ["yr"])
    return folder


@pytest.fixture
def shipped(con, duck, files):
    """Check a query's answer in each mode, and return the rows that each shipped."""
    columns, clauses = (
        "id bigint, kind varchar(4), amount bigint",
        "partitioned by (yr bigint) stored as parquet",
    )
    cold = declare(con, "cold", columns, clauses, f"{files}/")
    hot, view = (
        f"create table hot as {HOT}",
        "create view everything as select * from {} union all select * from {}",
    )
    con.sql(f"msck repair table {cold}; set enable_result_cache_for_session to off")
    con.sql(f"{hot}; {view.format('public.hot', cold)} with no schema binding")
    duck.register("cold", COLD)
    duck.execute(f"{hot}; {view.format('hot', 'cold')}")

    def run(sql):
        want, counts = ask_duckdb(duck, sql.format(cold="cold")), {}
        for mode in PUSHDOWN_MODES:
            set_pushdown(con, mode)
            result = con.sql(sql.format(cold=cold))
            assert_same(
                result.to_arrow(), want, ordered=re.search(r"limit \d+( offset \d+)?$", sql) is not None
            )
            counts[mode] = result.stats.s3_returned_rows
        return counts

    return run


@pytest.mark.parametrize("case", PUSHED)
def test_few_rows_are_shipped(shipped, case):
    counts = shipped(PUSHED[case])
    assert counts["full"] <= COUNT // 50, counts


@pytest.mark.parametrize("case", KEPT)
def test_work_that_needs_all_the_files_keeps_its_answer(shipped, case):
    counts = shipped(KEPT[case])
    assert counts["full"] <= counts["none"]


@pytest.mark.parametrize("case", ["top_n", "window_by_partition"])
def test_redshift_mode_ships_the_rows_to_sort_them(shipped, case):
    assert shipped(PUSHED[case])["redshift"] > COUNT // 2
