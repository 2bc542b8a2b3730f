"""Concurrent transactions end as if they had run one after the other."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import slicehouse
from support.checks import fails, rows


def test_a_cycle_aborts_one_transaction_with_error_1023(tmp_path):
    path = tmp_path / "test.wh"
    both_have_read = threading.Barrier(2, timeout=30)

    def read_then_write(source, target):
        with slicehouse.connect(path) as con:
            con.sql("begin")
            con.sql(f"select count(*) from {source}")
            both_have_read.wait()
            try:
                con.sql(f"insert into {target} values (1)")
                con.sql("commit")
            except slicehouse.Error as error:
                return str(error)
        return None

    with slicehouse.connect(path) as con, ThreadPoolExecutor(2) as pool:
        con.sql("create table a (n int); create table b (n int)")
        errors = [error for error in pool.map(read_then_write, "ab", "ba") if error]
        assert len(errors) == 1
        assert "1023" in errors[0]
        assert con.sql("select n from a union all select n from b").fetchall() == [(1,)]


def test_a_vacuum_with_nothing_to_do_aborts_no_writer(tmp_path):
    with slicehouse.connect(tmp_path / "wh") as writer, slicehouse.connect(tmp_path / "wh") as other:
        writer.sql("create table t (n int) sortkey (n); insert into t values (1), (2)")
        other.sql("vacuum t")
        writer.sql("begin; select count(*) from t")
        other.sql("vacuum t")
        writer.sql("delete from t where n = 1; commit")
        assert rows(other, "select n from t") == [(2,)]


@pytest.mark.parametrize("drop_commits_first", [True, False])
def test_a_column_is_not_dropped_from_under_a_concurrent_view(tmp_path, drop_commits_first):
    drop, create = "alter table t drop column b", "create view v as select b from t"
    early, late = (drop, create) if drop_commits_first else (create, drop)
    with slicehouse.connect(tmp_path / "wh") as first, slicehouse.connect(tmp_path / "wh") as second:
        first.sql("create table t (a int, b int); insert into t values (1, 2)")
        second.sql("begin; select count(*) from t")
        first.sql(early)
        with fails():
            second.sql(f"{late}; commit")
        if drop_commits_first:
            assert rows(first, "select * from t") == [(1,)]
            with fails("does not exist"):
                first.sql("select * from v")
        else:
            assert rows(first, "select * from v") == [(2,)]
