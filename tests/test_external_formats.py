"""External tables over ORC, Avro, JSON, CSV and regular expressions: types, codecs and drifting schemas.

tests/lake has SequenceFile and RCFile samples.
"""

import functools
import json
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import slicehouse
from support.checks import assert_same, fails, rows, scalar
from support.formats import (
    CODECS,
    CSV_SERDE,
    FORMATS,
    JSON_SERDE,
    NAMED_FORMATS,
    REGEX_SERDE,
    avro_records,
    serde,
)
from support.oracle import ask_duckdb, load_duckdb
from support.samples import every_type
from support.tables import Table, declare, text_bytes

ID_NAME = "id int, name varchar(8)"
SAMPLES = Path(__file__).parent / "lake" / "files"
NUMBERED = pa.table({"id": range(8000), "name": [f"n{number % 97}" for number in range(8000)]})


@functools.cache
def sample():
    """Every type. ORC cannot tell the last second before 1970 from the first one after."""
    table = every_type(600)
    keep = pc.not_equal(pc.year(table.data["a_timestamp"]), 1969).fill_null(True)
    return Table(table.name, table.types, table.data.filter(keep))


def declare_file(con, folder, columns, clauses, content, properties=None):
    folder.write("part.dat", content)
    return declare(con, "t", columns, clauses, folder.url(), properties)


@pytest.mark.parametrize("kind", ["orc", "avro", "json", "csv"])
def test_every_type_whole_filtered_and_grouped(con, duck, store, kind):
    table = sample()
    name = FORMATS[kind].create(con, store, table.columns, *table.parts(2))
    load_duckdb(duck, table)
    queries = ["select * from {}", "select * from {} where id % 7 = 3", "select count(*) from {}"]
    queries += [f"select {column}, count(*), sum(id) from {{}} group by 1" for column in table.types]
    for sql in queries:
        assert_same(con.sql(sql.format(name)).to_arrow(), ask_duckdb(duck, sql.format(table.name)))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        *(("orc", {"compression": codec}) for codec in ("snappy", "zlib", "lz4", "zstd")),
        ("orc", {"file_version": "0.11"}),
        ("orc", {"dictionary_key_size_threshold": 1.0}),
        ("orc", {"stripe_size": 1024, "batch_size": 100}),
        *(("avro", {"codec": codec}) for codec in ("deflate", "snappy", "bzip2", "xz", "zstandard")),
        ("avro", {"sync_interval": 1}),
    ],
    ids=str,
)
def test_codecs_and_layouts_inside_a_file(con, folder, kind, options):
    name = FORMATS[kind].create(con, folder, sample().columns, sample().data, **options)
    assert_same(con.sql(f"select * from {name}").to_arrow(), sample().data)


@pytest.mark.parametrize("kind", ["text", "csv", "json"])
def test_compressed_files_of_two_streams_each(con, folder, kind):
    content = FORMATS[kind].encode(NUMBERED)
    for codec, (extension, compress) in CODECS.items():
        folder.write(codec + extension, compress(content[:1001]) + compress(content[1001:]))
    name = declare(con, "t", ID_NAME, FORMATS[kind].clauses, folder.url())
    assert_same(con.sql(f"select * from {name}").to_arrow(), pa.concat_tables([NUMBERED] * len(CODECS)))


@pytest.mark.parametrize("codec", CODECS)
def test_compression_type_overrides_the_extension(con, folder, codec):
    content, properties = CODECS[codec][1](b"1\ta\n"), {"compression_type": codec.split("_")[-1]}
    name = declare_file(con, folder, ID_NAME, FORMATS["text"].clauses, content, properties)
    assert rows(con, f"select * from {name}") == [(1, "a")]


@pytest.mark.parametrize("codec", CODECS)
def test_a_truncated_compressed_file_is_named(con, folder, codec):
    extension, compress = CODECS[codec]
    folder.write(f"cut{extension}", compress(text_bytes(NUMBERED))[:-9])
    with fails(f"cut{extension}"):
        con.sql(f"select sum(id) from {declare(con, 't', ID_NAME, FORMATS['text'].clauses, folder.url())}")


@pytest.mark.parametrize("damage", ["cut", "another_format"])
@pytest.mark.parametrize("kind", ["orc", "avro", "sequencefile", "rcfile"])
def test_a_damaged_file_is_named(con, folder, kind, damage):
    hadoop = {"sequencefile": "sequence-block-codecs/gzip_0", "rcfile": "rcfile-lazybinary-codecs/gzip_0"}
    whole = (SAMPLES / hadoop[kind]).read_bytes() if kind in hadoop else FORMATS[kind].encode(NUMBERED)
    content = whole[:-25] if damage == "cut" else text_bytes(NUMBERED)
    with fails("part.dat"):
        con.sql(f"select sum(id) from {declare_file(con, folder, 'id int', f'stored as {kind}', content)}")


@pytest.mark.parametrize("kind", NAMED_FORMATS)
def test_columns_that_change_case_move_appear_and_widen(con, folder, kind):
    old = {"ID": pa.array([1], pa.int32()), "Price": [Decimal("1.5")], "ratio": pa.array([0.5], pa.float32())}
    new = {"dropped": [[1]], "added": ["x"], "ratio": [0.1], "price": [Decimal("123.25")], "id": [2**40]}
    columns = "id bigint, price decimal(9,2), ratio double precision, added varchar(4)"
    name = FORMATS[kind].create(con, folder, columns, old, new, pa.table(new).slice(0, 0))
    want = [(1, Decimal("1.5"), 0.5, None), (2**40, Decimal("123.25"), 0.1, "x")]
    assert rows(con, f"select * from {name} order by id") == want
    assert rows(con, f"select id from {name} where added is null") == [(1,)]
    assert rows(con, f"select added, count(*) from {name} group by 1 order by 1") == [("x", 1), (None, 1)]


@pytest.mark.parametrize(
    ("declared", "value"), [("smallint", 32_768), ("varchar(3)", "éé"), ("int", "text"), ("int", [1])]
)
@pytest.mark.parametrize("kind", ["orc", "avro", "json"])
def test_a_value_that_does_not_fit_names_its_file_and_column(con, folder, kind, declared, value):
    name = FORMATS[kind].create(con, folder, f"reading {declared}", {"reading": [value]})
    with fails("part-0", "reading"):
        con.sql(f"select reading from {name}")


@pytest.mark.parametrize(("resolution", "want"), [("name", (1, 2)), ("position", (2, 1))])
def test_orc_schema_resolution(con, folder, resolution, want):
    properties = {"orc.schema.resolution": resolution}
    name = FORMATS["orc"].create(con, folder, "a int, b int", {"b": [2], "a": [1]}, properties=properties)
    assert rows(con, f"select a, b from {name}") == [want]


@pytest.mark.parametrize("kind", ["parquet", "orc", "avro"])
def test_binary_values(con, folder, kind):
    name = FORMATS[kind].create(con, folder, "v varbyte(4)", {"v": [b"\x00\xff", b"", None]})
    assert rows(con, f"select v from {name} order by 1") == [(b"",), (b"\x00\xff",), (None,)]


@pytest.mark.parametrize(
    ("stored", "declared", "value", "want"),
    [
        ({"type": "enum", "name": "e", "symbols": ["on", "off"]}, "varchar(3)", "off", "off"),
        ({"type": "fixed", "name": "f", "size": 2}, "varbyte(2)", b"ab", b"ab"),
        ({"type": "string", "logicalType": "uuid"}, "char(36)", uuid.UUID(int=1), str(uuid.UUID(int=1))),
        (
            {"type": "long", "logicalType": "timestamp-millis"},
            "timestamp",
            datetime(1969, 1, 2, 3, 4, 5, 6000, UTC),
            datetime(1969, 1, 2, 3, 4, 5, 6000),
        ),
        (["long", "null"], "bigint", 7, 7),
        ("null", "int", None, None),
    ],
    ids=["enum", "fixed", "uuid", "milliseconds", "null_second", "null"],
)
def test_types_that_only_avro_has(con, folder, stored, declared, value, want):
    content = avro_records([{"name": "v", "type": stored}], [{"v": value}])
    name = declare_file(con, folder, f"v {declared}", "stored as avro", content)
    assert scalar(con, f"select v from {name}") == want


# name: (SerDe, its properties, file, rows)
SERDE_FILES = {
    "json_bom_crlf_and_blank_lines": (
        JSON_SERDE,
        {},
        b'\xef\xbb\xbf{"id":1}\r\n\r\n{"id":2}',
        [(1, None), (2, None)],
    ),
    "json_indented": (JSON_SERDE, {}, b'{\n "name" : "a",\n "id" : 1\n}\n{"id":2}', [(1, "a"), (2, None)]),
    "json_escapes": (JSON_SERDE, {}, rb'{"\u0069d":1,"name":"\ud83d\ude42\/\"\n"}', [(1, '🙂/"\n')]),
    "json_keys_inside_other_values": (JSON_SERDE, {}, rb'{"x":{"id":7,"y":["}\\"]},"id":1}', [(1, None)]),
    "json_quoted_numbers_and_bare_text": (JSON_SERDE, {}, b'{"id":"1","name":2.50}', [(1, "2.50")]),
    "json_object_as_text": (JSON_SERDE, {}, b'{"id":1,"name":{"a":1}}', [(1, '{"a":1}')]),
    "json_outer_array": (
        JSON_SERDE,
        {"strip.outer.array": "true"},
        b'[{"id":1},\n{"id":2}]',
        [(1, None), (2, None)],
    ),
    "csv_separator_and_quote": (
        CSV_SERDE,
        {"separatorChar": ";", "quoteChar": "'"},
        b"1;'a;\"b'\n",
        [(1, 'a;"b')],
    ),
    "csv_escape": (CSV_SERDE, {"escapeChar": "\\"}, b'1,"a\\"b\\\\"\n', [(1, 'a"b\\')]),
    "regex_optional_group": (
        REGEX_SERDE,
        {"input.regex": r"(\d+)(?: (\w+))?"},
        b"1 a\r\n2\n",
        [(1, "a"), (2, None)],
    ),
    "regex_matches_the_whole_line": (
        REGEX_SERDE,
        {"input.regex": r"(\d+?) (a|ab)"},
        b"12 ab\n",
        [(12, "ab")],
    ),
}


@pytest.mark.parametrize("case", SERDE_FILES)
def test_serde_forms(con, folder, case):
    name, properties, content, want = SERDE_FILES[case]
    table = declare_file(con, folder, ID_NAME, serde(name, properties), content)
    assert rows(con, f"select * from {table} order by 1") == want
    assert scalar(con, f"select count(*) from {table}") == len(want)


def test_json_dates_and_iso_timestamps(con, folder):
    content = b'{"born":"2024-02-29","seen":"2024-02-29T01:02:03.5Z"}'
    name = declare_file(con, folder, "born date, seen timestamp", serde(JSON_SERDE), content)
    assert rows(con, f"select * from {name}") == [
        (date(2024, 2, 29), datetime(2024, 2, 29, 1, 2, 3, 500_000))
    ]


def test_dots_in_json_keys_become_underscores(con, folder):
    name = declare_file(con, folder, "a_b int", serde(JSON_SERDE, {"dots.in.keys": "true"}), b'{"a.b":1}')
    assert scalar(con, f"select a_b from {name}") == 1


@pytest.mark.parametrize(
    "line",
    [
        b'{"id":2',
        b'{"id":2,"name":"a}',
        b'{"id" 2}',
        b"{id:2}",
        b'{"id":2 "name":"a"}',
        b'{"id":tru}',
        b"7",
        b'{"name":"\\x"}',
    ],
)
def test_malformed_json_names_its_line(con, folder, line):
    name = declare_file(con, folder, ID_NAME, serde(JSON_SERDE), b'{"id":1}\n' + line)
    with fails("part.dat", "line 2"):
        con.sql(f"select * from {name}")


def test_an_outer_json_array_names_the_property_that_reads_it(con, folder):
    name = declare_file(con, folder, ID_NAME, serde(JSON_SERDE), b'[{"id":1},{"id":2}]')
    with fails("part.dat", "strip.outer.array"):
        con.sql(f"select * from {name}")


def test_a_line_that_the_regex_does_not_match_is_named(con, folder):
    clauses = serde(REGEX_SERDE, {"input.regex": r"(\d+) (\w+)"})
    name = declare_file(con, folder, ID_NAME, clauses, b"1 a\n2 b c\n")
    with fails("part.dat", "line 2"):
        con.sql(f"select * from {name}")


@pytest.mark.parametrize("properties", [{}, {"input.regex": "(a)"}, {"input.regex": "(a)(b"}])
def test_a_missing_or_unfit_regex_is_refused(con, folder, properties):
    with fails("input.regex"):
        con.sql(f"select * from {declare_file(con, folder, ID_NAME, serde(REGEX_SERDE, properties), b'a')}")


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (b"1;a\n", "separatorChar"),
        (b"id,name\n1,a\n", "skip.header.line.count"),
        (b"1,\xe9\n", "serialization.encoding"),
    ],
)
def test_csv_in_another_dialect_names_the_property_that_reads_it(con, folder, content, word):
    name = declare_file(con, folder, ID_NAME, serde(CSV_SERDE), content)
    with fails("part.dat", "line 1", word):
        con.sql(f"select * from {name}")


def test_latin_1_text(con, folder):
    properties = {"serialization.encoding": "ISO-8859-1"}
    name = declare_file(
        con, folder, ID_NAME, FORMATS["text"].clauses, "1\tçé\n".encode("latin-1"), properties
    )
    assert rows(con, f"select * from {name}") == [(1, "çé")]


@pytest.mark.parametrize(
    ("kind", "stem", "serde_class"),
    [
        ("parquet", "MapredParquet", "ql.io.parquet.serde.ParquetHiveSerDe"),
        ("orc", "Orc", "ql.io.orc.OrcSerde"),
        ("avro", "AvroContainer", "serde2.avro.AvroSerDe"),
    ],
)
def test_formats_named_by_hive_classes(con, folder, kind, stem, serde_class):
    prefix = f"org.apache.hadoop.hive.ql.io.{kind}.{stem}"
    clauses = f"""row format serde 'org.apache.hadoop.hive.{serde_class}'
        stored as inputformat '{prefix}InputFormat' outputformat '{prefix}OutputFormat'"""
    name = declare_file(con, folder, ID_NAME, clauses, FORMATS[kind].encode(NUMBERED[:1]))
    assert rows(con, f"select * from {name}") == [(0, "n0")]


def test_a_symlink_manifest_lists_the_files(con, store):
    urls = [
        store.write(f"data/{key}", FORMATS["parquet"].encode(NUMBERED[key : key + 1])) for key in range(3)
    ]
    store.write("data/_symlink_format_manifest/manifest", f"{urls[0]}\n{urls[2]}\n".encode())
    hive = "org.apache.hadoop.hive.ql.io"
    clauses = f"""row format serde '{hive}.parquet.serde.ParquetHiveSerDe' stored as
        inputformat '{hive}.SymlinkTextInputFormat' outputformat '{hive}.HiveIgnoreKeyTextOutputFormat'"""
    name = declare(con, "t", ID_NAME, clauses, store.url("data/_symlink_format_manifest/"))
    assert rows(con, f"select id from {name} order by id") == [(0,), (2,)]


def test_an_avro_schema_literal_gives_defaults(con, folder):
    fields = [{"name": "id", "type": "int"}, {"name": "name", "type": "string", "default": "none"}]
    properties = {"avro.schema.literal": json.dumps({"type": "record", "name": "row", "fields": fields})}
    content = avro_records(fields[:1], [{"id": 1}])
    name = declare_file(con, folder, ID_NAME, "stored as avro", content, properties)
    assert rows(con, f"select * from {name}") == [(1, "none")]


@pytest.mark.parametrize("kind", ["parquet", "orc", "avro"])
def test_a_file_with_none_of_the_columns_is_refused(con, folder, kind):
    with fails("part-0", "other"):
        con.sql(f"select * from {FORMATS[kind].create(con, folder, ID_NAME, {'other': [1]})}")


def test_a_misspelled_property_is_refused(con, folder):
    with fails("skip.header.line.count"):
        declare(con, "t", ID_NAME, "stored as textfile", folder.url(), {"skip.header.lines.count": 1})


def test_set_file_format(con, folder):
    name = declare_file(con, folder, ID_NAME, "stored as parquet", FORMATS["orc"].encode(NUMBERED[:1]))
    con.sql(f"alter table {name} set file format orc")
    assert rows(con, f"select * from {name}") == [(0, "n0")]


@pytest.mark.parametrize(
    ("clauses", "word"),
    [
        (serde("com.amazon.ionhiveserde.IonHiveSerDe"), "ion"),
        (serde("com.amazonaws.glue.serde.GrokSerDe", {"input.format": "%{INT:id}"}), "grok"),
        (
            "stored as inputformat 'org.apache.hudi.hadoop.HoodieParquetInputFormat' "
            "outputformat 'org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat'",
            "hoodie",
        ),
    ],
    ids=["ion", "grok", "hudi"],
)
def test_an_unsupported_format_is_named(con, folder, clauses, word):
    with pytest.raises(slicehouse.NotSupportedError, match=f"(?i){word}"):
        declare(con, "t", ID_NAME, clauses, folder.url())
