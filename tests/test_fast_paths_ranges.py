"""Joins on inequalities and alternatives, outer joins that keep only the unmatched, and large indexes."""

from decimal import Decimal

import numpy as np
import pytest

from support.twins import open_twins, with_nulls

KINDS = {
    "int": lambda numbers: numbers,
    "float": lambda numbers: numbers / 7,
    "text": lambda numbers: [f"{number + 1000:04} and more" for number in numbers],
    "long text": lambda numbers: [f"a long prefix {number + 1000}" for number in numbers],
    "wide": lambda numbers: [Decimal(int(number)) * 10**17 for number in numbers],
}
CONDITIONS = [
    "v between lo and hi",
    "v >= lo and v < hi",
    "hi > v and lo < v and p.n % 3 <> r.n % 3",
    "v > hi and r.n < 40",
    "p.k = r.k and v between lo and hi",
    "p.k = r.k and v <= lo and w > lo",
    "lo between v and w",
    "v = lo or w = hi",
    "v = lo or (v = hi and p.k <> r.k) or (w = hi and r.n > 9)",
    "(v = lo or v = hi) and w > hi",
    "v = lo or (p.k = r.k and r.n < 3)",
    "v = lo or (w > hi and r.n < 3)",
]


@pytest.fixture(scope="module", params=KINDS)
def ranges(request):
    random, typed = np.random.default_rng(1), KINDS[request.param]
    starts, points = random.integers(-500, 500, 300), random.integers(-520, 520, 5000)

    def column(numbers):
        return with_nulls(random, typed(numbers))

    with open_twins(threads=2) as twins:
        keys = with_nulls(random, random.integers(0, 4, 300))
        twins.store(
            "r",
            {
                "n": np.arange(300),
                "k": keys,
                "lo": column(starts),
                "hi": column(starts + random.integers(-2, 9, 300)),
            },
        )
        keys = with_nulls(random, random.integers(0, 5, 5000))
        twins.store("p", {"n": np.arange(5000), "k": keys, "v": column(points), "w": column(points + 3)})
        yield twins


@pytest.mark.parametrize("condition", CONDITIONS)
def test_conditions(ranges, condition):
    for kind in ("inner", "left", "right", "full"):
        ranges.check(f"select p.n, r.n as m from p {kind} join r on {condition}")
    for exists in ("exists", "not exists"):
        ranges.check(f"select n from p where {exists} (select 1 from r where {condition})")
        ranges.check(f"select n from r where {exists} (select 1 from p where {condition})")


def test_a_guarded_operand_does_not_fail():
    with open_twins() as twins:
        twins.store("a", {"x": np.arange(200) % 5})
        twins.store("b", {"y": np.arange(100)})
        for condition in ("x <> 0 and y < 100 / x", "x = y or (x <> 0 and y = 100 / x)"):
            query = f"select x, y from a left join b on {condition}"
            twins.check(query, query.replace("/ x", "// nullif(x, 0)"))


@pytest.mark.parametrize(
    ("on", "where", "is_anti"),
    [
        ("v = lo", "lo is null", True),
        ("v = lo and p.k < r.k", "r.k is null and coalesce(hi, w) is not null", True),
        ("v = lo", "hi is null", False),
        ("v = lo", "lo is null or r.k = 1", False),
        ("v = coalesce(lo, hi)", "lo is null", False),
    ],
)
def test_left_join_of_the_unmatched(ranges, on, where, is_anti):
    query = f"select p.n, r.n as m, hi from p left join r on {on} where {where}"
    ranges.check(query)
    assert ("NOT IN Join" in str(ranges.con.explain(query))) == is_anti


@pytest.mark.parametrize("threads", [2, 3])
def test_a_large_index_in_parts(threads):
    random, count = np.random.default_rng(2), 1_600_000
    keys = random.integers(0, 2**60, count)
    with open_twins(threads=threads, nodes=1, slices_per_node=1) as twins:
        twins.register("a", {"k": np.concatenate([keys[::2], keys[::2] + 1, keys[:9999]])})
        twins.register("b", {"k": keys, "few": with_nulls(random, keys >> 39 << 39), "n": np.arange(count)})
        twins.check("select count(*), sum(n)::bigint, sum(a.k % 7 * n)::bigint from a join b on a.k = b.k")
        twins.check("select count(*), count(a.k), sum(n)::bigint from a full join b on a.k >> 39 << 39 = few")


@pytest.mark.parametrize("kind", ["int", "float", "long text", "wide"])
def test_many_join_keys_reach_the_scan_as_hashes(kind):
    numbers = np.random.default_rng(3).permutation(400_000) * 100_003
    with open_twins(threads=2) as twins:
        twins.store("facts", {"k": KINDS[kind](numbers), "n": np.arange(len(numbers))})
        twins.store("some_keys", {"k": KINDS[kind](np.concatenate([numbers[::10], numbers[:5000] + 1]))})
        query = "select n from facts join some_keys using (k)"
        twins.check(query)
        assert "Runtime Filter" in str(twins.con.explain(query))


@pytest.mark.parametrize("repeats", [0, 1])
def test_several_keys_of_which_one_is_unique(repeats):
    random = np.random.default_rng(4)
    ids = random.permutation(200_000)[:60_000]
    ids[: 1 + repeats] = ids[0]

    def digits(count):
        return with_nulls(random, random.integers(0, 3, count))

    with open_twins(threads=2) as twins:
        twins.register(
            "a",
            {
                "x": digits(150_000),
                "y": digits(150_000),
                "id": with_nulls(random, random.integers(0, 210_000, 150_000)),
            },
        )
        twins.register("b", {"x": digits(60_000), "y": digits(60_000), "id": ids, "n": np.arange(60_000)})
        on = "a.x = b.x and a.id = b.id and a.y = b.y"
        twins.check(f"select a.id, n from a full join b on {on}")
        twins.check(f"select id from a where not exists (select 1 from b where {on})")
