"""Bad SQL, files and credentials give an error that says what and where."""

import gzip
import re
import traceback

import pyarrow as pa
import pytest

import slicehouse
from support.checks import fails, scalar
from support.tables import PUSHDOWN_MODES, declare_parquet, declare_text, parquet_bytes, set_pushdown

PARQUET = parquet_bytes(pa.table({"id": range(5000)}))
READERS = {
    "path": lambda con, url: con.sql(f"select * from '{url}'"),
    "external_table": lambda con, url: con.sql(
        f"select * from {declare_parquet(con, 't', 'id bigint', url)}"
    ),
    "copy": lambda con, url: con.sql(f"create table t (id bigint); copy t from '{url}' format as parquet"),
}


@pytest.mark.parametrize(
    ("sql", "line", "column"),
    [
        ("selec 1", 1, 1),
        ("select (1 + ) from t", 1, 13),
        ("select 1\nfrom t\n  where )", 3, 9),
        ("select 'é', )", 1, 13),
        ("select 1;\nselect 2 2", 2, 10),
        ("select 'unclosed", 1, 8),
        ("create table t (id int)\ndiststyle sideways", 2, 11),
    ],
)
def test_a_syntax_error_shows_its_position(con, sql, line, column):
    with fails(kind=slicehouse.ProgrammingError) as caught:
        con.sql(sql)
    assert re.findall(r"line (\d+), column (\d+)", str(caught.value))[:1] == [(str(line), str(column))]


@pytest.mark.parametrize("reader", READERS)
def test_a_missing_bucket_is_named(con, s3, reader):
    with fails(f"{s3.name}-absent"):
        READERS[reader](con, f"s3://{s3.name}-absent/data/")


@pytest.mark.parametrize("s3", ["real"], indirect=True)
@pytest.mark.parametrize("variable", ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"])
@pytest.mark.parametrize("reader", READERS)
def test_a_refused_key_is_reported_without_the_secret(s3, monkeypatch, reader, variable):
    s3.write("data/x.parquet", PARQUET)
    wrong = "wrong0key0for0this0test"
    monkeypatch.setenv(variable, wrong)
    with slicehouse.connect() as con, fails(s3.name) as caught:
        READERS[reader](con, s3.url("data/"))
    shown = "".join(traceback.format_exception(caught.value))
    assert re.search("denied|forbidden|refused|403", str(caught.value), re.IGNORECASE)
    assert (wrong if variable == "AWS_SECRET_ACCESS_KEY" else s3.server.secret_key) not in shown


def test_a_secret_in_a_failed_statement_is_not_repeated(con, folder):
    con.sql("create table t (id int)")
    url = folder.write("batch.txt", b"junk\n")
    with fails("batch.txt") as caught:
        con.sql(f"copy t from '{url}' access_key_id 'someone' secret_access_key 'keep0me0private'")
    assert "keep0me0private" not in str(caught.value)


@pytest.mark.parametrize(
    "clause",
    [
        "secret_acess_key 'keep0me0private'",
        "secret_access_key = 'keep0me0private'",
        "secret_access_key 'a' 'keep0me0private'",
        "/* keep0me0private */ sideways",
    ],
)
def test_a_secret_in_a_mistyped_statement_is_not_repeated(con, folder, clause):
    con.sql("create table t (id int)")
    with fails() as caught:
        con.sql(f"copy t from '{folder.url()}' access_key_id 'someone' {clause}")
    assert "keep0me0private" not in str(caught.value)


@pytest.mark.parametrize(
    "clause",
    [
        "access_key_id 'someone' secret_access_key 'keep0me0private'",
        "access_key_id 'someone' secret_access_key $$keep0me0private$$",
        "credentials 'aws_access_key_id=someone;aws_secret_access_key=keep0me0private'",
        "/* keep0me0private */ iam_role default",
    ],
)
def test_a_secret_is_not_logged(con, folder, clause):
    con.sql("create table t (id int)")
    url = folder.write("batch.txt", b"1\n")
    con.sql(f"copy t from '{url}' {clause} delimiter ';'")
    logged = scalar(con, "select querytxt from stl_query where querytxt like 'copy%'")
    assert url in logged and "delimiter ';'" in logged
    assert "keep0me0private" not in logged


@pytest.mark.parametrize("reader", READERS)
def test_a_truncated_parquet_file_is_named(con, store, reader):
    store.write("data/a-whole.parquet", PARQUET)
    store.write("data/b-cut.parquet", PARQUET[: len(PARQUET) // 2])
    with fails("b-cut.parquet"):
        READERS[reader](con, store.url("data/"))


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(b"PAR1", id="magic_alone"),
        pytest.param(b"id\n1\n2\n3\n4\n5\n6\n", id="text"),
        pytest.param(PARQUET[:-1], id="last_byte_lost"),
        pytest.param(PARQUET[:-8] + b"\xff\xff\xff\x7fPAR1", id="footer_longer_than_the_file"),
        pytest.param(PARQUET[:100] + PARQUET[-2000:], id="middle_lost"),
        pytest.param(PARQUET[:4] + b"\xff" * 200 + PARQUET[204:], id="page_header_overwritten"),
    ],
)
def test_a_damaged_parquet_file_is_named(con, folder, content):
    folder.write("damaged.parquet", content)
    with fails("damaged.parquet"):
        con.sql(f"select sum(id) from {declare_parquet(con, 't', 'id bigint', folder.url())}")


def test_a_truncated_gzip_file_is_named(con, store):
    whole = gzip.compress(b"".join(b"%d\n" % number for number in range(5000)))
    store.write("data/cut.txt.gz", whole[: len(whole) // 2])
    with fails("cut.txt.gz"):
        con.sql(f"select sum(id) from {declare_text(con, 't', 'id int', store.url('data/'))}")


@pytest.mark.parametrize(
    ("sql_type", "good", "bad"),
    [
        ("int", b"1", b"12x"),
        ("int", b"1", b"-"),
        ("int", b"1", b"2147483648"),
        ("smallint", b"1", b"-32769"),
        ("bigint", b"1", b"9223372036854775808"),
        ("bigint", b"1", b"18446744073709551617"),
        ("decimal(5,2)", b"1.5", b"1000.00"),
        ("decimal(5,2)", b"1.5", b"1.2.3"),
        ("double precision", b"1.5", b"1e"),
        ("boolean", b"true", b"maybe"),
        ("date", b"2024-02-29", b"2023-02-29"),
        ("timestamp", b"2024-02-29 00:00:00", b"2024-02-29 25:00:00"),
        ("varchar(3)", b"abc", "éé".encode()),
        ("varchar(3)", b"abc", b"a\xff"),
    ],
)
def test_an_unparsable_field_names_its_file_line_and_column(con, folder, sql_type, good, bad):
    folder.write("a-good.txt", b"1\t" + good + b"\n")
    folder.write("b-bad.txt", b"".join(b"1\t" + field + b"\n" for field in [*[good] * 6, bad, good]))
    name = declare_text(con, "t", f"id int, reading {sql_type}", folder.url())
    with fails("b-bad.txt", "line 7", "reading"):
        con.sql(f"select reading from {name}")


@pytest.mark.parametrize("mode", PUSHDOWN_MODES)
def test_a_bad_field_fails_an_aggregate_but_not_the_connection(con, store, mode):
    store.write("data/part.txt", b"1\t10\n2\tten\n")
    sql = f"select sum(reading) from {declare_text(con, 't', 'id int, reading int', store.url('data/'))}"
    set_pushdown(con, mode)
    with fails("part.txt", "line 2", "reading"):
        con.sql(sql)
    store.write("data/part.txt", b"1\t10\n2\t10\n")
    assert scalar(con, sql) == 20


@pytest.mark.parametrize(
    ("call", "meant"),
    [("lenght('a')", "length"), ("cout(*)", "count"), ("rownumber() over ()", "row_number")],
)
def test_a_mistyped_function_is_pointed_out(con, call, meant):
    with fails("line 1, column 8", f'did you mean "{meant}"'):
        con.sql(f"select {call}")
