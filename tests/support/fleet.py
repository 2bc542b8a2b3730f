"""A Dask cluster of processes on loopback, and ways to see what its workers did."""

import contextlib
import logging
import os
import threading
from typing import NamedTuple
from unittest import mock

import slicehouse
from support.checks import assert_same, rows
from support.processes import PATIENCE, wait_until
from support.stores import S3Server

WORKERS = 2
WORKER_KEY = "worker-key"


@contextlib.contextmanager
def local_cluster(s3_server, threads=1):
    """Yield a client. The workers sign with WORKER_KEY, and know no endpoint but the server's."""
    from distributed import Client, LocalCluster

    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
    with (
        # Dask leaves variables behind that would limit the threads of later tests' processes.
        mock.patch.dict(os.environ),
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=threads,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            # Even without a dashboard, the scheduler would take port 8787.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.WARNING,
            env=S3Server(s3_server.endpoint, WORKER_KEY, "worker-secret").environment(),
        ) as cluster,
        Client(cluster, set_as_default=False, timeout=PATIENCE) as client,
    ):
        yield client


def connect(client, path=None, **options):
    """A connection that sends every scan to the fleet, however small."""
    con = slicehouse.connect(path, fleet=client, **options)
    con.sql("set spectrum_mb_per_worker to 0; set enable_result_cache_for_session to off")
    return con


class Work(NamedTuple):
    worker: str
    table: str
    fragments: int
    retries: int
    scanned_rows: int


def work_of(con, result=None):
    """What each worker did for each scan of the result, or of the last query."""
    sql = f"""select trim(worker), trim(external_table_name), fragments, total_retries, s3_scanned_rows
        from svl_s3query
        where query = {result.stats.query_id if result else "pg_last_query_id()"} and worker is not null"""
    return [Work(*row) for row in rows(con, sql)]


def fragments_of(con, result=None):
    return sum(work.fragments for work in work_of(con, result))


def at_leader(con, sql):
    con.sql("set spectrum_workers_per_node to 0")
    try:
        return con.sql(sql)
    finally:
        con.sql("reset spectrum_workers_per_node")


def compare(con, sql, ordered=False):
    """Assert that the answer is the same with the fleet as without, and return the former."""
    want, got = at_leader(con, sql), con.sql(sql)
    assert got.to_arrow().schema == want.to_arrow().schema
    assert_same(got.to_arrow(), want.to_arrow(), ordered)
    return got


def on_fleet(con, sql, ordered=False, fragments=1):
    """As `compare`, and assert that workers ran at least so many fragments."""
    result = compare(con, sql, ordered)
    assert fragments_of(con, result) >= fragments, sql
    return result


@contextlib.contextmanager
def patched(client, target, replace, workers=None):
    """On the workers, put `replace(old)` in the place of a name such as "os.path.exists"."""

    def start(dask_worker):
        import pkgutil
        from unittest.mock import patch

        dask_worker.test_patch = patch(target, replace(pkgutil.resolve_name(target)))
        dask_worker.test_patch.start()

    def stop(dask_worker):
        # A worker that started meanwhile has none.
        if patch := vars(dask_worker).pop("test_patch", None):
            patch.stop()

    client.run(start, workers=workers)
    try:
        yield
    finally:
        client.run(stop)


@contextlib.contextmanager
def held_reads(proxy):
    """Answer no read of an object until the end. Yield the list of those that came."""
    answer, held, released = proxy.answer, [], threading.Event()

    def hold(request):
        if request.is_read and not released.is_set():
            held.append(request)
            released.wait(2 * PATIENCE)
        return answer(request)

    proxy.answer = hold
    try:
        yield held
    finally:
        released.set()


def wait_until_idle(client):
    """Wait until no worker holds a job or runs a fragment, and the scheduler has no task."""

    def is_busy(dask_worker):
        from slicehouse import fleet_worker

        return bool(fleet_worker._jobs or dask_worker.active_keys)

    wait_until(lambda: not any(client.run(is_busy).values()))
    wait_until(lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)))
