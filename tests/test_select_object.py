"""`select_object`: S3 Select's dialect on one object."""

import gzip
import json
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import slicehouse
from slicehouse import select_object
from support.checks import fails

CSV = "Name,Age,Seen\nann,31,2024-02-29T01:02:03Z\nbob,9,2024-03-01T00:00:00Z\n"
ORDERS = [
    {"id": 1, "ship": {"city": "Oslo"}, "items": [{"sku": "a"}, {"sku": "b"}]},
    {"id": 2, "items": [{"sku": "c"}]},
]
USE_HEADER = {"CSV": {"FileHeaderInfo": "USE"}, "CompressionType": "NONE"}


@pytest.fixture
def people(tmp_path):
    (tmp_path / "it's.csv").write_text(CSV)
    return tmp_path / "it's.csv"


@pytest.fixture
def orders(tmp_path):
    (tmp_path / "orders.json").write_text("\n".join(map(json.dumps, ORDERS)))
    return tmp_path / "orders.json"


@pytest.mark.parametrize(
    "query",
    [
        "select s.name from s3object s where s.age > 10",
        'SELECT s."Name" FROM S3Object[*] AS s WHERE s.Age > 10;',
        "select name from S3Object where age > 10 and name <> 's3object' limit 5",
        "select s3object.name from s3object -- from s3object\n where s3object.age > 10",
    ],
)
def test_the_object_is_s3object(people, query):
    assert select_object(people, query).fetchall() == [("ann",)]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("age", "31"),
        ("cast(age as int) * 1000000000", 31_000_000_000),
        ("cast(age || '.25' as decimal)", Decimal("31.25")),
        ("cast(cast(age as float) / 2 as string)", "15.5"),
        ("to_timestamp(seen)", datetime(2024, 2, 29, 1, 2, 3, tzinfo=UTC)),
        ("date_diff(day, date '2024-01-01', date_add(day, 2, date '2024-01-01'))", 2),
        ("to_timestamp(seen) < utcnow()", True),
        ("(select 1 as string)", 1),
    ],
)
def test_the_dialect_is_s3_select_s(people, expression, expected):
    result = select_object(
        people, f"select {expression} from s3object where name = ?", ["ann"], input_serialization=USE_HEADER
    )
    assert result.fetchall() == [(expected,)]


@pytest.mark.parametrize(("header", "expected"), [("NONE", ["Age", "31", "9"]), ("IGNORE", ["31", "9"])])
def test_without_a_header_columns_go_by_position(people, header, expected):
    serialization = {"CSV": {"FileHeaderInfo": header}}
    result = select_object(people, "select s._2 from s3object s", input_serialization=serialization)
    assert [age for (age,) in result] == expected


def test_options_say_how_to_read(tmp_path):
    (tmp_path / "data").write_bytes(gzip.compress(b"1|x\n2|y\n"))
    query = "select _2 from s3object where _1 = '2'"
    serialization = {"CSV": {"FieldDelimiter": "|"}, "CompressionType": "GZIP"}
    assert select_object(tmp_path / "data", query, input_serialization=serialization).fetchall() == [("y",)]
    result = select_object(
        tmp_path / "data", query, format="csv", delimiter="|", header=False, compression="gzip"
    )
    assert result.fetchall() == [("y",)]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("select s.ship.city from s3object[*] s where s.ship is not missing", ["Oslo"]),
        ("select s.id from s3object[*] s where s.ship.city is missing", [2]),
        ("select i.sku from S3Object[*].items[*] i", ["a", "b", "c"]),
    ],
)
def test_json_takes_paths(orders, query, expected):
    result = select_object(orders, query, input_serialization={"JSON": {"Type": "LINES"}})
    assert [value for (value,) in result] == expected


def test_an_object_on_s3_is_read_alone(s3):
    for key in ("a.csv", "a.csv.old"):
        s3.write(key, CSV.encode())
    result = select_object(s3.url("a.csv"), "select count(*) from s3object")
    assert (result.fetchall(), result.stats.files) == ([(2,)], 1)


@pytest.mark.parametrize("key", ["calls", "calls/", "calls/*.parquet", "calls/?.parquet"])
def test_several_objects_are_refused(tmp_path, key):
    (tmp_path / "calls").mkdir()
    for name in "ab":
        pq.write_table(pa.table({"n": [1]}), tmp_path / "calls" / f"{name}.parquet")
    with fails("one object", kind=slicehouse.ProgrammingError):
        select_object(f"s3://lake/{key}", "select * from s3object", mounts={"s3://lake": tmp_path})


@pytest.mark.parametrize(
    ("query", "options", "word"),
    [
        ("select 1", {}, "s3object"),
        ("select * from s3object; select 1", {}, "one SELECT"),
        ("create table t as select * from s3object", {}, "one SELECT"),
        ("select * from s3object", {"delimeter": ";"}, "delimeter"),
        ("select * from s3object", {"input_serialization": {"XML": {}}}, "XML"),
    ],
)
def test_a_mistake_is_named(people, query, options, word):
    with fails(word, kind=slicehouse.ProgrammingError):
        select_object(people, query, **options)


def test_what_is_missing_is_named(people):
    with pytest.raises(slicehouse.NotSupportedError, match="Comments"):
        select_object(people, "select * from s3object", input_serialization={"CSV": {"Comments": "#"}})
    with pytest.raises(slicehouse.NotSupportedError, match="path in FROM"):
        select_object(people, "select * from s3object[*].ship s")
