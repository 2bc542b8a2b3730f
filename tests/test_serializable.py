"""Concurrent transactions end as if they had run one after the other."""

import threading
from concurrent.futures import ThreadPoolExecutor

import slicehouse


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
