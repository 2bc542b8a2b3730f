"""Use from several Python threads."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

import slicehouse
from support.checks import rows, scalar
from support.tables import Table, create_hot, create_parquet, insert

NUMBERS = Table.of("numbers", id=("int", range(50_000)))


def test_a_query_releases_the_gil(con):
    create_hot(con, NUMBERS)
    con.sql("set enable_result_cache_for_session to off")
    sql = "select count(distinct md5(id::varchar)) from numbers"
    # The first run may import modules, which releases the GIL too.
    con.sql(sql)
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    other.start()
    interval = sys.getswitchinterval()
    # The interpreter now never takes the GIL away, so the other thread runs only if a query gives it up.
    sys.setswitchinterval(1000)
    try:
        go.set()
        for _ in range(50):
            if not ran:
                con.sql(sql)
        ran_during_a_query = bool(ran)
    finally:
        sys.setswitchinterval(interval)
        other.join()
    assert ran_during_a_query


def test_threads_sharing_a_connection_get_their_own_answers_and_stats(con, folder):
    name = create_parquet(con, folder, NUMBERS)

    def ask(limit):
        result = con.sql(f"select id from {name} where id < %s", [limit])
        return len(result.fetchall()), result.stats.s3_returned_rows, result.stats.query_id

    limits = tuple(range(1, 41))
    with ThreadPoolExecutor(8) as pool:
        counts, shipped, query_ids = zip(*pool.map(ask, limits), strict=True)
    assert counts == shipped == limits
    assert len(set(query_ids)) == len(limits)


def test_threads_sharing_a_connection_lose_no_insert(con):
    con.sql("create table t (id int)")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: con.sql("insert into t values (%s)", [number]), range(40)))
    assert rows(con, "select id from t order by id") == [(number,) for number in range(40)]


def test_threads_with_their_own_connections_lose_no_insert(tmp_path):
    def append(number):
        with slicehouse.connect(tmp_path / "wh") as own:
            insert(own, "t", pa.table({"id": [number] * 1000}))

    with slicehouse.connect(tmp_path / "wh") as con, ThreadPoolExecutor(4) as pool:
        con.sql("create table t (id int)")
        list(pool.map(append, range(12)))
        assert rows(con, "select id, count(*) from t group by 1 order by 1") == [(n, 1000) for n in range(12)]


def test_a_reader_never_sees_part_of_a_load(tmp_path):
    size, loads = len(NUMBERS.data), 6
    with slicehouse.connect(tmp_path / "wh") as writer, ThreadPoolExecutor(1) as pool:
        writer.sql("create table numbers (id int) diststyle even")
        with slicehouse.connect(tmp_path / "wh", read_only=True) as reader:
            loading = pool.submit(lambda: [insert(writer, "numbers", NUMBERS.data) for _ in range(loads)])
            seen = set()
            while not loading.done():
                seen.add(scalar(reader, "select count(*) from numbers where id >= 0"))
            loading.result()
            assert seen <= {size * done for done in range(loads + 1)}
            assert scalar(reader, "select count(*) from numbers") == size * loads
