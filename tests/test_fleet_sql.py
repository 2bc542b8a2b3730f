"""Workers bind each function, operator and cast again, and must get what the leader got."""

import itertools
import random

import pytest

import slicehouse
import test_sql
from benchmarks.answers import is_ordered
from support import tpch
from support.dialects import for_slicehouse
from support.fleet import at_leader, compare, connect, on_fleet, work_of
from support.random_expressions import Expressions, column_of
from support.random_queries import Queries
from support.random_tables import create_at_random, random_table
from support.tables import PUSHDOWN_MODES, create_parquet, set_pushdown
from support.trials import seeds

EXPRESSIONS_PER_QUERY = 25
DOCUMENTED = {
    file.stem: checks
    for file in test_sql.FILES
    if (
        checks := [
            check
            for check in test_sql.parse(file.read_text(encoding="utf-8"))
            if check.heading == "expressions" and "`" in check.sql
        ]
    )
}


def select_on_workers(con, expressions, table):
    """As keys of a grouping, which workers compute. The leader could take a plain select list."""
    try:
        on_fleet(con, f"select distinct {', '.join(expressions)} from {table}")
    except (AssertionError, slicehouse.Error) as error:
        if len(expressions) == 1:
            error.add_note(f"in {expressions[0]}")
            raise
        for expression in expressions:
            select_on_workers(con, [expression], table)
        raise


def select_in_batches(con, expressions, table):
    for start in range(0, len(expressions), EXPRESSIONS_PER_QUERY):
        select_on_workers(con, expressions[start : start + EXPRESSIONS_PER_QUERY], table)


def error_of(run):
    try:
        run()
    except slicehouse.Error as error:
        return type(error), str(error)
    return None


@pytest.mark.parametrize("topic", DOCUMENTED)
def test_the_expressions_of_the_sql_tests(fleet, topic):
    """Their arguments are in a hot table, which has more types than a file."""
    arguments, numbers = [], itertools.count()

    def column(match):
        arguments.append(f"{match[1]} as c{(number := next(numbers))}")
        return f"c{number}"

    expressions = [test_sql.ARGUMENT.sub(column, check.sql) for check in DOCUMENTED[topic]]
    fleet.sql(f"create table arguments diststyle even as select {', '.join(arguments)}")
    sound = []
    for expression in expressions:
        sql = f"select distinct {expression} from arguments"
        if error := error_of(lambda sql=sql: at_leader(fleet, sql)):
            assert error_of(lambda sql=sql: fleet.sql(sql)) == error, sql
        else:
            sound.append(expression)
    select_in_batches(fleet, sound, "arguments")


# Beside those of the SQL tests: what planning rewrites, what holds constants, and what reads the session.
FUNCTIONS = """
    word collate case_insensitive = 'AB'; collate(word, 'case_insensitive') like 'a%'; upper(code) || word
    collate(word, 'case_insensitive') in ('BOLT', 'ab'); strpos(collate(word, 'case_insensitive'), 'B')
    word similar to '(a|b)%'; word ~ '^[a-c]'; word !~* 'B'; word like code; word like 'a!_%' escape '!'
    regexp_count(word, code); regexp_instr(word, '[0-9]', 1, 1, 0, 'i')
    regexp_substr(word, '(.)(.)', 1, 1, 'e'); num in (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, null)
    price in (0.25, 1); born in ('2020-03-01', '2020-02-28'); small < 100000; small = 1.5; num > 1e10
    price <= 0.125; born < '2020-03-01 12:00'::timestamp; code = 'abcd'; num is distinct from small
    flag is not true; nvl2(word, num, big); decode(num, 1, 'a', null, 'b', word); try_cast(word as int)
    try_cast(code as decimal(5,1)); word::char(2); price::int; huge::real; flag::int; seen::time
    seen::timestamptz; seen::timestamptz::timetz; word::varbyte; num::boolean; ratio::decimal(20,1)
    amount / nullif(price, 0); huge % 7; -huge; big & num; big | 5; num # small; ~num; small << 2; @num
    num ^ 2; born + (seen - born); seen + num * interval '1 second'; born - 3
    convert_timezone('Europe/Dublin', seen); timezone('Asia/Tokyo', seen); to_char(price, '999G990D00')
    to_char(seen, 'Dy DD Mon YYYY HH12 AM'); to_date(born::varchar, 'YYYY-MM-DD')
    to_timestamp(seen::varchar, 'YYYY-MM-DD HH24:MI:SS'); born < current_date; seen < getdate()
    seen < sysdate; word || current_user; word || current_schema(); word || current_database()
    word || version(); word || current_setting('timezone'); random() + id >= id; sha1(word); sha2(word, 256)
    crc32(word); fnv_hash(word); checksum(num); farmfingerprint64(word)
"""


def test_functions_over_an_external_table(fleet, folder):
    name = create_parquet(fleet, folder, random_table(random.Random(3), "t", 300), files=2)
    expressions = [each.strip() for line in FUNCTIONS.strip().splitlines() for each in line.split(";")]
    select_in_batches(fleet, expressions, name)


@pytest.mark.parametrize("seed", seeds(3))
def test_random_expressions(fleet, folder, seed):
    rng = random.Random(seed)
    table = random_table(rng, "t", 200)
    name = create_parquet(fleet, folder, table, files=2)
    random_ones = Expressions(rng, [column_of(rng, table, column) for column in table.types], functions=True)
    select_in_batches(fleet, [for_slicehouse(random_ones.any(3).sql, {}) for _ in range(250)], name)


@pytest.mark.parametrize("seed", seeds(4))
def test_random_queries(cluster, folder, seed):
    rng = random.Random(seed)
    sizes = {"large": rng.choice([200, 4500]), "medium": rng.choice([30, 120]), "little": rng.choice([1, 15])}
    tables = [random_table(rng, name, rows) for name, rows in sizes.items()]
    queries, count, sent = Queries(rng, tables, wide=seed % 2 == 0), 30, 0
    with connect(cluster, nodes=1 + seed % 2, slices_per_node=2) as con:
        sources = [rng.choice(["parquet", "text"]), *rng.choices(["hot", "hot", "parquet"], k=2)]
        rng.shuffle(sources)
        names = {
            table.name: create_at_random(rng, con, folder, table, source)
            for table, source in zip(tables, sources, strict=True)
        }
        for _ in range(count):
            query, mode = queries.query(), rng.choice(["full", "full", *PUSHDOWN_MODES])
            sql = for_slicehouse(query.sql, names)
            set_pushdown(con, mode)
            try:
                sent += bool(work_of(con, compare(con, sql, query.ordered)))
            except (AssertionError, slicehouse.Error) as error:
                error.add_note(f"under {mode} pushdown, in {sql}")
                raise
    assert sent >= count // 10


def test_what_cannot_be_sent_runs_at_the_leader(fleet, folder):
    name = create_parquet(fleet, folder, random_table(random.Random(0), "t", 50))
    for condition in ["abs(" * 110 + "id" + ")" * 110 + " > 5", "pg_get_userbyid(id) > ''"]:
        assert not work_of(fleet, compare(fleet, f"select id from {name} where {condition}")), condition
    fleet.sql("create table numbered (number int identity(1, 1), id int)")
    fleet.sql(f"insert into numbered (id) select id from {name} where id >= 0")
    assert fleet.sql("select count(distinct number) from numbered").fetchall() == [(50,)]


@pytest.mark.parametrize("place", ["external", "hot"])
def test_tpch(fleet, place):
    queries = tpch.queries()
    tpch.create(fleet, place)
    local = [n for n, sql in queries.items() if not work_of(fleet, compare(fleet, sql, is_ordered(sql)))]
    # A hot table goes to workers only if its rows reach an aggregation without moving between slices.
    assert len(local) <= (2 if place == "hot" else 0), local
