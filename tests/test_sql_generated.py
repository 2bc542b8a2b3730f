"""SQL rules that tests/sql cannot state, because the statement has to be built or needs a file."""

from decimal import Decimal

import pytest

import slicehouse


def names(count):
    return ", ".join(f"c{i}" for i in range(count))


def columns(count):
    return ", ".join(f"c{i} int" for i in range(count))


def assert_refused(con, sql, pattern):
    with pytest.raises(slicehouse.Error, match=pattern) as raised:
        con.sql(sql)
    assert not isinstance(raised.value, slicehouse.NotSupportedError | slicehouse.InternalError)


def test_a_table_has_at_most_1600_columns(con):
    con.sql(f"create table t ({columns(1600)})")
    assert_refused(con, f"create table u ({columns(1601)})", "1600")
    assert_refused(con, "alter table t add column extra int", "1600")


def test_a_compound_sort_key_has_at_most_400_columns(con):
    con.sql(f"create table t ({columns(401)}) sortkey ({names(400)})")
    assert_refused(con, f"create table u ({columns(401)}) sortkey ({names(401)})", "400")


def test_names_are_cut_to_127_bytes(con):
    table, column = "t" * 127, "c" * 127
    con.sql(f"create table {table}x ({column}x int)")
    assert con.sql(f"select * from {table}").columns == [column]
    assert con.sql(f"select {column}y from {table}y").fetchall() == []


def test_a_table_name_may_begin_with_the_database(con):
    [(database,)] = con.sql("select current_database()").fetchall()
    con.sql(f'create table "{database}".public.t as select 1 as a')
    assert con.sql(f'select a from "{database}".public.t').fetchall() == [(1,)]


@pytest.mark.parametrize(("option", "expected"), [("", "7.12"), ("roundec", "7.13")])
def test_copy_cuts_surplus_digits_unless_asked_to_round(con, tmp_path, option, expected):
    (tmp_path / "rows").write_text("7.128\n")
    con.sql("create table t (a decimal(6,2))")
    con.sql(f"copy t from '{tmp_path.as_posix()}/rows' {option}")
    assert con.sql("select a from t").fetchall() == [(Decimal(expected),)]


def test_copy_supplies_identity_values_only_with_explicit_ids(con, tmp_path):
    (tmp_path / "rows").write_text("70|1\n")
    con.sql("create table t (id int identity(1, 1), a int)")
    copy = f"copy t (id, a) from '{tmp_path.as_posix()}/rows'"
    assert_refused(con, copy, "(?i)explicit_ids|identity")
    con.sql(f"{copy} explicit_ids")
    assert con.sql("select id, a from t").fetchall() == [(70, 1)]
