"""CREATE EXTERNAL TABLE AS, and INSERT into external tables."""

import re

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import slicehouse
from support.checks import assert_same, fails, rows, scalar
from support.formats import FORMATS
from support.samples import every_type
from support.tables import create_hot, create_lake, declare

WRITABLE = {
    "parquet": "stored as parquet",
    "text": FORMATS["text"].clauses,
    "default_text": "stored as textfile",
    "csv": FORMATS["csv"].clauses,
    "json": FORMATS["json"].clauses,
}


def create_as(con, store, clauses, query, properties=""):
    create_lake(con)
    properties = properties and f"table properties ({properties})"
    con.sql(f"create external table lake.t {clauses} location '{store.url('t/')}' {properties} as {query}")


def declared_rows(con):
    return int(
        re.search(r'"numRows": ?"(\d+)"', scalar(con, "select parameters from svv_external_tables"))[1]
    )


@pytest.mark.parametrize("kind", WRITABLE)
def test_every_type_is_created_and_inserted(con, store, kind):
    table = every_type(400)
    hot = create_hot(con, table)
    create_as(con, store, WRITABLE[kind], f"select * from {hot} where id < 100")
    assert declared_rows(con) == 100
    assert con.sql(f"insert into lake.t select * from {hot} where id >= 100").rowcount == 300
    assert declared_rows(con) == 400
    assert_same(con.sql("select * from lake.t").to_arrow(), table.data)


def test_partitions_are_taken_by_name_and_then_by_position(con, folder):
    create_as(
        con,
        folder,
        "partitioned by (yr, area) stored as parquet",
        "select 'a'::varchar as area, 1 as id, 2023 as yr",
    )
    con.sql("insert into lake.t select 2, 2023, 'a' union all select 3, 2024, null")
    want = [(1, 2023, "a"), (2, 2023, "a"), (3, 2024, None)]
    assert rows(con, "select * from lake.t order by id") == want
    assert scalar(con, "select count(*) from svv_external_partitions") == 2
    written = pyarrow.dataset.dataset(folder.url("t"), partitioning="hive").to_table().sort_by("id")
    assert [tuple(row.values()) for row in written.to_pylist()] == want
    for name in folder.keys("t/"):
        assert re.fullmatch(r"t/yr=\d+/area=\w+/\d{8}_\d{6}_\d+_\d+_\d{4}_part_\d\d\.parquet", name)
        assert pq.read_schema(folder.url(name)).names == ["id"]


def test_insert_goes_to_the_registered_location_of_a_partition(con, folder):
    name = declare(con, "t", "id int", "partitioned by (k int) stored as parquet", folder.url("t/"))
    con.sql(f"alter table {name} add partition (k=1) location '{folder.url('elsewhere/')}'")
    con.sql(f"insert into {name} select 7, 1")
    assert rows(con, f"select * from {name}") == [(7, 1)]
    assert folder.keys() == folder.keys("elsewhere/")


def test_a_table_inserted_into_itself_doubles_once(con, folder):
    create_as(con, folder, "stored as parquet", "select 1 as id")
    for count in (2, 4):
        con.sql("insert into lake.t select * from lake.t")
        assert scalar(con, "select count(*) from lake.t") == count


@pytest.mark.parametrize(
    "properties",
    [
        {"skip.header.line.count": 1},
        {"serialization.null.format": "nil"},
        {"compression_type": "gzip"},
        {"compression_type": "bzip2"},
    ],
    ids=str,
)
def test_inserted_text_follows_the_tables_properties(con, folder, properties):
    name = declare(con, "t", "id int, name varchar(8)", WRITABLE["text"], folder.url(), properties)
    con.sql(f"insert into {name} select 1, 'a' union all select 2, null")
    assert rows(con, f"select * from {name} order by id") == [(1, "a"), (2, None)]


def test_write_properties(con, folder):
    con.register("numbers", pa.table({"id": range(200_000)}))
    create_as(
        con,
        folder,
        "stored as parquet",
        "select * from numbers",
        "'write.parallel'='off', 'compression_type'='none'",
    )
    [file] = folder.keys()
    assert pq.read_metadata(folder.url(file)).row_group(0).column(0).compression == "UNCOMPRESSED"


def test_the_largest_file_size(con, folder):
    con.register("numbers", pa.table({"id": range(7000)}))
    properties = "'write.parallel'='off', 'write.maxfilesize.mb'='5'"
    create_as(
        con,
        folder,
        "stored as textfile",
        "select repeat('x', 1000)::varchar(1000) as v from numbers",
        properties,
    )
    assert [file.stat().st_size <= 5 << 20 for file in folder.path.glob("t/*")] == [True, True]
    assert scalar(con, "select count(*) from lake.t") == 7000


@pytest.mark.parametrize(
    ("clauses", "query", "word"),
    [
        ("stored as parquet", "select 1 as twice, 2 as twice", "twice"),
        ("stored as parquet", "select 1 / 0 as id", "zero"),
        ("partitioned by (absent) stored as parquet", "select 1 as id", "absent"),
        ("stored as orc", "select 1 as id", "parquet"),
        (WRITABLE["text"], r"select 'a\tb'::varchar as v", "delimiter"),
    ],
)
def test_a_refused_create_leaves_no_table_and_no_file(con, folder, clauses, query, word):
    with pytest.raises(slicehouse.Error, match=f"(?i){word}"):
        create_as(con, folder, clauses, query)
    assert (rows(con, "select * from svv_external_tables"), folder.keys()) == ([], [])


def test_the_location_must_be_empty(con, folder):
    folder.write("t/old", b"1\n")
    with fails("empty"):
        create_as(con, folder, "stored as textfile", "select 2 as id")
    assert folder.keys() == ["t/old"]


@pytest.mark.parametrize(
    "statement",
    [
        "insert into lake.t select 1, 'a', 2",
        "insert into lake.t select 70000, 'a'",
        "insert into lake.t select 1, 'too long'",
        "insert into lake.t select 1 / (299999 - id), 'a' from numbers",
        "begin; insert into lake.t select 1, 'a'",
        "update lake.t set id = 1",
        "delete from lake.t",
    ],
)
def test_a_refused_change_leaves_no_file(con, folder, statement):
    con.register("numbers", pa.table({"id": range(300_000)}))
    declare(con, "t", "id smallint, name varchar(3)", "stored as parquet", folder.url())
    with fails():
        con.sql(statement)
    assert folder.keys() == []


@pytest.mark.parametrize("kind", ["orc", "avro"])
def test_only_parquet_and_text_take_inserts(con, folder, kind):
    name = declare(con, "t", "id int", FORMATS[kind].clauses, folder.url())
    with pytest.raises(slicehouse.Error, match="(?i)parquet"):
        con.sql(f"insert into {name} select 1")
