"""A warehouse folder across reopening, other connections, failed loads, damage and other formats."""

import contextlib
import random
import sqlite3

import pytest

import slicehouse
from support.checks import assert_same, fails, rows, scalar
from support.processes import segment_files
from support.tables import Table, create_hot, create_parquet, insert, parquet_bytes, text_bytes

ROWS = 60_000
_rng = random.Random(0)
# Random values do not compress, so this goes to segment files and not into the catalog.
READINGS = Table.of("readings", v=("bigint", [_rng.getrandbits(40) for _ in range(ROWS)]))
TOTAL = sum(READINGS.data["v"].to_pylist())


@pytest.fixture
def warehouse(tmp_path):
    """A closed warehouse with the large table `readings` and the small table `notes`."""
    path = tmp_path / "sales.wh"
    with slicehouse.connect(path, nodes=1, slices_per_node=2) as con:
        create_hot(con, READINGS, "diststyle even")
        con.sql("create table notes (id int)")
        con.sql("insert into notes values (1), (2)")
    return path


def test_a_reopened_warehouse_has_its_data_and_takes_more(warehouse):
    with slicehouse.connect(warehouse) as con:
        assert_same(con.sql("select * from readings").to_arrow(), READINGS.data)
        insert(con, "readings", READINGS.data)
        con.sql("drop table notes")
    with slicehouse.connect(str(warehouse)) as con:
        assert scalar(con, "select sum(v) from readings") == 2 * TOTAL
        with fails("notes"):
            con.sql("select * from notes")


def test_a_reopened_warehouse_has_its_external_tables(warehouse, folder):
    with slicehouse.connect(warehouse) as con:
        name = create_parquet(con, folder, READINGS)
    with slicehouse.connect(warehouse) as con:
        assert scalar(con, f"select sum(v) from {name}") == TOTAL


def test_a_warehouse_can_be_moved(warehouse, tmp_path):
    with slicehouse.connect(warehouse.rename(tmp_path / "moved.wh")) as con:
        assert scalar(con, "select sum(v) from readings") == TOTAL


def test_a_small_load_writes_no_segment_file(warehouse):
    before = segment_files(warehouse)
    with slicehouse.connect(warehouse) as con:
        con.sql("insert into readings values (1)")
    assert segment_files(warehouse) == before != []


def test_a_second_connection_sees_each_commit(warehouse):
    with slicehouse.connect(warehouse) as writer, slicehouse.connect(warehouse, read_only=True) as reader:
        assert scalar(reader, "select sum(v) from readings") == TOTAL
        insert(writer, "readings", READINGS.data)
        assert scalar(reader, "select sum(v) from readings") == 2 * TOTAL
        writer.sql("drop table readings")
        writer.sql("create table readings as select 5 as v")
        assert scalar(reader, "select sum(v) from readings") == 5


@pytest.mark.parametrize(
    "statement",
    [
        "insert into notes values (3)",
        "delete from notes",
        "update notes set id = 0",
        "truncate notes",
        "drop table notes",
        "create table other (id int)",
    ],
)
def test_a_read_only_connection_refuses_to_write(warehouse, statement):
    with slicehouse.connect(warehouse, read_only=True) as con:
        with fails("read", "only"):
            con.sql(statement)
        assert rows(con, "select id from notes order by id") == [(1,), (2,)]


def test_opening_read_only_creates_no_warehouse(tmp_path):
    with fails("absent.wh"):
        slicehouse.connect(tmp_path / "absent.wh", read_only=True)
    assert not (tmp_path / "absent.wh").exists()


@pytest.mark.parametrize(
    "statement",
    [
        "copy readings from '{files}text/'",
        "copy readings from '{files}parquet/' format as parquet",
        "insert into readings select v / (v - {last}) from readings",
        "insert into readings values (1), ('junk')",
        "create table derived as select v / (v - {last}) as v from readings",
    ],
)
def test_a_failed_load_changes_nothing(warehouse, folder, statement):
    folder.write("text/a.txt", text_bytes(READINGS.data))
    folder.write("text/b.txt", text_bytes(READINGS.data) + b"junk\n")
    folder.write("parquet/a.parquet", parquet_bytes(READINGS.data))
    folder.write("parquet/b.parquet", parquet_bytes(READINGS.data)[:-100])
    before = segment_files(warehouse)
    with slicehouse.connect(warehouse) as con:
        with fails():
            con.sql(statement.format(files=folder.url(), last=READINGS.data["v"][-1]))
        assert rows(con, "select count(*), sum(v) from readings") == [(ROWS, TOTAL)]
        with fails("derived"):
            con.sql("select * from derived")
    with slicehouse.connect(warehouse) as con:
        assert scalar(con, "select count(*) from readings") == ROWS
    assert segment_files(warehouse) == before


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "flipped_bit": flip_a_bit,
    "cut_in_half": lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "emptied": lambda path: path.write_bytes(b""),
    "deleted": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_segment_is_reported_by_table_and_file(warehouse, damage):
    segment = segment_files(warehouse)[0]
    DAMAGE[damage](segment)
    with slicehouse.connect(warehouse) as con:
        for statement in (
            "select v from readings",
            "update readings set v = v + 1",
            "alter table readings alter sortkey (v)",
        ):
            with fails("readings", segment.name, kind=slicehouse.OperationalError):
                con.sql(statement)
        assert scalar(con, "select sum(id) from notes") == 3
        con.sql("drop table readings")
    assert segment_files(warehouse) == []


def test_no_flipped_bit_changes_an_answer(warehouse):
    segment = segment_files(warehouse)[0]
    sound = segment.read_bytes()
    for position in [*range(12), *range(12, len(sound), 9973), *range(len(sound) - 900, len(sound), 13)]:
        segment.write_bytes(sound[:position] + bytes([sound[position] ^ 4]) + sound[position + 1 :])
        with slicehouse.connect(warehouse) as con:
            try:
                assert scalar(con, "select sum(v) from readings where v >= 0") == TOTAL
            except slicehouse.OperationalError as error:
                assert segment.name in str(error)


def edit_catalog(warehouse, sql):
    with contextlib.closing(sqlite3.connect(warehouse / "catalog.db")) as catalog:
        catalog.executescript(sql)


def test_a_damaged_inline_segment_is_reported_by_table(warehouse):
    edit_catalog(warehouse, "update segments set inline = zeroblob(length(inline)) where inline is not null")
    with slicehouse.connect(warehouse) as con:
        with fails("notes", kind=slicehouse.OperationalError):
            con.sql("select id from notes")
        assert scalar(con, "select sum(v) from readings") == TOTAL


def contents(warehouse):
    """SQLite makes its two side files for any reader."""
    files = [
        path for path in warehouse.rglob("*") if path.is_file() and not path.name.endswith(("-wal", "-shm"))
    ]
    return {path: path.read_bytes() for path in files}


NOT_OURS = {
    "upgrade slicehouse": lambda warehouse: edit_catalog(warehouse, "pragma user_version = 999"),
    "not a slicehouse catalog": lambda warehouse: edit_catalog(warehouse, "pragma application_id = 7"),
    "catalog": lambda warehouse: (warehouse / "catalog.db").write_bytes(b"junk" * 5000),
}


@pytest.mark.parametrize("read_only", [False, True])
@pytest.mark.parametrize("message", NOT_OURS, ids=["newer", "foreign", "junk"])
def test_an_unreadable_catalog_is_refused_and_nothing_is_touched(warehouse, message, read_only):
    (warehouse / "segments" / f"{'0' * 32}.seg").write_bytes(b"a newer release may need this")
    NOT_OURS[message](warehouse)
    before = contents(warehouse)
    with fails(warehouse.name, message):
        slicehouse.connect(warehouse, read_only=read_only)
    assert contents(warehouse) == before


def test_segments_without_a_catalog_are_not_taken_for_leftovers(warehouse):
    (warehouse / "catalog.db").unlink()
    before = contents(warehouse)
    with fails("catalog.db"):
        slicehouse.connect(warehouse)
    assert contents(warehouse) == before
