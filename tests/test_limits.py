"""Very large statements work or are refused clearly. They run in another process, which must survive."""

import contextlib
import gzip
import re
import resource
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import slicehouse
from support import peer
from support.checks import fails

NUMBERS = "create table t as select n::int as n, n::varchar(10) as s from generate_series(1, 20000) as g(n)"


@pytest.fixture
def other(reused):
    process = reused.alive()
    if sys.platform == "linux":
        # A statement that grows exponentially must not take the machine with it. Unused stacks count too.
        process.call(resource.setrlimit, resource.RLIMIT_DATA, (12 << 30, 12 << 30))
    process.connect(threads=2).sql(f"{NUMBERS}; create table one as select 1 as n")
    return process


def listed(template, count, separator=", "):
    return separator.join(template.format(n=n, before=n - 1) for n in range(1, count + 1))


def nested(template, depth, core):
    before, after = template.split("@")
    return before * depth + core + after * depth


LARGE = {
    "in_numbers": (f"select count(*) from t where n in ({listed('{n}0', 10_000)})", 2000),
    "in_text": ("select count(*) from t where s in (" + listed("'{n}0'", 10_000) + ")", 2000),
    "not_in": (f"select count(*) from t where n not in ({listed('-{n}', 10_000)}, 5)", 19_999),
    "in_expressions": (f"select count(*) from one where n in ({listed('n + {before}', 10_000)})", 1),
    "union_all": (f"select sum(n) from ({listed('select {n} as n', 1000, ' union all ')}) u", 500_500),
    "union_all_of_scans": (
        f"select sum(n) from ({listed('select n from t where n = {n}', 1000, ' union all ')}) u",
        500_500,
    ),
    "union": (f"select count(*) from ({listed('select {n} % 7 as n', 1000, ' union ')}) u", 7),
    "or": (f"select count(*) from t where {listed('n = {n}', 10_000, ' or ')}", 10_000),
    "or_of_pairs": (
        f"select count(*) from t where {listed('(n > {before} and n <= {n})', 2000, ' or ')}",
        2000,
    ),
    "and": (f"select count(*) from t where {listed('n <> {n}', 5000, ' and ')}", 15_000),
    "sum_of_terms": (f"select {listed('n', 400, ' + ')} from one", 400),
    "case_branches": (f"select max(case {listed('when n = {n} then -{n}', 5000, ' ')} end) from one", -1),
    "coalesce": (f"select coalesce({listed('nullif(n, 1)', 2000)}, 9) from one", 9),
    "values": (f"insert into one values {listed('({n})', 50_000)}; select count(*) from one", 50_001),
    "joins": (f"select count(*) from one a0 {listed('join one a{n} on a{n}.n = a{before}.n', 100, ' ')}", 1),
    "ctes": (
        f"with c0 as (select n from one), {listed('c{n} as (select n + 1 as n from c{before})', 100)} "
        "select n from c100",
        101,
    ),
    "statements": (listed("select {n}", 2000, ";"), 2000),
    "comment": (f"select 1 /* {'x' * 15_000_000} */", 1),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_statements_work(other, name):
    sql, answer = LARGE[name]
    assert other.sql(sql) == [(answer,)]


def test_a_table_of_1600_columns_works(other):
    other.sql(f"create table wide ({listed('c{n} int', 1600)}) sortkey (c1)")
    other.sql(f"insert into wide select {listed('n + {n}', 1600)} from t where n <= 100")
    other.sql(f"update wide set {listed('c{n} = c{n} - 1', 1600)}; vacuum wide")
    assert other.sql("select distinct * from wide order by c1 limit 1") == [tuple(range(1, 1601))]
    assert other.sql(f"select {listed('max(c{n})', 1600)} from wide") == [tuple(range(100, 1700))]
    assert len(other.sql("select * from wide a join wide b using (c1)")[0]) == 3199
    with fails("1600"):
        other.sql("alter table wide add column more int")


def views(depth):
    chain = listed("create view v{n} as select n from v{before}", depth, ";")
    return f"create view v0 as select n from one; {chain}; select n from v{depth}"


def doubling_views(depth):
    chain = listed("create view v{n} as select max(a.n) as n from v{before} a, v{before} b", depth, ";")
    return f"create view v0 as select n from one; {chain}; select n from v{depth}"


def last_alias(template):
    return lambda depth: f"select a{depth} from (select n as a0, {listed(template, depth)} from one) s"


def last_cte(template):
    return lambda depth: f"with c0 as (select n from one), {listed(template, depth)} select n from c{depth}"


def around(template, core="n"):
    return lambda depth: f"select {nested(template, depth, core)} from one"


# At any depth, each gives 1.
DEEP = {
    "parentheses": around("(@)"),
    "functions": around("abs(@)"),
    "signs": around("- - @"),
    "nots": lambda depth: f"select n from one where {'not not ' * depth} n = 1",
    "casts": around("@::bigint::int"),
    "products": around("@ * n"),
    "sums": around("@ + n - 1"),
    "concatenations": lambda depth: (
        "select len(n::varchar" + " || left(n::varchar, 0)" * depth + ") from one"
    ),
    "ands_in_ors": lambda depth: (
        f"select n from one where {nested('(n = 2 or n > 0 and @)', depth, 'n = 1')}"
    ),
    "case_in_else": around("case when n = 2 then 0 else @ end"),
    "case_in_operand": around("case @ when 2 then 0 when 3 then 0 when 1 then 1 end"),
    "nullif": around("nullif(@, 0)"),
    "coalesce": around("coalesce(@, 0)"),
    "decode": around("decode(@, 2, 0, 1, 1)"),
    "greatest": around("greatest(@, 0)"),
    "between": around("(@ between 1 and 2)::int"),
    "in_lists": around("(@ in (n, n + 1))::int"),
    "scalar_subqueries": around("(select @ from one)"),
    "derived_tables": lambda depth: nested("select n from (@) s", depth, "select n from one"),
    "in_subqueries": lambda depth: nested("select n from one where n in (@)", depth, "select n from one"),
    "correlated_subqueries": lambda depth: (
        "select n from one o where " + nested("exists (select 1 from one where n = o.n and @)", depth, "true")
    ),
    "set_operations": lambda depth: nested("select n from one intersect (@)", depth, "select n from one"),
    "excepts": lambda depth: "select n from one" + " except select 2" * depth,
    "left_joins": lambda depth: (
        f"select a0.n from one a0 {listed('left join one a{n} on a{n}.n = a{before}.n', depth, ' ')}"
    ),
    "aliases": last_alias("a{before} * n as a{n}"),
    "doubling_aliases": last_alias("a{before} * a{before} as a{n}"),
    "ctes": last_cte("c{n} as (select n * 1 as n from c{before})"),
    "doubling_columns": last_cte("c{n} as (select n * n as n from c{before} where n > 0)"),
    "doubling_ctes": last_cte("c{n} as (select max(a.n) as n from c{before} a, c{before} b)"),
}
REFUSALS = "limit is|at most|nested more than"


@pytest.mark.parametrize("name", DEEP)
def test_nesting_works_or_is_refused_with_the_limit(other, name):
    assert other.sql(DEEP[name](10)) == [(1,)]
    for depth in (45, 120, 240, 490, 20_000):
        try:
            answer = other.sql(DEEP[name](depth))
        except slicehouse.ProgrammingError as error:
            assert re.search(REFUSALS, str(error)), (depth, error)
        else:
            assert answer == [(1,)], depth


def test_views_nest_100_deep(other):
    assert other.sql(views(99)) == [(1,)]
    with fails("100"):
        other.sql("create view v100 as select n from v99; select n from v100")


def test_views_that_double_work_or_are_refused(other):
    with contextlib.suppress(slicehouse.ProgrammingError):
        other.sql(doubling_views(40))
    assert other.sql("select n from v5") == [(1,)]


def on_a_small_stack(query):
    threading.stack_size(512 * 1024)
    try:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(peer.sql, query).result()
    finally:
        threading.stack_size(0)


def test_short_but_deep_sql_fits_the_stack_of_a_thread(other):
    """512 KiB is what macOS gives a thread."""
    for name, depth in [("parentheses", 200), ("products", 400), ("functions", 200), ("derived_tables", 100)]:
        assert other.call(on_a_small_stack, DEEP[name](depth)) == [(1,)], name
    other.sql(views(99))
    assert other.call(on_a_small_stack, "select n from v99") == [(1,)]


def test_short_sql_over_deep_views_does_not_overflow_the_stack(other):
    other.sql("create view v0 as select n from one")
    deep = nested("select n from (@) s", 50, f"select {nested('abs(@)', 50, 'n')} as n from v{{before}}")
    with contextlib.suppress(slicehouse.ProgrammingError):
        other.sql(listed(f"create view v{{n}} as {deep}", 99, ";"))
    [(deepest,)] = other.sql(
        "select max(substring(viewname, 2)::int) from pg_views where viewname ~ '^v[0-9]'"
    )
    assert other.sql(f"select n from v{deepest}") == [(1,)]


REFUSED = {
    "script": (f"select 1 {' ' * (16 << 20)}", "16"),
    "operators": (f"select {listed('1', 40_000, ' + ')}", "30000"),
    "columns": (f"create table wide ({listed('c{n} int', 1601)})", "1600"),
    "selected_columns": (f"create table wide as select {listed('1 as c{n}', 1601)}", "1600"),
    "sort_key": (f"create table wide ({listed('c{n} int', 401)}) sortkey ({listed('c{n}', 401)})", "400"),
    "grouping_sets": (f"select count(*) from one group by cube ({listed('n + {n}', 40)})", "4096"),
    "varchar_type": ("create table long (s varchar(65536))", "65535"),
    "stored_value": (
        f"create table long (s varchar(max)); insert into long values ('{'x' * 65_536}')",
        "too long",
    ),
    "repeat": ("select repeat('abc', 2000000000) from one", "65535"),
    "padding": ("select lpad('a', 2000000000 * n, 'b') from one", "65535"),
    "replace": (
        f"select {nested('replace(@, 1, repeat(n, 60000))', 3, 'repeat(n, 60000)')} from one",
        "65535",
    ),
    "regexp_replace": ("select regexp_replace(repeat(n, 60000), '.', repeat(n, 60000)) from one", "65535"),
    "doubled_text": (
        "with recursive r(n, s) as (select 1, 'x'::varchar(max) union all select n + 1, s || s from r "
        "where n < 40) select max(len(s)) from r",
        "65535",
    ),
    "listagg": ("select listagg(s, ',') from t", "65535"),
    "digits": (f"select {'9' * 100_000}", "range"),
    "pattern": ("select 'a' ~ '(((a{1000}){1000}){1000})'", "regular expression"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_over_a_limit_is_refused(other, name):
    sql, limit = REFUSED[name]
    with fails(limit) as caught:
        other.sql(sql)
    assert len(str(caught.value)) < 2000
    assert other.sql("select n from one") == [(1,)]


def test_a_row_of_4_mb_is_stored(other):
    other.sql(f"create table long ({listed('c{n} varchar(max)', 64)})")
    other.sql(f"insert into long select {listed('repeat(n, 65535)', 64)} from one")
    assert other.sql("select * from long") == [("1" * 65_535,) * 64]


def test_a_line_without_end_is_refused(other, folder):
    path = folder.write("line.gz", gzip.compress(b"1" * (1 << 20)) * 1000)
    with fails("64"):
        other.sql(f"copy one from '{path}' gzip")
    assert other.sql("select n from one") == [(1,)]


def test_deep_json_is_read_or_refused(other, folder):
    deep = "[" * 30_000 + "]" * 30_000
    path = folder.write("deep.json", f'{{"n": 2, "deep": {deep}}}'.encode())
    for sql in (
        f"select is_valid_json_array('{deep}')",
        f"select n from '{path}'",
        f"copy one from '{path}' json 'auto'",
    ):
        with contextlib.suppress(slicehouse.DataError, slicehouse.OperationalError):
            other.sql(sql)
    assert other.sql("select min(n) from one") == [(1,)]
