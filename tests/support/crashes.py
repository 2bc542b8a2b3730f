"""Runs statements in forked children that are killed, or whose disk fails. For use inside a `Peer`."""

import ctypes
import os
import signal
import time

import slicehouse
from support.peer import Forked, outcome_of

FAULTS = ["die", "fail_once", "fill_up"]
"""In the order of faulty_disk.c."""

LEDGER = """
    create table accounts (id int, balance bigint) distkey (id) sortkey (id);
    insert into accounts select n, 0 from generate_series(0, 99) as g(n);
    create table entries (turn int, n int, noise bigint) diststyle even sortkey (noise);
    create table clock as select 0 as turn"""


def _on_a_faulty_disk(folder, statement, log, step, fault, then):
    watch = ctypes.CDLL(None).watch
    con = slicehouse.connect(folder / "wh", threads=1) if statement else None
    watch(bytes(folder), os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), step, FAULTS.index(fault))
    _, error = outcome_of(con.sql, statement) if con else outcome_of(slicehouse.connect, folder / "wh")
    watch(b"", -1, 0, 0)
    if con and then:
        con.sql(then)
    return error


def run_on_a_faulty_disk(*arguments):
    """Return the statement's error, if any. Without a statement, opening the warehouse is what is watched."""
    return Forked(_on_a_faulty_disk, *arguments).result()


def entries_of(turn):
    """Every third turn adds enough for segment files."""
    return 30_000 if turn % 3 == 0 else 5


def _keep_the_ledger(folder, acknowledge):
    """Each turn is one transaction. Between them come statements that change no answer."""
    con = slicehouse.connect(folder / "wh")
    [(turn,)] = con.sql("select turn from clock")
    while True:
        turn += 1
        con.sql(f"""begin;
            insert into entries select {turn}, n, (n * 2654435761 + {turn}) * 48271 % 1099511627791
                from generate_series(1, {entries_of(turn)}) as g(n);
            delete from entries where turn <= {turn - 4};
            update accounts set balance = balance + 1 where id = {turn % 100};
            update clock set turn = {turn};
            commit""")
        os.write(acknowledge, b"%d\n" % turn)
        if turn % 2:
            con.sql("vacuum entries to 100 percent")
        if turn % 5 == 0:
            con.sql(f"alter table accounts alter sortkey ({'balance' if turn % 2 else 'id'})")
        if turn % 7 == 0:
            con.close()
            con = slicehouse.connect(folder / "wh")


def kill_a_writer(folder, seconds):
    """Return the turns that it acknowledged."""
    reading, writing = os.pipe()
    writer = Forked(_keep_the_ledger, folder, writing)
    os.close(writing)
    time.sleep(seconds)
    os.kill(writer.pid, signal.SIGKILL)
    _, error = outcome_of(writer.result)
    assert isinstance(error, ChildProcessError), error
    with open(reading) as pipe:
        return [int(line) for line in pipe]
