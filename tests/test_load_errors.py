"""STL_LOAD_ERRORS and STL_REPLACEMENTS: what COPY rejected or repaired, and where."""

import pytest

from support.checks import fails, rows, scalar

LAST_COPY = "where query = pg_last_copy_id()"


@pytest.mark.parametrize(
    ("declared", "field", "code"),
    [
        ("int", b"1|2", 1202),
        ("varchar(2)", b"abc", 1204),
        ("date", b"2023-02-29", 1205),
        ("timestamp", b"noon", 1206),
        ("int", b"12x", 1207),
        ("double precision", b"1e", 1208),
        ("decimal(5,2)", b"1.2.3", 1209),
        ("boolean", b"maybe", 1210),
        ("int not null", b"\\N", 1213),
        ("varchar(8)", b"a\xff", 1220),
    ],
)
def test_error_codes(con, folder, declared, field, code):
    con.sql(f"create table t (id int, reading {declared})")
    url = folder.write("batch.txt", b"title\n7|" + field + b"\n")
    con.sql(f"copy t from '{url}' ignoreheader 1 maxerror 2")
    logged = rows(con, f"select trim(filename), line_number, err_code from stl_load_errors {LAST_COPY}")
    assert logged == [(url, 2, code)]
    assert scalar(con, "select count(*) from t") == 0


@pytest.mark.parametrize("script", ["{}", "begin; {}"])
def test_a_failed_copy_is_logged(con, folder, script):
    con.sql("create table t (id int, label varchar(3)); insert into t values (0, 'old')")
    url = folder.write("batch.txt", b"1|a\n22|long\n")
    with fails("batch.txt", "line 2", "label"):
        con.sql(script.format(f"copy t from '{url}'"))
    con.sql("rollback")
    [(*logged, reason)] = rows(
        con,
        """select trim("table"), line_number, trim(colname), trim(type), trim(col_length), position,
                  trim(raw_line), trim(raw_field_value), trim(err_reason)
           from stl_load_errors e join svv_table_info i on i.table_id = e.tbl""",
    )
    assert logged == ["t", 2, "label", "varchar", "3", 3, "22|long", "long"]
    assert reason


def test_a_row_with_two_faults_counts_once_and_the_limit_covers_all_files(con, folder):
    con.sql("create table t (a int, b int)")
    for name in "abc":
        folder.write(f"{name}.txt", b"1|2\nx|y\n3|4\n")
    with fails():
        con.sql(f"copy t from '{folder.url()}' maxerror 3")
    con.sql(f"copy t from '{folder.url()}' maxerror 4")
    logged = rows(
        con, f"select right(trim(filename), 5), line_number from stl_load_errors {LAST_COPY} order by 1"
    )
    assert logged == [("a.txt", 2), ("b.txt", 2), ("c.txt", 2)]
    assert rows(con, "select count(*), sum(a), sum(b), pg_last_copy_count() from t") == [(6, 12, 18, 6)]


def test_noload_reports_every_bad_row(con, folder):
    con.sql("create table t (id int, name varchar(8))")
    url = folder.write("batch.csv", b'1,"a\nb"\nx,c\n3\n4,d\n')
    con.sql(f"copy t from '{url}' csv noload maxerror 10")
    assert rows(con, "select line_number, trim(raw_line) from stl_load_errors order by 1") == [
        (3, "x,c"),
        (4, "3"),
    ]
    assert scalar(con, "select count(*) from t") == 0


def test_json_goes_on_after_a_bad_value_and_a_malformed_line(con, folder):
    con.sql("create table t (id int)")
    url = folder.write("batch.json", b'{"id":1}\n{"id":"x"}\n{"id" 3}\n{"id":4}\n')
    con.sql(f"copy t from '{url}' json 'auto' maxerror 3")
    assert rows(con, "select id from t order by 1") == [(1,), (4,)]
    assert rows(con, "select line_number from stl_load_errors order by 1") == [(2,), (3,)]


def test_replaced_characters_are_logged(con, folder):
    con.sql("create table t (id int, name varchar(8))")
    url = folder.write("batch.txt", b"1|a\n2|b\xff\n")
    con.sql(f"copy t from '{url}' acceptinvchars")
    logged = rows(con, f"select trim(filename), line_number, trim(colname) from stl_replacements {LAST_COPY}")
    assert logged == [(url, 2, "name")]
    assert scalar(con, "select count(*) from stl_load_errors") == 0
