"""Groupings whose keys seldom repeat, which are scattered into piles, and other work on many rows."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import slicehouse
from support.checks import assert_same, rows, scalar
from support.oracle import ask_duckdb

SPARSE = "n::bigint * 2654435761 % 900001 * 1000003"
EVENTS = f"""select n, nullif({SPARSE}, 0) as key, 'a long key ' || n::bigint * 7919 % 700001 as word,
    n % 1000 as v, (n::bigint * 48271 % 100003)::float8 / 8 - 6000 as ratio
    from generate_series(1, 1200000) as s(n)"""


@pytest.fixture(scope="module")
def engines():
    import duckdb

    with slicehouse.connect(threads=2) as con, duckdb.connect() as duck:
        con.sql(f"create table events as {EVENTS}")
        duck.register("events", con.sql("select * from events").to_arrow())
        yield con, duck


@pytest.mark.parametrize(
    "sql",
    [
        "select key, count(*), sum(v), min(word) from events group by key",
        "select word, count(key), max(ratio) from events group by word",
        "select word, key, sum(v) from events group by word, key",
        "select v % 7, count(distinct key), count(distinct word) from events group by 1",
        "select v, median(ratio), percentile_disc(0.25) within group (order by ratio) from events group by v",
    ],
)
def test_groups(engines, sql):
    con, duck = engines
    assert_same(con.sql(sql).to_arrow(), ask_duckdb(duck, sql))


@pytest.mark.parametrize(
    "order",
    [
        "ratio desc, n",
        "v, key nulls first, ratio, n",
        "word desc, n",
        "key desc nulls first, n limit 30",
        "ratio, n limit 5000",
        "word desc, n limit 7",
    ],
)
def test_orders(engines, order):
    con, duck = engines
    sql = f"select n from events order by {order}"
    assert_same(con.sql(sql).to_arrow(), ask_duckdb(duck, sql), ordered=True)


def test_scattered_text_ignores_trailing_blanks(engines):
    con, _ = engines
    padded = "select word || repeat(' ', n % 3) from events group by 1"
    assert scalar(con, f"select count(*) from ({padded})") == 700_001


@pytest.mark.parametrize(("keys", "spills"), [(400_009, False), (5_000_011, True)])
def test_piles_give_way_to_a_table_or_to_the_disk(keys, spills):
    count = 7_000_000
    sums = ", ".join(f"sum(n + {more} * one) as s{more}" for more in range(8))
    key = f"n::bigint * 2654435761 % {keys} * 1000003"
    groups = f"select {sums} from generate_series(1, {count}) as s(n), unit group by {key}"
    with slicehouse.connect(threads=1, memory_limit="540MB") as con:
        con.sql("create table unit as select 1 as one")
        result = con.sql(f"select count(*), sum(s0), sum(s1 + s2 + s3 + s4 + s5 + s6 + s7) from ({groups})")
        total = count * (count + 1) // 2
        assert result.fetchall() == [(keys, total, 7 * total + 28 * count)]
        assert (result.stats.spilled_bytes > 0) == spills


@pytest.mark.parametrize("comparison", ["<", "<=", ">", ">=", "=", "<>"])
@pytest.mark.parametrize("literal", ["1.5", "-1.5", "1.4", "2.0", "99999999999.5"])
def test_an_integer_against_a_fraction(con, comparison, literal):
    numbers = "(select n from generate_series(-3, 3) as s(n))"
    for test in (f"@ {comparison} {literal}", f"{literal} {comparison} @"):
        got, want = (f"select n from {numbers} where {test.replace('@', n)}" for n in ("n", "n::float8"))
        assert rows(con, got) == rows(con, want)


def test_a_literal_between_two_values_still_skips_blocks(con):
    days = "select date '2000-01-01' + n / 100 as day from generate_series(0, 199999) as s(n)"
    con.sql(f"create table t sortkey (day) as {days}")
    result = con.sql("select count(*) from t where day < timestamp '2000-01-03 10:00'")
    assert result.fetchall() == [(300,)]
    assert result.stats.hot_scanned_rows < 50_000


def test_many_elements_of_parquet_arrays_keep_their_rows(con, tmp_path):
    orders = [
        None if n % 11 == 0 else [{"a": n + k, "b": f"{k}"} for k in range(n % 5)] for n in range(30_000)
    ]
    pq.write_table(pa.table({"id": range(30_000), "orders": orders}), tmp_path / "t.parquet", 12_000)
    source = f"'{tmp_path}/t.parquet' t, t.orders o"
    want = [(n, order["a"]) for n, own in enumerate(orders) for order in own or [] if order["b"] != "1"]
    assert rows(con, f"select t.id, o.a from {source} where o.b <> '1' order by 1, 2") == want
    assert scalar(con, f"select count(*) from {source}") == sum(len(own or []) for own in orders)
    assert rows(con, f"select o.a from {source} where t.id = 29999 and o.a > 30001") == [(30002,)]
