"""Several processes on one warehouse."""

import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pyarrow.compute as pc
import pytest

import slicehouse
from support import peer
from support.checks import fails, rows, scalar
from support.processes import ENDLESS_INSERT, Peer, is_locked, segment_files, wait_until

ROWS = 100_000
TOTAL = ROWS * (ROWS + 1) // 2
# Hashes do not compress, so the rows go to segment files.
FILL = f"select n::int as id, md5(n::varchar) as digest from generate_series(1, {ROWS}) as g(n)"
SUMMARY = "select count(distinct digest), sum(id) from t"
NOBODY = 65534


def create(path):
    with slicehouse.connect(path, nodes=1, slices_per_node=2) as con:
        con.sql(f"create table t distkey (id) sortkey (id) as {FILL}")
    return path


@pytest.fixture
def path(tmp_path):
    return create(tmp_path / "wh")


@pytest.fixture
def con(path):
    with slicehouse.connect(path) as connection:
        yield connection


@pytest.fixture
def other(path):
    with Peer() as process:
        yield process.connect(path)


@pytest.fixture
def crowd():
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(Peer()) for _ in range(3)]


def all_at_once(crowd, function, *arguments):
    for process in crowd:
        process.start(function, *arguments)
    return [process.result() for process in crowd]


def test_an_idle_process_holds_no_lock(path, con, other):
    other.sql("insert into t values (0, 'first'); select * from t")
    other.sql("begin; delete from t where id = 0; commit")
    with fails():
        other.sql("insert into t select 1 / (id - 5), digest from t")
    assert not is_locked(path / "write.lock")
    assert not is_locked(path / "read.lock")
    con.sql("drop table t")
    assert segment_files(path) == []


def test_each_commit_is_seen_at_once_and_not_hidden_by_the_result_cache(con, other):
    for count in range(1, 4):
        assert other.sql("select count(*) from t where id < 0") == [(count - 1,)]
        con.sql("insert into t values (-1, '')")
    con.sql("drop table t; create table t as select -1 as id")
    assert other.sql("select count(*) from t where id < 0") == [(1,)]


def test_a_reader_does_not_wait_for_a_writer_nor_see_its_rows(path, con, other):
    other.start_sql(ENDLESS_INSERT.format("t (id)"))
    wait_until(lambda: is_locked(path / "write.lock"))
    with Peer() as reader:
        assert reader.connect(path).sql(SUMMARY) == [(ROWS, TOTAL)]
    assert not other.is_done
    other.kill()
    assert con.sql("delete from t where id > 10").rowcount == ROWS - 10


def test_an_open_transaction_blocks_no_writer(con, other):
    other.sql("begin; insert into t values (0, '')")
    con.sql("create table notes as select 1 as n")
    other.sql("commit")
    assert scalar(con, "select count(*) from t, notes") == ROWS + 1


def test_a_killed_process_keeps_only_what_it_committed(path, other):
    other.sql("insert into t select * from t")
    committed = segment_files(path)
    other.sql("begin; insert into t select * from t")
    assert segment_files(path) != committed
    other.kill()
    with slicehouse.connect(path) as con:
        assert rows(con, SUMMARY) == [(ROWS, 2 * TOTAL)]
    assert segment_files(path) == committed


def test_opening_does_not_remove_the_files_of_a_transaction_elsewhere(path, other):
    other.sql("begin; insert into t select * from t")
    with slicehouse.connect(path) as con:
        other.sql("commit")
        assert rows(con, SUMMARY) == [(ROWS, 2 * TOTAL)]


@pytest.mark.parametrize(
    "change",
    ["delete from t where id % 2 = 0; vacuum t", "alter table t alter diststyle even", "drop table t"],
)
def test_a_transaction_keeps_its_snapshot_and_space_returns_afterwards(path, con, other, change):
    old = set(segment_files(path))
    # This opens no segment, so only the lock keeps their files.
    other.sql("begin; select 1")
    con.sql(change)
    assert other.sql(SUMMARY) == [(ROWS, TOTAL)]
    other.sql("commit")
    con.sql("select 1")
    assert old.isdisjoint(segment_files(path))


def test_vacuum_does_not_break_an_open_stream(path, other):
    old = set(segment_files(path))
    with slicehouse.connect(path, threads=1) as con:
        reader = con.stream(" union all ".join(["select id, digest from t"] * 10))
        total = pc.sum(reader.read_next_batch()["id"]).as_py()
        other.sql("delete from t where id % 2 = 0; vacuum t")
        assert total + sum(pc.sum(batch["id"]).as_py() for batch in reader) == 10 * TOTAL
    wait_until(lambda: other.sql("select 1") and old.isdisjoint(segment_files(path)))


def rewrite(times):
    for _ in range(times):
        peer.sql("update t set id = id where id % 3 = 0; vacuum t")


def test_vacuum_does_not_break_running_readers(path, other):
    other.start(rewrite, 8)
    while not other.is_done:
        # A new connection has no segment open yet.
        with slicehouse.connect(path) as con:
            assert rows(con, SUMMARY) == [(ROWS, TOTAL)]
    other.result()


def count_up(path, times):
    """Add to a counter in one statement, and then in a transaction that reads it first."""
    with slicehouse.connect(path) as con:
        for _ in range(times):
            con.sql("update counter set n = n + 1")
            while True:
                try:
                    with con.transaction():
                        con.sql("update counter set n = %s", [scalar(con, "select n from counter") + 1])
                    break
                except slicehouse.OperationalError as error:
                    assert str(error).startswith("1023")


def test_no_update_is_lost(path, con, crowd):
    con.sql("create table counter as select 0 as n")
    all_at_once(crowd, count_up, path, 25)
    assert rows(con, "select n from counter") == [(len(crowd) * 25 * 2,)]


def take_ids(path, times):
    committed = 0
    with slicehouse.connect(path) as con:
        for turn in range(times):
            insert = "insert into tickets (n) select id from t where id <= 10"
            try:
                con.sql(f"begin; {insert}; {insert}; commit" if turn % 2 else f"{insert}; {insert}")
                committed += 20
            except slicehouse.OperationalError as error:
                assert str(error).startswith("1023")
    return committed


def test_identity_values_never_repeat(path, con, crowd):
    con.sql("create table tickets (id bigint identity(1, 1), n int)")
    committed = sum(all_at_once(crowd, take_ids, path, 20))
    assert rows(con, "select count(*), count(distinct id) from tickets") == [(committed, committed)]
    highest = scalar(con, "select max(id) from tickets")
    con.sql("delete from tickets; vacuum tickets")
    all_at_once(crowd[:1], take_ids, path, 1)
    assert scalar(con, "select min(id) from tickets") > highest


def create_and_add(path):
    with slicehouse.connect(path) as con:
        con.sql("create table if not exists t (pid int); insert into t values (%s)", [os.getpid()])


def test_processes_that_create_a_warehouse_together_share_it(tmp_path, crowd):
    for attempt in range(5):
        all_at_once(crowd, create_and_add, tmp_path / f"new{attempt}")
        with slicehouse.connect(tmp_path / f"new{attempt}") as con:
            assert scalar(con, "select count(distinct pid) from t") == len(crowd)


def give_up_root():
    """Permissions do not bind root."""
    if os.geteuid() == 0:
        # Whatever a query imports may lie where only root can read.
        slicehouse.connect().sql("select 1").fetchall()
        os.environ["TMPDIR"] = "/tmp"
        os.setuid(NOBODY)


@pytest.fixture
def frozen():
    """A warehouse that anyone may read and nobody may write."""
    parent = Path(tempfile.mkdtemp(dir="/tmp"))
    entries = [parent, create(parent / "wh"), *parent.glob("wh/**/*")]
    for entry in entries:
        entry.chmod(0o555 if entry.is_dir() else 0o444)
    yield parent / "wh"
    for entry in entries:
        entry.chmod(0o700)
    shutil.rmtree(parent)


def test_a_read_only_folder_opens_with_read_only(frozen):
    before = sorted(frozen.rglob("*"))
    with Peer() as reader:
        reader.call(give_up_root)
        reader.connect(frozen, read_only=True)
        assert reader.sql(SUMMARY) == [(ROWS, TOTAL)]
        with fails("read", "only"):
            reader.sql("delete from t")
        reader.call(peer.close)
    assert sorted(frozen.rglob("*")) == before


def test_a_read_only_folder_refuses_a_writer_and_says_what_to_do(frozen):
    with Peer() as writer:
        writer.call(give_up_root)
        with fails("read_only", kind=slicehouse.OperationalError):
            writer.connect(frozen).sql("delete from t")
