"""External schemas in AWS Glue, on moto: tables that we write, and tables that Athena or a crawler wrote."""

import json
import uuid
from dataclasses import replace
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

import slicehouse
from slicehouse.aws import AwsAccess
from slicehouse.glue import GlueCatalog
from slicehouse.storage_options import parse
from support.checks import fails, rows, scalar
from support.formats import CSV_SERDE, FORMATS, JSON_SERDE, orc_bytes
from support.loopback import Response
from support.tables import parquet_bytes

HIVE = "org.apache.hadoop.hive"
PARQUET = {
    "InputFormat": f"{HIVE}.ql.io.parquet.MapredParquetInputFormat",
    "OutputFormat": f"{HIVE}.ql.io.parquet.MapredParquetOutputFormat",
    "SerdeInfo": {
        "SerializationLibrary": f"{HIVE}.ql.io.parquet.serde.ParquetHiveSerDe",
        "Parameters": {"serialization.format": "1"},
    },
}
ORC = {
    "InputFormat": f"{HIVE}.ql.io.orc.OrcInputFormat",
    "OutputFormat": f"{HIVE}.ql.io.orc.OrcOutputFormat",
    "SerdeInfo": {"SerializationLibrary": f"{HIVE}.ql.io.orc.OrcSerde"},
}
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def text_format(properties, serde=f"{HIVE}.serde2.lazy.LazySimpleSerDe"):
    return {
        "InputFormat": "org.apache.hadoop.mapred.TextInputFormat",
        "OutputFormat": f"{HIVE}.ql.io.HiveIgnoreKeyTextOutputFormat",
        "SerdeInfo": {"SerializationLibrary": serde, "Parameters": properties},
    }


def columns(**types):
    return [{"Name": name, "Type": hive_type} for name, hive_type in types.items()]


def ids(*values):
    return parquet_bytes(pa.table({"id": values}))


class Database:
    """A Glue database as other programs see it, through boto3."""

    def __init__(self, bucket, region="us-east-1"):
        self.bucket = bucket
        self.name = f"db_{uuid.uuid4().hex[:12]}"
        self.client = bucket.server.service("glue", region)

    def create(self):
        self.client.create_database(DatabaseInput={"Name": self.name})
        return self

    def schema_sql(self, clauses="iam_role default"):
        return f"create external schema lake from data catalog database '{self.name}' {clauses}"

    def add_table(self, name, storage=PARQUET, **members):
        usual = {"Columns": columns(id="bigint"), "Location": self.bucket.url(name), "NumberOfBuckets": -1}
        table = {"Name": name, "TableType": "EXTERNAL_TABLE", "StorageDescriptor": usual | storage}
        self.client.create_table(DatabaseName=self.name, TableInput=table | members)

    def add_partition(self, table, values, folder, storage=PARQUET, **members):
        descriptor = {"Columns": columns(id="bigint"), "Location": self.bucket.url(folder)} | storage
        partition = {"Values": values, "StorageDescriptor": descriptor} | members
        self.client.create_partition(DatabaseName=self.name, TableName=table, PartitionInput=partition)

    def table(self, name):
        return self.client.get_table(DatabaseName=self.name, Name=name)["Table"]

    def table_names(self):
        return sorted(table["Name"] for table in self.client.get_tables(DatabaseName=self.name)["TableList"])

    def partitions(self, table):
        pages = self.client.get_paginator("get_partitions").paginate(DatabaseName=self.name, TableName=table)
        return {tuple(found["Values"]): found for page in pages for found in page["Partitions"]}

    def ask(self, operation, options=None, **request):
        """Call our catalog as the core does."""
        common = {"database": self.name, "region": None, "role": None, "catalog_id": None}
        catalog = GlueCatalog(AwsAccess(parse(options)))
        return json.loads(catalog.call(operation, json.dumps(common | request)))


@pytest.fixture
def database(moto, proxy):
    return Database(moto).create()


@pytest.fixture
def con(database):
    with slicehouse.connect(catalog="glue") as connection:
        connection.sql(database.schema_sql())
        yield connection


def operation(request):
    return request.headers.get("x-amz-target", "").removeprefix("AWSGlue.")


def intercept(proxy, name, answer):
    """Answer one Glue operation with `answer(request's JSON, forward)`, which returns a status and JSON."""
    upstream = proxy.answer

    def route(request):
        if operation(request) != name:
            return upstream(request)

        def forward(body):
            headers = {key: value for key, value in request.headers.items() if key != "content-length"}
            return json.loads(
                upstream(replace(request, headers=headers, body=json.dumps(body).encode())).body
            )

        status, reply = answer(json.loads(request.body), forward)
        return Response(status, json.dumps(reply).encode())

    proxy.answer = route


def test_a_database_is_created_and_dropped(moto):
    database = Database(moto)
    with slicehouse.connect(catalog="glue") as con:
        con.sql(database.schema_sql("iam_role default create external database if not exists"))
        assert database.table_names() == []
        con.sql("drop schema lake")
        assert database.ask("has_database")
        con.sql(database.schema_sql("iam_role default create external database if not exists"))
        con.sql("drop schema lake drop external database")
    assert not database.ask("has_database")


def test_a_table_is_written_as_athena_reads_it(con, database, moto):
    con.sql(
        "create external table lake.t (id integer, price decimal(9,2), ratio double precision, share real, "
        "name varchar(20), tags array<varchar(5)>) partitioned by (day date) "
        f"stored as parquet location '{moto.url('t/')}' table properties ('numRows'='5')"
    )
    table = database.table("t")
    storage = table["StorageDescriptor"]
    assert storage["Columns"] == columns(
        id="int",
        price="decimal(9,2)",
        ratio="double",
        share="float",
        name="varchar(20)",
        tags="array<varchar(5)>",
    )
    assert table["PartitionKeys"] == columns(day="date")
    assert (storage["InputFormat"], storage["OutputFormat"]) == (
        PARQUET["InputFormat"],
        PARQUET["OutputFormat"],
    )
    assert storage["SerdeInfo"]["SerializationLibrary"] == PARQUET["SerdeInfo"]["SerializationLibrary"]
    assert storage["Location"].rstrip("/") == moto.url("t")
    assert table["TableType"] == "EXTERNAL_TABLE"
    assert table["Parameters"].items() >= {"EXTERNAL": "TRUE", "numRows": "5"}.items()
    con.sql("drop table lake.t")
    assert database.table_names() == []


@pytest.mark.parametrize("kind", FORMATS)
def test_another_warehouse_reads_each_format(con, database, moto, kind):
    moto.write("t/a", FORMATS[kind].encode(pa.table({"id": [1, 2], "name": ["a,b", "c"]})))
    storage = f"{FORMATS[kind].clauses} location '{moto.url('t/')}'"
    con.sql(f"create external table lake.t (id bigint, name varchar(9)) {storage}")
    with slicehouse.connect(catalog="glue") as other:
        other.sql(database.schema_sql())
        assert rows(other, "select * from lake.t order by id") == [(1, "a,b"), (2, "c")]


def test_written_partitions_are_registered(con, database, moto):
    con.sql(
        f"create external table lake.t partitioned by (city) stored as parquet location '{moto.url('t/')}' "
        "as select 1 as id, 'Oslo'::varchar(9) as city"
    )
    con.sql("insert into lake.t select 2, 'a/b' union all select 3, null union all select 4, 'Oslo'")
    partitions = database.partitions("t")
    assert partitions.keys() == {("Oslo",), ("a/b",), (NULL_PARTITION,)}
    storage = partitions["Oslo",]["StorageDescriptor"]
    assert storage["Location"].rstrip("/") == moto.url("t/city=Oslo")
    assert storage["InputFormat"] == PARQUET["InputFormat"]
    assert rows(con, "select * from lake.t order by id") == [(1, "Oslo"), (2, "a/b"), (3, None), (4, "Oslo")]


def test_partitions_are_repaired_moved_and_dropped(con, database, moto):
    for key, number in (("t/n=1/a", 1), ("t/n=2/a", 2), ("moved/a", 20)):
        moto.write(key, ids(number))
    database.add_table("t", PartitionKeys=columns(n="int"))
    database.add_partition("t", ["2"], "t/n=2", Parameters={"owner": "etl"})
    con.sql("msck repair table lake.t")
    con.sql(f"alter table lake.t partition (n=2) set location '{moto.url('moved/')}'")
    assert rows(con, "select id, n from lake.t order by n") == [(1, 1), (20, 2)]
    con.sql("alter table lake.t drop partition (n=1)")
    assert {values: found["Parameters"] for values, found in database.partitions("t").items()} == {
        ("2",): {"owner": "etl"}
    }


def test_alter_table_keeps_what_others_wrote(con, database):
    storage = PARQUET | {
        "Columns": [{"Name": "id", "Type": "string", "Comment": "the key"}],
        "BucketColumns": ["id"],
    }
    database.add_table(
        "t", storage, Description="calls", Owner="hadoop", Parameters={"UPDATED_BY_CRAWLER": "c"}
    )
    con.sql(
        "alter table lake.t add column extra int; alter table lake.t set table properties ('numRows'='9')"
    )
    table = database.table("t")
    assert (table["Description"], table["Owner"]) == ("calls", "hadoop")
    assert table["Parameters"].items() >= {"UPDATED_BY_CRAWLER": "c", "numRows": "9"}.items()
    assert table["StorageDescriptor"]["Columns"] == [*storage["Columns"], *columns(extra="int")]
    assert table["StorageDescriptor"]["BucketColumns"] == ["id"]
    assert table["StorageDescriptor"]["SerdeInfo"] == PARQUET["SerdeInfo"]


def test_a_renamed_column_keeps_its_type_and_comment(con, database):
    before = [*columns(id="tinyint"), {"Name": "name", "Type": "string", "Comment": "in full"}]
    database.add_table("t", PARQUET | {"Columns": before})
    con.sql("alter table lake.t rename column name to title")
    assert database.table("t")["StorageDescriptor"]["Columns"] == [before[0], before[1] | {"Name": "title"}]


def test_a_partition_is_found_under_glues_spelling_of_its_value(con, database, moto):
    database.add_table("t", PartitionKeys=columns(month="int"))
    for month in ("01", "02"):
        database.add_partition("t", [month], f"t/month={month}")
    con.sql("alter table lake.t drop partition (month=1)")
    con.sql(f"alter table lake.t partition (month=2) set location '{moto.url('moved/')}'")
    [(values, partition)] = database.partitions("t").items()
    assert (values, partition["StorageDescriptor"]["Location"].rstrip("/")) == (("02",), moto.url("moved"))


def test_partitions_follow_a_new_file_format(con, database, moto):
    moto.write("t/n=1/a", orc_bytes(pa.table({"id": [7]})))
    database.add_table("t", PartitionKeys=columns(n="int"))
    database.add_partition("t", ["1"], "t/n=1")
    con.sql("alter table lake.t set file format orc")
    assert database.partitions("t")["1",]["StorageDescriptor"]["InputFormat"] == ORC["InputFormat"]
    assert rows(con, "select * from lake.t") == [(7, 1)]


def test_an_athena_table_with_hives_types(con, database, moto):
    data = {
        "small": pa.array([1], pa.int8()),
        "name": ["x" * 300],
        "ratio": pa.array([1.5], pa.float32()),
        "price": pa.array([Decimal("2.50")], pa.decimal128(9, 2)),
        "raw": [b"\x00\xff"],
        "address": [{"city": "Oslo", "lines": ["a", "b"]}],
    }
    moto.write("t/day=2024-02-29/20240229_000000_00001_abcde_0", parquet_bytes(pa.table(data)))
    moto.write("t/day=none/0", parquet_bytes(pa.table(data)))
    types = columns(
        small="tinyint",
        name="string",
        ratio="float",
        price="decimal(9,2)",
        raw="binary",
        address="struct<city:string,lines:array<string>>",
    )
    properties = {"EXTERNAL": "TRUE", "parquet.compression": "GZIP", "transient_lastDdlTime": "1709164800"}
    database.add_table(
        "t", PARQUET | {"Columns": types}, PartitionKeys=columns(day="date"), Parameters=properties
    )
    database.add_partition("t", ["2024-02-29"], "t/day=2024-02-29")
    database.add_partition("t", [NULL_PARTITION], "t/day=none")
    row = (1, "x" * 300, 1.5, Decimal("2.50"), b"\x00\xff", "Oslo")
    sql = "select small, name, ratio, price, raw, t.address.city, day from lake.t t order by day"
    assert rows(con, sql) == [(*row, date(2024, 2, 29)), (*row, None)]


CRAWLED = {
    "classification": "csv",
    "CrawlerSchemaSerializerVersion": "1.0",
    "UPDATED_BY_CRAWLER": "nightly",
    "areColumnsQuoted": "false",
    "columnsOrdered": "true",
    "compressionType": "none",
    "recordCount": "2",
    "typeOfData": "file",
}
HEADER = {"skip.header.line.count": "1"}
TEXT_TABLES = {
    "crawled CSV": (text_format({"field.delim": ","}), CRAWLED | HEADER, b"id,name\n1,a\n2,b\n"),
    "header in the SerDe": (text_format({"field.delim": ","} | HEADER), {}, b"id,name\n1,a\n2,b\n"),
    "Athena's tabs": (text_format({"field.delim": "\t", "serialization.format": "\t"}), {}, b"1\ta\n2\tb\n"),
    "Hive's default": (text_format({"serialization.format": "1"}), {"numRows": "-1"}, b"1\x01a\n2\x01b\n"),
    "OpenCSV": (
        text_format({"separatorChar": ";", "quoteChar": '"', "escapeChar": "\\"}, CSV_SERDE),
        HEADER,
        b'id;name\n"1";"a"\n2;b\n',
    ),
    "crawled JSON": (
        text_format({"paths": "id,name"}, JSON_SERDE),
        CRAWLED | {"classification": "json"},
        b'{"id": 1, "Name": "a"}\n{"id": 2, "Name": "b"}\n',
    ),
    "HCatalog JSON": (
        text_format({"serialization.format": "1"}, "org.apache.hive.hcatalog.data.JsonSerDe"),
        {},
        b'{"id": 1, "name": "a"}\n{"id": 2, "name": "b"}\n',
    ),
}


@pytest.mark.parametrize("kind", TEXT_TABLES)
def test_text_tables_of_other_programs(con, database, moto, kind):
    storage, properties, content = TEXT_TABLES[kind]
    moto.write("t/a", content)
    moto.write("t2/neighbour", content)
    database.add_table("t", storage | {"Columns": columns(id="bigint", name="string")}, Parameters=properties)
    assert rows(con, "select * from lake.t order by id") == [(1, "a"), (2, "b")]


def test_hadoops_name_for_s3(con, database, moto):
    moto.write("t/a", ids(1))
    database.add_table("t", PARQUET | {"Location": f"s3a://{moto.name}/t"})
    assert rows(con, "select * from lake.t") == [(1,)]


def test_changes_by_others_show_in_the_next_query(con, database, moto):
    database.add_table("t", PartitionKeys=columns(n="int"))
    for number in (1, 2):
        moto.write(f"p{number}/a", ids(number))
        database.add_partition("t", [str(number)], f"p{number}")
        assert scalar(con, "select count(*) from lake.t") == number
    database.client.delete_table(DatabaseName=database.name, Name="t")
    with fails("does not exist", kind=slicehouse.ProgrammingError):
        con.sql("select count(*) from lake.t")


UNREADABLE = {
    "view": {"TableType": "VIRTUAL_VIEW", "ViewOriginalText": "/* Presto View: e30= */"},
    "Iceberg": {"Parameters": {"table_type": "ICEBERG", "metadata_location": "metadata/1.json"}},
    "Delta Lake": {"Parameters": {"spark.sql.sources.provider": "delta"}},
    "transactional": {"Parameters": {"transactional": "true"}},
    "file format": {"StorageDescriptor": {"Location": "shop.public.orders", "Columns": columns(id="int")}},
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_a_table_that_is_not_just_files_is_refused_and_not_listed(con, database, kind):
    database.add_table("plain")
    database.add_table("other", **UNREADABLE[kind])
    with pytest.raises(slicehouse.NotSupportedError, match=f"other.*{kind}"):
        con.sql("select * from lake.other")
    assert rows(con, "select tablename from svv_external_tables") == [("plain",)]


def test_one_odd_table_does_not_hide_the_others(con, database):
    database.add_table("plain")
    database.add_table("odd_type", PARQUET | {"Columns": columns(id="uniontype<int,string>")})
    database.add_table("odd_serde", text_format({}, "com.amazonaws.glue.serde.GrokSerDe"))
    assert ("plain",) in rows(con, "select tablename from svv_external_tables")
    assert ("plain", "id") in rows(con, "select tablename, columnname from svv_external_columns")


@pytest.mark.parametrize(
    ("table", "partition", "word"),
    [
        (PARQUET, ORC, "OrcInputFormat"),
        (text_format({}), text_format({}, JSON_SERDE), "JsonSerDe"),
        (text_format({"field.delim": ","}), text_format({"field.delim": "|"}), "field.delim"),
    ],
)
def test_a_partition_with_its_own_format_is_refused(con, database, table, partition, word):
    database.add_table("t", table, PartitionKeys=columns(n="int"))
    database.add_partition("t", ["2017"], "t/n=2017", partition)
    with pytest.raises(slicehouse.NotSupportedError, match=f"2017.*{word}"):
        con.sql("select * from lake.t")


def test_a_partition_may_leave_out_its_format_or_use_an_old_name(con, database, moto):
    old = {
        "InputFormat": "parquet.hive.DeprecatedParquetInputFormat",
        "SerdeInfo": {"SerializationLibrary": "parquet.hive.serde.ParquetHiveSerDe"},
    }
    database.add_table("t", PartitionKeys=columns(n="int"))
    for number, storage in enumerate([{}, old]):
        moto.write(f"t/{number}/a", ids(5))
        database.add_partition("t", [str(number)], f"t/{number}", storage)
    assert scalar(con, "select sum(id) from lake.t") == 10


def test_paged_replies(con, database, proxy):
    def pages_of_two(member):
        def answer(request, forward):
            items = forward({key: value for key, value in request.items() if key != "NextToken"})[member]
            start = int(request.get("NextToken", -2))
            more = {"NextToken": str(start + 2)} if start + 2 < len(items) else {}
            # Glue may send an empty page before the end.
            return 200, {member: items[max(start, 0) : start + 2]} | more

        return answer

    for number in range(5):
        database.add_table(f"t{number}", PartitionKeys=columns(n="int"))
        database.add_partition("t0", [str(number)], f"t0/{number}")
    intercept(proxy, "GetTables", pages_of_two("TableList"))
    intercept(proxy, "GetPartitions", pages_of_two("Partitions"))
    assert scalar(con, "select count(distinct tablename) from svv_external_tables") == 5
    assert scalar(con, 'select count(distinct "values") from svv_external_partitions') == 5


def partitions(moto, count):
    return [{"values": [str(number)], "location": moto.url(f"t/n={number}/")} for number in range(count)]


@pytest.mark.parametrize(
    ("ours", "theirs", "member", "sizes", "left"),
    [
        ("update_partitions", "BatchUpdatePartition", "Entries", [100, 1], 101),
        ("drop_partitions", "BatchDeletePartition", "PartitionsToDelete", [25, 25, 25, 25, 1], 0),
    ],
)
def test_batches_keep_to_glues_limits(database, moto, proxy, ours, theirs, member, sizes, left):
    def batch_sizes(name, member):
        return [
            len(json.loads(request.body)[member]) for request in proxy.requests if operation(request) == name
        ]

    database.add_table("t", PartitionKeys=columns(n="int"))
    database.ask("add_partitions", name="t", partitions=partitions(moto, 101))
    assert batch_sizes("BatchCreatePartition", "PartitionInputList") == [100, 1]
    database.ask(ours, name="t", partitions=partitions(moto, 101))
    assert batch_sizes(theirs, member) == sizes
    assert len(database.partitions("t")) == left


def test_a_partition_that_another_writer_added_first(database, moto):
    database.add_table("t", PartitionKeys=columns(n="int"))
    database.add_partition("t", ["0"], "t/n=0")
    database.add_partition("t", ["2"], "elsewhere")
    database.ask("add_partitions", name="t", partitions=partitions(moto, 2))
    assert len(database.partitions("t")) == 3
    with fails("['2']", "AlreadyExists", kind=slicehouse.ProgrammingError):
        database.ask("add_partitions", name="t", partitions=partitions(moto, 3))


def test_an_error_inside_a_batch_reply_fails_the_statement(con, database, moto, proxy):
    database.add_table("t", PartitionKeys=columns(n="int"))
    errors = [
        {"PartitionValues": [n], "ErrorDetail": {"ErrorCode": "InternalServiceException"}} for n in "78"
    ]
    intercept(proxy, "BatchCreatePartition", lambda request, forward: (200, {"Errors": errors}))
    both = " ".join(f"partition (n={n}) location '{moto.url(n)}/'" for n in "78")
    with fails("['7']", "InternalServiceException", "1 more", kind=slicehouse.OperationalError):
        con.sql(f"alter table lake.t add {both}")


@pytest.mark.parametrize(
    ("code", "message", "shown"),
    [
        ("AccessDeniedException", "Insufficient Lake Formation permission(s)", True),
        ("InvalidSignatureException", "The canonical request has x-amz-security-token:hunter2", False),
    ],
)
def test_a_refusal_is_reported_without_secrets(con, proxy, code, message, shown):
    intercept(proxy, "GetTable", lambda request, forward: (400, {"__type": code, "Message": message}))
    with fails(code, ".t", kind=slicehouse.OperationalError) as caught:
        con.sql("select * from lake.t")
    assert (message in str(caught.value)) == shown


def test_glue_needs_credentials(database):
    with fails("credentials", kind=slicehouse.OperationalError):
        database.ask("tables", {"anonymous": True})


def test_the_schemas_region_role_and_catalog_are_used(moto, proxy):
    database = Database(moto, "eu-west-3").create()
    database.add_table("t")
    moto.write("t/a", ids(1))
    role = "arn:aws:iam::123456789012:role/catalog"
    with slicehouse.connect(catalog="glue") as con:
        con.sql(
            database.schema_sql(
                f"region 'eu-west-3' iam_role default catalog_role '{role}' catalog_id '123456789012'"
            )
        )
        assert scalar(con, "select id from lake.t") == 1
    calls = [request for request in proxy.requests if operation(request)]
    assert {json.loads(request.body)["CatalogId"] for request in calls} == {"123456789012"}
    assert "testing" not in {request.signer for request in calls}
    assert {request.signer for request in proxy.requests if request.is_read} == {"testing"}


def test_the_endpoint_option_covers_glue(database, moto, proxy):
    database.add_table("t")
    with slicehouse.connect(catalog="glue", storage_options=moto.server.storage_options()) as con:
        con.sql(database.schema_sql())
        assert scalar(con, "select count(*) from lake.t") == 0
    assert proxy.requests == []


def test_the_embedded_catalog_never_calls_glue(database, moto, proxy):
    with slicehouse.connect() as con:
        con.sql(database.schema_sql("iam_role default create external database if not exists"))
        con.sql(f"create external table lake.t (id int) stored as parquet location '{moto.url('t/')}'")
        assert rows(con, "select tablename from svv_external_tables") == [("t",)]
    assert not any(map(operation, proxy.requests))


def test_a_schema_stays_in_glue_when_the_warehouse_reopens(database, moto, tmp_path):
    database.add_table("t")
    moto.write("t/a", ids(1))
    with slicehouse.connect(tmp_path / "wh", catalog="glue") as con:
        con.sql(database.schema_sql())
    with slicehouse.connect(tmp_path / "wh") as con, fails("glue"):
        con.sql("select id from lake.t")
    with slicehouse.connect(tmp_path / "wh", catalog="glue") as con:
        assert scalar(con, "select id from lake.t") == 1
