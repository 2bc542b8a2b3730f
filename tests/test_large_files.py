"""Files large enough for several threads: each record is read once, in order, and errors keep their line."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pytest

import slicehouse
from support.checks import fails, rows, scalar
from support.formats import CODECS, CSV_SERDE, FORMATS, JSON_SERDE, REGEX_SERDE, serde
from support.tables import declare

SIZE = 20 << 20
COLUMNS = "id int, note varchar(1000)"
SAMPLES = Path(__file__).parent / "lake" / "files"


@dataclass(frozen=True)
class Layout:
    """A record is `template % id`. Its note looks like records, to mislead a reader that starts inside it."""

    clauses: str
    copy_options: str | None
    template: bytes
    note: str
    codec: str | None = None

    @property
    def count(self):
        return SIZE // len(self.template)

    def write(self, folder, spoiled=None):
        """The record with the id `spoiled` gets one that overflows its column."""
        content = _records(self.template, self.count)
        if spoiled is not None:
            content = content.replace(self.template % spoiled, self.template % 2**40)
        extension, compress = CODECS[self.codec] if self.codec else ("", bytes)
        return folder.write(f"large{extension}", compress(content))


@functools.lru_cache(maxsize=1)
def _records(template, count):
    return b"".join([template % number for number in range(count)])


CSV_NOTE = '\n7,"decoy"\n7,decoy' * 20
CSV_RECORD = b'%d,"' + CSV_NOTE.replace('"', '""').encode() + b'"\n'
JSON_NOTE = '\\"}\n{"id":7}{' * 20
JSON_RECORD = b'{"id":%d,"note":' + json.dumps(JSON_NOTE).encode() + b"}"
ESCAPED = r"row format delimited fields terminated by '|' escaped by '\\' stored as textfile"
LAYOUTS = {
    "quoted_newlines": Layout(serde(CSV_SERDE), "csv", CSV_RECORD, CSV_NOTE),
    "quoted_newlines_gzip": Layout(serde(CSV_SERDE), "csv gzip", CSV_RECORD, CSV_NOTE, "gzip"),
    "quoted_newlines_snappy": Layout(serde(CSV_SERDE), None, CSV_RECORD, CSV_NOTE, "hadoop_snappy"),
    "stray_quotes": Layout(serde(CSV_SERDE), "csv", b'%d,3" ' + b"x" * 300 + b"\n", '3" ' + "x" * 300),
    "escaped_newlines": Layout(ESCAPED, "escape", b"%d|" + b"\\\n7\\|x\\\\" * 40 + b"\n", "\n7|x\\" * 40),
    "json_lines": Layout(serde(JSON_SERDE), "json 'auto'", JSON_RECORD + b"\n", JSON_NOTE),
    "json_without_newlines": Layout(serde(JSON_SERDE), "json 'auto'", JSON_RECORD, JSON_NOTE),
    "json_without_newlines_zstd": Layout(
        serde(JSON_SERDE), "json 'auto' zstd", JSON_RECORD, JSON_NOTE, "zstd"
    ),
    "json_over_several_lines": Layout(
        serde(JSON_SERDE), "json 'auto'", b'{"x":[\n{"id":7}\n],' + JSON_RECORD[1:] + b"\n", JSON_NOTE
    ),
    "regex": Layout(
        serde(REGEX_SERDE, {"input.regex": r"(\d+) (.*)"}), None, b"%d " + b"7 x" * 99 + b"\n", "7 x" * 99
    ),
}


@pytest.fixture
def con():
    with slicehouse.connect(threads=4) as connection:
        yield connection


def assert_in_order(con, name, count):
    ids = con.sql(f"select id from {name}").to_arrow()["id"]
    assert ids.equals(pa.chunked_array([pa.array(range(count), ids.type)]))


@pytest.mark.parametrize("case", LAYOUTS)
def test_each_record_is_read_once_and_in_order(con, folder, case):
    layout = LAYOUTS[case]
    url = layout.write(folder)
    sources = [declare(con, "t", COLUMNS, layout.clauses, url)]
    assert_in_order(con, sources[0], layout.count)
    if layout.copy_options:
        con.sql(f"create table loaded ({COLUMNS}); copy loaded from '{url}' {layout.copy_options}")
        sources.append("loaded")
    for name in sources:
        totals = rows(con, f"select note, count(*), sum(id) from {name} group by 1")
        assert totals == [(layout.note, layout.count, sum(range(layout.count)))]


@pytest.mark.parametrize(
    "case", ["quoted_newlines", "quoted_newlines_gzip", "escaped_newlines", "json_lines", "regex"]
)
def test_a_late_error_names_its_line_in_the_file(con, folder, case):
    layout = LAYOUTS[case]
    spoiled = layout.count - 10
    url, line = layout.write(folder, spoiled), spoiled * layout.template.count(b"\n") + 1
    with fails("large", f"line {line},", '"id"'):
        con.sql(f"select sum(id) from {declare(con, 't', COLUMNS, layout.clauses, url)}")
    if layout.copy_options:
        con.sql(f"create table loaded ({COLUMNS}); copy loaded from '{url}' {layout.copy_options} maxerror 2")
        assert rows(con, "select line_number from stl_load_errors") == [(line,)]
        assert scalar(con, "select count(*) from loaded") == layout.count - 1


@pytest.mark.parametrize(("kind", "options"), [("orc", {"stripe_size": 2 << 20}), ("avro", {})])
def test_stripes_and_blocks_are_read_once_and_in_order(con, folder, kind, options):
    count = SIZE // 1000
    data = {"id": range(count), "note": [f"{number:1000}" for number in range(count)]}
    name = FORMATS[kind].create(con, folder, COLUMNS, data, **options)
    assert_in_order(con, name, count)
    assert scalar(con, f"select count(*) from {name} where note::int = id") == count


@pytest.mark.parametrize(
    ("sample", "header_size", "clauses"),
    [
        ("sequence-uncompressed/000000_0", 87, "stored as sequencefile"),
        (
            "rcfile-columnar-codecs/plain_0",
            56,
            "row format serde 'org.apache.hadoop.hive.serde2.columnar.ColumnarSerDe' stored as rcfile",
        ),
    ],
    ids=["sequencefile", "rcfile"],
)
def test_hadoop_records_between_sync_marks_are_read_once(con, folder, sample, header_size, clauses):
    small = (SAMPLES / sample).read_bytes()
    # The header ends in the file's sync mark.
    sync, body = b"\xff" * 4 + small[header_size - 16 : header_size], small[header_size:]
    repeats = SIZE // len(body)
    folder.write("small/part", small)
    folder.write("large/part", small + (sync + body) * (repeats - 1))
    columns = "id int, " + ", ".join(f"c{n} varchar(99)" for n in range(9 if "sequence" in sample else 4))
    names = [declare(con, size, columns, clauses, folder.url(size)) for size in ("small", "large")]
    once, repeated = (rows(con, f"select id, count(*) from {name} group by 1 order by 1") for name in names)
    assert once and repeated == [(key, count * repeats) for key, count in once]
