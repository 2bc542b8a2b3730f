"""External tables over delimited text."""

import functools
import gzip
from datetime import date

import pytest

from support.checks import assert_same, fails, rows
from support.samples import every_type
from support.tables import create_text, declare_text

ID_NAME = "id int, name varchar(8)"
HEADER = {"skip.header.line.count": 1}
BOM = b"\xef\xbb\xbf"
LARGE_BYTES = 36 << 20

# name: (file, table properties, rows)
FILES = {
    "no_final_newline": (b"1,a\n2,b", {}, [(1, "a"), (2, "b")]),
    "ends_in_an_empty_field": (b"1,a\n2,", {}, [(1, "a"), (2, "")]),
    "empty": (b"", {}, []),
    "crlf": (b"1,a\r\n2,\r\n3,\\N\r\n", {}, [(1, "a"), (2, ""), (3, None)]),
    "bom": (BOM + b"1,a\n", {}, [(1, "a")]),
    "blank_lines": (b"\n1,a\n\r\n\n2,b\n\n", {}, [(1, "a"), (2, "b")]),
    "quotes_are_ordinary": (b"1,\"a\n2,'b'\n", {}, [(1, '"a'), (2, "'b'")]),
    "default_nulls": (b"1,\\N\n\\N,a\n,b\n", {}, [(1, None), (None, "a"), (None, "b")]),
    "null_format": (b"1,NA\nNA,NAN\n", {"serialization.null.format": "NA"}, [(1, None), (None, "NAN")]),
    "empty_null_format": (b"1,\n", {"serialization.null.format": ""}, [(1, None)]),
    "signs_and_zeros": (b"-07,a\n+8,b\n", {}, [(-7, "a"), (8, "b")]),
    "header_after_bom": (BOM + b"id,name\r\n1,a\r\n", HEADER, [(1, "a")]),
    "header_alone": (b"id,name", HEADER, []),
    "two_header_lines": (b"title\nid,name\n1,a\n", {"skip.header.line.count": 2}, [(1, "a")]),
    "compression_type": (gzip.compress(b"1,a\n"), {"compression_type": "gzip"}, [(1, "a")]),
}


@functools.cache
def large_file(newline, fixed_width):
    """Numbered lines, enough for several splits. At a fixed 64 bytes, splits end exactly between lines."""
    widths = [64] if fixed_width else [11, 64, 23, 200, 12, 97, 41]
    tails = [b"," + b"x" * (width - 9 - len(newline)) + newline for width in widths]
    count = LARGE_BYTES * len(widths) // sum(widths)
    return b"".join([b"%08d%b" % (number, tails[number % len(tails)]) for number in range(count)]), count


def assert_each_line_is_read_once(con, name, content, count):
    result = con.sql(f"select count(*), count(distinct id), max(id), sum(len(filler)) from {name}")
    assert result.fetchall() == [(count, count, count - 1, content.count(b"x"))]
    assert result.stats.s3_scanned_rows == count
    assert result.stats.files == 1 < result.stats.splits


def test_every_type(con, store):
    name = create_text(con, store, every_type(), files=2)
    assert_same(con.sql(f"select * from {name}").to_arrow(), every_type().data)


def test_each_column_alone(con, folder):
    table = every_type()
    name = create_text(con, folder, table)
    for column in table.types:
        assert_same(con.sql(f"select {column} from {name}").to_arrow(), table.data.select([column]))


@pytest.mark.parametrize("case", FILES)
def test_file_forms(con, folder, case):
    content, properties, want = FILES[case]
    folder.write("part.txt", content)
    name = declare_text(con, "t", ID_NAME, folder.url(), ",", properties)
    assert rows(con, f"select * from {name} order by 1, 2") == want
    assert rows(con, f"select count(*) from {name}") == [(len(want),)]


@pytest.mark.parametrize(("written", "byte"), [(None, b"\x01"), ("|", b"|"), (r"\t", b"\t"), (r"\073", b";")])
def test_delimiters(con, folder, written, byte):
    folder.write("part.txt", b"1" + byte + b"a,b\n")
    assert rows(con, f"select * from {declare_text(con, 't', ID_NAME, folder.url(), written)}") == [
        (1, "a,b")
    ]


@pytest.mark.parametrize("text", ["2021-03-04", "03-04-2021", "04-MAR-2021", "mar-04-2021", "2021-Mar-04"])
def test_date_forms(con, folder, text):
    folder.write("part.txt", f"{text}\n".encode())
    assert rows(con, f"select * from {declare_text(con, 't', 'born date', folder.url())}") == [
        (date(2021, 3, 4),)
    ]


@pytest.mark.parametrize("text", ["03/04/2021", "3.4.2021"])
def test_a_date_whose_day_could_be_its_month_is_refused(con, folder, text):
    folder.write("part.txt", f"{text}\n".encode())
    name = declare_text(con, "t", "born date", folder.url())
    with fails("part.txt", text, "YYYY-MM-DD"):
        con.sql(f"select * from {name}")


def test_lines_ending_in_a_carriage_return_alone_are_refused(con, folder):
    # Read as one line, the whole file would be skipped as the header.
    folder.write("part.txt", b"id,name\r1,a\r2,b\r")
    name = declare_text(con, "t", ID_NAME, folder.url(), ",", HEADER)
    with fails("part.txt", "carriage return"):
        con.sql(f"select count(*) from {name}")


def test_gzip_and_plain_files_each_lose_their_header(con, store):
    store.write("t/a.csv", b"id,name\n1,a\n")
    # Two members, the second starting in mid-line.
    store.write("t/b.csv.gz", gzip.compress(b"id,name\n2,") + gzip.compress(b"b\n3,c\n"))
    name = declare_text(con, "t", ID_NAME, store.url("t/"), ",", HEADER)
    assert rows(con, f"select * from {name} order by 1") == [(1, "a"), (2, "b"), (3, "c")]


@pytest.mark.parametrize(("newline", "fixed_width"), [(b"\n", False), (b"\n", True), (b"\r\n", True)])
@pytest.mark.parametrize("shift", [0, 1, 2])
def test_splits_lose_and_double_no_line(con, folder, newline, fixed_width, shift):
    content, count = large_file(newline, fixed_width)
    # Leading zeros move each line's end onto, and then past, a boundary between splits.
    folder.write("large.txt", b"0" * shift + content)
    name = declare_text(con, "t", "id int, filler varchar(200)", folder.url(), ",")
    assert_each_line_is_read_once(con, name, content, count)


def test_only_the_first_split_has_a_header(con, store):
    content, count = large_file(b"\n", False)
    store.write("t/large.txt", BOM + b"id,filler\n" + content[:-1])
    name = declare_text(con, "t", "id int, filler varchar(200)", store.url("t/"), ",", HEADER)
    assert_each_line_is_read_once(con, name, content, count)


def test_an_error_in_a_late_split_names_the_line_in_the_file(con, folder):
    content, count = large_file(b"\n", False)
    folder.write("large.txt", b"id,filler\n" + content + b"junk,x\n")
    name = declare_text(con, "t", "reading int, filler varchar(200)", folder.url(), ",", HEADER)
    with fails("large.txt", f"line {count + 2}", "reading"):
        con.sql(f"select sum(reading) from {name}")


def test_a_large_gzip_file(con, folder):
    count = 400_000
    folder.write("large.gz", gzip.compress(b"".join(b"%d,a\n" % number for number in range(count)), 1))
    name = declare_text(con, "t", ID_NAME, folder.url(), ",")
    assert rows(con, f"select count(*), sum(id) from {name}") == [(count, sum(range(count)))]


def test_very_long_lines(con, folder):
    folder.write(
        "long.txt", b"".join(b"%d" % number + (b"," + b"x" * 65_535) * 10 + b"\n" for number in range(5))
    )
    columns = "id int, " + ", ".join(f"c{index} varchar(65535)" for index in range(10))
    name = declare_text(con, "t", columns, folder.url(), ",")
    assert rows(con, f"select id, len(c9) from {name} order by 1") == [
        (number, 65_535) for number in range(5)
    ]
