"""UNLOAD: the bytes of each format and option, and what COPY, pyarrow and DuckDB read back."""

import csv
import json
import random
import re
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import slicehouse
from support.checks import assert_same, fails, rows, scalar
from support.formats import unload
from support.oracle import ask_duckdb
from support.samples import every_type
from support.tables import Table, create_hot

TABLE = every_type(400)
AWKWARD = [
    "a|b",
    "a,b",
    'a"b',
    '"',
    "'a'",
    "a\nb",
    "a\r\nb",
    "a\r",
    "a\\",
    "\\N",
    "\\n",
    "\t\x01",
    " a ",
    "",
    None,
]
TWO_ROWS = "select 1 as id, 'a' as name union all select 2, null order by 1"

# name: (UNLOAD's options, COPY's)
ROUND_TRIPS = {
    "text": (r"escape null as '\\N'", "escape"),
    "quoted_text": (r"addquotes escape delimiter ',' null as '\\N'", "removequotes escape delimiter ','"),
    "csv": (r"csv header null as '\\N'", "csv ignoreheader 1"),
    "json": ("json", "json 'auto'"),
    "parquet": ("parquet", "parquet"),
    "gzip": ("json gzip", "json 'auto' gzip"),
    "bzip2": ("escape null 'nil' bzip2", "escape null 'nil' bzip2"),
    "zstd": ("csv delimiter '|' null 'nil' zstd", "csv delimiter '|' null 'nil' zstd"),
}


def assert_round_trip(con, store, name, unload_options, copy_options):
    url = store.url(f"{name}/")
    unload(con, f"select * from {name}", url, unload_options)
    con.sql(f"create table {name}_back (like {name}); copy {name}_back from '{url}' {copy_options}")
    want, got = (con.sql(f"select * from {table} order by id").to_arrow() for table in (name, f"{name}_back"))
    assert_same(got, want, ordered=True)


@pytest.mark.parametrize("case", ROUND_TRIPS)
def test_copy_reads_back_every_type(con, folder, case):
    con.sql("""set timezone to 'Asia/Kolkata';
        create table rarer (id int, t time, tz timetz, at timestamptz,
                            b varbyte(4), f float8, r real, c char(4));
        insert into rarer values
        (1, '23:59:59.999999', '01:02:03+05:30', '1969-12-31 23:00:00.5-08',
            from_hex('007c0aff'), 'NaN', 0.1, 'a'),
        (2, '00:00:00', '00:00:00+00', '2024-02-29 00:00:00+00', from_hex('5c'), '-Infinity', 'Infinity', ''),
        (3, null, null, null, null, null, null, null)""")
    awkward = Table.of("awkward", id=("int", range(len(AWKWARD))), v=("varchar(8)", AWKWARD))
    for name in (create_hot(con, TABLE), "rarer", create_hot(con, awkward)):
        assert_round_trip(con, folder, name, *ROUND_TRIPS[case])


def test_copy_reads_back_fixed_widths(con, folder):
    widths = ",".join(f"{name}:{310 if 'varchar' in name else 42}" for name in TABLE.types)
    options = f"fixedwidth '{widths}' null as 'nil'"
    assert_round_trip(con, folder, create_hot(con, TABLE), options, f"{options} trimblanks")


@pytest.mark.parametrize("case", ["csv", "parquet"])
def test_a_round_trip_through_s3(con, s3, case):
    assert_round_trip(con, s3, create_hot(con, TABLE), *ROUND_TRIPS[case])
    with fails("ALLOWOVERWRITE"):
        unload(con, TWO_ROWS, s3.url(f"{TABLE.name}/"))
    unload(con, TWO_ROWS, s3.url(f"{TABLE.name}/"), "parquet cleanpath")
    assert rows(con, f"select * from '{s3.url(TABLE.name)}/' order by 1") == [(1, "a"), (2, None)]


def test_pyarrow_and_duckdb_read_our_parquet(con, duck, folder):
    unload(con, f"select * from {create_hot(con, TABLE)}", folder.url(), "parquet")
    assert pq.read_table(folder.path).sort_by("id").equals(TABLE.data)
    assert_same(ask_duckdb(duck, f"from '{folder.url('*.parquet')}'"), TABLE.data)
    chunk = pq.read_metadata(min(folder.path.iterdir())).row_group(0).column(0)
    assert (chunk.compression, chunk.statistics.has_min_max) == ("SNAPPY", True)


def test_pyarrow_and_duckdb_read_our_csv(con, duck, folder):
    # Booleans are written `t` and `f`, as in Redshift.
    unload(
        con,
        f"select * from {create_hot(con, TABLE)}",
        folder.url("out"),
        "csv header null 'nil' gzip parallel off",
    )
    file = folder.url("out000.gz")
    options = pyarrow.csv.ConvertOptions(
        column_types=TABLE.data.schema,
        null_values=["nil"],
        strings_can_be_null=True,
        true_values=["t"],
        false_values=["f"],
    )
    assert pyarrow.csv.read_csv(file, convert_options=options).sort_by("id").equals(TABLE.data)
    assert_same(
        ask_duckdb(duck, f"from read_csv('{file}', columns = {TABLE.types}, header = true, nullstr = 'nil')"),
        TABLE.data,
    )


def test_duckdb_reads_our_json(con, duck, folder):
    unload(con, f"select * from {create_hot(con, TABLE)}", folder.url(), "json")
    # DuckDB would take a wide decimal through a double.
    narrow = {name: kind for name, kind in TABLE.types.items() if not re.match(r"decimal\(\d\d", kind)}
    assert_same(
        ask_duckdb(duck, f"from read_json('{folder.url('*')}', columns = {narrow})"),
        TABLE.data.select(list(narrow)),
    )


def test_the_csv_and_json_modules_read_awkward_text(con, folder):
    create_hot(con, Table.of("t", id=("int", range(len(AWKWARD))), v=("varchar(8)", AWKWARD)))
    for kind in ("csv", "json"):
        unload(con, "select * from t order by id", folder.url(kind), f"{kind} parallel off extension 'out'")
    with open(folder.url("csv000.out"), newline="") as file:
        assert [value for _, value in csv.reader(file)] == [value or "" for value in AWKWARD]
    with open(folder.url("json000.out")) as file:
        assert [json.loads(line)["v"] for line in file] == AWKWARD


@pytest.mark.parametrize(
    ("query", "options", "want"),
    [
        (TWO_ROWS, "", b"1|a\n2|\n"),
        (TWO_ROWS, r"delimiter as '\t' null as 'nil' header", b"id\tname\n1\ta\n2\tnil\n"),
        (TWO_ROWS, "fixedwidth 'a:3,b:2'", b"1  a \n2    \n"),
        (TWO_ROWS, "format as json", b'{"id":1,"name":"a"}\n{"id":2,"name":null}\n'),
        (TWO_ROWS, "encrypted auto region 'us-east-1'", b"1|a\n2|\n"),
        (f"{TWO_ROWS} limit 1", "", b"1|a\n"),
        ("select 1, 'a|b'", "addquotes", b'"1"|"a|b"\n'),
        (r"""select 'a|\\"\n'""", "escape", b'a\\|\\\\"\\\n\n'),
        ("""select 'a"b'""", "addquotes escape", b'"a\\"b"\n'),
        ("""select 'a b', 'a,b', 'a"b', 'a|b'""", "format csv", b'a b,"a,b","a""b",a|b\n'),
        (
            "select true, 1.50, date '2024-02-29', timestamp '2024-02-29 01:02:03.5'",
            "",
            b"t|1.50|2024-02-29|2024-02-29 01:02:03.5\n",
        ),
        ("select 1 as id where false", "csv header", b"id\n"),
    ],
)
def test_the_bytes_written(con, folder, query, options, want):
    unload(con, query, folder.url("out"), f"{options} parallel off")
    assert [file.read_bytes() for file in folder.path.iterdir()] == [want]


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ("", r"out_\d{4}_part_00"),
        ("parquet", r"out_\d{4}_part_00\.parquet"),
        ("parallel off", "out_000"),
        ("parallel false parquet", r"out_000\.parquet"),
        ("parallel off gzip", r"out_000\.gz"),
        ("parallel off csv bzip2", r"out_000\.bz2"),
        ("parallel off zstd", r"out_000\.zst"),
        ("parallel off gzip extension 'csv.gzip'", r"out_000\.csv\.gzip"),
    ],
)
def test_file_names(con, folder, options, pattern):
    unload(con, TWO_ROWS, folder.url("out_"), options)
    names = folder.keys()
    assert names and all(re.fullmatch(pattern, name) for name in names), names
    assert scalar(con, "select pg_last_unload_count()") == 2


def test_no_rows_make_no_json_file_and_a_parquet_file_with_columns(con, folder):
    unload(con, "select 1 as id where false", folder.url(), "json")
    assert folder.keys() == []
    unload(con, "select 1 as id where false", folder.url(), "parquet")
    assert pq.read_table(folder.path).to_pydict() == {"id": []}


def create_noise(con, count):
    """A kilobyte a row, which compresses badly."""
    rng = random.Random(0)
    create_hot(
        con,
        Table.of(
            "t",
            id=("int", range(count)),
            v=("varchar(1000)", [rng.randbytes(500).hex() for _ in range(count)]),
        ),
    )


def test_maxfilesize_cuts_ordered_files_that_each_have_the_header(con, folder):
    create_noise(con, 12_000)
    unload(
        con, "select * from t order by id desc", folder.url("out"), "csv header parallel off maxfilesize 5 mb"
    )
    assert folder.keys() == ["out000", "out001", "out002"]
    files = sorted(folder.path.iterdir())
    assert all(file.stat().st_size <= 5 << 20 for file in files)
    ids = [key for file in files for key in pyarrow.csv.read_csv(file)["id"].to_pylist()]
    assert ids == list(reversed(range(12_000)))


def test_the_sizes_of_parquet_files_and_row_groups(con, folder):
    create_noise(con, 45_000)
    for name, options in {"usual": "", "large": "rowgroupsize 128 mb", "cut": "maxfilesize 32"}.items():
        unload(con, "select * from t", folder.url(name), f"parquet parallel off {options}")
    footers = {file.name: pq.read_metadata(file) for file in sorted(folder.path.iterdir())}
    assert list(footers) == ["cut000.parquet", "cut001.parquet", "large000.parquet", "usual000.parquet"]
    assert [footers[f"{name}000.parquet"].num_row_groups for name in ("usual", "large")] == [2, 1]
    assert (folder.path / "cut000.parquet").stat().st_size <= 32 << 20
    assert sum(footer.num_rows for footer in footers.values()) == 3 * 45_000


def test_a_manifest_lists_the_files_for_copy(con, folder):
    name = create_hot(con, TABLE, "diststyle even")
    unload(con, f"select id, a_decimal_9_2 from {name}", folder.url("out_"), "csv header manifest verbose")
    manifest = json.loads((folder.path / "out_manifest").read_text())
    files = {str(file): file.read_bytes() for file in folder.path.glob("out_0*")}
    metas = {
        url: {"content_length": len(data), "record_count": data.count(b"\n")} for url, data in files.items()
    }
    assert {entry["url"]: entry["meta"] for entry in manifest["entries"]} == metas
    assert manifest["meta"] == {
        "content_length": sum(map(len, files.values())),
        "record_count": 400 + len(files),
    }
    assert [column["name"] for column in manifest["schema"]["elements"]] == ["id", "a_decimal_9_2"]
    con.sql("create table back (id int, v decimal(9,2))")
    con.sql(f"copy back from '{folder.url('out_manifest')}' manifest csv ignoreheader 1")
    assert scalar(con, "select sum(id) from back") == sum(range(400))


@pytest.mark.parametrize(("include", "stored"), [("", ["price"]), ("include", ["area", "price", "day"])])
def test_partition_by(con, duck, folder, include, stored):
    table = Table.of(
        "t",
        area=("varchar(8)", ["a", "a", None]),
        price=("decimal(3,1)", [Decimal(n) for n in (1, 2, 3)]),
        day=("date", [date(2024, 1, 2)] * 3),
    )
    unload(
        con,
        f"select * from {create_hot(con, table)}",
        folder.url(),
        f"parquet partition by (day, area) {include}",
    )
    folders = {name.rpartition("/")[0] for name in folder.keys("day=")}
    assert folders == {"day=2024-01-02/area=a", "day=2024-01-02/area=__HIVE_DEFAULT_PARTITION__"}
    assert {tuple(pq.read_schema(file).names) for file in folder.path.rglob("*.parquet")} == {tuple(stored)}
    sql = f"select area, price, day from '{folder.url('**/*.parquet')}'"
    assert_same(ask_duckdb(duck, sql), table.data)
    assert_same(con.sql(sql).to_arrow(), table.data)


def test_more_partitions_than_a_process_may_have_open_files(con, folder):
    con.register("numbers", pa.table({"id": range(30_000)}))
    unload(con, "select id, id % 1100 as k from numbers", folder.url(), "partition by (k)")
    written = [
        (int(key), file.parent.name) for file in folder.path.glob("*/*") for key in file.read_text().split()
    ]
    assert sorted(written) == [(key, f"k={key % 1100}") for key in range(30_000)]


@pytest.mark.parametrize(
    ("query", "options", "word"),
    [
        ("select 'a|b'", "", "ESCAPE"),
        (r"select 'a\nb'", "", "ESCAPE"),
        ("select 1.5", "delimiter '.'", "ESCAPE"),
        ("""select 'a"|b'""", "addquotes", "ESCAPE"),
        ("select 'abc'", "fixedwidth 'a:2'", "FIXEDWIDTH"),
        ("select 1, 2", "fixedwidth 'a:2'", "FIXEDWIDTH"),
        ("select 1 as twice, 2 as twice", "json", "twice"),
        ("select 1 as id", "partition by (id)", "PARTITION"),
        ("select 1 as id", "partition by (absent)", "absent"),
        ("select 1", "csv addquotes", "ADDQUOTES"),
        ("select 1", "parquet header", "HEADER"),
        ("select 1", "parquet gzip", "GZIP"),
        ("select 1", "json delimiter ','", "DELIMITER"),
        ("select 1", "fixedwidth 'a:2' header", "HEADER"),
        ("select 1", "csv rowgroupsize 64", "ROWGROUPSIZE"),
        ("select 1", "maxfilesize 4 mb", "MAXFILESIZE"),
        ("select 1", "allowoverwrite cleanpath", "CLEANPATH"),
        ("select 1", "kms_key_id 'our-key' encrypted", "s3://"),
        ("create table t (id int)", "", "SELECT"),
    ],
)
def test_a_refused_unload_writes_nothing(con, folder, query, options, word):
    with fails(word):
        unload(con, query, folder.url("out"), options)
    assert folder.keys() == []


def test_a_client_key_is_not_supported(con, folder):
    with pytest.raises(slicehouse.NotSupportedError, match="MASTER_SYMMETRIC_KEY"):
        unload(con, TWO_ROWS, folder.url(), "master_symmetric_key 'a2V5' encrypted")


@pytest.mark.parametrize("s3", ["moto"], indirect=True)
def test_a_kms_key_is_asked_of_s3(con, s3):
    unload(con, TWO_ROWS, s3.url("out"), "parallel off kms_key_id 'our-key' encrypted")
    head = s3.server.client.head_object(Bucket=s3.name, Key="out000")
    assert (head["ServerSideEncryption"], head["SSEKMSKeyId"]) == ("aws:kms", "our-key")
