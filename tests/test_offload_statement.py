"""OFFLOAD moves rows from a hot table to Parquet files, and neither loses nor doubles one."""

import random
import shutil
from datetime import date, timedelta

import pyarrow.parquet as pq
import pytest

import slicehouse
from support.checks import assert_same, fails, rows, scalar
from support.oracle import ask_duckdb
from support.samples import every_type
from support.tables import Table, create_hot, parquet_bytes

COUNT = 3000
IDS = random.Random(0).sample(range(COUNT), COUNT)
CALLS = Table.of(
    "calls",
    id=("int", IDS),
    day=("date", [date(2022, 1, 1) + timedelta(key // 3) for key in IDS]),
    area=("varchar(8)", [["north", "south", None][key % 3] for key in IDS]),
    seconds=("int", [None if key % 10 == 0 else key % 100 for key in IDS]),
)


@pytest.fixture
def calls(con):
    return create_hot(con, CALLS, "distkey(id) sortkey(id)", loads=3)


def offload(con, store, clauses=""):
    [outcome] = con.sql(f"offload calls to '{store.url('cold/')}' {clauses}").to_arrow().to_pylist()
    return outcome


def assert_whole(con, hot):
    assert_same(con.sql("select * from calls_all").to_arrow(), CALLS.data)
    assert rows(con, "select (select count(*) from calls), (select count(*) from cold.calls)") == [
        (hot, COUNT - hot)
    ]


def test_matching_rows_move_to_sorted_parquet(con, folder, calls):
    outcome = offload(con, folder, "where id < 1000")
    files = [folder.path / name for name in folder.keys("cold/")]
    size = sum(file.stat().st_size for file in files)
    assert outcome == {
        "rows": 1000,
        "files": len(files),
        "bytes": size,
        "external_table": "cold.calls",
        "view": "public.calls_all",
    }
    assert_whole(con, 2000)
    assert_same(pq.read_table(files), CALLS.data.sort_by("id")[:1000])
    for file in files:
        ids = pq.read_table(file)["id"].to_pylist()
        assert ids == sorted(ids)


@pytest.mark.parametrize(
    "partitioning", ["", "partition by (area)", "partition by (extract(year from day) as yr, area)"]
)
def test_repeated_runs_move_only_what_is_left(con, store, calls, partitioning):
    # The second condition is NULL for a tenth of the rows, which stay.
    runs = [("where id < 0", 0), ("where seconds < 50", 1350), ("where seconds < 50", 0), ("", 1650)]
    hot = COUNT
    for condition, moved in runs:
        assert offload(con, store, f"{partitioning} {condition}")["rows"] == moved
        hot -= moved
        assert_whole(con, hot)


def test_partitions_are_registered_pruned_and_read_by_duckdb(con, duck, folder, calls):
    offload(con, folder, "partition by (extract(year from day) as yr, area)")
    assert scalar(con, "select count(*) from svv_external_partitions where schemaname = 'cold'") == 9
    assert con.sql("select sum(id) from cold.calls where yr = 2023 and area = 'north'").stats.files == 1
    assert con.sql("select sum(id) from calls_all where area is null").stats.files == 3
    sql = f"select id, day, area, seconds from '{folder.url('cold/**/*.parquet')}' where yr = year(day)"
    assert_same(ask_duckdb(duck, sql), CALLS.data)


def test_every_type(con, folder):
    con.sql(f"alter table {create_hot(con, every_type(400))} rename to calls")
    con.sql("""alter table calls add column at timestamptz default '2024-02-29 01:02:03+05';
        alter table calls add column t time default '01:02:03';
        alter table calls add column b varbyte(2) default 'ab';
        alter table calls add column c char(4) default 'a'""")
    before = con.sql("select * from calls order by id").to_arrow()
    offload(con, folder, "where id % 2 = 0")
    assert con.sql("select * from calls_all order by id").to_arrow().equals(before)


def test_a_condition_that_changes_each_time_is_evaluated_once(con, folder, calls):
    assert_whole(con, COUNT - offload(con, folder, "where random() < 0.5")["rows"])


def test_deleted_rows_stay_deleted_and_equal_rows_stay_apart(con, folder):
    con.sql("create table calls (id int) diststyle all; insert into calls values (1), (1), (2), (3), (4)")
    con.sql("delete from calls where id = 2")
    assert offload(con, folder, "where id < (select max(id) from calls)")["rows"] == 3
    assert rows(con, "select * from calls_all order by 1") == [(1,), (1,), (3,), (4,)]


def test_a_column_added_between_runs(con, folder, calls):
    offload(con, folder, "partition by (area) where id < 1000")
    con.sql("alter table calls add column note varchar(8); update calls set note = 'new'")
    offload(con, folder, "partition by (area) where id < 2000")
    assert rows(con, "select note, count(*), min(id) from calls_all group by 1 order by 1") == [
        ("new", 2000, 1000),
        (None, 1000, 0),
    ]


def test_a_table_outside_public_and_a_new_connection(tmp_path, folder):
    with slicehouse.connect(tmp_path / "warehouse") as con:
        con.sql("create schema crm; create table crm.calls as select 1 as id union all select 2")
        [(*_, table, view)] = rows(con, f"offload crm.calls to '{folder.url()}' where id = 1")
    with slicehouse.connect(tmp_path / "warehouse") as con:
        assert (table, view) == ("cold.crm_calls", "crm.calls_all")
        assert (rows(con, f"select * from {table}"), scalar(con, f"select sum(id) from {view}")) == (
            [(1,)],
            3,
        )


@pytest.mark.parametrize("cause", ["a_failing_row", "a_blocked_folder"])
def test_a_run_that_fails_midway_changes_nothing(con, folder, calls, cause):
    partitioning = "partition by (area)"
    offload(con, folder, f"{partitioning} where area = 'north' and id < 300")
    folder.write("cold/area=south", b"a file where the folder should go")
    with fails():
        offload(
            con, folder, partitioning + (" where 1 / (id - 2999) <= 0" if cause == "a_failing_row" else "")
        )
    assert_whole(con, COUNT - 100)
    folder.delete("cold/area=south")
    offload(con, folder, partitioning)
    assert_whole(con, 0)
    assert scalar(con, 'select count(distinct "$path") from cold.calls') == len(folder.keys())


def offload_twice_with_a_backup_between(warehouse, backup, folder):
    with slicehouse.connect(warehouse) as con:
        create_hot(con, CALLS)
        offload(con, folder, "where id < 1000")
    shutil.copytree(warehouse, backup)
    with slicehouse.connect(warehouse) as con:
        offload(con, folder, "where id < 2000")


def test_the_files_of_a_run_that_never_committed_are_ignored_and_then_removed(tmp_path, folder):
    warehouse, before = tmp_path / "warehouse", tmp_path / "before"
    offload_twice_with_a_backup_between(warehouse, before, folder)
    # The earlier warehouse with the later files is what a crash just before the commit leaves.
    for note in warehouse.glob("segments/*.offload"):
        shutil.copy(note, before / "segments")
    shutil.rmtree(warehouse)
    before.rename(warehouse)
    with slicehouse.connect(warehouse) as con:
        assert_whole(con, 2000)
        offload(con, folder, "where id < 1500")
        assert_whole(con, 1500)
    assert pq.read_table(folder.url("cold")).num_rows == 1500


@pytest.mark.parametrize(
    ("sql", "word"),
    [
        ("offload absent to '{}'", "absent"),
        ("offload calls_all to '{}'", "calls_all"),
        ("offload calls to '{}' where absent = 1", "absent"),
        ("offload calls to '{}' partition by (absent)", "absent"),
        ("offload calls to '{}' partition by (area)", "partition"),
        ("offload calls to '{}elsewhere/'", "cold"),
        ("begin; offload calls to '{}'", "transaction"),
    ],
)
def test_a_refused_run_changes_nothing(con, folder, calls, sql, word):
    offload(con, folder, "where id < 1000")
    files = folder.keys()
    with fails(word):
        con.sql(sql.format(folder.url("cold/")))
    con.sql("rollback")
    assert_whole(con, 2000)
    assert folder.keys() == files


def test_a_view_of_the_users_is_not_replaced(con, folder, calls):
    con.sql("create view calls_all as select 7 as mine")
    with fails("calls_all"):
        offload(con, folder)
    assert rows(con, "select mine, (select count(*) from calls) from calls_all") == [(7, COUNT)]


def test_the_first_run_needs_an_empty_folder(con, folder, calls):
    folder.write("cold/theirs.parquet", parquet_bytes(CALLS.data))
    with fails("empty", "theirs.parquet"):
        offload(con, folder)
    assert scalar(con, "select count(*) from calls") == COUNT


def test_a_restored_warehouse_leaves_later_files_alone(tmp_path, folder):
    warehouse, backup = tmp_path / "warehouse", tmp_path / "backup"
    offload_twice_with_a_backup_between(warehouse, backup, folder)
    shutil.rmtree(warehouse)
    backup.rename(warehouse)
    files = set(folder.keys())
    with slicehouse.connect(warehouse) as con:
        offload(con, folder, "where id < 1500")
        assert_whole(con, 1500)
    assert files < set(folder.keys())


def test_a_copy_of_a_warehouse_leaves_the_originals_files_alone(tmp_path, folder):
    original, copy = tmp_path / "original", tmp_path / "copy"
    with slicehouse.connect(original) as con:
        create_hot(con, CALLS)
        offload(con, folder, "where id < 1000")
    shutil.copytree(original, copy)
    for warehouse, bound in [(original, 2000), (copy, 1500)]:
        with slicehouse.connect(warehouse) as con:
            offload(con, folder, f"where id < {bound}")
    for warehouse, bound in [(original, 2000), (copy, 1500)]:
        with slicehouse.connect(warehouse) as con:
            assert_whole(con, COUNT - bound)


@pytest.mark.parametrize("owner", ["another_warehouse", "a_dropped_table"])
def test_committed_files_are_not_taken_for_leftovers(con, folder, calls, owner):
    if owner == "another_warehouse":
        with slicehouse.connect() as other:
            create_hot(other, CALLS)
            offload(other, folder, "where id < 1000")
    else:
        offload(con, folder, "where id < 1000")
        con.sql("drop view calls_all; drop table cold.calls")
    files = folder.keys()
    with fails("empty"):
        offload(con, folder)
    assert folder.keys() == files
