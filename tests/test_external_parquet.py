"""External Parquet tables: types, encodings, codecs, writers and files that differ from the table."""

from datetime import datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.checks import assert_same, fails, rows, scalar
from support.oracle import ask_duckdb, load_duckdb
from support.samples import every_type
from support.tables import Table, create_parquet, declare_parquet, parquet_bytes

INTEGERS = ["id", "a_smallint", "a_int", "a_bigint", "a_date", "a_timestamp"]
STRINGS = ["a_char_3", "a_varchar_300"]
FLOATS = ["a_real", "a_double_precision"]


def encoded(encoding, columns):
    return {"use_dictionary": False, "column_encoding": dict.fromkeys(columns, encoding)}


LAYOUTS = {
    "dictionary": {},
    "plain": {"use_dictionary": False},
    "small_pages_and_row_groups": {"data_page_size": 200, "write_batch_size": 37, "row_group_size": 777},
    "delta_integers": encoded("DELTA_BINARY_PACKED", INTEGERS),
    "delta_lengths": encoded("DELTA_LENGTH_BYTE_ARRAY", STRINGS),
    "delta_prefixes": encoded("DELTA_BYTE_ARRAY", [*STRINGS, "a_decimal_38_6"]),
    "byte_stream_split": encoded("BYTE_STREAM_SPLIT", [*FLOATS, *INTEGERS, "a_decimal_18_4"]),
    "run_length_booleans": encoded("RLE", ["a_boolean"]),
    "int96": {"use_deprecated_int96_timestamps": True},
    "decimals_as_integers": {"store_decimal_as_integer": True},
    "old_format_without_metadata": {"version": "1.0", "write_statistics": False, "store_schema": False},
    "page_index_and_checksums": {
        "write_page_index": True,
        "write_page_checksum": True,
        "data_page_size": 500,
    },
}


def assert_reads_back(con, duck, name, table):
    """Whole, filtered and grouped, since each may take its own path through the pages."""
    load_duckdb(duck, table)
    queries = ["select * from {}", "select * from {} where id % 7 = 3"]
    queries += [f"select {column}, count(*), sum(id) from {{}} group by 1" for column in table.types]
    for sql in queries:
        assert_same(con.sql(sql.format(name)).to_arrow(), ask_duckdb(duck, sql.format(table.name)))


def declare(con, folder, columns, *files):
    for index, data in enumerate(files):
        folder.write(f"part-{index}.parquet", parquet_bytes(pa.table(data)))
    return declare_parquet(con, "t", columns, folder.url())


def test_every_type_in_every_store(con, duck, store):
    assert_reads_back(con, duck, create_parquet(con, store, every_type(), files=2), every_type())


@pytest.mark.parametrize("page_version", ["1.0", "2.0"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_encodings(con, duck, folder, layout, page_version):
    name = create_parquet(con, folder, every_type(), data_page_version=page_version, **LAYOUTS[layout])
    assert_reads_back(con, duck, name, every_type())


@pytest.mark.parametrize("page_version", ["1.0", "2.0"])
@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "zstd", "lz4", "brotli"])
def test_codecs(con, folder, codec, page_version):
    name = create_parquet(con, folder, every_type(), compression=codec, data_page_version=page_version)
    assert_same(con.sql(f"select * from {name}").to_arrow(), every_type().data)


@pytest.mark.parametrize("page_version", ["1.0", "2.0"])
def test_a_dictionary_that_falls_back_to_plain_pages(con, duck, folder, page_version):
    # The early values return after the fallback, and must land in the same groups.
    numbers = [None if n % 11 == 0 else n % 10 if n < 3000 or n % 2 else n for n in range(12_000)]
    table = Table.of(
        "t",
        id=("int", range(len(numbers))),
        number=("bigint", numbers),
        word=("varchar(12)", [None if n is None else f"word{n}" for n in numbers]),
    )
    options = {"dictionary_pagesize_limit": 1000, "data_page_size": 1000, "data_page_version": page_version}
    assert_reads_back(con, duck, create_parquet(con, folder, table, **options), table)


@pytest.mark.parametrize("nulls", [0, 0.99, 1])
@pytest.mark.parametrize("layout", ["dictionary", "plain", "small_pages_and_row_groups"])
def test_none_most_or_all_values_null(con, duck, folder, layout, nulls):
    table = every_type(nulls=nulls)
    assert_reads_back(con, duck, create_parquet(con, folder, table, **LAYOUTS[layout]), table)


def test_required_columns(con, duck, folder):
    table = every_type(nulls=0)
    required = pa.schema(field.with_nullable(False) for field in table.data.schema)
    table = Table(table.name, table.types, table.data.cast(required))
    assert_reads_back(con, duck, create_parquet(con, folder, table), table)


@pytest.mark.parametrize("options", ["parquet_version v1", "parquet_version v2, compression zstd"])
def test_written_by_duckdb(con, duck, folder, options):
    duck.register("written", every_type().data)
    duck.execute(f"copy written to '{folder.url('duck.parquet')}' (format parquet, {options})")
    assert_reads_back(con, duck, declare_parquet(con, "t", every_type().columns, folder.url()), every_type())


def test_written_by_polars(con, duck, folder):
    pl.DataFrame(every_type().data).write_parquet(folder.url("polars.parquet"), row_group_size=2000)
    assert_reads_back(con, duck, declare_parquet(con, "t", every_type().columns, folder.url()), every_type())


@pytest.mark.parametrize("unit", ["ms", "us", "ns"])
def test_timestamp_units(con, folder, unit):
    moments = [datetime(1969, 12, 31, 23, 59, 59, 999_000), datetime(2024, 2, 29, 1, 2, 3, 4000)]
    name = declare(con, folder, "seen timestamp", {"seen": pa.array(moments, pa.timestamp(unit))})
    assert rows(con, f"select seen from {name} order by 1") == [(moment,) for moment in moments]
    assert rows(con, f"select seen from {name} where seen = '2024-02-29 01:02:03.004'") == [(moments[1],)]


def test_columns_match_by_name_in_any_case_and_order(con, folder):
    files = [{"ID": [1], "Label": ["a"]}, {"unused": [[0.5]], "LABEL": ["b"], "id": [2]}]
    name = declare(con, folder, "id bigint, label varchar(4)", *files)
    assert rows(con, f"select * from {name} order by id") == [(1, "a"), (2, "b")]


def test_a_column_missing_from_a_file_is_null(con, folder):
    name = declare(con, folder, "id bigint, added bigint", {"id": [1, 2]}, {"id": [3], "added": [9]})
    assert rows(con, f"select added, count(*) from {name} group by 1 order by 1") == [(9, 1), (None, 2)]
    assert rows(con, f"select id from {name} where added is null order by 1") == [(1,), (2,)]
    assert rows(con, f"select id from {name} where added = 9") == [(3,)]


@pytest.mark.parametrize(
    ("stored", "declared", "value"),
    [
        (pa.int8(), "smallint", -128),
        (pa.int16(), "bigint", -32_768),
        (pa.int32(), "bigint", -(2**31)),
        (pa.int64(), "smallint", 32_767),
        (pa.uint8(), "smallint", 255),
        (pa.uint32(), "bigint", 2**32 - 1),
        (pa.uint64(), "decimal(20,0)", 2**64 - 1),
        (pa.int32(), "decimal(12,2)", 7),
        (pa.float32(), "double precision", 1.5),
        (pa.decimal128(5, 1), "decimal(30,4)", Decimal("-1.5")),
        (pa.decimal128(30, 4), "decimal(5,1)", Decimal("1.5")),
        (pa.large_string(), "varchar(4)", "éé"),
        (pa.dictionary(pa.int8(), pa.string()), "varchar(4)", "ab"),
    ],
    ids=str,
)
def test_a_value_reads_as_any_type_that_holds_it(con, folder, stored, declared, value):
    name = declare(con, folder, f"v {declared}", {"v": pa.array([value, None], stored)})
    assert rows(con, f"select v from {name} order by 1") == [(value,), (None,)]
    assert scalar(con, f"select count(*) from {name} where v = %s", [value]) == 1


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        ("smallint", 32_768),
        ("int", 2**31),
        ("decimal(4,2)", Decimal("100.00")),
        ("decimal(4,1)", Decimal("1.25")),
        ("varchar(3)", "éé"),
        ("int", "text"),
    ],
)
def test_a_value_that_does_not_fit_names_its_file_and_column(con, folder, declared, value):
    name = declare(con, folder, f"reading {declared}", {"reading": [value]})
    with fails("part-0.parquet", "reading"):
        con.sql(f"select reading from {name}")


def test_files_and_row_groups_without_rows(con, folder):
    data = pa.table({"id": [1, 2]})
    with pq.ParquetWriter(folder.url("gaps.parquet"), data.schema) as writer:
        for part in (data[:0], data, data[:0]):
            writer.write_table(part)
    name = declare(con, folder, "id bigint", data[:0])
    assert rows(con, f"select count(*), sum(id) from {name}") == [(2, 3)]


def test_one_file_of_several_row_groups_is_split(con, folder):
    table = Table.of("t", id=("bigint", range(1_000_000)))
    name = create_parquet(con, folder, table, row_group_size=250_000, use_dictionary=False)
    result = con.sql(f"select count(*), sum(id) from {name}")
    assert result.fetchall() == [(1_000_000, sum(range(1_000_000)))]
    assert result.stats.files == 1 < result.stats.splits


@pytest.mark.parametrize("second", ["reading", "READING"])
def test_a_column_name_that_a_file_repeats_is_refused(con, folder, second):
    url = folder.write("twice.parquet", parquet_bytes(pa.table([[1], [2]], names=["reading", second])))
    with fails("twice.parquet", "reading"):
        con.sql(f"select * from '{url}'")


@pytest.mark.parametrize("attribute", ["encode zstd", "distkey"])
def test_an_added_column_takes_no_attributes(con, folder, attribute):
    name = declare(con, folder, "id bigint", {"id": [1]})
    with fails():
        con.sql(f"alter table {name} add column added int {attribute}")
    con.sql(f"alter table {name} add column added int")
    assert rows(con, f"select * from {name}") == [(1, None)]
