"""PEP 249: cursors, placeholders, executemany and transactions, and the libraries that rely on them."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import slicehouse
from support.checks import fails, rows, scalar

PANDAS_WARNING = "ignore:pandas only supports SQLAlchemy"


@pytest.fixture
def path(tmp_path):
    with slicehouse.connect(tmp_path / "wh") as con:
        con.sql("create table t (id int not null, name varchar(8))")
    return tmp_path / "wh"


@pytest.fixture
def cursor(con):
    con.sql("create table t (id int not null, name varchar(8))")
    con.sql("insert into t select n, 'n' || n from generate_series(1, 5) as s(n)")
    return con.cursor()


def committed(path):
    with slicehouse.connect(path) as con:
        return [id for (id,) in con.sql("select id from t order by id")]


def test_the_module_has_the_globals_and_the_connection_the_exceptions(con):
    assert (slicehouse.apilevel, slicehouse.threadsafety, slicehouse.paramstyle) == ("2.0", 2, "pyformat")
    assert (con.Error, con.DataError) == (slicehouse.Error, slicehouse.DataError)


def test_the_constructors_make_parameters(con):
    ticks = datetime(2024, 2, 29, 1, 2, 3).timestamp()
    made = [
        slicehouse.DateFromTicks(ticks),
        slicehouse.TimeFromTicks(ticks),
        slicehouse.TimestampFromTicks(ticks),
    ]
    assert rows(con, "select %s, %s, %s, %s", [*made, slicehouse.Binary(b"\0\xff")]) == [
        (
            slicehouse.Date(2024, 2, 29),
            slicehouse.Time(1, 2, 3),
            slicehouse.Timestamp(2024, 2, 29, 1, 2, 3),
            b"\0\xff",
        )
    ]


@pytest.mark.parametrize(
    ("expression", "family", "sizes"),
    [
        ("1::smallint", "NUMBER", (2, None, None)),
        ("1::int", "NUMBER", (4, None, None)),
        ("1::bigint", "NUMBER", (8, None, None)),
        ("1::real", "NUMBER", (4, None, None)),
        ("1::float", "NUMBER", (8, None, None)),
        ("1::decimal(9,2)", "NUMBER", (None, 9, 2)),
        ("true", "NUMBER", (1, None, None)),
        ("'a'::char(3)", "STRING", (3, None, None)),
        ("'a'::varchar(20)", "STRING", (20, None, None)),
        ("'a'::varbyte(9)", "BINARY", (9, None, None)),
        ("current_date", "DATETIME", (None, None, None)),
        ("time '01:00'", "DATETIME", (None, None, None)),
        ("getdate()", "DATETIME", (None, None, None)),
        ("getdate()::timestamptz", "DATETIME", (None, None, None)),
        ("interval '1 day'", "DATETIME", (None, None, None)),
    ],
)
def test_a_description_gives_the_family_and_the_size(con, expression, family, sizes):
    [column] = con.cursor().execute(f"select {expression} as v").description
    families = ["STRING", "BINARY", "NUMBER", "DATETIME", "ROWID"]
    assert [name for name in families if column[1] == getattr(slicehouse, name)] == [family]
    assert (len(column), column.name, column[3:6]) == (7, "v", sizes)


def test_fetches_share_one_position(cursor):
    assert (cursor.rowcount, cursor.description, cursor.rownumber) == (-1, None, None)
    cursor.execute("select id from t order by id")
    assert (cursor.fetchone(), cursor.fetchmany(), next(cursor)) == ((1,), [(2,)], (3,))
    assert (cursor.rowcount, cursor.rownumber, cursor.fetchmany(0)) == (5, 3, [])
    assert cursor.fetchall() == [(4,), (5,)]
    assert (cursor.fetchall(), cursor.fetchmany(3), cursor.fetchone(), list(cursor)) == ([], [], None, [])


def test_arraysize_is_the_default_of_fetchmany(cursor):
    cursor.arraysize = 3
    cursor.execute("select id from t")
    assert [len(cursor.fetchmany()) for _ in range(3)] == [3, 2, 0]
    with fails("size", kind=slicehouse.ProgrammingError):
        cursor.fetchmany(-1)


def test_a_cursor_iterates_over_many_rows(cursor):
    cursor.execute("select n from generate_series(1, 10000) as s(n) order by n")
    assert [n for (n,) in cursor] == list(range(1, 10001))


def test_only_a_query_has_rows_to_fetch(cursor):
    with fails("no rows", kind=slicehouse.ProgrammingError):
        cursor.fetchone()
    cursor.execute("select 1").execute("delete from t where id > 3")
    assert (cursor.rowcount, cursor.description) == (2, None)
    with fails("no rows", kind=slicehouse.ProgrammingError):
        cursor.fetchall()


def test_a_failed_statement_leaves_no_stale_rows(cursor):
    cursor.execute("select 1")
    with fails("nowhere"):
        cursor.execute("select * from nowhere")
    assert (cursor.description, cursor.result) == (None, None)


def test_a_closed_cursor_or_connection_refuses_work(con):
    with con.cursor() as closed:
        closed.execute("select 1")
    with fails("cursor is closed", kind=slicehouse.InterfaceError):
        closed.fetchone()
    orphan = con.cursor()
    con.close()
    for use in (lambda: orphan.execute("select 1"), con.cursor, con.commit, con.rollback):
        with fails("closed", kind=slicehouse.InterfaceError):
            use()


def test_frames_go_through_a_cursor_as_in_redshift_connector(cursor):
    cursor.write_dataframe(pd.DataFrame({"a": [6, 7], "b": ["six", None]}), "public.t")
    assert cursor.rowcount == 2
    cursor.execute("select id from t order by id").fetchone()
    assert cursor.fetch_dataframe(2)["id"].tolist() == [2, 3]
    assert cursor.fetchone() == (4,)
    assert cursor.fetch_dataframe()["id"].tolist() == [5, 6, 7]
    assert cursor.fetch_dataframe().shape == (0, 1)


@pytest.mark.parametrize(
    ("sql", "parameters", "expected"),
    [
        ("select %(b)s, %(a)s, %(b)s", {"a": 1, "b": "two", "unused": object()}, ("two", 1, "two")),
        ("select '%(a)s', %(a)s as \"%(b)s\" -- %(c)s", {"a": 1}, ("%(a)s", 1)),
        ("select /* /* %(b)s */ ? */ %(a)s, $$%(b)s$$, 'it\\'s ?'", {"a": 1}, (1, "%(b)s", "it's ?")),
        ("select 7%(4), 7 %% %(a)s", {"a": 5}, (3, 2)),
        ("select %(a)s", {"a": "%(a)s'; --"}, ("%(a)s'; --",)),
        ("select 1", {}, (1,)),
        ("select ?, '?', 7%?, ?and true", ["a", 4, True], ("a", "?", 3, True)),
        ("select %s, %s", np.array([1, 2]), (1, 2)),
        ("select %s", [uuid.UUID(int=1)], ("00000000-0000-0000-0000-000000000001",)),
        (
            "select timestamp '2024-03-01' + %s",
            [-timedelta(days=1, microseconds=1)],
            (datetime(2024, 2, 28, 23, 59, 59, 999999),),
        ),
    ],
)
def test_placeholders_bind_only_where_they_are_code(con, sql, parameters, expected):
    assert rows(con, sql, parameters) == [expected]


@pytest.mark.parametrize(
    ("sql", "parameters", "words"),
    [
        ("select %(a)s", {"b": 1}, "%(a)s"),
        ("select %(a)s", [1], "dict"),
        ("select %s", {"a": 1}, "names"),
        ("select %(a)s, %s", {"a": 1}, "mixes"),
        ("select %(a)s", {"a": [1]}, "parameter a is a list"),
        ("select %s", "a", "list, tuple or dict"),
    ],
)
def test_parameters_that_do_not_fit_are_refused(con, sql, parameters, words):
    with fails(words, kind=slicehouse.ProgrammingError):
        con.sql(sql, parameters)


def test_executemany_inserts_every_type(con):
    con.sql(
        "create table t (i bigint, d decimal(9,2), f float, s varchar(9), b bool, day date, at timestamp)"
    )
    data = [
        (1, Decimal("1.5"), 0.1, "it's", True, date(2024, 2, 29), datetime(2024, 2, 29, 1)),
        (2**40, Decimal("-1234.25"), float("inf"), "", False, date(1, 1, 1), datetime(9999, 1, 1)),
        (None,) * 7,
    ]
    assert con.executemany("insert into t values (?, ?, ?, ?, ?, ?, ?)", iter(data)).rowcount == 3
    assert rows(con, "select * from t order by i") == data


def test_executemany_takes_dicts_and_any_statement(con, cursor):
    cursor.executemany(
        "update t set name = %(name)s where id >= %(id)s", [{"id": 4, "name": "a"}, {"id": 5, "name": "b"}]
    )
    assert cursor.rowcount == 3
    assert rows(con, "select name from t where id > 3 order by id") == [("a",), ("b",)]


def test_executemany_of_no_rows_does_nothing(con, cursor):
    assert cursor.executemany("insert into t values (%s, %s)", []).rowcount == 0
    assert scalar(con, "select count(*) from t") == 5


@pytest.mark.parametrize("bad", [(None, "null id"), (7, "far too long a name"), (7,), 7])
def test_executemany_is_all_or_nothing(con, cursor, bad):
    with fails():
        con.executemany("insert into t values (%s, %s)", [(6, "six"), bad])
    assert scalar(con, "select count(*) from t") == 5


def test_a_cursor_s_changes_wait_for_commit(path):
    with slicehouse.connect(path) as con:
        con.cursor().execute("insert into t values (1)")
        assert (con.in_transaction, committed(path)) == (True, [])
        con.commit()
        con.cursor().executemany("insert into t values (%s)", [[2], [3]])
        con.sql("insert into t values (4)")
        con.rollback()
        assert (con.in_transaction, committed(path)) == (False, [1])


@pytest.mark.parametrize(
    ("sql", "opens"),
    [
        ("select 'insert' from t", False),
        ("/* delete */ (select 1)", False),
        ("explain delete from t", False),
        ("set query_group to 'a'; show query_group", False),
        ("vacuum t", False),
        ("alter table t alter column name type varchar(9)", False),
        ("begin; delete from t; commit", False),
        ("select * into copied from t", True),
        ("with old as (select 1 as id) delete from t using old where t.id = old.id", True),
        ("select 1; drop table t", True),
    ],
)
def test_only_a_change_opens_a_transaction(con, cursor, sql, opens):
    cursor.execute(sql)
    assert con.in_transaction == opens


def test_the_connection_s_own_methods_commit_at_once(path):
    with slicehouse.connect(path) as con:
        con.cursor().execute("select * from t")
        con.sql("insert into t values (1)")
        con.execute("insert into t values (?)", [2])
        con.executemany("insert into t values (?)", [[3]])
        assert committed(path) == [1, 2, 3]


def test_autocommit_makes_cursors_commit_too(path):
    with slicehouse.connect(path, autocommit=True) as con:
        con.cursor().execute("insert into t values (1)")
        assert committed(path) == [1]
        con.autocommit = False
        con.cursor().execute("insert into t values (2)")
        with fails("inside a transaction", kind=slicehouse.ProgrammingError):
            con.autocommit = True


def test_a_with_block_commits_a_cursor_s_changes_unless_it_fails(path):
    with slicehouse.connect(path) as con:
        con.cursor().execute("insert into t values (1)")
    with pytest.raises(KeyError), slicehouse.connect(path) as con:
        con.cursor().execute("insert into t values (2)")
        raise KeyError
    with slicehouse.connect(path) as con:
        con.sql("begin; insert into t values (3)")
    assert committed(path) == [1]


def test_closing_without_commit_warns(path):
    con = slicehouse.connect(path)
    con.cursor().execute("insert into t values (1)")
    with pytest.warns(slicehouse.Warning, match="commit"):
        con.close()
    assert committed(path) == []


def test_dropping_a_connection_without_commit_warns_too(path):
    with pytest.warns(slicehouse.Warning, match="commit"):
        slicehouse.connect(path).cursor().execute("insert into t values (1)")


def test_commit_after_a_failure_does_not_pass_for_success(con, cursor):
    cursor.execute("delete from t")
    with fails(kind=slicehouse.IntegrityError):
        cursor.execute("insert into t values (null)")
    with fails("nothing was committed", kind=slicehouse.OperationalError):
        con.commit()
    assert scalar(con, "select count(*) from t") == 5


def test_a_failed_first_change_needs_no_rollback(con, cursor):
    with fails(kind=slicehouse.IntegrityError):
        cursor.execute("insert into t values (null)")
    assert (con.in_transaction, cursor.execute("select count(*) from t").fetchone()) == (False, (5,))


def test_a_transaction_block_is_all_or_nothing(path):
    with slicehouse.connect(path) as con:
        with con.transaction():
            con.sql("insert into t values (1)")
            with fails("already open"), con.transaction():
                pass
        with fails("zero"), con.transaction():
            con.sql("insert into t values (2)")
            con.sql("select 1 / 0")
        assert (con.in_transaction, committed(path)) == (False, [1])


def test_threads_share_a_connection_with_a_cursor_each(con, cursor):
    def work(n):
        own = con.cursor()
        own.execute("insert into t values (%s)", [n])
        return own.execute("select id from t where id = %s", [n]).fetchall()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(10, 50))) == [[(n,)] for n in range(10, 50)]
    con.rollback()
    assert scalar(con, "select count(*) from t") == 5


@pytest.mark.filterwarnings(PANDAS_WARNING)
def test_pandas_reads_sql(con, cursor):
    frame = pd.read_sql("select * from t where id < %(id)s order by id", con, params={"id": 3})
    assert frame.to_dict("list") == {"id": [1, 2], "name": ["n1", "n2"]}
    assert [len(chunk) for chunk in pd.read_sql("select * from t", con, chunksize=2)] == [2, 2, 1]
    assert not con.in_transaction


def test_polars_reads_a_database_with_the_right_types(con):
    query = """select 1::smallint as a, 1 as b, 1::bigint as c, 1.5::real as d, 1.5::float as e, true as f,
                      1.5::decimal(9,2) as g, 'x' as h, current_date as i,
                      %s as j, %s as k, %s as l, null::int as m"""
    values = [datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC), time(1)]
    frame = pl.read_database(query, con, execute_options={"parameters": values})
    assert frame.to_dicts() == con.sql(query, values).to_polars().to_dicts()
    assert frame.schema == con.sql(query, values).to_polars().schema


def test_polars_reads_a_database_in_batches(con, cursor):
    batches = pl.read_database("select * from t", con, iter_batches=True, batch_size=2)
    assert [len(batch) for batch in batches] == [2, 2, 1]
