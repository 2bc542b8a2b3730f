"""Workers that die or join in mid-query change no answer, and double no row or file."""

import itertools
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import test_offload
from support import tpch
from support.checks import assert_same, scalar
from support.fleet import WORKERS, at_leader, connect, held_reads, patched, wait_until_idle, work_of
from support.formats import FORMATS, unload
from support.processes import PATIENCE, wait_until
from support.scenarios import CALL_COUNT, CALLS
from support.tables import create, create_text, set_pushdown

FILES = 8


@pytest.fixture(autouse=True)
def whole_cluster(cluster):
    """A nanny starts a new worker in the place of each that dies."""
    yield
    cluster.cluster.scale(WORKERS)
    wait_until(lambda: len(cluster.nthreads()) == WORKERS)
    wait_until_idle(cluster)


def dying_at(cluster, tmp_path, fatal):
    """Whichever worker is the `fatal`th to finish a fragment is killed before it can reply."""
    tally = tmp_path / "tally"
    tally.mkdir()

    def deadly(scan):
        def scan_and_die(*arguments):
            reply = scan(*arguments)
            for number in itertools.count(1):
                try:
                    (tally / str(number)).touch(exist_ok=False)
                except FileExistsError:
                    continue
                if number == fatal:
                    os.kill(os.getpid(), signal.SIGKILL)
                return reply

        return scan_and_die

    return patched(cluster, "slicehouse.fleet_worker.scan", deadly)


def assert_survives(con, cluster, tmp_path, sql, ordered=False, fatal=3):
    want = at_leader(con, sql)
    with dying_at(cluster, tmp_path, fatal):
        got = con.sql(sql)
    assert_same(got.to_arrow(), want.to_arrow(), ordered)
    assert got.stats.s3_scanned_rows == want.stats.s3_scanned_rows
    assert sum(work.retries for work in work_of(con, got)) > 0


@pytest.mark.parametrize(
    ("scenario", "source", "mode"),
    [
        ("per_user", "hot", "full"),
        ("join", "parquet", "redshift"),
        ("join_rewritten", "text", "full"),
        ("join_external", "parquet", "full"),
    ],
)
def test_an_offload_scenario_survives_a_death(fleet, cluster, moto, tmp_path, scenario, source, mode):
    sql = test_offload.scenarios(fleet, moto, source)[scenario]
    set_pushdown(fleet, mode)
    assert_survives(fleet, cluster, tmp_path, sql, fatal=2)


@pytest.mark.parametrize("kind", FORMATS)
def test_the_rows_of_each_format_come_once_and_in_order(fleet, cluster, moto, tmp_path, kind):
    files = [CALLS.data.slice(index * 500, 500) for index in range(FILES)]
    name = FORMATS[kind].create(fleet, moto, CALLS.columns, *files)
    assert_survives(fleet, cluster, tmp_path, f"select * from {name}", ordered=True)


def test_a_tpch_query_survives_a_death(fleet, cluster, tmp_path):
    sql = tpch.queries()[3]
    tpch.create(fleet, "external")
    assert_survives(fleet, cluster, tmp_path, sql, ordered=True, fatal=2)


def test_an_unload_doubles_no_file(fleet, cluster, store, tmp_path):
    name = create(fleet, store, CALLS, "parquet", FILES)
    with dying_at(cluster, tmp_path, 3):
        unload(fleet, f"select * from {name}", store.url("out/"), "parquet")
    assert sum(work.retries for work in work_of(fleet)) > 0
    assert scalar(fleet, "select pg_last_unload_count()") == CALL_COUNT
    assert store.keys("out/") == [f"out/{number:04}_part_00.parquet" for number in range(FILES)]
    assert_same(at_leader(fleet, f"select * from '{store.url('out/')}'").to_arrow(), CALLS.data)


def test_another_worker_takes_over_from_the_only_one_allowed(cluster, folder, tmp_path):
    with connect(cluster, nodes=1) as con:
        sql = f"select user_id, sum(duration) from {create(con, folder, CALLS, 'parquet', FILES)} group by 1"
        want = at_leader(con, sql).to_arrow()
        con.sql("set spectrum_workers_per_node to 1")
        with dying_at(cluster, tmp_path, 2):
            got = con.sql(sql)
        assert_same(got.to_arrow(), want)
        assert sum(work.retries for work in work_of(con, got)) > 0


def test_a_query_waits_for_new_workers_if_all_are_killed(fleet, cluster, moto, proxy):
    name, old = create_text(fleet, moto, CALLS, FILES), cluster.run(os.getpid)
    with ThreadPoolExecutor(1) as pool:
        with held_reads(proxy) as held:
            running = pool.submit(fleet.sql, f"select * from {name}")
            wait_until(lambda: held)
            for process in old.values():
                os.kill(process, signal.SIGKILL)
        result = running.result(PATIENCE)
    assert_same(result.to_arrow(), CALLS.data, ordered=True)
    assert sum(work.retries for work in work_of(fleet, result)) > 0


def test_a_worker_that_joins_in_mid_query_is_given_work(fleet, cluster, moto, proxy):
    name, old = create_text(fleet, moto, CALLS, FILES), set(cluster.nthreads())
    with ThreadPoolExecutor(1) as pool:
        with held_reads(proxy) as held:
            running = pool.submit(fleet.sql, f"select user_id, count(*) from {name} group by 1")
            wait_until(lambda: len(held) >= WORKERS)
            cluster.cluster.scale(WORKERS + 1)
            wait_until(lambda: len({request.path for request in held}) > WORKERS)
        result = running.result(PATIENCE)
    assert_same(result.to_arrow(), CALLS.data.group_by("user_id").aggregate([([], "count_all")]))
    assert {work.worker for work in work_of(fleet, result)} - old
