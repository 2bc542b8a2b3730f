"""Groupings whose keys come in order or follow from others, sums at their limits, and leading rows."""

import math
from collections import defaultdict
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import slicehouse
from support.checks import fails, rows
from support.twins import open_twins, with_nulls

BLOCK = 4096
ROWS = 6 * BLOCK
LEAST, GREATEST = -(2**63), 2**63 - 1


@pytest.fixture(scope="module", params=[1, 2, 4])
def threaded(request):
    with open_twins(threads=request.param) as twins:
        yield twins


@pytest.fixture(scope="module")
def twins():
    with open_twins(threads=2) as twins:
        yield twins


def runs(*spans):
    """A block of ascending keys for each span, with both its ends."""
    return np.concatenate([np.linspace(first, last, BLOCK).round().astype(np.int64) for first, last in spans])


ASCENDING = np.arange(ROWS) // 3
ORDERS = {
    "ascending": ASCENDING,
    "touching": runs((0, 100), (100, 200), (200, 200), (200, 201)),
    "touching backwards": runs((200, 300), (100, 200), (0, 100), (100, 100), (300, 300)),
    "filling a gap": runs((0, 100), (200, 300), (100, 200), (300, 400), (-5, 0)),
    "single keys": runs((5, 5), (9, 9), (5, 9), (9, 12), (1, 5), (5, 5), (12, 12)),
    "overlapping": runs((0, 100), (200, 300), (99, 150)),
    "enclosing": runs((50, 50), (0, 100)),
    "enclosed": runs((0, 100_000), (7, 9)),
    "stretches in a block": np.concatenate([np.arange(900) // 2 + first for first in (2000, 0, 449, 1551)]),
    "breaking late": np.append(ASCENDING, [0, 5000, ROWS]),
    "a late NULL": [*ASCENDING.tolist(), None, ROWS, None, 0],
    "extremes": [LEAST] * BLOCK + [LEAST, -1, 0] + [GREATEST] * ROWS + [GREATEST - 1, LEAST],
}


@pytest.mark.parametrize("order", ORDERS)
def test_keys_in_order(threaded, order):
    threaded.register("t", {"k": pa.array(ORDERS[order], pa.int64()), "n": np.arange(len(ORDERS[order]))})
    threaded.check("select k, count(*), sum(n), min(n) from t group by k")
    threaded.check("select distinct k from t where n % 5 > 0")


def test_random_runs_of_keys(threaded):
    random = np.random.default_rng(1)
    for _ in range(25):
        ends = np.sort(random.integers(0, 14, 9))
        keys = runs(*random.permutation(np.column_stack([ends[:-1], ends[1:]])))[:: random.integers(1, 5)]
        threaded.register("t", {"k": keys, "n": np.arange(len(keys))})
        threaded.check("select k, count(*), sum(n) from t group by k")


def name_of(key):
    return [None, "", f"c{key}", f"customer number {key}"][key % 4]


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize(
    "late",
    [
        [],
        [(0, "", "x0")],
        [(1, None, "x1")],
        [(3, "customer number 4", "x3")],
        [(3, "customer number 3  ", "x3 "), (1, " ", "x1")],
        [(2, "c2", "other")],
        [(ROWS, "new", "x"), (ROWS + 1, "newer", "y"), (ROWS, "changed", "x")],
        [(None, "a", "x"), (None, "b", "x"), (None, "b", "y")],
    ],
    ids=str,
)
def test_text_that_follows_from_other_keys(threaded, late, shuffled):
    keys = np.random.default_rng(2).permutation(ASCENDING) if shuffled else ASCENDING
    early = [(key, name_of(key), f"x{key}") for key in keys[: 3 * BLOCK].tolist()]
    listed = early + late + early[-BLOCK:] + late
    threaded.register("t", pa.table(list(zip(*listed, strict=True)), names=["k", "name", "place"]))
    for shown, grouped in [
        ("rtrim(name), k, rtrim(place)", "name, k, place"),
        ("rtrim(place), rtrim(name)", "place, name"),
    ]:
        sql = f"select {shown}, count(*), sum(k) from t group by "
        threaded.check(sql + grouped, sql + shown)


def decimals(values, scale=0):
    exact = [None if value is None else Decimal(f"{value}e-{scale}") for value in values]
    return pa.array(exact, pa.decimal128(38, scale))


def totals(keys, values):
    groups = defaultdict(list)
    for key, value in zip(keys, values, strict=True):
        groups[key] += [] if value is None else [value]
    return [(key, sum(own) if own else None, len(own)) for key, own in sorted(groups.items())]


@pytest.mark.parametrize("groups", [1, 2, 6, 7, 5000])
@pytest.mark.parametrize("size", [10**3, 2**49, 2**51, 2**63 - 1, 10**33])
def test_wide_sums(twins, groups, size):
    random = np.random.default_rng(3)
    keys = random.integers(0, groups, ROWS).tolist()
    values = [size - less for less in random.integers(0, 1000, ROWS).tolist()]
    # The first block is small and whole; later, one group has only NULLs and others are negative.
    values[:BLOCK] = range(BLOCK)
    values[-BLOCK:] = [-value for value in values[-BLOCK:]]
    keys[-3:], values[-5:] = [groups] * 3, [None] * 5
    twins.con.register("t", pa.table({"k": keys, "v": decimals(values)}))
    assert rows(twins.con, "select k, sum(v), count(v) from t group by k order by k") == totals(keys, values)
    assert rows(twins.con, "select 0, sum(v), count(v) from t") == totals([0] * ROWS, values)


@pytest.mark.parametrize("groups", [1, 3, 100])
def test_bigint_sums_fail_only_if_the_whole_overflows(threaded, groups):
    con, sql = threaded.con, "select k, sum(v) from t group by k order by k"

    def register(values):
        con.register(
            "t", pa.table({"k": np.tile(np.arange(groups), len(values)), "v": np.repeat(values, groups)})
        )

    swing = [2**62] * 300 + [-(2**62)] * 300
    for limit, step in [(GREATEST, 1), (LEAST, -1)]:
        register([*swing, limit - 500 * step] + [step] * 500)
        assert rows(con, sql) == [(key, limit) for key in range(groups)]
        register([*swing, limit - 500 * step] + [step] * 501)
        with fails(kind=slicehouse.DataError):
            rows(con, sql)


def test_small_terms_add_up_to_an_overflow(threaded):
    threaded.con.register("t", pa.table({"v": np.full(ROWS, GREATEST // ROWS + 1)}))
    assert rows(threaded.con, "select sum(v::decimal(38)) from t") == [((GREATEST // ROWS + 1) * ROWS,)]
    with fails(kind=slicehouse.DataError):
        rows(threaded.con, "select sum(v) from t")


@pytest.mark.parametrize("values", [[10**38 - 1, 1], [10**38 - 1] * 4, [1 - 10**38] + [0] * ROWS + [-1]])
def test_sums_past_38_digits(twins, values):
    twins.con.register("t", pa.table({"k": [1] * len(values), "v": decimals(values)}))
    for sql in ("select sum(v) from t", "select sum(v) from t group by k"):
        with fails(kind=slicehouse.DataError):
            rows(twins.con, sql)


@pytest.mark.parametrize("groups", [6, 40])
def test_float_sums_keep_infinities_to_their_groups(threaded, groups):
    odd = [(0, math.inf), (1, -math.inf), (2, math.nan), (3, math.inf), (3, -math.inf), (4, 1e305)]
    plain = [(n % groups, n / 4) for n in range(ROWS)]
    listed = plain + odd + plain + [(groups, None)]
    threaded.register("t", pa.table(list(zip(*listed, strict=True)), names=["k", "v"]))
    threaded.check("select k, sum(v) from t group by k")
    threaded.check(f"select k, sum(v) from t where k < {groups} group by k")
    threaded.check("select sum(v) from t where k = 1")


@pytest.mark.parametrize(
    "values", [[1e308, 1e308], [1e304] * ROWS, [-1.7976931348623157e308] + [-1e295] * ROWS]
)
def test_float_sums_that_overflow(twins, values):
    twins.con.register("t", pa.table({"v": values}))
    with fails(kind=slicehouse.DataError):
        rows(twins.con, "select sum(v) from t")


def test_sums_of_nothing(twins):
    twins.register("t", {"k": np.arange(ROWS) % 3, "v": pa.nulls(ROWS, pa.int64())})
    calls = "sum(v), sum(v::float8), sum(v::decimal(30, 2)), sum(null::int), count(v), min(v), sum(2)"
    for rest in ("", "where k + 1 < 0", "group by k"):
        twins.check(f"select {calls} from t {rest}")


@pytest.fixture(scope="module", params=[None, "4MB"])
def amounts(request):
    """Decimals that mostly fit in 64 bits, with stretches where some do not."""
    random = np.random.default_rng(4)
    count = 40_000
    small = random.integers(-(10**6), 10**6, count).tolist()
    odd = [GREATEST, GREATEST + 1, LEAST, LEAST - 1, 10**24, 2**64, None]
    mixed = [odd[n % 7] if n // 5000 % 3 == 1 and n % 50 == 0 else value for n, value in enumerate(small)]
    data = {
        "n": np.arange(count),
        "a": decimals(mixed, 2).cast(pa.decimal128(26, 2)),
        "b": with_nulls(random, random.integers(1, 9, count)).cast(pa.int8()).cast(pa.decimal128(4, 1)),
        "c": decimals([10**17 * (n > 30_000) + n % 3 for n in range(count)], 2).cast(pa.decimal128(18, 2)),
    }
    with open_twins(threads=2, memory_limit=request.param) as twins:
        twins.store("t", data, "diststyle all")
        yield twins


@pytest.mark.parametrize(
    "sql",
    [
        "select n, a * b, a * b + a, -(a * b), abs(a * b), (a * b)::varchar from t",
        "select n, case when n % 2 = 0 then a * b when n % 3 = 0 then a else c::decimal(26, 2) end from t",
        "select n, coalesce(a * b, a + 1, 0), nullif(a * b, a + a), greatest(a * b, a) from t",
        "select n, a * b > a + 1, a * b = a, (a * b)::float8, (a * b)::decimal(38, 6) from t",
        "select n from t where a * b between -100 and a + a or a + 1 in (1.5, 92233720368547759.08)",
        "select a * b, count(*), sum(a * b), min(a * b), max(a + 1) from t group by 1",
        "select b, sum(a * b), sum(a * b * 2), count(a * b), count(*), sum(a), sum(c * 9) from t group by b",
        "select n % 9000, sum(a + 1), sum(c::decimal(30, 4)), sum(b::decimal(25, 1)) from t group by 1",
        "select sum(case when n % 2 = 0 then a * b else 0 end), sum(distinct a * b), sum(a * b) from t",
        "select b, sum(1::decimal(30, 2)), sum(c * c::decimal(18, 2)::int2) from t where c < 1 group by b",
        "select b, sum(a * b), median(n), sum(a) from t group by b",
        "select b, n % 3, sum(a * b) from t group by rollup (b, n % 3)",
        "select n, sum(a * b) over (partition by b order by n rows 2 preceding), a * b from t",
        "select x.n, y.n from t x join t y on x.a + 1 = y.a + 2",
        "select x.b, sum(x.a * y.b), sum(y.a + 1) from t x left join t y on x.n = y.n * 2 group by 1",
        "select a * b, a * b + 1, n from t order by 1, 3 limit 100",
    ],
)
def test_wide_decimals_of_mixed_sizes(amounts, sql):
    amounts.check(sql)


@pytest.fixture(scope="module")
def many():
    random = np.random.default_rng(5)
    count = 450_000
    keys = random.integers(0, 400_000, count)
    amounts = pa.array(random.integers(-(10**6), 10**6, count)).cast(pa.decimal128(24, 0))
    return pa.table(
        {
            "n": np.arange(count),
            "k": with_nulls(random, keys * 1_000_003, 0.001),
            "dense": keys * 15,
            "word": pc.binary_join_element_wise("customer no.", pa.array(keys).cast(pa.string()), " "),
            "a": pc.if_else(
                np.arange(count) % 30_011 == 0, pa.scalar(Decimal(10**23), amounts.type), amounts
            ),
            "v": with_nulls(random, random.integers(0, 1000, count), 0.3),
        }
    )


@pytest.mark.parametrize(("threads", "memory_limit"), [(1, None), (4, None), (2, "30MB")])
def test_many_groups(many, threads, memory_limit):
    with open_twins(threads=threads, memory_limit=memory_limit) as twins:
        twins.register("t", many)
        twins.check("select k, count(*), sum(a * 2), sum(v), max(a * 2) from t group by k")
        twins.check("select dense, word, count(v), sum(a + v) from t group by word, dense")


@pytest.mark.parametrize("key", ["n % 3", "v", "(n % 20011)::varchar"])
def test_calls_that_need_whole_groups(twins, many, key):
    twins.register("t", many.slice(0, 140_000))
    twins.check(f"select {key}, median(v::float8), sum(a * 2), count(*) from t group by 1")
    twins.check(
        f"select {key}, listagg(left(word, 14), ',') within group (order by n desc) from t where n % 97 = 0"
        " group by 1",
        f"select {key}, string_agg(left(word, 14), ',' order by n desc) from t where n % 97 = 0 group by 1",
    )
    rare = "case when n % 97 = 0 then word end"
    twins.check(
        f"select {key}, listagg({rare}, ',') within group (order by v, n desc) from t group by 1",
        f"select {key}, string_agg({rare}, ',' order by v, n desc) from t group by 1",
    )


@pytest.fixture(scope="module")
def ranked():
    random = np.random.default_rng(6)
    count = 15_000
    texts = ["", "a", "a\t", "é", "\U0001f600", *(f"same head {n}" for n in range(40))]
    wide = [sign * (size + n) for sign in (1, -1) for size in (0, GREATEST - 5, 10**30) for n in range(12)]
    floats = [-math.inf, math.inf, math.nan, 0.0, -0.0, *range(-50, 50)]
    data = {
        "n": np.arange(count),
        "p": with_nulls(random, random.integers(0, 40, count)),
        "i": with_nulls(random, random.choice([LEAST, GREATEST, *range(-100, 100)], count), 0.005),
        "s": with_nulls(random, random.choice(texts, count), 0.005),
        "d": decimals(random.choice(np.array([*wide, None], object), count)),
        "f": with_nulls(random, random.choice(floats, count), 0.005),
    }
    with open_twins(threads=2) as twins:
        twins.store("t", data)
        yield twins


@pytest.mark.parametrize("direction", ["", "desc", "nulls first", "desc nulls last"])
@pytest.mark.parametrize("key", ["i", "s", "d", "f"])
def test_leading_rows(ranked, key, direction):
    for call, partition, rest, condition in [
        ("row_number", "partition by p", ", n desc", "r <= 3"),
        ("row_number", "partition by s, p % 2", ", n", "r = 2"),
        ("row_number", "", ", n", "r < 129"),
        ("rank", "partition by p", "", "r <= 9 and n % 2 = 0"),
        ("rank", "", "", "r = 1"),
        ("dense_rank", "partition by p", "", "r <= 2"),
    ]:
        number = f"{call}() over ({partition} order by {key} {direction}{rest})"
        ranked.check(f"select n, r from (select n, {number} as r from t) x where {condition}")


@pytest.mark.parametrize(
    "condition",
    [
        "r < 1",
        "r <= 0",
        "r < -1",
        "r < 2.5",
        "r = 2.0",
        "3 >= r",
        "3 < r",
        "r <= 2 or n = 7",
        "r <= p",
        "r <= 129",
    ],
)
def test_bounds_on_a_number(ranked, condition):
    number = "row_number() over (partition by p order by i, n) as r"
    ranked.check(f"select n, r from (select n, p, {number} from t) x where {condition}")


def test_other_calls_see_the_rows_that_a_bound_drops(ranked):
    number = "row_number() over (partition by p order by i, n)"
    ranked.check(f"select n, count(*) over (partition by p) from t qualify {number} <= 2")
    ranked.check(f"select n, lead(n, 5) over (partition by p order by i, n) from t qualify {number} = 1")
    ranked.check(
        f"with c as (select n, {number} r from t) select n from c where r = 1 union all select r from c"
    )


def test_leading_rows_ignore_trailing_blanks(twins):
    words = [stem + " " * (n % 3) for n in range(3000) for stem in ("a", "a\t", "b")]
    twins.register("t", {"n": np.arange(len(words)), "s": words})
    for window in ("order by {}", "order by {} desc", "partition by {} order by n desc"):
        sql = f"select n from t qualify rank() over ({window}) <= 2"
        twins.check(sql.format("s"), sql.format("rtrim(s)"))
