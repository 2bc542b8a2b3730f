"""Aggregating below a join, or joining inside the scan, must not change the answer."""

import random
from decimal import Decimal

import pytest

from support.checks import difference, rows
from support.oracle import ask_duckdb, load_duckdb
from support.tables import PUSHDOWN_MODES, SOURCES, Table, create, set_pushdown

# Enough rows for each key that aggregating first pays.
ROWS = 9000


def sales():
    """`z` has no shop, and `e` has only NULL amounts."""
    rng = random.Random(0)
    shops = rng.choices(["a", "b", "c", "e", "z", None], k=ROWS)
    amounts = [None if shop == "e" or rng.random() < 0.2 else rng.randint(-50, 500) for shop in shops]
    return Table.of(
        "sales",
        shop=("varchar(8)", shops),
        till=("int", rng.choices([1, 2, None], k=ROWS)),
        amount=("int", amounts),
        price=("decimal(9,2)", [Decimal(rng.randrange(10_000)).scaleb(-2) for _ in range(ROWS)]),
        weight=("double precision", [rng.randrange(400) / 4 for _ in range(ROWS)]),
    )


SALES = sales()
# `a` is twice in one region, `b` is in two, `d` has no sales, and the key is NULL once.
SHOPS = Table.of(
    "shops",
    shop=("varchar(8)", ["a", "a", "b", "b", "c", "d", "e", None]),
    region=("varchar(8)", ["north", "north", "north", "south", None, "east", "west", "south"]),
    till=("bigint", [1, 2, 1, 1, None, 2, 1, 2]),
    staff=("int", [1, 2, 3, 4, 5, 6, None, 8]),
)

ALL_FIVE = (
    "count(*), count(s.amount), sum(s.amount), sum(s.price), min(s.amount), max(s.price), avg(s.weight)"
)
QUERIES = {
    "by_dimension": f"select d.region, {ALL_FIVE} from {{join}} group by 1",
    "no_groups": f"select {ALL_FIVE} from {{join}}",
    "by_both_sides": f"select d.region, s.till, {ALL_FIVE} from {{join}} group by 1, 2",
    "by_both_keys": "select d.shop, s.shop, count(*) from {join} group by 1, 2",
    "of_the_dimension": "select d.region, sum(d.staff), count(d.staff), sum(s.amount) from {join} group by 1",
    "of_both_sides": "select d.region, sum(s.amount * d.staff) from {join} group by 1",
    "not_null_on_padded_rows": "select d.region, sum(coalesce(s.amount, 7)), sum(1) from {join} group by 1",
    "distinct": "select d.region, count(distinct s.amount), sum(distinct s.till) from {join} group by 1",
    "two_keys": "select d.region, count(*), sum(s.amount) from {join} and s.till = d.till group by 1",
    "inequality": "select d.region, count(*), sum(s.amount) from {join} and s.amount > d.staff group by 1",
    "one_sided_condition": "select d.region, count(*), sum(s.amount) from {join} and s.till = 1 group by 1",
    "filter_on_padding": "select d.region, count(*) from {join} where s.amount is null group by 1",
    "no_rows": f"select {ALL_FIVE} from {{join}} where d.staff > 100",
    "having": "select d.region, sum(s.amount) from {join} group by 1 having count(*) > 2000",
}


def assert_in_every_mode(con, sql, want):
    for mode in PUSHDOWN_MODES:
        set_pushdown(con, mode)
        assert rows(con, sql) == want, mode


@pytest.mark.parametrize("kind", ["inner", "left", "right", "full"])
@pytest.mark.parametrize(
    ("fact", "dimension"), [*((source, "hot") for source in SOURCES), ("parquet", "text")]
)
def test_duplicate_null_and_unmatched_keys(con, duck, folder, fact, dimension, kind):
    load_duckdb(duck, SALES, SHOPS)
    join = "{} s " + kind + " join {} d on s.shop = d.shop"
    ours = join.format(create(con, folder, SALES, fact, parts=2), create(con, folder, SHOPS, dimension))
    wrong = {}
    for name, sql in QUERIES.items():
        want = ask_duckdb(duck, sql.format(join=join.format("sales", "shops")))
        for mode in PUSHDOWN_MODES:
            set_pushdown(con, mode)
            if problem := difference(con.sql(sql.format(join=ours)).to_arrow(), want):
                wrong[name, mode] = problem
    assert wrong == {}


@pytest.mark.parametrize("source", SOURCES)
def test_an_integer_average_is_cut_once_at_the_end(con, folder, source):
    # Key 1 averages 1.5 and key 2 averages 10.5; three rows in four have key 1.
    fact = Table.of(
        "fact", k=("int", [1, 1, 1, 1, 1, 1, 2, 2] * 1000), v=("int", [1, 2, 1, 2, 1, 2, 10, 11] * 1000)
    )
    dim = create(con, folder, Table.of("dim", k=("int", [1, 2]), g=("int", [0, 0])), "hot")
    name = create(con, folder, fact, source)
    sql = f"select d.g, avg(f.v * 3) from {name} f join {dim} d on f.k = d.k group by 1"
    assert_in_every_mode(con, sql, [(0, 11)])


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("key_type", ["varchar(8)", "char(8)"])
def test_trailing_blanks_do_not_tell_keys_apart(con, folder, source, key_type):
    fact = Table.of(
        "fact", k=("varchar(8)", ["a", "a ", "a   ", " a", "b", ""] * 1000), v=("int", [1] * 6000)
    )
    dim = Table.of("dim", k=(key_type, ["a  ", "b", "b ", " "]), g=("int", [1, 2, 2, 3]))
    fact_name, dim_name = create(con, folder, fact, source), create(con, folder, dim, "hot")
    joined = (
        f"select d.g, sum(f.v) from {fact_name} f left join {dim_name} d on f.k = d.k group by 1 order by 1"
    )
    assert_in_every_mode(con, joined, [(1, 3000), (2, 2000), (3, 1000), (None, 1000)])
    grouped = f"select count(*) from {fact_name} group by k order by 1"
    assert_in_every_mode(con, grouped, [(1000,), (1000,), (1000,), (3000,)])


@pytest.mark.parametrize("source", SOURCES)
def test_a_violated_primary_key_still_multiplies_rows(con, folder, source):
    fact = create(con, folder, Table.of("fact", k=("int", [1, 2] * 3000)), source)
    con.sql("create table dim (k int primary key, g int)")
    con.sql("insert into dim values (1, 0), (1, 0), (2, 0)")
    assert_in_every_mode(
        con, f"select d.g, count(*) from {fact} f join dim d on f.k = d.k group by 1", [(0, 9000)]
    )


@pytest.mark.parametrize("source", SOURCES)
def test_rows_that_the_join_drops_cannot_overflow_a_sum(con, folder, source):
    fact = Table.of("fact", k=("int", [1, 2] * 3000), v=("bigint", [1, 2**62] * 3000))
    dim = create(con, folder, Table.of("dim", k=("int", [1, 3]), g=("int", [0, 0])), "hot")
    name = create(con, folder, fact, source)
    sql = f"select d.g, sum(f.v) from {name} f join {dim} d on f.k = d.k group by 1"
    assert_in_every_mode(con, sql, [(0, 3000)])


@pytest.mark.parametrize("source", SOURCES)
def test_an_empty_dimension(con, folder, source):
    fact = create(con, folder, SALES, source)
    con.sql(f"create table shops ({SHOPS.columns})")
    sql = f"select count(*), count(d.staff) from {fact} s {{}} join shops d on s.shop = d.shop"
    assert_in_every_mode(con, sql.format("inner"), [(0, 0)])
    assert_in_every_mode(con, sql.format("left"), [(ROWS, 0)])
