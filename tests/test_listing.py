"""Which folders a query lists: partitions are pruned first, and long listings are read to their end."""

import pyarrow as pa
import pytest

import slicehouse
from support.checks import scalar
from support.folder_cloud import FolderCloud
from support.loopback import Loopback, cut_body
from support.tables import declare, declare_parquet, parquet_bytes

PARTITIONS = 300
WANTED = [7, 70, 207]


@pytest.fixture
def server(folder, monkeypatch):
    for day in range(PARTITIONS):
        folder.write(f"lake/t/day={day}/a.parquet", parquet_bytes(pa.table({"id": [day]})))
    with Loopback(FolderCloud(folder.path, page_size=64)) as serving:
        monkeypatch.setenv("AWS_ENDPOINT_URL", serving.endpoint)
        yield serving


@pytest.fixture
def con(server):
    with slicehouse.connect() as connection:
        declare(connection, "t", "id bigint", "partitioned by (day int) stored as parquet", "s3://lake/t/")
        connection.sql("msck repair table lake.t")
        connection.sql("create table days (day int, note varchar(9))")
        connection.sql("insert into days values (7, 'wanted'), (70, 'wanted'), (207, 'wanted'), (8, 'other')")
        server.take_requests()
        yield connection


def listed(server):
    return sorted(request.query["prefix"] for request in server.requests if request.is_listing)


@pytest.mark.parametrize(
    "rest",
    [
        "where day in (7, 70, 207)",
        "where day = 7 or day between 70 and 70 or (day > 206 and day < 208)",
        "where day % 200 = 7 or day::varchar like '70%'",
        "where day in (7, 70, 207) and id >= 0",
        "join days using (day) where note = 'wanted'",
        "where day in (select day from days where note = 'wanted')",
    ],
)
def test_only_the_wanted_partitions_are_listed(con, server, rest):
    result = con.sql(f"select sum(id) from lake.t {rest}")
    assert result.fetchall() == [(sum(WANTED),)]
    assert listed(server) == sorted(f"t/day={day}/" for day in WANTED)
    assert result.stats.requests == len(server.requests)


def test_no_partition_takes_no_request(con, server):
    assert scalar(con, "select count(*) from lake.t where day < 0") == 0
    assert server.requests == []


def test_explain_looks_only_at_the_wanted_partitions(con, server):
    plan = con.explain("select sum(id) from lake.t where day in (7, 70, 207)")
    assert f"Partitions: 3 of {PARTITIONS}" in plan
    assert set(listed(server)) == {f"t/day={day}/" for day in WANTED}
    read = {request.path for request in server.requests if request.is_read}
    assert read <= {f"/lake/t/day={day}/a.parquet" for day in WANTED}


@pytest.mark.parametrize("source", ["lake.t", "lake.flat", "'s3://lake/t/'", "'s3://lake/t/*/*.parquet'"])
def test_every_page_of_a_listing_counts_once_though_each_is_cut(con, server, source):
    declare_parquet(con, "flat", "id bigint", "s3://lake/t/")
    server.spoil_first_tries(cut_body, lambda request: request.is_listing)
    assert scalar(con, f"select sum(id) from {source}") == sum(range(PARTITIONS))
