"""A warehouse that format version 1 wrote still opens, holds the same, and takes changes."""

import shutil

import pytest

from support.checks import fails, rows, scalar
from support.processes import segment_files
from warehouses import make_v1 as v1


@pytest.fixture
def con(tmp_path):
    with v1.connect(shutil.copytree(v1.FOLDER, tmp_path / "v1")) as connection:
        yield connection


def table(con, name):
    return rows(con, f"select * from {name} order by 1")


def test_every_type(con):
    result = con.sql("select * from every_type order by n")
    assert result.types[1:] == list(v1.TYPES)
    assert result.fetchall() == v1.EVERY_TYPE


def test_every_encoding(con):
    assert table(con, "encoded") == v1.ENCODED
    declared = rows(
        con, "select encoding from pg_table_def where tablename = 'encoded' and \"column\" <> 'n'"
    )
    expected = [name.replace("raw", "none") for name in v1.NUMBER_ENCODINGS + v1.TEXT_ENCODINGS]
    assert sorted(name for (name,) in declared) == sorted(expected)


def test_segment_files_with_deleted_rows_and_altered_columns(con, tmp_path):
    assert len(segment_files(tmp_path / "v1")) == 2
    assert table(con, "events") == v1.EVENTS
    assert con.sql("select * from events").columns == ["id", "digest", "square", "quarter", "five", "note"]
    last = con.sql("select square from events where id = 8999")
    assert last.fetchall() == [(8999**2,)]
    assert last.stats.hot_scanned_rows < 4096


def test_every_key_style(con):
    designs = rows(con, 'select "table", diststyle, sortkey1, sortkey_num from svv_table_info')
    assert {name: tuple(design) for name, *design in designs if name in v1.DESIGNS} == {
        "by_key": ("KEY(word)", "n", 2),
        "evenly": ("EVEN", "INTERLEAVED", 2),
        "everywhere": ("ALL", "AUTO(SORTKEY)", 0),
        "automatic": ("AUTO(ALL)", "AUTO(SORTKEY)", 0),
    }
    for name in v1.DESIGNS:
        assert table(con, name) == v1.WORDS
        con.sql(f"insert into {name} select * from {name}; vacuum {name} to 100 percent")
        assert table(con, name) == sorted(v1.WORDS * 2)


@pytest.mark.parametrize(("name", "key"), [("by_key", "word"), ("events", "id")])
def test_new_rows_hash_to_the_slices_of_the_old(con, name, key):
    con.sql(f"create table fresh distkey ({key}) as select {key} from {name} union all select null")
    join = f"select count(*) from {name} join fresh using ({key})"
    assert "DS_DIST_NONE" in str(con.explain(join))
    assert scalar(con, join) == scalar(con, f"select count(*) from {name}")


def test_identity_defaults_and_constraints(con):
    con.sql("insert into shop.tickets (name) values ('Cy')")
    assert table(con, "shop.tickets") == [(100, "Ada", 2), (105, "Bob", 2), (110, "Cy", 2)]
    assert scalar(con, "select id from shop.tickets where name = 'ADA'") == 100
    assert scalar(con, "select remarks from svv_tables where table_name = 'tickets'") == "Sold so far"
    assert scalar(con, "select constraint_type from information_schema.table_constraints") == "PRIMARY KEY"
    with fails("name", "null"):
        con.sql("insert into shop.tickets (seats) values (1)")


def test_views(con):
    assert table(con, "shop.names") == [("Ada",), ("Bob",)]
    assert table(con, "late") == [(len(v1.EVENTS),)]
    with fails("names"):
        con.sql("drop table shop.tickets")


def test_external_partitions(con):
    assert table(con, "lake.sales") == v1.SALES
    assert con.sql("select id from lake.sales where year = 2023").stats.files == 1


def test_an_offloaded_table_goes_on(con):
    assert (table(con, "cold.orders"), table(con, "orders_all")) == (v1.SALES[:2], v1.SALES)
    con.sql(f"offload orders to '{v1.BUCKET}/orders/' partition by (year)")
    assert table(con, "cold.orders") == table(con, "orders_all") == v1.SALES


def test_changes_and_vacuum(con):
    con.sql("update events set five = 6 where id = 1; vacuum events to 100 percent")
    assert table(con, "events") == [(*v1.EVENTS[0][:4], 6, "new"), *v1.EVENTS[1:]]
