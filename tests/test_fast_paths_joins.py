"""Joins on integer keys of a wide range, and text that stays coded through joins, sorts and shared CTEs."""

import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from support.checks import fails, rows
from support.twins import open_twins, with_nulls

LEAST, GREATEST = -(2**63), 2**63 - 1
SPAN = 400_000
# name: (least key, span, rows for each key, share of NULLs)
KEYS = {
    "unique": (1, SPAN, 1, 0),
    "negative": (-SPAN // 2, SPAN, 1, 0.02),
    "repeated": (7, SPAN, 3, 0),
    "long_lists": (0, 131_072, 20, 0.02),
    "lowest": (LEAST, SPAN + 31, 1, 0),
    "highest": (GREATEST - SPAN - 32, SPAN + 32, 2, 0),
    "narrow": (-5, 131_071, 1, 0),
    "sparse": (-(2**40), 2**41, 1, 0),
}
JOINS = [
    "select p.n, b.n, b.k from {p} p join {b} b on p.k = b.k",
    "select p.n, b.n, b.v from {p} p left join {b} b on p.k = b.k",
    "select p.n, b.n from {p} p right join {b} b on p.k = b.k",
    "select p.n, b.n from {p} p full join {b} b on p.k = b.k",
    "select p.n, b.n from {p} p join {b} b on p.k = b.k and p.v < b.v",
    "select p.n, b.n from {p} p left join {b} b on p.k = b.k and p.v < b.v",
    "select p.n, b.n from {p} p full join {b} b on p.k = b.k and p.v < b.v",
    "select count(*) from {p} p join {b} b on p.k = b.k",
    "select count(*) from {p} p full join {b} b on p.k = b.k",
    "select n from {p} where k in (select k from {b})",
    "select n from {b} where k in (select k from {p})",
    "select n from {p} where k not in (select k from {b})",
    "select n, k in (select k from {b}) from {p}",
    "select n from {p} p where not exists (select 1 from {b} b where b.k = p.k)",
    "select n from {b} b where not exists (select 1 from {p} p where b.k = p.k)",
    "select n from {p} p where exists (select 1 from {b} b where b.k = p.k and b.v > p.v)",
    "select n from {p} p where not exists (select 1 from {b} b where b.k = p.k and p.v > 50)",
    "select n from {b} b where not exists (select 1 from {p} p where b.k = p.k and b.v > p.v)",
    "select p.n, b.n from {p} p join {b} b on p.k = b.k and p.v % 2 = b.v % 2",
]


@pytest.fixture(scope="module")
def twins():
    with open_twins(threads=2) as twins:
        yield twins


def keyed(random, keys, nulls):
    keys = random.permutation(np.array(keys, np.int64))
    count = len(keys)
    return {"n": np.arange(count), "k": with_nulls(random, keys, nulls), "v": random.integers(0, 100, count)}


@pytest.mark.parametrize("shape", KEYS)
def test_integer_keys(twins, shape):
    random = np.random.default_rng(1)
    least, span, repeats, nulls = KEYS[shape]
    inside = [least + offset for offset in random.integers(0, span, 6000).tolist()]
    keys = sorted({least, least + span, *inside[: 3000 // repeats + 300]})
    edges = [edge + step for edge in (least, least + span, LEAST, 0, GREATEST) for step in range(-70, 70)]
    aliases = [key + step for key in keys[:50] for step in (2**32, -(2**32), 2**63, -(2**63))]
    probes = [key for key in inside + keys * 2 + edges + aliases if LEAST <= key <= GREATEST]
    twins.store(f"b_{shape}", keyed(random, keys * repeats, nulls), "diststyle all")
    twins.store(f"p_{shape}", keyed(random, probes, 0.02))
    for sql in JOINS:
        twins.check(sql.format(p=f"p_{shape}", b=f"b_{shape}"))


@pytest.mark.parametrize("design", ["diststyle even", "distkey(k)", "distkey(k) sortkey(k)"])
@pytest.mark.parametrize("repeats", [1, 2])
def test_keys_dealt_to_slices(design, repeats):
    random = np.random.default_rng(2)
    with open_twins(threads=2) as twins:
        twins.store("b", keyed(random, list(range(-200_000, 200_000, 50)) * repeats, 0), design)
        twins.store("p", keyed(random, random.integers(-21_000, 21_000, 20_000) * 10, 0.02), design)
        for sql in JOINS:
            twins.check(sql.format(p="p", b="b"))


@pytest.mark.parametrize("longest", [7, 8, 9, 17, 5000])
def test_lists_of_every_length(twins, longest):
    random = np.random.default_rng(3)
    lengths = [1 + key % min(longest, 17) for key in range(200)] + [longest]
    twins.register("b", keyed(random, np.repeat(np.arange(201) * 1000, lengths), 0))
    twins.register("p", keyed(random, random.integers(0, 400, 9000) * 1000, 0))
    for sql in JOINS:
        twins.check(sql.format(p="p", b="b"))


def test_a_subquery_as_a_value_needs_one_row(twins):
    keys = np.arange(0, SPAN, 100)
    twins.register("b", {"k": keys[::-1], "v": keys[::-1] + 1})
    twins.register("p", {"k": np.arange(0, SPAN, 25)})
    sql = "select k, (select v from b where b.k = p.k) from p"
    twins.check(sql)
    twins.register("b", {"k": [*keys, 300], "v": [*keys, 1]})
    with fails("more than one row"):
        rows(twins.con, sql)


@pytest.mark.parametrize(("least", "span"), [(-4000, 8000), (LEAST, 2**23), (GREATEST - 95, 95), (0, 2**62)])
def test_lists_of_literals(twins, least, span):
    random = np.random.default_rng(4)
    members = [least, least + span, *(least + offset for offset in random.integers(0, span, 40).tolist())]
    near = [key + step for key in members for step in (*range(-66, 66), 2**32, -(2**32))]
    twins.register("p", keyed(random, [key for key in near if LEAST <= key <= GREATEST], 0.02))
    listed = ", ".join(f"'{key}'::bigint" for key in members)
    twins.check(f"select n from p where k in ({listed})")
    twins.check(f"select n, k not in ({listed}) from p")


def test_lists_of_floats(twins):
    twins.register("p", {"x": [0.0, -0.0, 0.25, -0.25, 1e300, None, 5e-324, float("inf")] * 20})
    twins.check("select x from p where x in (0, 0.25, 1e300, 7, 8, 9)")


WORDS = [
    "",
    "a",
    "ab",
    "twelve bytes",
    "thirteen byte",
    "é" * 9,
    "a rather long value, the first",
    "zz",
    None,
]


def coded_words(random, count, chunks):
    """Each chunk has its own dictionary, with entries that repeat, are NULL or go unused."""

    def chunk(number):
        entries = pa.array([*random.permutation(np.array(WORDS, object)), f"only in {number}", "a", "unused"])
        codes = with_nulls(random, random.integers(0, len(entries) - 1, count // chunks), kind=pa.int32())
        return pa.DictionaryArray.from_arrays(codes, entries)

    return pa.chunked_array([chunk(number) for number in range(chunks)])


@pytest.fixture(scope="module", params=["arrow", "hot", "spilling"])
def texts(request):
    random = np.random.default_rng(5)
    options = {"memory_limit": "3MB"} if request.param == "spilling" else {}
    with open_twins(threads=2, **options) as twins:
        for name, count in [("facts", 30_000), ("dims", 12_000), ("tags", 60)]:
            data = pa.table({"n": random.permutation(count), "w": coded_words(random, count, 3)})
            data = data.append_column("k", with_nulls(random, random.integers(0, 15_000, count)))
            plain = data.set_column(1, "w", data["w"].cast(pa.string()))
            (twins.register if request.param == "arrow" else twins.store)(name, plain)
            if request.param == "arrow":
                twins.con.register(name, data)
        yield twins


MIXED = """(select n, w from dims where n < 4000 union all select n, 'constant' from dims where n >= 8000
    union all select n, null from dims where n between 4000 and 5000)"""


@pytest.mark.parametrize(
    "sql",
    [
        "select f.n, d.w from facts f join dims d on f.k = d.n",
        "select f.n, f.w, d.w, d.w is null from facts f left join dims d on f.k = d.n",
        "select f.w, d.w, count(*), count(d.w) from facts f full join dims d on f.k = d.k group by 1, 2",
        "select f.n, coalesce(d.w, 'none') from facts f left join dims d on f.k = d.n and d.w > f.w",
        "select f.n, d.n from facts f join dims d on f.k = d.k and f.w = d.w",
        "select d.n, t.n from dims d left join tags t on d.w = t.w",
        "select d.n, t.n from dims d full join (select min(n) as n, w from tags group by w) t on d.w = t.w",
        "select n from facts where w in (select w from dims where n < 3)",
        "select n, w in (select w from dims where w like 'only%') from facts",
        "select w from facts except select w from dims where w <> 'ab'",
        "select w from facts intersect select w from dims",
        f"select f.n, m.w from facts f left join {MIXED} m on f.k = m.n",
        f"select m.w, min(f.w), max(m.w) from facts f right join {MIXED} m on f.k = m.n group by 1",
        "select f.n, d.w from facts f left join (select n, 'same' as w from dims) d on f.k = d.n",
        "select f.n, d.w from facts f left join (select n, null::varchar as w from dims) d on f.k = d.n",
        "select f.n, d.w from facts f left join (select * from dims where n + k < 0) d on f.k = d.n",
        """select f.n, x.w from facts f left join
            (select d.n, t.w from dims d left join tags t on d.k % 90 = t.n) x on f.k = x.n""",
        f"with c as (select * from {MIXED} m) select a.n, a.w, b.w from c a left join c b on a.n = b.n + 1",
        "with c as (select w, n from facts) select w, sum(n) from c group by w union all select w, n from c",
        "select n, rank() over (partition by w order by k), lag(w) over (order by w desc, n) from facts",
        "select n, min(w) over (partition by k), min(w) over (order by w, n rows 2 preceding) from dims",
    ],
)
def test_coded_text(texts, sql):
    texts.check(sql)


@pytest.mark.parametrize(
    "sql",
    [
        "select w, n from facts order by w, n",
        "select w, n from facts order by w desc nulls last, n limit 5000",
        f"select w, n from {MIXED} m order by w nulls first, n desc",
        "select d.w, f.w, f.n from facts f left join dims d on f.k = d.n order by 1 desc, 2, 3",
    ],
)
def test_coded_text_in_order(texts, sql):
    texts.check(sql, ordered=True)


def test_coded_text_ignores_trailing_blanks(twins):
    random = np.random.default_rng(6)
    stems = ["", "a", "a\t", "twelve bytes", "a longer value than most"]
    words = np.array([stem + " " * blanks for stem in stems for blanks in range(3)])
    twins.store("padded", {"n": np.arange(20_000), "w": with_nulls(random, random.choice(words, 20_000))})
    twins.check("select w, n from padded order by w, n", "select w, n from padded order by rtrim(w), n", True)
    join = "select a.n, b.n, b.w from padded a left join padded b on {} and a.n / 4 = b.n / 4"
    twins.check(join.format("a.w = b.w"), join.format("rtrim(a.w) = rtrim(b.w)").replace("/", "//"))
    join = "select a.n, b.n, b.w from padded a join padded b on {} where b.n < 12"
    twins.check(join.format("a.w = b.w"), join.format("rtrim(a.w) = rtrim(b.w)"))


PEAK_GROWTH = """
import re, sys, slicehouse
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
with slicehouse.connect(threads=2, memory_limit="40MB") as con:
    before = peak()
    result = con.sql(sys.argv[1])
    print(*result.fetchone(), result.stats.spilled_bytes, peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
def test_rows_kept_from_a_spilled_join_let_go_of_its_text(tmp_path):
    count, width = 600_000, 500
    numbers = pa.array(np.arange(count))
    words = pc.utf8_lpad(numbers.cast(pa.string()), width, "x")
    pq.write_table(pa.table({"n": numbers, "w": words}), tmp_path / "t.parquet", 10_000, use_dictionary=False)
    joined = f"""generate_series(1, {count * 15}) as a(n) join '{tmp_path}/t.parquet' b
        on a.n / 10 = b.n and a.n % 1000 + b.n * 0 = 0"""
    sql = f"select count(p), len(max(w)) from (select w, lag(a.n) over (order by a.n) as p from {joined})"
    printed = subprocess.run([sys.executable, "-c", PEAK_GROWTH, sql], capture_output=True, check=True).stdout
    kept, length, spilled, growth = map(int, printed.split())
    assert (kept, length) == (count // 100 - 2, width)
    assert spilled > 0
    assert growth < count * width * 2 // 3
