"""Attaching a Dask cluster: its size for a query, UNLOAD, cancelling, unfit workers and credentials."""

import contextlib
import io
import json
import logging
import os
import re
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from distributed import Client

import slicehouse
from support.checks import assert_same, fails, rows, scalar
from support.fleet import (
    WORKER_KEY,
    WORKERS,
    at_leader,
    compare,
    connect,
    fragments_of,
    held_reads,
    local_cluster,
    on_fleet,
    patched,
    wait_until_idle,
    work_of,
)
from support.formats import FORMATS, unload
from support.loopback import s3_error, slow_down
from support.plans import beneath, explain
from support.processes import PATIENCE, segment_files, wait_until
from support.scenarios import CALL_COUNT, CALLS, PHONEBOOK
from support.tables import create_hot, create_parquet, create_text, declare, parquet_bytes, text_bytes

FILES = 8
TOTALS = "select user_id, sum(duration) from {} group by 1"


@pytest.fixture(scope="module")
def cluster(moto_server):
    """With two threads on a worker, its fragments run side by side."""
    with local_cluster(moto_server, threads=2) as client:
        yield client


def addresses(cluster):
    return sorted(cluster.nthreads())


def planned(con, sql):
    """The workers and fragments that EXPLAIN shows, or None."""
    match = re.search(r"Fleet: (\d+) workers?, (\d+) fragments?", beneath(explain(con, sql), "Seq Scan"))
    return match and (int(match[1]), int(match[2]))


@pytest.mark.parametrize("wrong", ["tcp://127.0.0.1:8786", 4, True])
def test_the_fleet_must_be_a_client(wrong):
    with fails("fleet", "Client", type(wrong).__name__, kind=slicehouse.ProgrammingError):
        slicehouse.connect(fleet=wrong)


def test_a_cluster_is_not_its_client(cluster):
    with fails("Client", "LocalCluster", kind=slicehouse.ProgrammingError):
        slicehouse.connect(fleet=cluster.cluster)


def test_a_closed_client_fails_only_what_needs_it(cluster, folder):
    with Client(cluster.scheduler.address, set_as_default=False) as client, connect(client) as con:
        sql = TOTALS.format(create_parquet(con, folder, CALLS))
        want = on_fleet(con, sql).to_arrow()
        client.close()
        with fails("Dask cluster", "closed", kind=slicehouse.OperationalError):
            con.sql(sql)
        assert_same(at_leader(con, sql).to_arrow(), want)


def test_explain_and_the_log_show_the_workers(fleet, cluster, folder):
    sql = TOTALS.format(create_parquet(fleet, folder, CALLS, FILES))
    assert planned(fleet, sql) == (WORKERS, FILES)
    stats = fleet.sql(sql).stats
    logged = f"from svl_s3query where query = {stats.query_id}"
    assert {worker for (worker,) in rows(fleet, f"select trim(worker) {logged}")} <= set(addresses(cluster))
    sums = "sum(fragments), sum(total_retries), sum(s3_scanned_rows), sum(s3query_returned_bytes)"
    assert rows(fleet, f"select {sums} {logged}") == [(FILES, 0, CALL_COUNT, stats.s3_returned_bytes)]
    assert scalar(fleet, f"select files from svl_s3query_summary where query = {stats.query_id}") == FILES
    assert "Fleet: " in explain(fleet, f"analyze {sql}")


def test_the_fleet_is_sized_by_the_bytes_left_after_pruning(fleet, folder):
    for part, data in enumerate(CALLS.parts(FILES)):
        folder.write(f"part={part}/calls", text_bytes(data))
    name = declare(
        fleet, "t", CALLS.columns, f"partitioned by (part int) {FORMATS['text'].clauses}", folder.url()
    )
    fleet.sql(f"msck repair table {name}; reset spectrum_mb_per_worker")
    assert planned(fleet, TOTALS.format(name)) is None
    assert not work_of(fleet, fleet.sql(TOTALS.format(name)))
    # The table has two megabytes.
    fleet.sql("set spectrum_mb_per_worker to 1")
    assert planned(fleet, TOTALS.format(name))[0] == 2
    assert planned(fleet, TOTALS.format(f"{name} where part = 3")) is None


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_query_has_so_many_workers_for_each_node(cluster, folder, nodes):
    with connect(cluster, nodes=nodes) as con:
        sql = TOTALS.format(create_parquet(con, folder, CALLS, FILES))
        assert scalar(con, "show spectrum_workers_per_node") == "10"
        con.sql("set spectrum_workers_per_node to 1")
        assert planned(con, sql)[0] == nodes
        assert 1 <= len(work_of(con, con.sql(sql))) <= nodes
        con.sql("set spectrum_workers_per_node to 0")
        assert planned(con, sql) is None
        assert not work_of(con, con.sql(sql))


def test_the_scan_limit_holds_on_the_fleet(fleet, folder):
    name = create_text(fleet, folder, CALLS, FILES)
    fleet.sql("set spectrum_scan_limit_mb to 1")
    with fails("spectrum_scan_limit_mb"):
        fleet.sql(TOTALS.format(name))


def test_copy_stays_at_the_leader(fleet, folder):
    fleet.sql(f"create table calls ({CALLS.columns})")
    url = folder.write("calls.parquet", parquet_bytes(CALLS.data, row_group_size=5000))
    fleet.sql(f"copy calls from '{url}' parquet")
    assert scalar(fleet, "select count(worker) from svl_s3query") == 0
    assert_same(fleet.sql("select * from calls").to_arrow(), CALLS.data)


def test_connections_in_other_time_zones_share_the_workers(cluster, folder):
    with slicehouse.connect() as con:
        create_parquet(con, folder, CALLS, FILES)
    sql = f"select distinct date_time::timestamptz::varchar from '{folder.url()}' where duration < 9"

    def ask(zone):
        with connect(cluster) as con:
            con.sql(f"set timezone to '{zone}'")
            return frozenset(row for _ in range(3) for row in on_fleet(con, sql).fetchall())

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(ask, ["UTC", "Asia/Tokyo", "America/Lima"]))) == 3


@contextlib.contextmanager
def no_rows_reach_the_leader(con):
    yield
    logged = "from svl_s3query where query = pg_last_query_id() and worker is not null"
    [(fragments, returned)] = rows(con, f"select sum(fragments), sum(s3query_returned_rows) {logged}")
    assert (fragments > 1, returned) == (True, 0)


def read_parquet(store, prefix):
    return pa.concat_tables(pq.read_table(pa.BufferReader(store.read(key))) for key in store.keys(prefix))


def test_workers_write_an_unload(fleet, store):
    calls, phonebook = create_parquet(fleet, store, CALLS, FILES), create_hot(fleet, PHONEBOOK)
    sql = (
        f"select user_id + 1 as next, category from {calls} join {phonebook} using (phone) where duration > 9"
    )
    with no_rows_reach_the_leader(fleet):
        unload(fleet, sql, store.url("out/"), "parquet")
    want = at_leader(fleet, sql).to_arrow()
    assert scalar(fleet, "select pg_last_unload_count()") == want.num_rows
    assert_same(read_parquet(store, "out/"), want)


def test_an_unload_with_a_header_and_a_manifest(fleet, store):
    calls = create_text(fleet, store, CALLS, FILES)
    with no_rows_reach_the_leader(fleet):
        unload(fleet, f"select * from {calls}", store.url("out/calls_"), "csv header gzip manifest verbose")
    manifest = json.loads(store.read("out/calls_manifest"))
    parts = [key for key in store.keys("out/") if key != "out/calls_manifest"]
    assert [entry["url"] for entry in manifest["entries"]] == list(map(store.url, parts))
    assert manifest["meta"]["record_count"] == CALL_COUNT + len(parts)
    fleet.sql(f"create table back ({CALLS.columns})")
    fleet.sql(f"copy back from '{store.url('out/calls_manifest')}' manifest csv gzip ignoreheader 1")
    assert_same(fleet.sql("select * from back").to_arrow(), CALLS.data)


def test_a_partitioned_unload(fleet, store):
    sql = f"select duration, user_id % 3 as part from {create_parquet(fleet, store, CALLS, 4)}"
    with no_rows_reach_the_leader(fleet):
        unload(fleet, sql, store.url("out/"), "parquet partition by (part)")
    assert {key.split("/")[1] for key in store.keys("out/")} == {"part=0", "part=1", "part=2"}
    for part in range(3):
        want = at_leader(fleet, f"select duration from ({sql}) where part = {part}").to_arrow()
        assert_same(read_parquet(store, f"out/part={part}/"), want)


def test_an_unload_of_no_rows_writes_what_the_leader_would(fleet, con, folder):
    sql = f"select * from '{folder.write('in.parquet', parquet_bytes(CALLS.data))}' where duration % 2 = 5"
    for name, connection in {"fleet/": fleet, "leader/": con}.items():
        unload(connection, sql, folder.url(name), "parquet")
    assert work_of(fleet)
    assert read_parquet(folder, "fleet/").equals(read_parquet(folder, "leader/"))


@pytest.mark.parametrize("options", ["parquet", "parquet partition by (part) manifest"])
def test_a_failed_unload_leaves_no_files(fleet, cluster, store, options):
    files = [{"n": range(start, start + 100)} for start in range(0, FILES * 100, 100)]
    name = FORMATS["parquet"].create(fleet, store, "n bigint", *files)
    with fails("zero", kind=slicehouse.DataError):
        unload(fleet, f"select 1 / (n - 650) as n, n % 2 as part from {name}", store.url("out/"), options)
    wait_until_idle(cluster)
    assert store.keys("out/") == []


@pytest.mark.parametrize(
    ("rest", "options"),
    [("", "parallel off"), ("", "allowoverwrite"), ("order by 1", ""), ("group by 1", "")],
)
def test_otherwise_the_leader_writes(fleet, folder, rest, options):
    sql = f"select user_id from {create_parquet(fleet, folder, CALLS, FILES)} {rest}"
    if options == "allowoverwrite":
        folder.write("out/older", parquet_bytes(CALLS.data.select(["user_id"])[:0]))
    assert unload(fleet, sql, folder.url("out/"), f"parquet {options}").stats.s3_returned_rows > 0
    assert work_of(fleet)
    assert_same(read_parquet(folder, "out/"), at_leader(fleet, sql).to_arrow())


def blind_to(cluster, path, workers=None):
    """Have the workers not find a folder, as if they were on another machine."""
    hidden, target = str(path), f"{os.path.exists.__module__}.exists"
    return patched(cluster, target, lambda exists: lambda at: hidden not in str(at) and exists(at), workers)


def test_a_hot_table_goes_only_to_workers_that_see_the_warehouse(cluster, tmp_path):
    first, second = addresses(cluster)
    with connect(cluster, tmp_path / "wh", nodes=1, slices_per_node=2) as con:
        sql = TOTALS.format(create_hot(con, CALLS, "diststyle even"))
        # A small segment has no file, and is sent whole.
        assert segment_files(tmp_path / "wh")
        with blind_to(cluster, tmp_path, [first]):
            assert [work.worker for work in work_of(con, compare(con, sql))] == [second]
        with blind_to(cluster, tmp_path):
            assert planned(con, sql) is None
            assert not work_of(con, compare(con, sql))


def test_workers_that_do_not_see_the_warehouse_get_its_small_tables(cluster, tmp_path, folder):
    with connect(cluster, tmp_path / "wh") as con, blind_to(cluster, tmp_path / "wh"):
        calls, phonebook = create_parquet(con, folder, CALLS, FILES), create_hot(con, PHONEBOOK)
        on_fleet(
            con, f"select category, sum(duration) from {calls} join {phonebook} using (phone) group by 1"
        )


def test_the_leader_writes_to_a_folder_that_workers_do_not_see(fleet, cluster, folder):
    sql = f"select * from {create_parquet(fleet, folder, CALLS, FILES)}"
    with blind_to(cluster, folder.path / "out"):
        assert unload(fleet, sql, folder.url("out/"), "parquet").stats.s3_returned_rows == CALL_COUNT
    assert_same(read_parquet(folder, "out/"), CALLS.data)


@pytest.mark.parametrize("how", ["cancel", "statement_timeout"])
@pytest.mark.parametrize("statement", ["select", "unload"])
def test_stopping_a_query_stops_its_tasks(fleet, cluster, moto, proxy, how, statement):
    sql = f"select * from {create_text(fleet, moto, CALLS, 3 * FILES)}"
    if statement == "unload":
        sql = f"unload ('{sql}') to '{moto.url('out/')}' iam_role default"
    fleet.sql(f"set statement_timeout to {0 if how == 'cancel' else 300}")
    with ThreadPoolExecutor(1) as pool, held_reads(proxy) as held:
        running = pool.submit(fleet.sql, sql)
        if how == "cancel":
            wait_until(lambda: held)
            fleet.cancel()
        with fails(how, kind=slicehouse.OperationalError):
            running.result(PATIENCE)
        # No read has been answered, so the fragments did not just run to their end.
        wait_until_idle(cluster)
    assert moto.keys("out/") == []
    fleet.sql("reset statement_timeout")
    on_fleet(fleet, TOTALS.format("lake.calls_text"))


def test_a_worker_with_another_version_is_named(fleet, cluster, folder):
    sql, odd = TOTALS.format(create_parquet(fleet, folder, CALLS, FILES)), addresses(cluster)[1]
    with (
        patched(cluster, "slicehouse.__version__", lambda _: "0.0.0", [odd]),
        fails(odd, "0.0.0", slicehouse.__version__, kind=slicehouse.OperationalError),
    ):
        fleet.sql(sql)
    wait_until_idle(cluster)
    on_fleet(fleet, sql)


def test_a_worker_that_may_not_read_the_files_is_named(cluster, moto, proxy):
    answer = proxy.answer
    proxy.answer = lambda request: (
        s3_error(403, "AccessDenied", "Access Denied") if request.signer == WORKER_KEY else answer(request)
    )
    with connect(cluster, storage_options={"endpoint_url": proxy.endpoint}) as con:
        sql = TOTALS.format(create_parquet(con, moto, CALLS))
        with fails("calls_parquet/part-0", "denied", kind=slicehouse.OperationalError) as caught:
            con.sql(sql)
    assert any(f"worker {address}" in str(caught.value) for address in addresses(cluster))
    wait_until_idle(cluster)


def before_fragments(cluster, action):
    """Have a worker call the function before each fragment, which is after the leader's listing."""
    return patched(
        cluster,
        "slicehouse.fleet_worker.scan",
        lambda scan: lambda *arguments: (action(), scan(*arguments))[1],
    )


def test_a_worker_that_lacks_a_local_file_is_named(fleet, cluster, folder):
    sql = TOTALS.format(create_parquet(fleet, folder, CALLS))
    file = folder.url("calls_parquet/part-0.parquet")
    with (
        before_fragments(cluster, lambda: os.remove(file)),
        fails("worker tcp://127.0.0.1", file, kind=slicehouse.OperationalError),
    ):
        fleet.sql(sql)


@pytest.mark.parametrize("kind", ["parquet", "text"])
def test_a_local_file_that_changed_after_the_listing_is_refused(fleet, cluster, folder, kind):
    name = FORMATS[kind].create(fleet, folder, "n bigint", {"n": [1, 2]})
    old, new = folder.url("t/part-0"), folder.write("new", FORMATS[kind].encode(pa.table({"n": [3, 4]})))
    with (
        before_fragments(cluster, lambda: os.replace(new, old)),
        fails("t/part-0", "changed", kind=slicehouse.OperationalError),
    ):
        fleet.sql(f"select sum(n) from {name}")
    assert on_fleet(fleet, f"select sum(n) from {name}").fetchall() == [(7,)]


def test_an_object_that_changed_after_the_listing_is_refused(fleet, moto, proxy):
    name = FORMATS["text"].create(fleet, moto, "n bigint", {"n": [1, 2]})
    with ThreadPoolExecutor(1) as pool:
        with held_reads(proxy) as held:
            running = pool.submit(fleet.sql, f"select sum(n) from {name}")
            wait_until(lambda: held)
            moto.write("t/part-0", b"3\n4\n")
        with fails("worker", "t/part-0", "changed", kind=slicehouse.OperationalError):
            running.result(PATIENCE)
    assert on_fleet(fleet, f"select sum(n) from {name}").fetchall() == [(7,)]


def test_the_repeated_requests_of_workers_are_counted(fleet, moto, proxy):
    sql = TOTALS.format(create_text(fleet, moto, CALLS, 2))
    proxy.spoil_first_tries(slow_down, lambda request: request.is_read)
    result = fleet.sql(sql)
    assert result.stats.retries == sum(work.retries for work in work_of(fleet, result)) == 2
    assert_same(result.to_arrow(), at_leader(fleet, sql).to_arrow())


@pytest.mark.parametrize(
    ("keys", "leader", "workers"),
    [({}, "testing", WORKER_KEY), ({"key": "given", "secret": "given-secret"}, "given", "given")],
)
def test_workers_sign_with_their_own_keys_unless_some_were_given(cluster, moto, proxy, keys, leader, workers):
    with connect(cluster, storage_options={"endpoint_url": proxy.endpoint, **keys}) as con:
        assert fragments_of(con, con.sql(TOTALS.format(create_text(con, moto, CALLS, 4)))) == 4
    signers = {(request.is_read, request.signer) for request in proxy.requests}
    assert signers == {(False, leader), (True, workers)}


def test_secrets_stay_out_of_task_names_and_logs(cluster, moto, proxy, caplog):
    """Up to Dask's default level. At DEBUG, it logs every message whole."""

    def listen(dask_worker):
        dask_worker.test_log = logging.StreamHandler(io.StringIO())
        logging.getLogger("distributed").addHandler(dask_worker.test_log)
        logging.getLogger("distributed").setLevel(logging.INFO)

    def overheard(dask_worker):
        logging.getLogger("distributed").removeHandler(dask_worker.test_log)
        logging.getLogger("distributed").setLevel(logging.WARNING)
        return dask_worker.test_log.stream.getvalue() + repr(dask_worker.state.log)

    def recorded(dask_scheduler):
        return repr(
            [dask_scheduler.transition_log, dask_scheduler.get_events(), dask_scheduler.task_prefixes]
        )

    options = {"endpoint_url": proxy.endpoint, "key": "given", "secret": "hush-1", "token": "hush-2"}
    target = f"to '{moto.url('out/')}' access_key_id 'written' secret_access_key 'hush-3'"
    caplog.set_level(logging.INFO, "distributed")
    cluster.run(listen)
    with connect(cluster, storage_options=options) as con:
        name = create_text(con, moto, CALLS, 4)
        con.sql(f"unload ('select * from {name}') {target}")
        assert {request.signer for request in proxy.requests if request.method == "PUT"} == {"written"}
        answer = proxy.answer
        proxy.answer = lambda request: s3_error(403, "AccessDenied") if request.is_read else answer(request)
        with fails("worker") as caught:
            con.sql(f"select * from {name}")
    wait_until_idle(cluster)
    texts = [*cluster.run(overheard).values(), cluster.run_on_scheduler(recorded)]
    assert "slicehouse-" in texts[-1]
    assert "Run out-of-band function" in texts[0]
    assert "hush" not in "".join([*texts, caplog.text, str(caught.value)])
