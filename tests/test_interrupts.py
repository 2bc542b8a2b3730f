"""Ctrl-C, cancel and statement_timeout stop any statement and undo it. Forking harms neither process."""

import atexit
import contextlib
import gc
import gzip
import multiprocessing
import os
import shutil
import signal
import threading
import time

import pytest

import slicehouse
from support import peer
from support.checks import fails, rows, scalar
from support.peer import Forked
from support.processes import ENDLESS_INSERT, Peer, is_locked, segment_files, wait_until

ROWS = 1_500_000
# Hashing 60 KB for each row makes a statement over `big` last minutes.
SLOW = "md5(repeat(digest, 1800))"
# The others last well beyond the moment at which they are stopped.
STATEMENTS = {
    "scan": f"select max({SLOW}) from big",
    "join": "select count(*) from big a join big b on a.id % 2 = b.id % 2 where a.id + b.id = a.id * b.id",
    "nested_loop": "select count(*) from big a, big b where a.digest < b.digest",
    "sort": "select a.id from big a, generate_series(1, 4) order by digest, id",
    "aggregate": "select count(distinct digest || n::varchar) from big, generate_series(1, 8) as g(n)",
    "window": "select rank() over (order by digest) from big, generate_series(1, 4)",
    "recursion": "with recursive r(n) as (select 1 union all select n + 1 from r where n < 999999) "
    "select count(*) from r",
    "external_scan": f"select max({SLOW}) from '{{files}}/rows.gz'",
    "copy": "copy small from '{files}/rows.gz' gzip ignoreheader 1 delimiter ','",
    "insert": "insert into small select id, digest from big, generate_series(1, 100)",
    "update": f"update big set digest = {SLOW}",
    "delete": f"delete from big where {SLOW} < '8'",
    "alter": "alter table big alter distkey digest",
    "vacuum": "vacuum big",
    "analyze": "analyze big",
    "unload": f"unload ('select {SLOW} from big') to '{{files}}/unloaded/' iam_role default",
    "offload": f"offload big to '{{files}}/cold/' where {SLOW} < '8'",
}
STOPS = {
    "sigint": lambda: fails("KeyboardInterrupt", kind=InterruptedError),
    "cancel": lambda: fails("cancelled", kind=slicehouse.OperationalError),
    "timeout": lambda: fails("statement_timeout", kind=slicehouse.OperationalError),
}
STATE = """
    select "table", diststyle, tbl_rows, estimated_visible_rows, unsorted, stats_off from svv_table_info
    union all select table_name, '', 0, 0, 0, 0 from svv_tables where table_schema in ('public', 'cold')
    order by 1, 2"""


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("interrupts")
    lines = b"".join(b"%d,%032x\n" % (n, n**5) for n in range(20_000))
    (folder / "rows.gz").write_bytes(gzip.compress(b"id,digest\n") + gzip.compress(lines, 1) * 100)
    with slicehouse.connect(folder / "wh") as con:
        copies = "".join(f", digest as copy{n}" for n in range(3))
        con.sql(f"""
            create table small (id int, digest varchar(32));
            insert into small values (1, 'one');
            create table big diststyle even sortkey (digest) as
                select *{copies} from (select 0 as id, '8'::varchar(32) as digest) s;
            insert into big select *{copies} from
                (select n, md5(n::varchar) as digest from generate_series(1, {ROWS}) as g(n)) s;
            delete from big where id % 4 = 0""")
    yield folder
    shutil.rmtree(folder)


def link_or_copy(source, target):
    (os.link if source.endswith((".seg", ".gz")) else shutil.copy)(source, target)


@pytest.fixture
def files(template, tmp_path):
    yield shutil.copytree(template, tmp_path / "files", copy_function=link_or_copy)
    shutil.rmtree(tmp_path / "files")


@pytest.fixture
def other(reused):
    return reused.alive()


def run_and_stop(statement, how, delay=0.01):
    finished = threading.Event()

    def stop():
        if how == "sigint" and not finished.wait(delay):
            os.kill(os.getpid(), signal.SIGINT)
        while how == "cancel" and not finished.wait(delay):
            peer.con.cancel()

    peer.sql(f"set statement_timeout to {round(delay * 1000) if how == 'timeout' else 0}")
    stopper = threading.Thread(target=stop)
    try:
        stopper.start()
        peer.con.sql(statement)
    finally:
        finished.set()
        stopper.join()


def connect_alone(other, path):
    """With one thread, a large machine is no quicker. Without a progress bar, no Python code runs."""
    other.connect(path, threads=1, progress=False).sql("set analyze_threshold_percent to 0")


@pytest.mark.parametrize("how", STOPS)
@pytest.mark.parametrize("name", STATEMENTS)
def test_a_stopped_statement_changes_nothing(files, other, name, how):
    connect_alone(other, files / "wh")
    before = other.sql(STATE), segment_files(files / "wh")
    with STOPS[how]():
        other.call(run_and_stop, STATEMENTS[name].format(files=files), how)
    other.sql("set statement_timeout to 0")
    assert (other.sql(STATE), segment_files(files / "wh")) == before
    assert not is_locked(files / "wh/write.lock")
    assert other.sql("insert into small values (2, 'two'); select count(*) from small") == [(2,)]


@pytest.mark.parametrize("how", STOPS)
def test_a_stop_aborts_the_transaction(files, other, how):
    connect_alone(other, files / "wh")
    other.sql("begin; delete from small")
    with STOPS[how]():
        other.call(run_and_stop, STATEMENTS["scan"], how)
    with fails("aborted"):
        other.sql("select 1")
    other.sql("rollback; set statement_timeout to 0")
    assert other.sql("select id from small") == [(1,)]


@pytest.mark.parametrize("statement", ["delete from small", "begin; delete from small; commit"])
def test_a_wait_for_another_writer_can_be_stopped(files, statement):
    with Peer() as writer, Peer() as waiter:
        waiter.connect(files / "wh")
        writer.connect(files / "wh", threads=1).start_sql(ENDLESS_INSERT.format("small (id)"))
        wait_until(lambda: is_locked(files / "wh/write.lock"))
        for how, stopped in STOPS.items():
            with stopped():
                waiter.call(run_and_stop, statement, how)
            waiter.sql("rollback; set statement_timeout to 0")
        assert waiter.sql("select id from small") == [(1,)]
        waiter.start_sql(statement)
        writer.kill()
        waiter.result()
        assert waiter.sql("select id from small") == []


def read_and_interrupt(statement):
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    for _ in peer.con.stream(statement):
        pass


def insert_many_and_interrupt():
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    peer.con.executemany(f"update big set digest = {SLOW} where id > %s", [[0], [1]])


def test_ctrl_c_stops_a_stream_and_executemany(files):
    with Peer() as other:
        connect_alone(other, files / "wh")
        for arguments in ([read_and_interrupt, STATEMENTS["scan"]], [insert_many_and_interrupt]):
            with STOPS["sigint"]():
                other.call(*arguments)
            assert other.sql("select id from small") == [(1,)]


@pytest.mark.parametrize("how", STOPS)
def test_a_wait_for_a_silent_server_can_be_stopped(moto, proxy, how):
    released = threading.Event()
    proxy.answer = lambda request: released.wait() and None
    try:
        with Peer() as other:
            other.connect()
            # The first stop comes while Python code looks for credentials, and the last during the request.
            for delay in (0.01 * 4**power for power in range(6)):
                with STOPS[how]():
                    other.call(run_and_stop, f"select * from '{moto.url('rows.csv')}'", how, delay)
                if proxy.requests:
                    break
        assert proxy.requests
    finally:
        released.set()


def test_a_cancel_with_nothing_running_stops_nothing_later(con):
    con.cancel()
    assert scalar(con, "select count(*) from generate_series(1, 100000)") == 100_000


COUNT = "select count(distinct digest) from t"
FILL = "select md5(n::varchar) as digest from generate_series({}, {}) as g(n)"


@pytest.fixture
def path(tmp_path):
    with slicehouse.connect(tmp_path / "wh") as con:
        con.sql(f"create table t diststyle even as {FILL.format(1, 50_000)}")
    return tmp_path / "wh"


@pytest.fixture
def parent(path):
    """The process that forks. Its worker threads have started."""
    with Peer() as process:
        assert process.connect(path).sql(COUNT) == [(50_000,)]
        yield process


def in_a_child(function, *arguments):
    return Forked(function, *arguments).result()


def connect_and_run(path, sql):
    with slicehouse.connect(path) as con:
        return rows(con, sql)


def add_and_count(path, first):
    return connect_and_run(path, f"insert into t {FILL.format(first, first + 49_999)}; {COUNT}")


def use_a_pool(path):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        return pool.starmap(add_and_count, [(path, 50_001), (path, 100_001)])


def test_an_inherited_connection_fails_at_once(parent):
    with fails("forked", "connect again", kind=slicehouse.InterfaceError):
        parent.call(in_a_child, peer.sql, COUNT)
    parent.call(in_a_child, peer.close)
    assert parent.sql(COUNT) == [(50_000,)]


def test_forked_workers_use_their_own_connections(path, parent):
    assert max(parent.call(use_a_pool, path)) == [(150_000,)]
    assert parent.sql(COUNT) == [(150_000,)]


def test_a_child_neither_sees_nor_harms_its_parents_transaction(path, parent):
    parent.sql(f"begin; insert into t {FILL.format(50_001, 100_000)}")
    assert parent.call(in_a_child, connect_and_run, path, f"create table u (n int); {COUNT}") == [(50_000,)]
    parent.sql("commit")
    assert connect_and_run(path, f"{COUNT} where not exists (select 1 from u)") == [(100_000,)]


def fork_an_idler():
    Forked(time.sleep, 600)


def test_an_idle_child_keeps_none_of_its_parents_locks(path, parent):
    parent.sql("begin; select count(*) from t")
    parent.call(fork_an_idler)
    parent.sql("commit; drop table t")
    assert not is_locked(path / "read.lock")
    assert segment_files(path) == []


@contextlib.contextmanager
def running(statement):
    thread = threading.Thread(target=peer.outcome_of, args=[peer.con.sql, statement])
    thread.start()
    yield
    while thread.is_alive():
        peer.con.cancel()
        thread.join(0.01)


def fork_during_a_write(path):
    with running(ENDLESS_INSERT.format("t")):
        wait_until(lambda: is_locked(path / "write.lock"))
        child = Forked(add_and_count, path, 50_001)
    return child.result()


def test_a_child_forked_during_a_write_can_write_after_it(path, parent):
    assert parent.call(fork_during_a_write, path) == [(100_000,)]


def fork_among_busy_threads(path, children):
    finished = threading.Event()

    def work(statement):
        while not finished.is_set():
            connect_and_run(path, statement)

    statements = [
        COUNT,
        "select 1",
        "create table if not exists u (n int); insert into u values (1); select 1",
    ]
    threads = [threading.Thread(target=work, args=[statement]) for statement in statements]
    for thread in threads:
        thread.start()
    try:
        return [peer.outcome_of(in_a_child, connect_and_run, path, COUNT) for _ in range(children)]
    finally:
        finished.set()
        for thread in threads:
            thread.join()


def test_children_forked_among_running_statements_work_or_say_to_spawn(path, parent):
    for answer, error in parent.call(fork_among_busy_threads, path, 20):
        assert answer == [(50_000,)] or (
            isinstance(error, slicehouse.InterfaceError) and "spawn" in str(error)
        )
    assert parent.sql(COUNT) == [(50_000,)]


def write_while_the_parent_closes(path):
    has_written, has_closed = (multiprocessing.get_context("fork").Event() for _ in range(2))

    def child():
        with slicehouse.connect(path) as con:
            con.sql("insert into t values ('before')")
            has_written.set()
            has_closed.wait()
            con.sql("insert into t values ('after')")
            return connect_and_run(path, COUNT)

    forked = Forked(child)
    has_written.wait()
    peer.close()
    has_closed.set()
    return forked.result()


def test_a_childs_commits_outlive_its_parents_connection(path, parent):
    """SQLite's locks are not inherited, though its memory of holding them is."""
    assert parent.call(write_while_the_parent_closes, path) == [(50_002,)]
    assert connect_and_run(path, COUNT) == [(50_002,)]


def clean_up_as_at_exit():
    atexit._run_exitfuncs()
    peer.con = None
    gc.collect()


def test_a_childs_exit_leaves_a_temporary_warehouse_alone():
    with Peer() as parent:
        parent.connect().sql(f"create table t as {FILL.format(1, 50_000)}")
        parent.call(in_a_child, clean_up_as_at_exit)
        assert parent.sql(COUNT) == [(50_000,)]


def read_an_inherited_stream():
    reader = peer.con.stream("select digest from t, generate_series(1, 20)")
    first = reader.read_next_batch().num_rows
    _, error = peer.outcome_of(in_a_child, lambda: reader.read_all().num_rows)
    return str(error), first + reader.read_all().num_rows


def test_an_inherited_stream_fails_at_once(parent):
    message, count = parent.call(read_an_inherited_stream)
    assert "fork" in message
    assert count == 1_000_000


def test_a_child_reads_s3_after_its_parent_did(moto):
    url = moto.write("numbers.csv", b"n,s\n" + b"7,x\n" * 3)
    sql = f"select sum(n) from '{url}'"
    with Peer() as parent:
        assert parent.connect().sql(sql) == [(21,)]
        assert parent.call(in_a_child, connect_and_run, None, sql) == [(21,)]
        assert parent.sql(f"{sql} where n > 0") == [(21,)]
