"""polars LazyFrames over tables: the answers are polars' own, and the work is pushed down."""

import functools
import operator
import random
from datetime import UTC, date, datetime, time
from decimal import Decimal

import polars as pl
import pytest
from polars import col
from polars.testing import assert_frame_equal

import slicehouse
from support.checks import fails, scalar

ROWS = 40_000
PUSHED = [
    col("id") < 100,
    pl.lit(100) >= col("id"),
    ~(col("id") > 100),
    col("id").is_between(5, 9, closed="left"),
    ~col("id").is_between(100, ROWS),
    col("id").is_in([1, 2, None]),
    (col("id") == 1) | (col("id") == 7),
    (col("id") < 100) & (col("id").sin() > 0),
    ~((col("id") > 100) | (col("id").sin() > 0)),
    col("day") == date(2024, 1, 2),
    col("at") < datetime(2024, 1, 1, 0, 1),
    col("zoned") < datetime(2024, 1, 1, 0, 1, tzinfo=UTC),
    col("price") <= Decimal("0.5"),
    col("ratio") < 0.1 + 0.2,
    col("code") == "100007",
    col("code") < "100050",
    col("code").is_in(["100001", "100002"]),
    col("code").str.starts_with("10000"),
]
# Where SQL and polars could disagree: NULL, NaN, trailing blanks, padding, case and LIKE's wildcards.
TREACHEROUS = [
    *(
        compare(col(name), value)
        for compare in (operator.eq, operator.ne, operator.lt, operator.ge)
        for name, values in {
            "word": ["a", "a ", "A", "", "1", "1 ", "_"],
            "padded": ["a", "a  ", "1"],
            "caseless": ["a", "A", "_", "1"],
            "odd": [0.0, float("nan"), float("inf"), 0.1],
            "small": [1, 1.5, 10**6, col("id")],
            "single": [0.1, 1],
            "clock": [time(0, 0, 7)],
        }.items()
        for value in values
    ),
    *(
        test(part)
        for text in (col("word").str, col("padded").str, col("caseless").str)
        for test in (text.starts_with, text.ends_with, functools.partial(text.contains, literal=True))
        for part in ("a", "a ", "%", "\\", "")
    ),
    col("word") == col("padded"),
    col("word").is_in(["a", None]),
    col("small").is_in([1, None]),
    col("small").is_in([1, None], nulls_equal=True),
    col("small").is_in([]),
    col("small").is_null(),
    col("small").eq_missing(None),
    col("odd").is_in([float("nan"), 0.0]),
    col("odd").is_between(float("-inf"), float("inf")),
    col("flag"),
    col("flag").is_not_null(),
    (col("small") & 1) == 1,
    col("id") > col("id").mean(),
]


@pytest.fixture(scope="module")
def con():
    with slicehouse.connect() as con:
        con.sql("set enable_result_cache_for_session to off")
        con.sql(
            f"""create table sales sortkey (id) as
                select n as id, date '2024-01-01' + n / 100 as day, dateadd(s, n, '2024-01-01') as at,
                       dateadd(s, n, '2024-01-01')::timestamptz as zoned, (n / 100.0)::decimal(9,2) as price,
                       n / 10::float as ratio, (100000 + n)::varchar as code
                from generate_series(1, {ROWS}) as s(n);
                create table quirks (id int, word varchar(9), padded char(3), odd float, single real,
                                     flag bool, caseless varchar(9) collate case_insensitive,
                                     small smallint, clock time)"""
        )
        rng = random.Random(1)
        words = ["a", "a ", "A", "a\t", "b", "", " ", "1", "1 ", "1\t", "%", "_", "\\", "ba", None]
        floats = [0.0, -0.0, 0.1, 1.0, float("nan"), float("inf"), float("-inf"), None]
        pools = [
            words,
            words,
            floats,
            floats,
            [True, False, None],
            words,
            [0, 1, 2, None],
            [time(0), time(1), None],
        ]
        data = [(n, *map(rng.choice, pools)) for n in range(300)]
        con.executemany(f"insert into quirks values ({', '.join('?' * 9)})", data)
        yield con


@pytest.fixture
def streamed(con, monkeypatch):
    """The tables that polars was sent."""
    tables, stream = [], con.stream

    def record(*arguments, **options):
        tables.append(stream(*arguments, **options).read_all())
        return tables[-1].to_reader()

    monkeypatch.setattr(con, "stream", record)
    return tables


def check(con, table, step):
    expected = step(con.sql(f"select * from {table}").to_polars().lazy()).collect()
    assert_frame_equal(step(con.lazy(table)).collect(), expected, check_row_order=False, check_exact=True)


@pytest.mark.parametrize("predicate", PUSHED, ids=str)
def test_a_filter_is_pushed_down(con, streamed, predicate):
    check(con, "sales", lambda frame: frame.filter(predicate))
    assert 0 < streamed[0].num_rows <= 100


@pytest.mark.parametrize("predicate", TREACHEROUS, ids=range(len(TREACHEROUS)))
def test_a_filter_and_its_negation_mean_what_they_do_in_polars(con, predicate):
    check(con, "quirks", lambda frame: frame.filter(predicate))
    check(con, "quirks", lambda frame: frame.filter(~predicate))


def test_random_combinations_mean_what_they_do_in_polars(con):
    rng = random.Random(2)

    def combination(depth):
        if depth == 0:
            return rng.choice(TREACHEROUS)
        joined = rng.choice([operator.and_, operator.or_])(
            combination(depth - 1), combination(rng.randrange(depth))
        )
        return ~joined if rng.random() < 0.4 else joined

    for _ in range(150):
        check(con, "quirks", operator.methodcaller("filter", combination(3)))


def test_only_the_needed_columns_and_rows_are_read(con, streamed):
    assert con.lazy("sales").filter(col("id") < 3).select("code").collect().shape == (2, 1)
    assert con.lazy("public.sales").head(5).collect().shape == (5, 7)
    assert con.lazy("sales").select(pl.len()).collect().item() == ROWS
    assert [table.shape for table in streamed] == [(2, 2), (5, 7), (ROWS, 1)]


def test_a_query_keeps_its_order_its_parameters_and_its_repeated_names(con):
    query = "select id, id % 2 as id from sales where id <= %(last)s order by 1 desc; -- newest first"
    frame = con.lazy(query, {"last": 20_000})
    assert frame.filter(col("id_1") == 1).collect()["id"].to_list() == list(range(19_999, 0, -2))
    assert frame.head(3).filter(col("id_1") == 0).collect()["id"].to_list() == [20_000, 19_998]
    assert frame.filter(col("id_1") == 1).head(2).collect()["id"].to_list() == [19_999, 19_997]


def test_each_collect_reads_afresh(con):
    con.sql("create temporary table growing (n int)")
    frame = con.lazy("growing")
    assert frame.collect().schema == {"n": pl.Int32}
    con.sql("insert into growing values (1)")
    assert frame.collect(engine="streaming")["n"].to_list() == [1]


def test_a_lazy_frame_can_be_joined_and_registered_again(con):
    sales = con.lazy("sales").select("id", "price")
    con.register("joined", sales.join(con.lazy("quirks").select("id"), on="id"))
    assert scalar(con, "select count(*) from joined") == 299


def test_a_path_is_a_source(con, tmp_path):
    pl.DataFrame({"n": [1, 2, 3]}).write_parquet(tmp_path / "a.parquet")
    assert con.lazy(f"'{tmp_path}/*.parquet'").filter(col("n") > 2).collect().item() == 3


@pytest.mark.parametrize(("source", "word"), [("nowhere", "nowhere"), ("select 1; select 2", "one piece")])
def test_a_bad_source_is_refused_at_once(con, source, word):
    with fails(word, kind=slicehouse.ProgrammingError):
        con.lazy(source)
