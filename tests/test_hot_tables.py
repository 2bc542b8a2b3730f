"""Hot tables give back what was put in, however it is distributed and encoded."""

import random
from datetime import UTC, datetime, time

import pytest

import slicehouse
from support.checks import assert_same, fails, rows, scalar
from support.samples import EDGE_VALUES, every_type
from support.tables import Table, create_hot

HOT_EDGE_VALUES = EDGE_VALUES | {
    "time": [time(0, 0), time(23, 59, 59, 999999), time(12, 30, 0, 500)],
    "timestamptz": [datetime(1969, 12, 31, 23, 59, 59, 999999, UTC), datetime(2024, 2, 29, tzinfo=UTC)],
}
DISTRIBUTIONS = [
    "",
    "diststyle auto",
    "diststyle even",
    "diststyle all",
    "diststyle key distkey(k)",
    "distkey(id)",
]


@pytest.mark.parametrize("sql_type", HOT_EDGE_VALUES)
def test_literals_round_trip(con, sql_type):
    values = [*HOT_EDGE_VALUES[sql_type], None]
    texts = ["null" if value is None else "'" + str(value).replace("'", "''") + "'" for value in values]
    con.sql(f"create table t (id int, v {sql_type})")
    con.sql("insert into t values " + ", ".join(f"({index}, {text})" for index, text in enumerate(texts)))
    assert [value for (value,) in rows(con, "select v from t order by id")] == values


def test_a_time_with_a_zone_round_trips(con):
    con.sql("create table t (id int, v timetz)")
    con.sql("insert into t values (1, '12:30:00+02'), (2, '12:30:00+00'), (3, null)")
    assert rows(con, "select id from t where v = '10:30:00+00'::timetz") == [(1,)]


@pytest.mark.parametrize("sql_type", HOT_EDGE_VALUES)
def test_segments_round_trip(tmp_path, sql_type):
    rng, edges, count = random.Random(0), HOT_EDGE_VALUES[sql_type], 3 * 4096 + 1
    table = Table.of(
        "t",
        # Noise, so that the load is too large for the catalog however well the rest compresses.
        id=("bigint", [number << 48 | rng.getrandbits(48) for number in range(count)]),
        mixed=(sql_type, rng.choices([*edges, None], k=count)),
        constant=(sql_type, [edges[0]] * count),
        runs=(sql_type, [edges[number // 1000 % len(edges)] for number in range(count)]),
        sparse=(sql_type, [edges[1] if number % 5000 == 0 else None for number in range(count)]),
        absent=(sql_type, [None] * count),
    )
    with slicehouse.connect(tmp_path / "wh", nodes=1, slices_per_node=1) as con:
        create_hot(con, table)
    with slicehouse.connect(tmp_path / "wh") as con:
        assert_same(con.sql("select * from t order by id").to_arrow(), table.data, ordered=True)


def test_integers_of_every_bit_width_round_trip(con):
    rng = random.Random(0)
    columns = {
        f"bits_{bits}": ("bigint", [rng.getrandbits(bits) - 2 ** (bits - 1) for _ in range(5000)])
        for bits in range(1, 65)
    }
    table = Table.of("t", id=("int", range(5000)), **columns)
    create_hot(con, table)
    assert_same(con.sql("select * from t").to_arrow(), table.data)


def test_distinct_and_very_long_strings_round_trip(con):
    values = [f"http://example.com/{number * 7919}" for number in range(70_000)] + ["é" * 32_767]
    table = Table.of("t", v=("varchar(65535)", values))
    create_hot(con, table, "diststyle all")
    assert_same(con.sql("select * from t").to_arrow(), table.data)


@pytest.mark.parametrize("attributes", DISTRIBUTIONS)
@pytest.mark.parametrize(("nodes", "slices_per_node"), [(1, 1), (3, 2)])
def test_each_row_is_seen_once_under_every_distribution(attributes, nodes, slices_per_node):
    table = Table.of("t", id=("int", range(20_000)), k=("int", [None, 1, 1, 1, 2] * 4000))
    with slicehouse.connect(nodes=nodes, slices_per_node=slices_per_node) as con:
        create_hot(con, table, attributes, loads=2)
        assert_same(con.sql("select * from t").to_arrow(), table.data)
        assert rows(con, "select k, count(*) from t group by k order by k") == [
            (1, 12_000),
            (2, 4000),
            (None, 4000),
        ]


@pytest.mark.parametrize(
    ("left", "right", "value"),
    [
        ("smallint", "bigint", int),
        ("int", "decimal(12,2)", int),
        ("decimal(9,2)", "decimal(30,6)", int),
        ("real", "double precision", float),
        ("char(8)", "varchar(20)", str),
    ],
)
def test_equal_distribution_keys_of_different_types_meet(left, right, value):
    keys = [value(number) for number in range(-500, 500)]
    with slicehouse.connect(nodes=3, slices_per_node=2) as con:
        create_hot(con, Table.of("a", k=(left, keys)), "distkey(k)")
        create_hot(con, Table.of("b", k=(right, keys)), "distkey(k)")
        assert scalar(con, "select count(*) from a join b on a.k = b.k") == len(keys)


def test_distribution_keys_that_differ_in_trailing_blanks_meet():
    keys = [f"k{number}" + " " * blanks for number in range(100) for blanks in range(3)]
    with slicehouse.connect(nodes=3, slices_per_node=2) as con:
        create_hot(con, Table.of("t", k=("varchar(8)", keys)), "distkey(k)")
        assert rows(con, "select count(*) from t group by k") == [(3,)] * 100
        assert scalar(con, "select count(*) from t a join t b on a.k = b.k") == 900


def test_small_and_large_loads_are_read_together(con):
    table = every_type()
    create_hot(con, table)
    for number in range(-20, 0):
        con.sql("insert into every_type (id) values (%s)", [number])
    assert rows(con, "select count(*), min(id) from every_type") == [(len(table.data) + 20, -20)]
    assert_same(con.sql("select * from every_type where id >= 0").to_arrow(), table.data)


def test_create_table_as_keeps_values_and_types(con):
    table = every_type()
    create_hot(con, table)
    con.sql("create table twin distkey(a_int) sortkey(a_date) as select * from every_type")
    assert con.sql("select * from twin order by id").to_arrow().equals(table.data)


def test_inserting_a_table_into_itself_doubles_it(con):
    create_hot(con, Table.of("t", id=("int", range(30_000))))
    con.sql("insert into t select id + 30000 from t")
    assert rows(con, "select count(*), count(distinct id) from t") == [(60_000, 60_000)]


def test_an_empty_table(con):
    con.sql("create table t (k int, v int)")
    assert con.sql("select * from t").to_arrow().shape == (0, 2)
    assert rows(con, "select count(*), sum(v), min(v) from t") == [(0, None, None)]
    assert rows(con, "select k, count(*) from t group by k") == []


def test_a_dropped_table_leaves_nothing_to_its_successor(con):
    create_hot(con, every_type())
    con.sql("drop table every_type")
    with fails("every_type"):
        con.sql("select * from every_type")
    con.sql("create table every_type (id int)")
    assert scalar(con, "select count(*) from every_type") == 0


def test_a_folder_with_segments_but_no_catalog_is_refused_and_left_alone(tmp_path):
    path, rng = tmp_path / "wh", random.Random(0)
    with slicehouse.connect(path, nodes=1, slices_per_node=1) as con:
        create_hot(con, Table.of("t", id=("bigint", [rng.getrandbits(63) for _ in range(20_000)])))
    segments = set((path / "segments").iterdir())
    assert segments
    for file in path.glob("catalog*"):
        file.unlink()
    with fails("segments", "catalog", kind=slicehouse.OperationalError):
        slicehouse.connect(path)
    assert set((path / "segments").iterdir()) == segments
