"""COPY from every format, with every option."""

import bz2
import gzip
import json
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

import slicehouse
from support.checks import assert_same, fails, rows, scalar
from support.formats import FORMATS, avro_bytes, json_bytes, orc_bytes
from support.samples import every_type
from support.tables import parquet_bytes, text_bytes

ID_NAME = "id int, name varchar(8)"

# name: (columns, file, options, rows)
LOADS = {
    "pipes_by_default": (ID_NAME, b'1|a,b\n2|"q"\n', "", [(1, "a,b"), (2, '"q"')]),
    "no_final_newline": (ID_NAME, b"1|a\n2|b", "", [(1, "a"), (2, "b")]),
    "empty_file": (ID_NAME, b"", "", []),
    "bom_and_crlf": (ID_NAME, b"\xef\xbb\xbf1|a\r\n2|b\r\n", "", [(1, "a"), (2, "b")]),
    "delimiter": (ID_NAME, b"1;a|b\n", "delimiter as ';'", [(1, "a|b")]),
    "tab_delimiter": (ID_NAME, b"1\ta\n", r"delimiter '\t'", [(1, "a")]),
    "octal_delimiter": (ID_NAME, b"1\x01a\n", r"delimiter '\001'", [(1, "a")]),
    "default_nulls": (ID_NAME, b"1|\\N\n2|\n |x\n", "", [(1, None), (2, ""), (None, "x")]),
    "null_as": (ID_NAME, b"1|none\nnone|nonesuch\n", "null as 'none'", [(1, None), (None, "nonesuch")]),
    "null_as_backslash_n": (ID_NAME, b"1|\\N\n2|N\n", r"null as '\N'", [(1, None), (2, "N")]),
    "emptyasnull": (ID_NAME, b"1|\n2|  \n", "emptyasnull", [(1, None), (2, "  ")]),
    "blanksasnull": (ID_NAME, b"1|  \n2| a\n", "blanksasnull", [(1, None), (2, " a")]),
    "ignoreheader": (ID_NAME, b"title\nid|name\n1|a\n", "ignoreheader 2", [(1, "a")]),
    "ignoreblanklines": (ID_NAME, b"1|a\n\n2|b\n", "ignoreblanklines", [(1, "a"), (2, "b")]),
    "fillrecord": (f"{ID_NAME}, n int", b"1\n2|b\n", "fillrecord", [(1, "", None), (2, "b", None)]),
    "truncatecolumns": (
        ID_NAME,
        "1|abcdefghij\n2|abcdefgé\n".encode(),
        "truncatecolumns",
        [(1, "abcdefgh"), (2, "abcdefg")],
    ),
    "trimblanks": (ID_NAME, b"1| a  \n", "trimblanks", [(1, " a")]),
    "decimals_are_cut": ("v decimal(5,2)", b"-1.999\n1.256\n", "", [(Decimal("-1.99"),), (Decimal("1.25"),)]),
    "roundec": ("v decimal(5,2)", b"1.254\n1.256\n", "roundec", [(Decimal("1.25"),), (Decimal("1.26"),)]),
    "booleans": ("id int, v boolean", b"1|t\n2|no\n3|1\n", "", [(1, True), (2, False), (3, True)]),
    "removequotes": (ID_NAME, b"1|\"a|b\"\n2|'c'\n", "removequotes", [(1, "a|b"), (2, "c")]),
    "escape": (
        ID_NAME,
        b"1|a\\|b\n2|c\\\nd\n3|\\\\\n4|\\N\n",
        "escape",
        [(1, "a|b"), (2, "c\nd"), (3, "\\"), (4, None)],
    ),
    "csv": (ID_NAME, b'1,"a,b"\n2,"c""d"\n"3","e\nf"\n', "csv", [(1, "a,b"), (2, 'c"d'), (3, "e\nf")]),
    "csv_quote_and_delimiter": (
        ID_NAME,
        b"1;%a;%%%\n",
        "format as csv quote as '%' delimiter ';'",
        [(1, "a;%")],
    ),
    "dateformat": ("v date", b"31/12/2020\n", "dateformat 'DD/MM/YYYY'", [(date(2020, 12, 31),)]),
    "dateformat_auto": (
        "v date",
        b"3/4/2020\n20200305\n",
        "dateformat 'auto'",
        [(date(2020, 3, 4),), (date(2020, 3, 5),)],
    ),
    "timeformat": (
        "v timestamp",
        b"04.03.2020 17:05:06\n",
        "timeformat 'DD.MM.YYYY HH:MI:SS'",
        [(datetime(2020, 3, 4, 17, 5, 6),)],
    ),
    "epochsecs": ("v timestamp", b"86401\n", "timeformat 'epochsecs'", [(datetime(1970, 1, 2, 0, 0, 1),)]),
    "epochmillisecs": (
        "v timestamp",
        b"1500\n",
        "timeformat 'epochmillisecs'",
        [(datetime(1970, 1, 1, 0, 0, 1, 500_000),)],
    ),
    "acceptanydate": ("id int, v date", b"1|00/00/00\n", "acceptanydate", [(1, None)]),
    "noload": (ID_NAME, b"1|a\n", "noload", []),
    "gzip_of_two_members": (
        ID_NAME,
        gzip.compress(b"1|a\n") + gzip.compress(b"2|b\n"),
        "gzip",
        [(1, "a"), (2, "b")],
    ),
    "bzip2": (ID_NAME, bz2.compress(b"1|a\n"), "bzip2", [(1, "a")]),
    "zstd": (ID_NAME, pa.compress(b"1|a\n", "zstd", asbytes=True), "zstd", [(1, "a")]),
    "acceptinvchars": (ID_NAME, b"1|a\xff\xfeb\n2|\xc3\n", "acceptinvchars", [(1, "a??b"), (2, "?")]),
    "acceptinvchars_as": (ID_NAME, b"1|\xc3\xa9\xff\n", "acceptinvchars as '^'", [(1, "é^")]),
    "utf16": (ID_NAME, "1|é🙂\n".encode("utf-16"), "encoding utf16", [(1, "é🙂")]),
    "utf16le": (ID_NAME, "1|\u0a7c\r\n".encode("utf-16-le"), "encoding as utf16le", [(1, "\u0a7c")]),
    "utf16be": (ID_NAME, gzip.compress("1,é".encode("utf-16-be")), "csv gzip encoding utf16be", [(1, "é")]),
    "latin_1": (ID_NAME, "1|çé\n".encode("latin-1"), "encoding iso88591", [(1, "çé")]),
    "fixedwidth": (
        f"{ID_NAME}, n int",
        " 1é|a 7\n22b    \n".encode(),
        "fixedwidth 'a:2,b:4,c:1' trimblanks",
        [(1, "é|a", 7), (22, "b", None)],
    ),
    "maxerror": (ID_NAME, b"x|a\n2|b\n3\n4|d\n", "maxerror as 3", [(2, "b"), (4, "d")]),
    "ignoreallerrors": (ID_NAME, b"x|a\n" * 50 + b"2|b\n", "ignoreallerrors", [(2, "b")]),
    "json": (
        ID_NAME,
        b'{"name":"a","x":[],"id":1} {"id":2,"NAME":"b"}',
        "json 'auto'",
        [(1, "a"), (2, None)],
    ),
    "json_ignorecase": (ID_NAME, b'{"ID":1,"Name":"a"}', "format as json 'auto ignorecase'", [(1, "a")]),
    "json_object_as_text": (ID_NAME, b'{"id":1,"name":[1,{}]}', "json 'auto'", [(1, "[1,{}]")]),
    "json_value_options": (
        "name varchar(2), empty varchar(2), seen timestamp, v decimal(3,1)",
        b'{"name":"abc","empty":"","seen":60,"v":1.26}',
        "json 'auto' truncatecolumns emptyasnull timeformat 'epochsecs' roundec",
        [("ab", None, datetime(1970, 1, 1, 0, 1), Decimal("1.3"))],
    ),
    "avro": (ID_NAME, avro_bytes(pa.table({"NAME": ["a"], "id": [1]})), "avro 'auto'", [(1, None)]),
    "avro_ignorecase": (
        ID_NAME,
        avro_bytes(pa.table({"NAME": ["a"], "id": [1]})),
        "avro 'auto ignorecase'",
        [(1, "a")],
    ),
    "avro_array_as_text": (
        ID_NAME,
        avro_bytes(pa.table({"id": [1], "name": [[1, 2]]})),
        "avro 'auto'",
        [(1, "[1,2]")],
    ),
    "parquet_fillrecord": (ID_NAME, parquet_bytes(pa.table({"x": [1]})), "parquet fillrecord", [(1, None)]),
    "orc_fillrecord": (ID_NAME, orc_bytes(pa.table({"x": [1]})), "orc fillrecord", [(1, None)]),
    "parquet_acceptinvchars": (
        "name varchar(8)",
        parquet_bytes(pa.table({"x": pa.array([b"a\xff"]).view(pa.string())})),
        "parquet acceptinvchars",
        [("a?",)],
    ),
    "production_clauses": (
        ID_NAME,
        b"1|a\n",
        "iam_role 'arn:aws:iam::123456789012:role/loader' region 'us-east-1' compupdate off statupdate on",
        [(1, "a")],
    ),
}

# name: (columns, file, options, words in the error besides the file's name)
REFUSALS = {
    "not_a_number": ("id int, quantity int", b"1|2\n2|x\n", "", ["line 2", "quantity"]),
    "out_of_range": ("quantity smallint", b"1\n32768\n", "", ["line 2", "quantity"]),
    "too_long_in_bytes": ("id int, label varchar(3)", "1|éé\n".encode(), "", ["line 1", "label"]),
    "null_in_not_null": ("id int, label varchar(3) not null", b"1|a\n2|\\N\n", "", ["label"]),
    "bad_utf8": ("id int, label varchar(8)", b"1|a\xff\n", "", ["line 1", "label"]),
    "too_few_fields": (ID_NAME, b"1|a\n2\n", "", ["line 2"]),
    "too_many_fields": (ID_NAME, b"1|a\n2|b|c\n", "", ["line 2"]),
    "header_lines_count": ("quantity int", b"title\n1\nx\n", "ignoreheader 1", ["line 3"]),
    "unclosed_csv_quote": (ID_NAME, b'1,"a\n', "csv", []),
    "text_after_a_closing_quote": (ID_NAME, b'1,"a"\n2,"b"c\n', "csv", ["line 2", "quote"]),
    "ambiguous_date": ("born date", b"03-04-2021\n", "", ["line 1", "born", "DATEFORMAT"]),
    "ambiguous_timestamp": ("seen timestamp", b"3/4/2021 05:06:07\n", "", ["line 1", "seen", "TIMEFORMAT"]),
    "carriage_returns_alone": ("label varchar(8)", b"a\rb\r", "", ["carriage return"]),
    "noload_still_checks": (ID_NAME, b"x|a\n", "noload", ["line 1"]),
    "maxerror_reached": (ID_NAME, b"x|a\n2|b\ny|c\n", "maxerror 2", []),
    "utf16_without_a_mark": (ID_NAME, "1|a\n".encode("utf-16-be"), "encoding utf16", ["UTF16BE"]),
    "utf16_unannounced": (ID_NAME, "1|a\n".encode("utf-16"), "", ["ENCODING"]),
    "fixedwidth_short_line": (ID_NAME, b"1abc\n2\n", "fixedwidth 'a:1,b:3'", ["line 2"]),
    "json_wrong_type": (
        "quantity int",
        b'{"quantity":1}\n{"quantity":"x"}',
        "json 'auto'",
        ["line 2", "quantity"],
    ),
    "json_cut_short": (ID_NAME, b'{"id":1}\n{"id":2', "json 'auto'", ["line 2"]),
    "orc_column_count": (ID_NAME, orc_bytes(pa.table({"id": [1]})), "orc", ["column"]),
    "another_delimiter": (ID_NAME, b"1;a\n2;b\n", "csv", ["line 1", "DELIMITER"]),
    "another_delimiter_and_decimal_commas": (
        "id int, v real, w real",
        b"1;2,5;3\n",
        "csv",
        ["line 1", "DELIMITER"],
    ),
    "title_above_the_header": (
        ID_NAME,
        b"Orders,\nid,name\n1,a\n",
        "csv ignoreheader 1",
        ["line 2", "IGNOREHEADER"],
    ),
    "latin_1_unannounced": (ID_NAME, "1|é\n".encode("latin-1"), "", ["line 1", "ENCODING"]),
    "decimal_commas": ("v decimal(5,2)", b"1,5\n", "", ["line 1", "1,5"]),
    "not_gzip": (ID_NAME, b"1|a\n2|b\n3|c\n4|d\n", "gzip", []),
}


@pytest.mark.parametrize("case", LOADS)
def test_text_option(con, folder, case):
    columns, content, options, want = LOADS[case]
    con.sql(f"create table t ({columns})")
    con.sql(f"copy t from '{folder.write('batch.txt', content)}' {options}")
    assert rows(con, "select * from t order by 1") == want


@pytest.mark.parametrize("case", REFUSALS)
def test_bad_text_is_refused_whole(con, folder, case):
    columns, content, options, words = REFUSALS[case]
    con.sql(f"create table t ({columns})")
    with fails("batch.txt", *words):
        con.sql(f"copy t from '{folder.write('batch.txt', content)}' {options}")
    assert scalar(con, "select count(*) from t") == 0


@pytest.mark.parametrize(
    ("encode", "options"),
    [
        (parquet_bytes, "format as parquet"),
        (text_bytes, r"delimiter '\t'"),
        (json_bytes, "json 'auto'"),
        (avro_bytes, "avro 'auto'"),
    ],
)
def test_every_type_loads_from_several_files(con, store, encode, options):
    table = every_type()
    for index, part in enumerate(table.parts(3)):
        store.write(f"load/part-{index}", encode(part))
    con.sql(f"create table t ({table.columns}) distkey(a_int) sortkey(a_date)")
    con.sql(f"copy t from '{store.url('load/')}' iam_role default {options}")
    assert_same(con.sql("select * from t").to_arrow(), table.data)


def test_the_source_is_a_prefix(con, store):
    for number, key in enumerate(["d/part", "d/part2", "d/part.bak", "d/parts/deep/x", "d/other", "d/par"]):
        store.write(key, b"%d\n" % number)
    con.sql("create table t (id int)")
    con.sql(f"copy t from '{store.url('d/part')}'")
    assert rows(con, "select id from t order by id") == [(0,), (1,), (2,), (3,)]


@pytest.mark.parametrize(("prefix", "want"), [("d/_part", [1, 2]), ("d/_part1", [1]), ("d/", [3])])
def test_files_starting_with_an_underscore_load_when_the_prefix_names_them(con, store, prefix, want):
    for number, key in enumerate(["d/_part1", "d/_part2", "d/plain"], 1):
        store.write(key, b"%d\n" % number)
    con.sql("create table t (id int)")
    con.sql(f"copy t from '{store.url(prefix)}'")
    assert rows(con, "select id from t order by id") == [(number,) for number in want]


def test_a_prefix_that_matches_nothing_is_an_error(con, store):
    con.sql("create table t (id int)")
    with fails("nowhere"):
        con.sql(f"copy t from '{store.url('nowhere')}'")


def test_a_manifest_lists_the_files(con, store):
    first, second = store.write("a.txt", b"1\n"), store.write("b.txt", b"2\n")
    con.sql("create table t (id int)")

    def copy(*entries):
        manifest = store.write("load.manifest", json.dumps({"entries": entries}).encode())
        con.sql(f"copy t from '{manifest}' manifest")

    copy({"url": first}, {"url": first}, {"url": store.url("optional.txt")})
    with fails("required.txt"):
        copy({"url": second}, {"url": store.url("required.txt"), "mandatory": True})
    assert rows(con, "select id from t") == [(1,), (1,)]


def test_copy_appends_and_skips_the_header_of_every_file(con, folder):
    folder.write("a.csv", b"id\n1\n")
    folder.write("b.csv", b"id\n2\n")
    con.sql("create table t (id int)")
    for _ in range(2):
        con.sql(f"copy t from '{folder.url()}' csv ignoreheader 1")
    assert rows(con, "select id from t order by id") == [(1,), (1,), (2,), (2,)]


def test_unlisted_columns_take_their_defaults(con, folder):
    con.sql("create table t (id int, level int default 7, note varchar(8), name varchar(8))")
    url = folder.write("batch.txt", b"a|1\n")
    con.sql(f"copy t (name, id) from '{url}'")
    assert rows(con, "select * from t") == [(1, 7, None, "a")]


def test_parquet_columns_go_by_position_into_any_type_that_holds_them(con, folder):
    data = pa.table({"b": pa.array([1], pa.int64()), "a": pa.array([2], pa.int16()), "c": [Decimal("1.5")]})
    con.sql("create table t (a smallint, b bigint, c decimal(30,4))")
    con.sql(f"copy t from '{folder.write('x.parquet', parquet_bytes(data))}' format as parquet")
    assert rows(con, "select a, b, c from t") == [(1, 2, Decimal("1.5"))]


@pytest.mark.parametrize(
    ("columns", "word"),
    [
        ("quantity bigint", "column"),
        ("quantity bigint, label varchar(8), extra int", "column"),
        ("quantity smallint, label varchar(8)", "quantity"),
        ("quantity bigint, label varchar(3)", "label"),
    ],
)
def test_parquet_that_does_not_fit_is_refused_whole(con, folder, columns, word):
    url = folder.write(
        "x.parquet", parquet_bytes(pa.table({"quantity": [1, 70_000], "label": ["a", "abcd"]}))
    )
    con.sql(f"create table t ({columns})")
    with fails("x.parquet", word):
        con.sql(f"copy t from '{url}' format as parquet")
    assert scalar(con, "select count(*) from t") == 0


def copy_with_paths(con, folder, kind, content, paths):
    jsonpaths = folder.write("paths.json", json.dumps({"jsonpaths": paths}).encode())
    con.sql("create table t (id int, level int default 7, name varchar(20))")
    con.sql(f"copy t (name, id) from '{folder.write('batch', content)}' {kind} '{jsonpaths}'")
    return rows(con, "select * from t order by id")


@pytest.mark.parametrize("kind", ["json", "avro"])
@pytest.mark.parametrize(
    ("path", "want"),
    [
        ("$.Box.tags[1]", "b"),
        ("$['Box']['tags'][0]", "a"),
        ("$.Box.one", '["a"]'),
        ("$.box", None),
        ("$.Box.x.y", None),
    ],
)
def test_jsonpaths(con, folder, kind, path, want):
    content = FORMATS[kind].encode(pa.table({"Box": [{"tags": ["a", "b"], "one": ["a"]}], "n": [1]}))
    assert copy_with_paths(con, folder, kind, content, [path, "$.n"]) == [(1, 7, want)]


def test_jsonpaths_read_rows_that_are_arrays(con, folder):
    assert copy_with_paths(con, folder, "json", b'[1,"a"]\n[2,"b"]', ["$[1]", "$[0]"]) == [
        (1, 7, "a"),
        (2, 7, "b"),
    ]


@pytest.mark.parametrize(
    ("paths", "word"), [(["$.n"], "jsonpaths"), (["$.a[*]", "$.n"], "$.a[*]"), (["$.a[5]", "$.n"], "batch")]
)
def test_jsonpaths_that_do_not_fit_are_refused(con, folder, paths, word):
    with fails(word):
        copy_with_paths(con, folder, "json", b'{"a":["x"],"n":1}', paths)


@pytest.mark.parametrize(("options", "content"), [("", b"50|a\n"), ("json 'auto'", b'{"id":50,"name":"a"}')])
def test_explicit_ids(con, folder, options, content):
    con.sql("create table t (id int identity(1, 1), name varchar(8))")
    copy = f"copy t (id, name) from '{folder.write('batch', content)}' {options}"
    with fails("EXPLICIT_IDS"):
        con.sql(copy)
    con.sql(f"{copy} explicit_ids")
    assert rows(con, "select * from t") == [(50, "a")]


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ("csv escape", "ESCAPE"),
        ("csv removequotes", "REMOVEQUOTES"),
        ("fixedwidth 'a:1' delimiter ','", "DELIMITER"),
        ("fixedwidth 'a:1,b:2'", "FIXEDWIDTH"),
        ("fixedwidth 'a:wide'", "FIXEDWIDTH"),
        ("json 'auto' csv", "CSV"),
        ("json 'auto' fillrecord", "FILLRECORD"),
        ("json 'auto' null as 'x'", "NULL"),
        ("orc maxerror 5", "MAXERROR"),
        ("maxerror 5 ignoreallerrors", "IGNOREALLERRORS"),
        ("maxerror 100001", "MAXERROR"),
        ("gzip bzip2", "BZIP2"),
        ("acceptinvchars 'ab'", "ACCEPTINVCHARS"),
    ],
)
def test_options_that_conflict_are_refused(con, folder, options, word):
    con.sql("create table t (id int)")
    with fails(word, kind=slicehouse.ProgrammingError):
        con.sql(f"copy t from '{folder.url()}' {options}")


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ("lzop", "LZOP"),
        ("format shapefile", "SHAPEFILE"),
        ("json 'noshred'", "noshred"),
        ("master_symmetric_key 'a2V5' encrypted", "ENCRYPTED|MASTER_SYMMETRIC_KEY"),
    ],
)
def test_an_unsupported_option_is_named(con, folder, options, word):
    con.sql("create table t (id int)")
    with pytest.raises(slicehouse.NotSupportedError, match=f"(?i){word}"):
        con.sql(f"copy t from '{folder.url()}' {options}")
