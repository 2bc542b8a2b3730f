"""Under a small memory_limit, queries spill and give the answers of DuckDB and of a roomy connection."""

import contextlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import slicehouse
from support.checks import assert_same, fails, rows, scalar
from support.dialects import either, for_duckdb, for_slicehouse
from support.oracle import ask_duckdb, load_duckdb, open_duckdb
from support.processes import wait_until
from support.tables import Table, create_hot
from support.trials import seeds

FACTS = 120_000
# Windows walk in stretches of 32,768 rows, so these end before, on and after the end of a stretch.
PARTITION_SIZES = [1, 2, 32_765, 300_000, 32_769, 3, *[1, 2, 5, 40] * 40]


def with_nulls(random, values, share):
    return pa.array(values, mask=random.random(len(values)) < share)


def shuffled(name, random, **columns):
    order = random.permutation(len(columns["id"][1]))
    return Table.of(
        name, **{key: (kind, pa.array(data).take(order)) for key, (kind, data) in columns.items()}
    )


def make_keyed(name, rows, distinct):
    """`key` has NULLs, and `word` is the same as text with up to two trailing blanks."""
    random, ids = np.random.default_rng(rows), np.arange(rows)
    keys = with_nulls(random, random.integers(0, distinct, rows), 0.03)
    blanks = pa.array(["", " ", "  "]).take(random.integers(0, 3, rows))
    words = pc.binary_join_element_wise("a key beyond 12 bytes ", keys.cast(pa.string()), blanks, "")
    return shuffled(
        name,
        random,
        id=("int", ids),
        key=("bigint", keys),
        word=("varchar(40)", words),
        part=("int", with_nulls(random, np.where(ids % 4 > 0, 3, ids % 100), 0.01)),
        skewed=("int", np.where(ids % 20 == 0, 7, ids)),
        v=("int", with_nulls(random, random.integers(-1000, 1000, rows), 0.1)),
    )


def make_series():
    """Its runs of peers in `tie`, and of NULLs in `sparse`, outlast a stretch."""
    random, ids = np.random.default_rng(0), np.arange(sum(PARTITION_SIZES))
    parts = np.repeat(np.arange(len(PARTITION_SIZES)), PARTITION_SIZES)
    ties = np.where((ids > 100_000) & (ids < 140_000), 100_000, ids) // 7
    is_gap = (ids > 60_000) & (ids < 135_000)
    return shuffled(
        "series",
        random,
        id=("int", ids),
        part=("int", pa.array(parts, mask=parts == 4)),
        tie=("int", with_nulls(random, ties, 0.01)),
        v=("int", with_nulls(random, random.integers(-1000, 1000, len(ids)), 0.1)),
        sparse=("int", pa.array(ids * 7919 % 100_003, mask=is_gap | (random.random(len(ids)) < 0.9))),
        label=("varchar(8)", with_nulls(random, random.integers(0, 10**6, len(ids)), 0.2).cast(pa.string())),
    )


@dataclass
class Engines:
    path: Path
    roomy: slicehouse.Connection
    duck: object

    def limited(self, megabytes):
        con = slicehouse.connect(self.path, threads=2, memory_limit=f"{megabytes}MB")
        con.sql("set enable_result_cache_for_session to off")
        return con

    def expected(self, sql):
        want = by_first_column(ask_duckdb(self.duck, for_duckdb(sql)))
        assert want.num_rows > 0
        return want

    def check_in_memory(self, sql, want):
        result = self.roomy.sql(for_slicehouse(sql, {}))
        assert_columns_match(by_first_column(result.to_arrow()), want, f"in memory: {sql}")
        assert result.stats.spilled_bytes == 0

    def check_spilled(self, sql, want, megabytes):
        with self.limited(megabytes) as con:
            stats = con.sql(f"create temp table answer as {for_slicehouse(sql, {})}").stats
            got = con.stream("select * from answer").read_all()
        assert_columns_match(by_first_column(got), want, f"spilled: {sql}")
        assert stats.spilled_bytes > 0

    def check(self, sql, megabytes=2):
        """The first column must tell the rows apart."""
        want = self.expected(sql)
        self.check_in_memory(sql, want)
        self.check_spilled(sql, want, megabytes)


def by_first_column(table):
    return table.take(pc.sort_indices(table.column(0)))


def assert_columns_match(got, want, how):
    assert got.shape == want.shape, how
    for name, ours, theirs in zip(want.column_names, got.columns, want.columns, strict=True):
        if pa.types.is_floating(theirs.type) or pa.types.is_floating(ours.type):
            left, right = (column.cast(pa.float64()).to_numpy() for column in (ours, theirs))
            same = pa.array(np.isclose(left, right, rtol=1e-7, atol=1e-6, equal_nan=True))
        else:
            same = pc.coalesce(pc.equal(ours, theirs), pc.and_(ours.is_null(), theirs.is_null()))
        row = pc.index(same, False).as_py()
        assert row < 0, f"{name} at {want.column(0)[row]} is {ours[row]}, expected {theirs[row]}, {how}"


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    path = tmp_path_factory.mktemp("spilling") / "wh"
    tables = [make_keyed("facts", FACTS, 90_000), make_keyed("others", 80_000, 120_000), make_series()]
    with slicehouse.connect(path, threads=2) as roomy, open_duckdb() as duck:
        load_duckdb(duck, *tables)
        for table in tables:
            create_hot(roomy, table, "diststyle even")
        yield Engines(path, roomy, duck)


def text(column):
    """Trailing blanks count in DuckDB, and not in Redshift."""
    return either(column, f"rtrim({column})")


PAIR = "coalesce(f.id, -1)::bigint * 1000000 + coalesce(o.id, -1) as pair"
JOIN_CONDITIONS = {
    "integer": "f.key = o.key",
    "text_and_residual": f"{text('f.word')} = {text('o.word')} and f.id % 3 <> o.id % 3",
}


@pytest.mark.parametrize("condition", JOIN_CONDITIONS)
@pytest.mark.parametrize("kind", ["inner", "left", "right", "full"])
def test_joins(engines, kind, condition):
    engines.check(
        f"select {PAIR}, f.v, f.word, o.word as other from facts f {kind} join others o "
        f"on {JOIN_CONDITIONS[condition]}"
    )


MATCH = f"select 1 from others o where {text('o.word')} = {text('f.word')}"
OTHER_JOINS = {
    "semi": f"select id from facts f where exists ({MATCH})",
    "anti": f"select id from facts f where not exists ({MATCH})",
    "anti_with_residual": f"select id from facts f where not exists ({MATCH} and o.id < f.id)",
    "mark": f"select id, exists ({MATCH}) as found from facts f",
    "in_with_nulls": f"select id, {text('word')} in (select {text('word')} from others) as found from facts",
    "not_in": f"select id from facts where {text('word')} not in "
    f"(select {text('word')} from others where word is not null)",
    "scalar": "select id, (select o.word from others o where o.id = f.key) as word from facts f",
    "nulls_match": f"select {PAIR}, o.word from facts f join others o "
    "on f.key is not distinct from o.key and f.id % 1000 = o.id % 1000",
    "skew_on_the_right": f"select {PAIR}, f.word, o.word as other from facts f "
    "full join facts o on f.id = o.skewed",
    "skew_on_the_left": f"select {PAIR}, f.word, o.word as other from facts f "
    "full join facts o on f.skewed = o.id",
    "three_tables": f"select {PAIR}, o.word, g.word as third from facts f join others o on f.key = o.key "
    "left join facts g on g.id = o.id + 60000",
}


@pytest.mark.parametrize("name", OTHER_JOINS)
def test_other_joins(engines, name):
    engines.check(OTHER_JOINS[name])


def listagg(value, order, distinct=""):
    return either(
        f"listagg({distinct} {value}, ',') within group (order by {order})",
        f"string_agg({distinct} {value}, ',' order by {order})",
    )


def percentile(kind, fraction):
    return either(
        f"percentile_{kind}({fraction}) within group (order by v)", f"quantile_{kind}(v, {fraction})"
    )


SIMPLE = (
    "count(*) as n, count(v) as present, sum(v) as total, min(v) as least, avg(v::float8) as mean, "
    "var_samp(v::float8) as spread, max(rtrim(word)) as greatest, bool_or(v > 0) as has_gain, "
    "sum(v * 0.25) as quarter"
)
AGGREGATES = {
    "integer_key": f"select key, {SIMPLE} from facts group by key",
    "text_key": f"select rtrim({text('word')}) as w, {SIMPLE} from facts group by {text('word')}",
    "two_keys": f"select min(id) as first, {SIMPLE} from facts group by {text('word')}, part",
    "skewed_key": f"select skewed, {SIMPLE} from facts group by skewed",
    "distinct_in_groups": f"select key, count(distinct v) as a, count(distinct part) as b, {SIMPLE} "
    "from facts group by key",
    "distinct_in_few_groups": f"select part, count(distinct {text('word')}) as a, sum(distinct key) as b "
    "from facts group by part",
    "distinct_of_all": f"select count(distinct {text('word')}) as a, count(distinct key) as b from facts",
    "median": "select key, median(v::float8) as middle, count(*) as n from facts group by key",
    "percentile": f"select key % 30000 as k, {percentile('disc', 0.3)} as a, {percentile('cont', 0.3)} as b "
    "from facts group by 1",
    "listagg": f"select key, {listagg('word', 'id')} as words from facts group by key",
    "listagg_distinct": f"select key, {listagg('part::varchar', 'part::varchar', 'distinct')} as parts "
    "from facts group by key",
    "rollup": "select coalesce(key, -1) * 4000 + coalesce(part, 999) * 4 + grouping(key, part) as k, "
    "sum(v) as total from facts group by rollup (key, part)",
    "select_distinct": f"select rtrim(w) as w from (select distinct {text('word')} as w from facts) s",
    **{
        operation: f"select rtrim(w) as w from (select {text('word')} as w from facts "
        f"{operation} select {text('word')} from others) s"
        for operation in ("union", "intersect", "except")
    },
}


@pytest.mark.parametrize("name", AGGREGATES)
def test_aggregates(engines, name):
    engines.check(AGGREGATES[name])


SORTS = {
    "text": f"order by {text('word')}, id",
    "descending": f"order by {text('word')} desc nulls last, id desc",
    "mostly_one_value": "order by part desc, skewed % 2, v nulls first, id",
    "past_an_offset": f"order by {text('word')}, id offset 20000",
}


@pytest.mark.parametrize("name", SORTS)
def test_sorts(engines, name):
    sql = f"select id from facts {SORTS[name]}"
    want, ours = ask_duckdb(engines.duck, for_duckdb(sql)), for_slicehouse(sql, {})
    assert_same(engines.roomy.sql(ours).to_arrow(), want, ordered=True)
    with engines.limited(2) as con:
        result = con.sql(ours)
        assert_same(result.to_arrow(), want, ordered=True)
        assert result.stats.spilled_bytes > 0
        assert_same(con.stream(ours).read_all(), want, ordered=True)


def test_a_sort_on_one_value_alone_keeps_every_row(engines):
    with engines.limited(2) as con:
        got = con.stream("select id, word from facts where part = 3 order by part + 0").read_all()
    want = ask_duckdb(engines.duck, "select id, word from facts where part = 3")
    assert_same(got, want)


@pytest.mark.parametrize("key", ["compound sortkey (word, id)", "interleaved sortkey (key, v)"])
def test_sorted_loads_and_vacuum(engines, key):
    want = ask_duckdb(engines.duck, "select * from facts")
    with engines.limited(2) as con:
        con.sql(f"create temp table loaded distkey (part) {key} as select * from facts where id % 9 > 0")
        con.sql("insert into loaded select * from facts where id % 9 = 0")
        con.sql("vacuum loaded to 100 percent")
        got = con.stream("select * from loaded").read_all()
        assert_columns_match(by_first_column(got), by_first_column(want), "spilled")
        assert scalar(con, "select unsorted from svv_table_info where \"table\" = 'loaded'") == 0
        narrow = "word = 'a key beyond 12 bytes 5'" if "word" in key else "key = 5 and v = 5"
        assert con.sql(f"select count(*) from loaded where {narrow}").stats.hot_scanned_rows < FACTS / 3


def test_changes_that_join_large_tables(engines):
    script = """
        create temp table changed as select id, key, word from facts;
        update changed set word = o.word from others o where changed.key = o.id;
        delete from changed using others o where changed.id = o.key"""
    with engines.limited(2) as con, contextlib.closing(engines.duck.cursor()) as duck:
        spilled = [con.sql(statement).stats.spilled_bytes for statement in script.split(";")]
        duck.execute(script)
        got, want = con.stream("select * from changed").read_all(), ask_duckdb(duck, "select * from changed")
    assert_columns_match(by_first_column(got), by_first_column(want), "spilled")
    assert sum(spilled) > 0


def windowed(calls, window):
    columns = ", ".join(f"{call} over ({window}) as c{index}" for index, call in enumerate(calls))
    return f"select id, {columns} from series"


def ignoring_nulls(function, *arguments):
    listed = ", ".join(arguments)
    return either(f"{function}({listed}) ignore nulls", f"{function}({listed} ignore nulls)")


def check_walking(engines, calls, window, megabytes=8):
    """For calls that need only the rows near the current one: the large partition exceeds the limit."""
    engines.check(windowed(calls, f"partition by part {window}"), megabytes)


def check_holding(engines, calls, window):
    """For calls that hold a whole partition. To fit the limit, the large one is cut into 40,000 rows."""
    whole = windowed(calls, f"partition by part {window}")
    engines.check_in_memory(whole, engines.expected(whole))
    cut = windowed(calls, f"partition by part, id - id % 40000 {window}")
    engines.check_spilled(cut, engines.expected(cut), 16)


TOTALS = ["count(*)", "count(sparse)", "sum(v)", "min(sparse)", "max(v)", "avg(v::float8)"]
PICKS = [
    "first_value(v)",
    "last_value(label)",
    "nth_value(v, 3)",
    "max(label)",
    ignoring_nulls("first_value", "sparse"),
    ignoring_nulls("last_value", "sparse"),
    ignoring_nulls("nth_value", "sparse", "2"),
]
RANKS = ["rank()", "dense_rank()"]
SHIFTS = ["row_number()", "lag(v)", "lead(label, 3)", "lag(sparse, 2, -1)", "lead(v, 0)"]
SKIPS = [ignoring_nulls("lag", "sparse"), ignoring_nulls("lead", "sparse", "2"), "lag(v, id % 5)"]


@pytest.mark.parametrize(
    "frame", ["2 preceding and 3 following", "9 preceding and 4 preceding", "4 following and 9 following"]
)
def test_sliding_frames(engines, frame):
    check_walking(engines, TOTALS + PICKS, f"order by id rows between {frame}")


@pytest.mark.parametrize(
    "frame", ["40000 preceding and 35000 preceding", "35000 following and 40000 following"]
)
def test_frames_further_away_than_a_stretch(engines, frame):
    check_walking(
        engines, ["sum(v)", "min(sparse)", "last_value(v)"], f"order by id rows between {frame}", 16
    )


@pytest.mark.parametrize("end", ["current row", "3 preceding", "2 following"])
def test_running_frames(engines, end):
    check_walking(engines, TOTALS + PICKS, f"order by id desc rows between unbounded preceding and {end}")


def test_ranks_and_the_default_frame_with_ties(engines):
    check_walking(engines, [*RANKS, *TOTALS, "min(label)", "last_value(tie)"], "order by tie", 16)


def test_ranks_alone_walk_through_a_long_tie(engines):
    check_walking(engines, RANKS, "order by tie desc", 4)


def test_row_numbers_and_offsets(engines):
    check_walking(engines, SHIFTS, "order by id")


def test_one_partition_of_all_rows(engines):
    engines.check(windowed(["row_number()", "sum(v)", "lead(v)"], "order by tie nulls first, id"), 4)


@pytest.mark.parametrize(
    ("calls", "window"),
    [
        (["percent_rank()", "cume_dist()"], "order by tie"),
        (["ntile(7)", "ntile(50000)", *SKIPS], "order by id"),
        (TOTALS[2:] + PICKS[4:], "order by id rows between 3 following and unbounded following"),
        (PICKS[:3], "order by id rows between unbounded preceding and unbounded following"),
    ],
    ids=["shares", "tiles_and_skips", "to_the_end", "whole"],
)
def test_windows_that_hold_a_partition(engines, calls, window):
    check_holding(engines, calls, window)


def test_aggregates_beside_each_row(engines):
    over = f"over (partition by {text('word')})"
    ratio = either(f"ratio_to_report(id + 1) {over}", f"(id + 1) / sum(id + 1) {over}")
    ids = either("listagg(id, ',') within group (order by id)", "string_agg(id, ',' order by id)")
    engines.check(
        f"select id, count(*) {over} as n, sum(v) over (partition by part) as total, {ratio} as ratio, "
        f"median(v::float8) {over} as middle, {ids} over (partition by id % 30000) as ids, "
        f"rank() over (partition by {text('word')} order by v) as place from facts",
        4,
    )


def random_frame(random, direction):
    first = random.choice([0, 1, 2, 100, 8192, 32_767, 32_768, 32_769]) * direction
    start, end = sorted([first, first + random.choice([0, 1, -1, 3, -100, 8192])])
    bounds = [f"{abs(rows)} {'preceding' if rows < 0 else 'following'}" for rows in (start, end)]
    return f"rows between {random.choice([bounds[0], 'unbounded preceding'])} and {bounds[1]}"


@pytest.mark.parametrize("seed", seeds(2))
def test_random_windows_that_share_a_walk(engines, seed):
    random = Random(seed)
    partition = random.choice(["partition by part", "partition by id % 3, part", ""])
    order = random.choice(["id", "id desc", "tie, id", "sparse desc, id"])
    # Reaching far in both directions at once would not fit the limit.
    direction, far_shift = random.choice([(-1, "lag(v, 33000)"), (1, "lead(v, 33000)")])
    calls = [
        *TOTALS,
        *PICKS,
        "sum(v * 0.25)",
        "sum(v::float8)",
        "var_pop(v::float8)",
        "stddev_samp(sparse::float8)",
    ]
    windows = [
        f"{call} over ({partition} order by {order} {random_frame(random, direction)})" for call in calls
    ]
    windows += [f"{call} over ({partition} order by {order})" for call in (*SHIFTS, *RANKS, far_shift)]
    columns = [f"{window} as c{index}" for index, window in enumerate(random.sample(windows, 1 + seed % 3))]
    sql = f"select id, {', '.join(columns)} from series"
    engines.check(sql, 10 + 2 * len(columns))


TOO_LARGE = {
    "select * from series": "stream()",
    "select median(v::float8) from series, generate_series(1, 4)": "one group",
    "select max(c) from (select cume_dist() over (order by id) as c from series) s": "one partition",
    "select max(a.label || b.label) from series a full join series b on a.part = b.part": "one key",
    "with recursive r(n, s) as (select id, word from facts union all select n + 1, s from r) "
    "select max(s) from r": "rows",
}


def open_files_in(folder):
    """Spill files have no name, so only the process's descriptors show them."""
    descriptors = Path("/proc/self/fd")
    targets = []
    for descriptor in descriptors.iterdir() if descriptors.exists() else []:
        with contextlib.suppress(OSError):
            targets.append(os.readlink(descriptor))
    return [target for target in targets if target.startswith(str(folder))]


@pytest.fixture
def small(engines, tmp_path, monkeypatch):
    """A connection with little memory, which must leave nothing in its temporary folder."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with engines.limited(2) as con:
        yield con
        assert [path for path in tmp_path.rglob("*") if path.is_file()] == []
        assert open_files_in(tmp_path) == []
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("sql", TOO_LARGE, ids=TOO_LARGE.values())
def test_what_cannot_fit_is_refused_and_gives_its_memory_back(small, sql):
    with fails("memory_limit of 2 MB", TOO_LARGE[sql], kind=slicehouse.OperationalError):
        small.sql(sql)
    result = small.sql("select count(*) from (select distinct id from facts where id < 5000) s")
    assert (result.fetchall(), result.stats.spilled_bytes) == ([(5000,)], 0)


def test_a_query_that_fails_after_spilling_leaves_no_file(small):
    with fails("division by zero"):
        small.sql(
            "select sum(1 / (n - 100000)) from (select row_number() over (order by word) as n from facts) s"
        )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_closing_a_stream_removes_its_spill_files(small, tmp_path):
    reader = small.stream("select * from series order by label")
    reader.read_next_batch()
    assert open_files_in(tmp_path) != []
    del reader
    wait_until(lambda: not open_files_in(tmp_path))


def test_a_missing_temporary_folder_is_named(small, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    with fails("absent", kind=slicehouse.OperationalError):
        small.sql("select id from facts order by word")
    assert scalar(small, "select count(*) from facts") == FACTS


def test_concurrent_queries_share_the_limit(engines):
    sql = (
        "select count(*), sum(n) from (select word, count(*) as n from facts where id >= {} group by word) s"
    )
    queries = [sql.format(first) for first in range(6)]
    with engines.limited(4) as con, ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda query: rows(con, query), queries))
    assert answers == [rows(engines.roomy, query) for query in queries]
