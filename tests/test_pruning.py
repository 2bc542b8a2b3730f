"""Columns, row groups and blocks that cannot matter are not read, and those that can are."""

import math
import random

import pytest

from support.checks import assert_same, rows, scalar
from support.tables import Table, create, create_hot, create_parquet, declare_parquet, parquet_bytes

GROUP = 1000
EVENTS = Table.of(
    "events",
    id=("int", range(20 * GROUP)),
    label=("varchar(10)", [f"k{number:05}" for number in range(20 * GROUP)]),
    late=("int", [None] * 19 * GROUP + [1] * GROUP),
)


def events(con, store, **options):
    return create_parquet(con, store, EVENTS, files=2, row_group_size=GROUP, **options)


def test_only_the_needed_columns_are_fetched(con, store):
    rng = random.Random(0)
    # Wider than any gap worth reading across to save a request.
    table = Table.of(
        "wide",
        id=("int", range(4000)),
        payload=("varchar(1500)", [rng.randbytes(750).hex() for _ in range(4000)]),
    )
    options = {"row_group_size": 2000, "compression": "none"}
    name, size = create_parquet(con, store, table, **options), len(parquet_bytes(table.data, **options))
    narrow, wide = con.sql(f"select sum(id) from {name}"), con.sql(f"select sum(len(payload)) from {name}")
    assert (narrow.fetchall(), wide.fetchall()) == ([(sum(range(4000)),)], [(1500 * 4000,)])
    assert 0 < narrow.stats.s3_scanned_bytes < size / 4
    assert wide.stats.s3_scanned_bytes > size * 0.9


@pytest.mark.parametrize(
    ("condition", "ids", "groups"),
    [
        ("id = 4321", [4321], 1),
        ("id between 999 and 1000", [999, 1000], 2),
        ("id >= 19999", [19999], 1),
        ("id < 1", [0], 1),
        ("id > 19999", [], 0),
        ("id in (5, 17000)", [5, 17000], 2),
        ("id = 5 or id = 17000", [5, 17000], 2),
        ("label = 'k12000'", [12000], 1),
        ("late is not null and id % 1000 = 1", [19001], 1),
    ],
)
def test_a_filter_prunes_row_groups(con, store, condition, ids, groups):
    result = con.sql(f"select id from {events(con, store)} where {condition} order by id")
    assert [found for (found,) in result.fetchall()] == ids
    assert result.stats.s3_scanned_rows <= groups * GROUP


def test_a_file_without_statistics_is_read_whole(con, folder):
    name = events(con, folder, write_statistics=False)
    assert rows(con, f"select label from {name} where id = 4321") == [("k04321",)]


@pytest.mark.parametrize("source", ["hot", "parquet", "text"])
@pytest.mark.parametrize("key", ["id", "label"])
def test_join_keys_prune_row_groups(con, store, source, key):
    wanted = Table("wanted", EVENTS.types, EVENTS.data.take([12_010, 12_500, 12_990]))
    fact, dim = events(con, store), create(con, store, wanted, source)
    result = con.sql(f"select count(*), sum(e.id) from {fact} e join {dim} w on e.{key} = w.{key}")
    assert result.fetchall() == [(3, 37_500)]
    assert result.stats.s3_scanned_rows <= GROUP + 3


@pytest.mark.parametrize(
    ("sql", "count"),
    [
        ("from {events} e left join wanted w on e.id = w.id", 20 * GROUP),
        ("from wanted w full join {events} e on e.id = w.id", 20 * GROUP),
        ("from {events} e where e.id not in (select id from wanted)", 20 * GROUP - 2),
        ("from {events} e where not exists (select 1 from wanted w where w.id = e.id)", 20 * GROUP - 2),
    ],
)
def test_join_keys_do_not_prune_rows_that_are_kept_unmatched(con, folder, sql, count):
    create_hot(con, Table.of("wanted", id=("int", [12_010, 12_500])))
    assert scalar(con, "select count(e.label) " + sql.format(events=events(con, folder))) == count


@pytest.mark.parametrize("source", ["hot", "parquet"])
@pytest.mark.parametrize(("stored", "asked"), [("b  ", "b"), ("b", "b  ")])
def test_string_ranges_allow_for_trailing_blanks(con, folder, source, stored, asked):
    name = create(con, folder, Table.of("t", k=("varchar(8)", [stored] * 20_000)), source)
    create_hot(con, Table.of("wanted", k=("varchar(8)", [asked])))
    for operator in ("=", "<=", ">="):
        assert scalar(con, f"select count(*) from {name} where k {operator} '{asked}'") == 20_000, operator
    assert scalar(con, f"select count(*) from {name} t join wanted w on t.k = w.k") == 20_000


@pytest.mark.parametrize("source", ["hot", "parquet"])
def test_float_ranges_allow_for_nan(con, folder, source):
    # Parquet statistics leave NaN out, yet it sorts above every number.
    name = create(con, folder, Table.of("t", x=("double precision", [1.0, math.nan] * 10_000)), source)
    assert scalar(con, f"select count(*) from {name} where x > 5") == 10_000


@pytest.mark.parametrize("attributes", ["diststyle even", "distkey(id) sortkey(id)"])
def test_zone_maps_prune_hot_blocks(con, attributes):
    create_hot(con, Table.of("t", id=("bigint", range(400_000))), attributes)
    result = con.sql("select count(*), min(id) from t where id between 200000 and 200009")
    assert result.fetchall() == [(10, 200_000)]
    assert 10 <= result.stats.hot_scanned_rows < 100_000


@pytest.mark.parametrize(
    ("condition", "ids"),
    [
        ("id = 4321", [4321]),
        ("id between 999 and 1000", [999, 1000]),
        ("label = 'k12000'", [12000]),
        ("id in (5, 17000)", [5, 17000]),
        ("late = 1 and id % 1000 = 1", [19001]),
    ],
)
def test_the_page_index_prunes_within_a_row_group(con, store, condition, ids):
    options = {"write_page_index": True, "max_rows_per_page": 700}
    result = con.sql(f"select * from {create_parquet(con, store, EVENTS, **options)} where {condition}")
    assert_same(result.to_arrow(), EVENTS.data.take(ids))
    # Rows are read in blocks of 4,096.
    assert result.stats.s3_scanned_rows <= 2 * 4096


@pytest.mark.parametrize("stored", ["int", "bigint"])
@pytest.mark.parametrize(
    ("condition", "ids"),
    [
        ("id = 8642", [8642]),
        ("id = 8643", []),
        ("id in (2, 3, 30000)", [2, 30000]),
    ],
)
def test_bloom_filters_prune_row_groups_whose_ranges_overlap(con, store, stored, condition, ids):
    evens = random.Random(0).sample(range(0, 40 * GROUP, 2), 20 * GROUP)
    table = Table.of("t", id=(stored, evens))
    filters = {"id": {"ndv": GROUP, "fpp": 0.001}}
    store.write("t/part", parquet_bytes(table.data, row_group_size=GROUP, bloom_filter_options=filters))
    name = declare_parquet(con, "t", "id bigint", store.url("t/"))
    result = con.sql(f"select id from {name} where {condition} order by id")
    assert [found for (found,) in result.fetchall()] == ids
    assert result.stats.s3_scanned_rows <= (len(ids) + 1) * GROUP


@pytest.mark.parametrize(
    ("declared", "stored", "asked"), [("varchar(8)", "b  ", "'b'"), ("double precision", -0.0, "0")]
)
def test_bloom_filters_allow_for_equal_values_with_other_bytes(con, folder, declared, stored, asked):
    table = Table.of("t", k=(declared, [stored]))
    name = create_parquet(con, folder, table, bloom_filter_options={"k": {"ndv": 100}})
    assert scalar(con, f"select count(*) from {name} where k = {asked}") == 1
