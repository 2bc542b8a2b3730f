"""kill -9 at any moment, and a disk that fails at any step, leave the old state or the new.

`SLICEHOUSE_TEST_KILLS` sets the number of kills. `SLICEHOUSE_TEST_EVERY_STEP=1` tries every fault at every
step. By default only syncs get every fault, and the middle of a run of writes to one file gets none.
"""

import contextlib
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import slicehouse
from support import crashes
from support.checks import rows, scalar
from support.crashes import FAULTS, LEDGER, entries_of
from support.peer import outcome_of
from support.processes import Peer, segment_files

KILLS = int(os.environ.get("SLICEHOUSE_TEST_KILLS", "15"))
EVERY_STEP = bool(os.environ.get("SLICEHOUSE_TEST_EVERY_STEP"))


def assert_sound_and_tidy(warehouse):
    with contextlib.closing(sqlite3.connect(warehouse / "catalog.db")) as catalog:
        assert catalog.execute("pragma integrity_check").fetchall() == [("ok",)]
        listed = catalog.execute("select id from segments where inline is null order by id").fetchall()
    assert [(file.stem,) for file in segment_files(warehouse)] == listed


def test_kill_9_loses_no_acknowledged_commit_and_tears_none(tmp_path):
    with slicehouse.connect(tmp_path / "wh", nodes=1, slices_per_node=2) as con:
        con.sql(LEDGER)
    delays, turn, kills = random.Random(0), 0, 0
    with Peer() as killer:
        while kills < KILLS or turn < 5:
            kills += 1
            acknowledged = killer.call(
                crashes.kill_a_writer, tmp_path, delays.uniform(0, 0.15 if turn else 0.15 * kills)
            )
            last = max(acknowledged, default=turn)
            # Half of the time the next writer, which may be killed too, has to clean up.
            with slicehouse.connect(tmp_path / "wh", read_only=kills % 2 == 0) as con:
                turn = scalar(con, "select turn from clock")
                assert turn in (last, last + 1)
                assert rows(con, "select count(*), sum(balance) from accounts") == [(100, turn)]
                assert rows(
                    con, "select turn, count(*), count(distinct noise) from entries group by 1 order by 1"
                ) == [
                    (kept, entries_of(kept), entries_of(kept)) for kept in range(max(1, turn - 3), turn + 1)
                ]
            if kills % 2:
                assert_sound_and_tidy(tmp_path / "wh")


# Each slice's share of these rows is too large to be stored in the catalog.
FILL = "select n::int as id, md5(n::varchar)::varchar(32) as digest from generate_series({}, {}) as g(n)"
SETUP = f"""
    create table t distkey (id) sortkey (digest) as {FILL.format(1, 6000)};
    insert into t {FILL.format(6001, 12_000)};
    delete from t where id % 10 = 0;
    create table changes as {FILL.format(9001, 18_000)}"""
STATEMENTS = {
    "copy": "copy t from '{folder}/rows.txt'",
    "insert": "insert into t select * from changes",
    "small_insert": "insert into t values (0, 'inline')",
    "update": "update t set digest = md5(digest) where id > 3000",
    "delete": "delete from t where id % 3 = 0",
    "merge": "merge into t using changes c on t.id = c.id "
    "when matched then update set digest = md5(c.digest) "
    "when not matched then insert values (c.id, c.digest)",
    "alter": "alter table t alter distkey digest",
    "add_column": "alter table t add column more int default 7",
    "vacuum": "vacuum t",
    "transaction": "begin; insert into t select * from changes; drop table changes; commit",
    "offload": "offload t to '{folder}/cold/' partition by (id % 2 as odd) where id > 5000",
}


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    """A process with faulty_disk.c between it and the C library."""
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    library = tmp_path_factory.mktemp("faulty_disk") / "faulty_disk.so"
    source = Path(__file__).parent / "support/faulty_disk.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-o", library, source, "-ldl"], check=True)
    with Peer(LD_PRELOAD=str(library)) as process:
        yield process


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("crashes")
    with slicehouse.connect(folder / "wh", nodes=1, slices_per_node=2) as con:
        con.sql(SETUP)
        lines = [f"{n}|{digest}\n" for n, digest in con.sql("select * from changes")]
    (folder / "rows.txt").write_text("".join(lines))
    return folder


class Trial:
    """Runs statements on fresh copies of the template."""

    def __init__(self, process, template, scratch):
        self.process, self.template = process, template
        self.folder, self.log = scratch.resolve() / "copy", scratch / "log"
        self.warehouse = self.folder / "wh"

    def reset(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(self.template, self.folder)

    def run(self, statement, step=0, fault="die", then=None):
        """Return how the statement failed, if it did."""
        sql = statement and statement.format(folder=self.folder)
        try:
            return self.process.call(
                crashes.run_on_a_faulty_disk, self.folder, sql, self.log, step, fault, then
            )
        except ChildProcessError as death:
            assert (fault, str(death)) == ("die", "SIGKILL")
            return death

    def steps(self):
        """The last run's calls, each with its paths."""
        return [
            (call, *map(Path, paths)) for call, *paths in map(str.split, self.log.read_text().splitlines())
        ]

    def state(self):
        with slicehouse.connect(self.warehouse) as con:
            design = (
                'select "table", diststyle, tbl_rows, unsorted from svv_table_info where "table" <> \'later\''
            )
            names = """select table_schema || '.' || table_name from svv_tables
                where table_schema in ('public', 'cold') and table_name <> 'later' order by 1"""
            tables = {
                name: con.sql(f"select * from {name} order by 1, 2").to_arrow() for (name,) in con.sql(names)
            }
            return sorted(rows(con, design)), tables

    def cold_files(self):
        return sorted(path for path in self.folder.glob("cold/**/*") if path.is_file())


@pytest.fixture
def trial(faulty, template, tmp_path):
    return Trial(faulty, template, tmp_path)


def faults_to_try(steps):
    for index, step in enumerate(steps):
        if EVERY_STEP or step[0] == "sync":
            yield from ((index + 1, fault) for fault in FAULTS)
        elif steps[index - 1 : index + 2] != [step] * 3:
            yield index + 1, FAULTS[index % len(FAULTS)]


@pytest.mark.parametrize("name", STATEMENTS)
def test_a_fault_at_any_step_leaves_the_old_state_or_the_new(trial, name):
    trial.reset()
    old = trial.state()
    assert trial.run(STATEMENTS[name]) is None
    steps, new, cold_files = trial.steps(), trial.state(), len(trial.cold_files())
    assert new != old
    for step, fault in faults_to_try(steps):
        where = f"{fault} at step {step}, {steps[step - 1]}"
        trial.reset()
        # Every other time, the connection goes on to write once the disk has recovered.
        later = "create table later as select 1 as n" if step % 2 and fault != "die" else None
        error = trial.run(STATEMENTS[name], step, fault, later and f"rollback; {later}")
        assert error is None or isinstance(error, ChildProcessError | slicehouse.OperationalError), where
        state, problem = outcome_of(trial.state)
        assert problem is None, where
        assert state == new or (state == old and error is not None), where
        assert_sound_and_tidy(trial.warehouse)
        if later:
            with slicehouse.connect(trial.warehouse) as con:
                assert rows(con, "select n from later") == [(1,)], where
        if state == old and (EVERY_STEP or name == "offload"):
            assert trial.run(STATEMENTS[name]) is None, where
            assert trial.state() == new, where
            assert len(trial.cold_files()) == cold_files, where


def test_a_fault_while_creating_a_warehouse_leaves_one_that_opens(trial):
    trial.folder.mkdir()
    assert trial.run(None) is None
    for step, fault in faults_to_try(trial.steps()):
        shutil.rmtree(trial.warehouse)
        error = trial.run(None, step, fault)
        assert error is None or isinstance(error, ChildProcessError | slicehouse.OperationalError)
        with slicehouse.connect(trial.warehouse) as con:
            assert rows(con, "create table t as select 1 as n; select n from t") == [(1,)]


def unsynced(steps):
    """The files and folders whose changes a power loss after these steps could undo."""
    dirty = set()
    for call, path, *source in steps:
        if call in ("sync", "unlink"):
            dirty.discard(path)
        elif call == "write":
            dirty.add(path)
        elif call in ("create", "mkdir", "rename") and not path.name.endswith("-shm"):
            dirty.add(path.parent)
        if source and source[0] in dirty:
            dirty = dirty - {source[0]} | {path}
    return {path for path in dirty if not path.name.endswith("-shm")}


@pytest.mark.parametrize("name", STATEMENTS)
def test_files_are_synced_before_the_commit_and_removed_only_after_it(trial, name):
    trial.reset()
    old_files = set(segment_files(trial.warehouse))
    assert trial.run(STATEMENTS[name]) is None
    steps, log = trial.steps(), trial.warehouse / "catalog.db-wal"
    commit = max(n for n, step in enumerate(steps) if step == ("write", log))
    assert unsynced(steps[:commit]) <= {log}
    synced = steps.index(("sync", log), commit)
    assert not [path for call, path, *_ in steps[:synced] if call == "unlink" and path in old_files]
    assert all(("write", file) in steps[:commit] for file in set(segment_files(trial.warehouse)) - old_files)
    assert unsynced(steps) == set()


def test_a_new_warehouse_is_synced_before_connect_returns(trial):
    trial.folder.mkdir()
    assert trial.run(None) is None
    steps = [step for step in trial.steps() if not step[1].name.endswith("-wal")]
    assert ("mkdir", trial.warehouse) in steps
    assert unsynced(steps) == set()
