"""Queries that are read bit by bit, cancelled, or watched as they run."""

import io
import itertools
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import slicehouse
from slicehouse import progress
from support.checks import fails, scalar

NUMBERS = "select n from generate_series(1, 100000) as s(n)"
# A million million rows: too many to hold, or to wait for.
ENDLESS = "select a.n, b.n as m from wide a, wide b"
ENDLESS_SUM = f"select sum(n # m) from ({ENDLESS})"


@pytest.fixture
def wide(con):
    return fill(con)


def fill(con):
    con.sql("create table wide as select n from generate_series(1, 1000000) as s(n)")
    return con


def test_a_stream_has_the_rows_of_the_query_in_order(con):
    query = f"{NUMBERS} where n > %(least)s order by n desc"
    assert con.stream(query, {"least": 5}).read_all().equals(con.sql(query, {"least": 5}).to_arrow())


@pytest.mark.parametrize(
    ("size", "expected"), [(30000, [30000] * 3 + [10000]), (1000, [1000] * 100), (10**6, [10**5])]
)
def test_batches_can_have_an_exact_size(con, size, expected):
    batches = list(con.stream(f"{NUMBERS} order by n", batch_rows=size))
    assert [batch.num_rows for batch in batches] == expected
    assert [n for batch in batches for n in batch["n"].to_pylist()] == list(range(1, 100001))


def test_an_empty_stream_has_its_schema(con):
    table = con.stream(f"{NUMBERS} where n < 0").read_all()
    assert (table.num_rows, table.column_names) == (0, ["n"])


def test_a_mistake_is_reported_at_once(con):
    with fails("nowhere", kind=slicehouse.ProgrammingError):
        con.stream("select * from nowhere")
    with fails("batch_rows", kind=slicehouse.ProgrammingError):
        con.stream(NUMBERS, batch_rows=0)


def test_a_late_error_keeps_its_class(wide):
    failing = "select 1 / (n - 999999) from wide"
    with fails("zero", kind=slicehouse.DataError):
        wide.stream(failing).read_all()
    with fails("zero", kind=slicehouse.DataError):
        wide.register("copied", wide.stream(failing))


def test_an_endless_stream_can_be_sampled_and_dropped(wide):
    reader = wide.stream(ENDLESS)
    assert all(batch.num_rows for batch in itertools.islice(reader, 3))
    assert scalar(wide, "select count(*) from wide") == 1000000
    del reader
    assert wide.sql("drop table wide").command.startswith("DROP")


def test_a_stream_keeps_its_snapshot(wide):
    reader = wide.stream("select n from wide")
    wide.sql("delete from wide")
    assert reader.read_all().num_rows == 1000000


def test_a_stream_outlives_the_last_reference_to_its_connection():
    assert fill(slicehouse.connect()).stream("select n from wide").read_all().num_rows == 1000000


def test_another_thread_can_cancel():
    running = threading.Event()
    with slicehouse.connect(progress=lambda *_: running.set()) as con, ThreadPoolExecutor(1) as pool:
        fill(con)
        running.clear()
        future = pool.submit(con.sql, ENDLESS_SUM)
        assert running.wait(60)
        con.cancel()
        with fails("cancel", kind=slicehouse.OperationalError):
            future.result()
        assert scalar(con, "select 1") == 1


def test_a_progress_function_hears_of_the_work_and_may_stop_it():
    calls = []

    def listen(stage, done, total):
        if armed:
            calls.append((stage, done, total))
            raise KeyboardInterrupt

    armed = False
    with slicehouse.connect(progress=listen) as con:
        fill(con)
        armed = True
        with pytest.raises(KeyboardInterrupt):
            con.sql(ENDLESS_SUM)
    [(stage, done, total)] = calls
    assert stage and 0 <= done <= total


def run_for_a_while(con):
    con.sql("set statement_timeout to 700")
    with fails("timeout", kind=slicehouse.OperationalError):
        con.sql(ENDLESS_SUM)


@pytest.fixture
def terminal(monkeypatch):
    """Make standard error a terminal. Calling the fixture gives what was written to it."""
    pty = pytest.importorskip("pty")
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    screen, device = pty.openpty()
    with open(device, "w") as file, open(screen, "rb", buffering=0) as output:

        def watch(job):
            with monkeypatch.context() as patch:
                patch.setattr(sys, "stderr", file)
                job()
            os.write(device, b"END")
            seen = b""
            while not seen.endswith(b"END"):
                seen += output.read(65536)
            return seen.decode().removesuffix("END")

        yield watch


def test_a_terminal_gets_a_bar_that_is_then_erased(wide, terminal):
    shown = terminal(lambda: run_for_a_while(wide))
    assert "wide" in shown and "%" in shown
    assert shown.endswith("\r\x1b[K") and "\n" not in shown


def test_a_bar_fits_the_line_and_cannot_be_steered_by_a_name(terminal):
    shown = terminal(lambda: progress.Meter()("Scanning \x1b[2J\n" + "x" * 200, 1, 4))
    line = shown.removeprefix("\r").removesuffix("\x1b[K")
    assert len(line) < 80 and line.isprintable() and "[######------------------]  25%" in line


def test_progress_can_be_turned_off(terminal):
    with slicehouse.connect(progress=False) as con:
        assert terminal(lambda: run_for_a_while(fill(con))) == ""


def test_a_pipe_gets_no_progress(wide, monkeypatch):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    run_for_a_while(wide)
    assert sys.stderr.getvalue() == ""
