"""Partitioned external tables: registering, pruning, and the views that show them."""

import json
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import slicehouse
from support.checks import assert_same, fails, rows, scalar
from support.formats import FORMATS
from support.oracle import ask_duckdb
from support.plans import explain
from support.tables import PUSHDOWN_MODES, declare, parquet_bytes, set_pushdown

DAYS = [date(2024, 1, day) for day in (1, 2, 3)]
AREAS = ["north", "south", None]
SALES = pa.Table.from_pylist([{"id": n, "day": DAYS[n % 3], "area": AREAS[n // 3 % 3]} for n in range(90)])


def partitioned(con, store, keys, clauses="stored as parquet"):
    return declare(con, "t", "id bigint", f"partitioned by ({keys}) {clauses}", store.url("t/"))


def write(store, folder_name, *ids):
    store.write(f"{folder_name}/part.parquet", parquet_bytes(pa.table({"id": ids})))
    return store.url(f"{folder_name}/")


def registered(con):
    listed = rows(con, """select "values", location from svv_external_partitions order by 1""")
    return [(json.loads(values), location.rstrip("/")) for values, location in listed]


@pytest.fixture
def sales(con, duck, folder):
    """Nine partitions, as pyarrow writes them."""
    pq.write_to_dataset(SALES, folder.url("t"), ["day", "area"])
    duck.register("sales", SALES)
    name = partitioned(con, folder, "day date, area varchar(8)")
    con.sql(f"msck repair table {name}")
    return name


def test_add_move_and_drop(con, store):
    first, second, elsewhere = write(store, "t/k=9", 1), write(store, "t/b", 2), write(store, "other", 3)
    name = partitioned(con, store, "k int")
    sql = f"select * from {name} order by k"
    con.sql(
        f"alter table {name} add partition (k=1) location '{first}' partition (k='2') location '{second}'"
    )
    assert rows(con, sql) == [(1, 1), (2, 2)]
    con.sql(f"alter table {name} partition (k=2) set location '{elsewhere}'")
    assert rows(con, sql) == [(1, 1), (3, 2)]
    con.sql(f"alter table {name} drop partition (k=1)")
    assert rows(con, sql) == [(3, 2)]
    assert registered(con) == [(["2"], elsewhere.rstrip("/"))]
    assert scalar(con, f"select id from '{first}part.parquet'") == 1


def test_a_partition_is_added_once(con, folder):
    first, second = write(folder, "a", 1), write(folder, "b", 2)
    name = partitioned(con, folder, "k int")
    con.sql(f"alter table {name} add partition (k=1) location '{first}'")
    with fails("already exists"):
        con.sql(f"""alter table {name} add partition (k=2) location '{second}'
            partition (k='01') location '{second}'""")
    con.sql(f"alter table {name} add if not exists partition (k=1) location '{second}'")
    assert rows(con, f"select * from {name}") == [(1, 1)]


@pytest.mark.parametrize(
    ("action", "word"),
    [
        ("add partition (yr=1) location '{}'", "area"),
        ("add partition (yr=1, area='a', shelf=2) location '{}'", "yr, area"),
        ("add partition (yr='soon', area='a') location '{}'", "soon"),
        ("add partition (yr=1, area='too long') location '{}'", "area"),
        ("drop partition (yr=1, area='a')", "partition"),
        ("partition (yr=1, area='a') set location '{}'", "partition"),
        ("add column area int", "area"),
        ("drop column area", "area"),
    ],
)
def test_a_wrong_change_is_refused(con, folder, action, word):
    name = partitioned(con, folder, "yr int, area varchar(4)")
    with fails(word):
        con.sql(f"alter table {name} {action.format(folder.url())}")
    assert registered(con) == []


def test_a_key_may_not_repeat_a_column(con, folder):
    with fails('"id"'):
        partitioned(con, folder, "id int")


@pytest.mark.parametrize(
    ("declared", "text", "want"),
    [
        ("smallint", "07", 7),
        ("bigint", "-5", -5),
        ("decimal(5,2)", "1.5", Decimal("1.50")),
        ("boolean", "true", True),
        ("date", "2024-02-29", date(2024, 2, 29)),
        ("timestamp", "2024-02-29 01%3A02%3A03", datetime(2024, 2, 29, 1, 2, 3)),
        ("varchar(8)", "%C3%A9%2F07", "é/07"),
    ],
)
def test_key_types(con, folder, declared, text, want):
    write(folder, f"t/k={text}", 1)
    write(folder, "t/k=__HIVE_DEFAULT_PARTITION__", 2)
    name = partitioned(con, folder, f"k {declared}")
    con.sql(f"msck repair table {name}")
    assert rows(con, f"select * from {name} order by id") == [(1, want), (2, None)]
    assert rows(con, f"select id from {name} where k = %s", [want]) == [(1,)]


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_is_partitioned(con, folder, kind):
    for key in (1, 10):
        folder.write(f"t/k={key}/deeper/part", FORMATS[kind].encode(pa.table({"id": [key, key + 1]})))
    name = partitioned(con, folder, "k int", FORMATS[kind].clauses)
    con.sql(f"msck repair table {name}")
    assert rows(con, f"select k, count(*), sum(id) from {name} group by 1 order by 1") == [
        (1, 2, 3),
        (10, 2, 21),
    ]
    assert rows(con, f"select k from {name} where k = 1") == [(1,), (1,)]


def test_unregistered_files_name_msck_which_adds_only_what_is_new(con, store):
    name = partitioned(con, store, "k int")
    assert scalar(con, f"select count(*) from {name}") == 0
    for number, key in enumerate(["t/k=1", "t/_temporary/k=2", "t/backup", "t2/k=3"]):
        write(store, key, number)
    with fails("MSCK"):
        con.sql(f"select * from {name}")
    con.sql(f"msck repair table {name}")
    write(store, "t/K=4", 4)
    assert rows(con, f"select * from {name}") == [(0, 1)]
    con.sql(f"msck repair table {name}")
    assert rows(con, f"select * from {name} order by 1") == [(0, 1), (4, 4)]


@pytest.mark.parametrize(
    ("condition", "qualified"),
    [
        ("day = '2024-01-02'", 3),
        ("day > '2024-01-01' and area = 'north'", 2),
        ("area is null", 3),
        ("area <> 'north'", 3),
        ("day = '2024-01-01' or area = 'south'", 5),
        ("extract(day from day) in (1, 3) and upper(area) like 'S%'", 2),
        ("day = '2024-01-02' and id > 40", 3),
        ("day = '2024-01-02' or id = 0", 9),
        ("day > '2025-01-01'", 0),
    ],
)
def test_a_filter_prunes_partitions(con, duck, sales, condition, qualified):
    sql = f"select id, day, area from {{}} where {condition}"
    result = con.sql(sql.format(sales))
    assert_same(result.to_arrow(), ask_duckdb(duck, sql.format("sales")))
    assert result.stats.files <= qualified
    logged = "select max(total_partitions), max(qualified_partitions) from svl_s3partition where query = %s"
    assert rows(con, logged, [result.stats.query_id]) == [(9, qualified)]
    assert f"Partitions: {qualified} of 9" in explain(con, sql.format(sales))


@pytest.mark.parametrize("mode", PUSHDOWN_MODES)
@pytest.mark.parametrize(
    ("sql", "files"),
    [
        ("select count(*), sum(id) from {} s join holidays h on s.day = h.day", 3),
        ("select count(*), sum(id) from {} s where day in (select day from holidays)", 3),
        ("select count(*), sum(id) from {} s left join holidays h on s.day = h.day", 9),
        ("select count(*), sum(id) from {} s where day not in (select day from holidays)", 9),
    ],
)
def test_a_hot_tables_keys_prune_partitions(con, duck, sales, sql, files, mode):
    holidays = "create table holidays as select date '2024-01-02' as day"
    con.sql(holidays)
    duck.execute(holidays)
    set_pushdown(con, mode)
    result = con.sql(sql.format(sales))
    assert_same(result.to_arrow(), ask_duckdb(duck, sql.format("sales")))
    assert mode != "full" or result.stats.files == files


def test_a_pruned_partition_is_not_opened(con, folder, sales):
    folder.write("t/day=2024-01-01/area=north/damaged.parquet", b"junk")
    assert scalar(con, f"select count(id) from {sales} where area = 'south'") == 30


def test_the_catalog_views(con, folder, sales):
    columns = "select columnname, external_type, columnnum, part_key from svv_external_columns order by 3"
    assert rows(con, columns) == [("id", "bigint", 1, 0), ("day", "date", 2, 1), ("area", "varchar(8)", 3, 2)]
    assert len(registered(con)) == 9
    assert (["2024-01-02", "south"], folder.url("t/day=2024-01-02/area=south")) in registered(con)
    assert rows(con, "select distinct schemaname, tablename from svv_external_partitions") == [("lake", "t")]
    assert rows(con, "select databasename from svv_external_databases") == [("lake",)]
    con.sql(f"select sum(id) from {sales}")
    summary = "select is_partitioned, files from svl_s3query_summary where query = pg_last_query_id()"
    assert rows(con, summary) == [("t", 9)]


def test_partitions_outlive_the_connection_but_not_their_table(tmp_path, folder):
    write(folder, "t/k=1", 7)
    with slicehouse.connect(tmp_path / "warehouse") as con:
        con.sql(f"msck repair table {partitioned(con, folder, 'k int')}")
    with slicehouse.connect(tmp_path / "warehouse") as con:
        assert rows(con, "select * from lake.t") == [(7, 1)]
        con.sql("drop table lake.t")
        partitioned(con, folder, "k int")
        assert registered(con) == []
