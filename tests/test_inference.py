"""`from 'path'` and CREATE EXTERNAL TABLE without columns: what is inferred, and what needs an option."""

import gzip
import json
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support.checks import assert_same, fails, rows, scalar
from support.formats import CODECS, FORMATS
from support.tables import create_lake

NAMES = ["id", "town", "price", "day"]
ORDERS = [(1, "Köln", 1234.5, date(2024, 3, 4)), (2, "Oslo", None, date(2024, 12, 31))]
CLEAN = "id,town,price,day\n1,Köln,1234.5,2024-03-04\n2,Oslo,,2024-12-31\n"
SEMICOLONS = CLEAN.replace(",", ";")
RECORDS = [dict(zip(NAMES, [*row[:3], str(row[3])], strict=True)) for row in ORDERS]
JSON_LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


def dated(first, second):
    return CLEAN.replace("2024-03-04", first).replace("2024-12-31", second)


# name: (file, options), each of which reads as ORDERS
SPELLINGS = {
    "clean.csv": (CLEAN, ""),
    "no_extension": (CLEAN, ""),
    "semicolons.csv": (SEMICOLONS, ""),
    "tabs.tsv": (CLEAN.replace(",", "\t"), ""),
    "pipes.txt": (CLEAN.replace(",", "|"), ""),
    "bom_and_crlf.csv": ("\ufeff" + CLEAN.replace("\n", "\r\n"), ""),
    "blank_lines.csv": ("\n" + CLEAN.replace("\n", "\n\n"), ""),
    "title_rows.csv": ("Orders of 2024\n\n" + CLEAN, ""),
    "padded_title_rows.csv": ("Orders of 2024,,,\n,,,\n" + CLEAN, ""),
    "quoted.csv": (
        '"id","town","price","day"\n"1","Köln","1234.5","2024-03-04"\n"2","Oslo",,"2024-12-31"',
        "",
    ),
    "upper_case_header.csv": (CLEAN.replace("id,town", "ID,Town"), ""),
    "decimal_commas.csv": (SEMICOLONS.replace("1234.5", "1234,5"), ""),
    "thousands_commas.csv": (CLEAN.replace("1234.5", '"1,234.5"'), ""),
    "thousands_points.csv": (SEMICOLONS.replace("1234.5", "1.234,5"), ""),
    "sep_line.csv": ("sep=;\n" + SEMICOLONS, ""),
    "rows_of_delimiters.csv": (CLEAN + ",,,\n,,,\n", ""),
    "spaces_in_the_header.csv": (CLEAN.replace("id,town", " id , town"), ""),
    "day_first.csv": (dated("04/03/2024", "31/12/2024"), ""),
    "month_first.csv": (dated("3/4/2024", "12/31/2024"), ""),
    "dotted_dates.csv": (dated("04.03.2024", "31.12.2024"), ""),
    "month_names.csv": (dated("04-Mar-2024", "31-Dec-2024"), ""),
    "slashed_dates.csv": (dated("2024/03/04", "2024/12/31"), ""),
    "delimiter.csv": (CLEAN.replace(",", "~"), "delimiter => '~'"),
    "quote.csv": (CLEAN.replace("Oslo", "%Oslo%"), "quote => '%'"),
    "skip.csv": ("a,b,c,d\ne,f,g,h\n" + CLEAN, "skip => 2"),
    "latin_1.csv": (CLEAN.encode("latin-1"), "encoding => 'latin1'"),
    "dateformat.csv": (dated("24 04 03", "24 31 12"), "dateformat => 'YY DD MM'"),
    "decimal.csv": (CLEAN.replace("1234.5", '"1234,5"'), "decimal => ','"),
    "null_as.csv": (CLEAN.replace(",,", ",NA,"), "null_as => 'NA'"),
    "compression.dat": (gzip.compress(CLEAN.encode()), "compression => 'gzip', format => 'csv'"),
    "misnamed.json": (CLEAN, "format => 'csv'"),
    "lines.jsonl": (JSON_LINES, ""),
    "lines_without_extension": (JSON_LINES, ""),
    "array.json": (json.dumps(RECORDS, indent=2), ""),
    "without_newlines.json": (JSON_LINES.replace("\n", ""), ""),
    "bom.json": ("\ufeff" + JSON_LINES, ""),
    "missing_keys.json": (JSON_LINES.replace('"price": null, ', ""), ""),
}

# name: (fields of the column `v`, its values)
COLUMNS = {
    "integers": (["-1", "", "9223372036854775807"], [-1, None, 2**63 - 1]),
    "fractions": (["1", "2.5", "1e3"], [1.0, 2.5, 1000.0]),
    "booleans": (["true", "FALSE"], [True, False]),
    "timestamps": (
        ["2024-03-04", "2024-03-04T05:06:07.5"],
        [datetime(2024, 3, 4), datetime(2024, 3, 4, 5, 6, 7, 500_000)],
    ),
    "leading_zeros_are_text": (["01234", "56789"], ["01234", "56789"]),
    "decorated_numbers_are_text": (["$1.5", "(2)", "3-"], ["$1.5", "(2)", "3-"]),
    "mixed_is_text": (["1", "1.50", "x"], ["1", "1.50", "x"]),
    "only_an_unquoted_empty_field_is_null": (["a", '""', ""], ["a", "", None]),
    "quoted_delimiters_and_newlines": (['"a,b;c"', '"d\n""e"""'], ["a,b;c", 'd\n"e"']),
}


def source(folder, name, content, options=""):
    url = folder.write(name, content if isinstance(content, bytes) else content.encode())
    return f"'{url}'({options})" if options else f"'{url}'"


def typed(values):
    return [(type(value), value) for value in values]


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_of_one_table(con, folder, name):
    result = con.sql(f"select * from {source(folder, name, *SPELLINGS[name])}")
    assert result.to_arrow().column_names == NAMES
    assert [typed(row) for row in result.fetchall()] == [typed(row) for row in ORDERS]


@pytest.mark.parametrize("case", COLUMNS)
def test_the_type_of_a_csv_column(con, folder, case):
    fields, want = COLUMNS[case]
    path = source(folder, "t.csv", "id,v\n" + "".join(f"1,{field}\n" for field in fields))
    assert typed(value for (value,) in rows(con, f"select v from {path}")) == typed(want)


@pytest.mark.parametrize(("name", "template"), [("t.csv", "v\n{}\n"), ("t.json", '{{"v":{}}}')])
def test_an_integer_beyond_bigint_keeps_its_digits(con, folder, name, template):
    number = 2**64 + 1
    assert int(scalar(con, f"select v from {source(folder, name, template.format(number))}")) == number


@pytest.mark.parametrize(
    ("content", "options", "names", "want"),
    [
        ("1,a\n2,b\n", "", ["_1", "_2"], [(1, "a"), (2, "b")]),
        ("a,b\nc,d\n", "header => false", ["_1", "_2"], [("a", "b"), ("c", "d")]),
        ("2023,2024\n1,2\n", "header => true", ["2023", "2024"], [(1, 2)]),
        ("a,b\n1,2.50\n", "all_text => true", ["a", "b"], [("1", "2.50")]),
        ("a,b\n", "", ["a", "b"], []),
        (
            "t\n04.03.2024 05h06\n",
            "timeformat => 'DD.MM.YYYY HH24hMI'",
            ["t"],
            [(datetime(2024, 3, 4, 5, 6),)],
        ),
    ],
)
def test_headers_and_options(con, folder, content, options, names, want):
    result = con.sql(f"select * from {source(folder, 't.csv', content, options)}")
    assert (result.to_arrow().column_names, result.fetchall()) == (names, want)


def test_repeated_and_empty_names_are_told_apart(con, folder):
    path = source(folder, "t.csv", "a,A,\n1,2,3\n")
    result = con.sql(f"select * from {path}")
    assert (len(set(result.to_arrow().column_names)), result.fetchall()) == (3, [(1, 2, 3)])


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        pytest.param(dated("03/04/2024", "05/06/2024"), "", ["03/04/2024", "dateformat"], id="day_or_month"),
        pytest.param("id;v\n1;1,234\n", "", ["1,234", "decimal"], id="comma_of_decimals_or_thousands"),
        pytest.param("id;v\n1;1.234\n2;2.500\n", "", ["1.234", "decimal"], id="point_beside_semicolons"),
        pytest.param("a,b,c\n1,2\n3,4\n", "", ["t.csv", "skip"], id="header_wider_than_the_rows"),
        pytest.param(CLEAN.encode("latin-1"), "", ["t.csv", "encoding"], id="latin_1"),
        pytest.param(CLEAN + "3,Rome,1,2024-01-01,extra\n", "", ["t.csv", "line 4"], id="long_line"),
        pytest.param(CLEAN, "seperator => ';'", ["seperator"], id="unknown_option"),
        pytest.param(CLEAN, "delimiter => 'ab'", ["delimiter"], id="long_delimiter"),
        pytest.param(CLEAN, "skip => -1", ["skip"], id="negative_skip"),
        pytest.param(CLEAN, "format => 'parquet'", ["t.csv"], id="wrong_format"),
    ],
)
def test_what_cannot_be_told_is_an_error(con, folder, content, options, words):
    with fails(*words):
        con.sql(f"select * from {source(folder, 't.csv', content, options)}")


@pytest.mark.parametrize(("name", "head", "line"), [("t.csv", "v\n", "{}\n"), ("t.json", "", '{{"v":{}}}\n')])
def test_a_value_beyond_the_sample_is_not_cut_to_fit(con, folder, name, head, line):
    path = source(folder, name, head + line.format(1000) * 1_000_000 + line.format(2.5))
    with fails(name, "2.5"):
        con.sql(f"select sum(v) from {path}")


def test_a_json_file_that_starts_with_something_else_is_not_taken_for_csv(con, folder):
    path = source(folder, "t.json", "// exported\n" + JSON_LINES)
    with fails("invalid JSON"):
        con.sql(f"select * from {path}")


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize(("name", "content"), [("t.csv", CLEAN), ("t.json", JSON_LINES)], ids=["csv", "json"])
def test_compressed_text(con, folder, codec, name, content):
    extension, compress = CODECS[codec]
    assert (
        rows(con, f"select * from {source(folder, name + extension, compress(content.encode()))}") == ORDERS
    )


@pytest.mark.parametrize("kind", ["parquet", "orc", "avro"])
def test_binary_formats_are_known_by_their_bytes_and_keep_their_types(con, store, kind):
    data = pa.table(
        {
            "id": pa.array([1, None], pa.int32()),
            "price": [Decimal("1.50"), None],
            "ratio": pa.array([0.5, None], pa.float32()),
            "ok": [True, None],
            "town": ["é", None],
            "blob": [b"\xff", None],
            "day": [date(2024, 2, 29), None],
            "seen": [datetime(2024, 2, 29, 1, 2, 3, 4), None],
        }
    )
    store.write("t/000000_0", FORMATS[kind].encode(data))
    assert con.sql(f"select * from '{store.url('t/')}'").to_arrow().equals(data)


@pytest.mark.parametrize("kind", ["parquet", "orc", "avro", "json"])
def test_the_columns_are_those_of_all_the_files(con, folder, kind):
    folder.write(f"a.{kind}", FORMATS[kind].encode(pa.table({"ID": pa.array([1], pa.int32()), "old": ["x"]})))
    folder.write(f"b.{kind}", FORMATS[kind].encode(pa.table({"added": [0.5], "id": [2**40]})))
    got = rows(con, f"select id, \"old\", added from '{folder.url(f'*.{kind}')}' order by id")
    assert got == [(1, "x", None), (2**40, None, 0.5)]


def test_the_columns_of_csv_files_match_by_their_headers(con, folder):
    folder.write("a.csv", b"low,high\n1,2\n")
    folder.write("b.csv", b"Report\n\nHIGH,added,low\n4,5,3\n")
    assert rows(con, f"select * from '{folder.url()}' order by 1") == [(1, 2, None), (3, 4, 5)]


def test_hive_folders_become_typed_columns_that_prune(con, folder):
    data = pa.table(
        {"id": [1, 2, 3], "yr": [2023, 2024, 2024], "day": [date(2024, 1, 2)] * 3, "area": ["a/b", None, "c"]}
    )
    pq.write_to_dataset(data, folder.url("t"), ["yr", "day", "area"])
    for path in ("t", "t/", "t/**/*.parquet"):
        assert_same(con.sql(f"select * from '{folder.url(path)}'").to_arrow(), data)
    result = con.sql(f"select id from '{folder.url('t/')}' where yr + 1 = 2024")
    assert (result.fetchall(), result.stats.files) == ([(1,)], 1)


@pytest.mark.parametrize(
    ("kind", "clause"),
    [(kind, clause) for kind in ("parquet", "orc", "avro") for clause in ("", f"stored as {kind}")]
    + [("json", ""), ("csv", "")],
)
def test_a_table_without_columns_infers_them_and_its_partitions(con, folder, kind, clause):
    data = pa.table(list(zip(*ORDERS, strict=True)), NAMES)
    content = SEMICOLONS.encode() if kind == "csv" else FORMATS[kind].encode(data)
    for year in (2023, 2024):
        folder.write(f"yr={year}/part.{kind}", content)
    create_lake(con)
    con.sql(f"create external table lake.t {clause} location '{folder.url()}'")
    assert rows(con, "select * from lake.t where yr = 2024 order by id") == [(*row, 2024) for row in ORDERS]
    columns = rows(con, "select columnname, part_key from svv_external_columns order by columnnum")
    assert columns == [*((name, 0) for name in NAMES), ("yr", 1)]
    assert scalar(con, "select count(*) from svv_external_partitions") == 2


def test_a_table_does_not_infer_a_spelling_that_it_cannot_record(con, folder):
    folder.write("t.csv", SPELLINGS["decimal_commas.csv"][0].encode())
    create_lake(con)
    with fails("local way"):
        con.sql(f"create external table lake.t location '{folder.url()}'")


def test_nothing_is_inferred_from_an_empty_folder(con, folder):
    create_lake(con)
    with fails(str(folder.path)):
        con.sql(f"create external table lake.t location '{folder.url()}'")
