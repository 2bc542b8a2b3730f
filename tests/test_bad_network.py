"""Answers and counters through a proxy that throttles, cuts bodies, hangs up and delays."""

import io
import random
import threading
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import slicehouse
from support.checks import assert_same, fails, scalar
from support.formats import CODECS, FORMATS
from support.loopback import cut_body, hang_up, s3_error, slow_down
from support.tables import declare, declare_parquet, declare_text, insert, parquet_bytes, text_bytes

COLUMNS = "id bigint, name varchar(2000)"
FAULTS = {
    "slow down": (slow_down, lambda request: True),
    "cut objects": (cut_body, lambda request: request.is_read),
    "cut listings": (cut_body, lambda request: request.is_listing),
    "hang up": (hang_up, lambda request: True),
}
HADOOP_SAMPLES = {
    "sequence-block-codecs": "stored as sequencefile",
    "rcfile-lazybinary-codecs": (
        "row format serde 'org.apache.hadoop.hive.serde2.columnar.LazyBinaryColumnarSerDe' stored as rcfile"
    ),
}

every_fault = pytest.mark.parametrize("fault", FAULTS)


def people(count, first=0, width=8):
    rng = random.Random(first)
    names = [rng.randbytes(width // 2).hex() for _ in range(count)]
    return pa.table({"id": range(first, first + count), "name": names})


def run_counted(con, proxy, sql):
    """Run a statement, and check its counters against what the proxy saw."""
    proxy.take_requests()
    result = con.sql(sql)
    seen = proxy.take_requests()
    assert result.stats.requests == len(seen)
    assert result.stats.retries == sum(request.spoiled for request in seen)
    return result


def run_spoiled(con, proxy, fault, sql):
    proxy.latency = 0.03
    proxy.spoil_first_tries(*FAULTS[fault])
    result = run_counted(con, proxy, sql)
    assert result.stats.retries > 0
    return result


@pytest.mark.parametrize(
    "sql", ["select * from lake.t", "select * from '{url}'", "copy hot from '{url}' parquet"]
)
def test_requests_are_counted(con, s3, proxy, sql):
    FORMATS["parquet"].create(con, s3, COLUMNS, people(10), people(10, 10))
    con.sql(f"create table hot ({COLUMNS})")
    assert run_counted(con, proxy, sql.format(url=s3.url("t/"))).stats.requests >= 3
    assert run_counted(con, proxy, "select count(*) from hot").stats.requests == 0


def test_local_files_take_no_requests(con, folder):
    stats = con.sql(f"select * from {FORMATS['parquet'].create(con, folder, COLUMNS, people(10))}").stats
    assert (stats.requests, stats.retries) == (0, 0)


@every_fault
@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_survives(con, moto, proxy, kind, fault):
    files = [people(2000, first) for first in (0, 2000, 4000)]
    table = FORMATS[kind].create(con, moto, COLUMNS, *files)
    assert_same(run_spoiled(con, proxy, fault, f"select * from {table}").to_arrow(), pa.concat_tables(files))


@every_fault
@pytest.mark.parametrize("kind", HADOOP_SAMPLES)
def test_hadoops_formats_survive(con, moto, proxy, kind, fault):
    samples = Path(__file__).parent / "lake/files" / kind
    for file in samples.iterdir():
        moto.write(f"t/{file.name}", file.read_bytes())
    columns = "id int, qty bigint, price decimal(9,2), ok boolean, item varchar(40)"
    want = con.sql(f"select * from {declare(con, 'near', columns, HADOOP_SAMPLES[kind], samples)}").to_arrow()
    table = declare(con, "far", columns, HADOOP_SAMPLES[kind], moto.url("t/"))
    assert want.num_rows == 300
    assert_same(run_spoiled(con, proxy, fault, f"select * from {table}").to_arrow(), want)


@every_fault
@pytest.mark.parametrize("kind", ["parquet", "orc", "text", "gzip"])
def test_a_file_of_many_requests_survives(con, s3, proxy, kind, fault):
    data = people(20_000, width=1000)
    if kind == "gzip":
        extension, compress = CODECS[kind]
        s3.write(f"t/a{extension}", compress(text_bytes(data)))
        table = declare_text(con, "t", COLUMNS, s3.url("t/"))
    else:
        options = {"parquet": {"row_group_size": 3000}, "orc": {"stripe_size": 3_000_000}}.get(kind, {})
        table = FORMATS[kind].create(con, s3, COLUMNS, data, **options)
    assert_same(run_spoiled(con, proxy, fault, f"select * from {table}").to_arrow(), data)


@every_fault
def test_copy_with_a_manifest_loads_each_row_once(con, s3, proxy, fault):
    files = [people(1000, first) for first in (0, 1000)]
    for number, data in enumerate(files):
        s3.write(f"t/{number}", text_bytes(data, "|"))
    entries = ", ".join(f'{{"url": "{s3.url(key)}", "mandatory": true}}' for key in s3.keys("t/"))
    manifest = s3.write("manifest", f'{{"entries": [{entries}]}}'.encode())
    con.sql(f"create table hot ({COLUMNS})")
    proxy.spoil_first_tries(*FAULTS[fault])
    run_counted(con, proxy, f"copy hot from '{manifest}' manifest")
    assert_same(con.sql("select * from hot").to_arrow(), pa.concat_tables(files))


@pytest.mark.parametrize("fault", ["slow down", "hang up"])
@pytest.mark.parametrize(("rows", "options"), [(1000, "manifest cleanpath"), (30_000, "parallel off")])
def test_unload_writes_each_row_once(con, s3, proxy, fault, rows, options):
    data = people(rows, width=1000)
    con.sql(f"create table hot ({COLUMNS})")
    insert(con, "hot", data)
    if "cleanpath" in options:
        s3.write("out/stale.parquet", parquet_bytes(people(1)))
    run_spoiled(con, proxy, fault, f"unload ('select * from hot') to '{s3.url('out/')}' parquet {options}")
    written = [pq.read_table(io.BytesIO(s3.read(key))) for key in s3.keys("out/") if key.endswith(".parquet")]
    assert_same(pa.concat_tables(written), data)


@pytest.mark.parametrize("fault", [slow_down, cut_body])
def test_a_fault_that_does_not_pass_ends_the_query(con, moto, proxy, fault):
    table = FORMATS["text"].create(con, moto, COLUMNS, people(100_000))
    healthy = proxy.answer
    proxy.answer = lambda request: fault(healthy, request) if request.is_listing else healthy(request)
    with fails(moto.name, kind=slicehouse.OperationalError):
        con.sql(f"select count(*) from {table}")
    proxy.answer = healthy
    assert scalar(con, f"select count(*) from {table}") == 100_000


def test_a_refusal_is_not_retried(con, moto, proxy):
    table = declare_parquet(con, "t", COLUMNS, moto.url("t/"))
    proxy.take_requests()
    proxy.answer = lambda request: s3_error(403, "AccessDenied")
    with fails("denied", kind=slicehouse.OperationalError):
        con.sql(f"select count(*) from {table}")
    assert len(proxy.requests) == 1


def test_a_failed_unload_leaves_no_manifest_and_no_open_upload(con, s3, proxy):
    con.sql(f"create table hot ({COLUMNS})")
    insert(con, "hot", people(30_000, width=1000))
    healthy = proxy.answer
    proxy.answer = lambda request: (
        s3_error(403, "AccessDenied") if request.method == "PUT" else healthy(request)
    )
    with fails("denied", kind=slicehouse.OperationalError):
        con.sql(f"unload ('select * from hot') to '{s3.url('out/')}' parallel off manifest")
    assert s3.keys() == []
    assert s3.server.client.list_multipart_uploads(Bucket=s3.name, Prefix="out/000").get("Uploads", []) == []


def before_read(proxy, number, action):
    """Run the action just before the nth read of an object is passed on, holding other reads back."""
    healthy, lock, reads = proxy.answer, threading.Lock(), []

    def answer(request):
        with lock:
            if request.is_read:
                reads.append(request)
                if len(reads) == number:
                    action()
            return healthy(request)

    proxy.answer = answer
    return reads


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("moment", ["after the listing", "after a cut body"])
def test_a_file_replaced_in_mid_query_is_never_mixed(con, s3, proxy, kind, moment):
    # The two versions have one size, so that only the ETag tells them apart.
    old, new = (pa.table({"id": range(5000), "name": [letter * 50] * 5000}) for letter in "ab")
    table = FORMATS[kind].create(con, s3, COLUMNS, old)
    if moment == "after a cut body":
        proxy.spoil_first_tries(*FAULTS["cut objects"])
    number = 1 if moment == "after the listing" else 2
    before_read(proxy, number, lambda: s3.write("t/part-0", FORMATS[kind].encode(new)))
    with fails("t/part-0", "changed", kind=slicehouse.OperationalError):
        con.sql(f"select * from {table}")
    assert_same(con.sql(f"select * from {table}").to_arrow(), new)


@pytest.mark.parametrize("kind", ["parquet", "text"])
def test_a_file_replaced_between_its_ranges_loads_nothing(con, s3, proxy, kind):
    encode = FORMATS[kind].encode
    s3.write("t/a", encode(people(20_000, width=1000)))
    new = encode(people(20_000, first=20_000, width=1000))
    con.sql(f"create table hot ({COLUMNS})")
    before_read(proxy, 2, lambda: s3.write("t/a", new))
    with fails("t/a", "changed", kind=slicehouse.OperationalError):
        con.sql(f"copy hot from '{s3.url('t/')}' " + ("parquet" if kind == "parquet" else r"delimiter '\t'"))
    assert scalar(con, "select count(*) from hot") == 0


def test_a_file_deleted_in_mid_query_is_reported(con, s3, proxy):
    table = FORMATS["parquet"].create(con, s3, COLUMNS, people(10))
    before_read(proxy, 1, lambda: s3.delete("t/part-0"))
    with fails("t/part-0", kind=slicehouse.OperationalError):
        con.sql(f"select * from {table}")
