"""Structs, arrays and maps in external tables and paths: dots, unnesting and serialization."""

import json

import pyarrow as pa
import pytest

from support.checks import assert_same, fails, rows, scalar
from support.formats import FORMATS, NAMED_FORMATS
from support.oracle import ask_duckdb
from support.tables import PUSHDOWN_MODES, set_pushdown

COLUMNS = """id int, name struct<given:varchar(20), home:struct<zip:int>>, phones array<varchar(20)>,
    orders array<struct<price:double precision, items:array<struct<sku:varchar(8), qty:int>>>>,
    tags map<varchar(8), int>"""
ITEM = pa.struct({"sku": pa.string(), "qty": pa.int32()})
SCHEMA = pa.schema(
    {
        "id": pa.int32(),
        "name": pa.struct({"given": pa.string(), "home": pa.struct({"zip": pa.int32()})}),
        "phones": pa.list_(pa.string()),
        "orders": pa.list_(pa.struct({"price": pa.float64(), "items": pa.list_(ITEM)})),
        "tags": pa.map_(pa.string(), pa.int32()),
    }
)
CUSTOMERS = pa.Table.from_pylist(
    [
        {
            "id": 1,
            "name": {"given": 'A "é"\n', "home": {"zip": 10}},
            "phones": ["x", None, "y"],
            "orders": [
                {"price": 1.5, "items": [{"sku": "a", "qty": 1}, {"sku": "b", "qty": None}]},
                {"price": 2.5, "items": []},
            ],
            "tags": {"k": 1, "Z": None},
        },
        {"id": 2, "name": {"given": "null"}, "phones": [], "orders": [], "tags": {}},
        {"id": 3},
        {"id": 4, "phones": ["x"], "orders": [{"items": [{"sku": "a", "qty": 5}]}], "tags": {"k": 2}},
    ],
    SCHEMA,
)

# `{}` stands for the table, as `c`.
QUERIES = {
    "select c.id, c.name.given, c.name.home.zip from {}": [
        (1, 'A "é"\n', 10),
        (2, "null", None),
        (3, None, None),
        (4, None, None),
    ],
    "select c.id from {} where c.name.home.zip + 1 = 11": [(1,)],
    "select count(*) from {}": [(4,)],
    "select c.id, p from {}, c.phones p": [(1, "x"), (1, None), (1, "y"), (4, "x")],
    "select p, count(*) from {}, c.phones p where p is not null group by p": [("x", 2), ("y", 1)],
    "select c.id, o.price from {}, c.orders o": [(1, 1.5), (1, 2.5), (4, None)],
    "select c.id, o.price from {} join c.orders o on o.price > 2": [(1, 2.5)],
    "select c.id, o.price from {} left join c.orders o on true": [
        (1, 1.5),
        (1, 2.5),
        (2, None),
        (3, None),
        (4, None),
    ],
    "select c.id, o.price, i.sku from {}, c.orders o, o.items i": [
        (1, 1.5, "a"),
        (1, 1.5, "b"),
        (4, None, "a"),
    ],
    "select o.price, i.qty from {} join c.orders o on true left join o.items i on true where c.id = 1": [
        (1.5, 1),
        (1.5, None),
        (2.5, None),
    ],
    "select count(*) from {}, c.orders o, c.phones p": [(7,)],
    "select c.id, (select count(*) from c.orders o) from {}": [(1, 2), (2, 0), (3, 0), (4, 1)],
    "select c.id, (select max(o.price) from c.orders o where o.price < 2) from {}": [
        (1, 1.5),
        (2, None),
        (3, None),
        (4, None),
    ],
    "select c.id, (select sum(i.qty) from c.orders o, o.items i) from {}": [
        (1, 1),
        (2, None),
        (3, None),
        (4, 5),
    ],
    "select c.id from {} where exists (select 1 from c.phones p where p = 'y')": [(1,)],
    "select w.label, sum(i.qty) from {}, c.orders o, o.items i, wares w where w.sku = i.sku group by 1": [
        ("bolt", 6)
    ],
}
MAP_QUERIES = {
    "select c.id, t.key, t.value from {}, c.tags t": [(1, "k", 1), (1, "Z", None), (4, "k", 2)],
    "select sum(t.value) from {}, c.tags t where t.key = 'k'": [(3,)],
}


def assert_answers(con, source, queries):
    con.sql("create table wares as select 'a'::varchar as sku, 'bolt'::varchar as label")
    for sql, want in queries.items():
        assert sorted(rows(con, sql.format(f"{source} c")), key=repr) == sorted(want, key=repr), sql


@pytest.mark.parametrize("mode", PUSHDOWN_MODES)
@pytest.mark.parametrize("kind", NAMED_FORMATS)
def test_an_external_table(con, folder, kind, mode):
    name = FORMATS[kind].create(con, folder, COLUMNS, CUSTOMERS[:1], CUSTOMERS[1:])
    set_pushdown(con, mode)
    assert_answers(con, name, QUERIES | MAP_QUERIES)


@pytest.mark.parametrize("kind", NAMED_FORMATS)
def test_a_path(con, folder, kind):
    url = folder.write(f"customers.{kind}", FORMATS[kind].encode(CUSTOMERS))
    # JSON does not tell a map from a struct.
    assert_answers(con, f"'{url}'", QUERIES if kind == "json" else QUERIES | MAP_QUERIES)
    assert json.loads(scalar(con, f"select phones from '{url}' where id = 1")) == ["x", None, "y"]


@pytest.mark.parametrize("kind", NAMED_FORMATS)
def test_collections_are_results_only_when_serialized(con, folder, kind):
    name = FORMATS[kind].create(con, folder, COLUMNS, CUSTOMERS)
    for selected in ("*", "c.orders", "c.name.home"):
        with fails("json_serialization_enable"):
            con.sql(f"select {selected} from {name} c")
    con.sql("set json_serialization_enable to true")
    texts = rows(con, f"select * from {name} order by id")
    got = [[key, *(text and json.loads(text) for text in nested)] for key, *nested in texts]
    assert got == [list(row.values()) for row in CUSTOMERS.to_pylist(maps_as_pydicts="strict")]


@pytest.mark.parametrize("kind", NAMED_FORMATS)
def test_fields_that_change_case_move_and_appear(con, folder, kind):
    files = [{"box": [{"W": 1, "unused": "x"}]}, {"BOX": [{"h": 3, "w": 2}]}, {"id": [0]}]
    name = FORMATS[kind].create(con, folder, "id int, box struct<w:int, h:int>", *files)
    assert rows(con, f"select t.box.w, t.box.h from {name} t order by 1") == [(1, None), (2, 3), (None, None)]


@pytest.mark.parametrize("kind", NAMED_FORMATS)
def test_arrays_of_arrays(con, folder, kind):
    name = FORMATS[kind].create(
        con, folder, "grid array<array<int>>", {"grid": [[[1, 2], [], None, [3]], None]}
    )
    assert rows(con, f"select cell from {name} t, t.grid line, line cell order by 1") == [(1,), (2,), (3,)]


def test_many_rows_unnest_as_in_duckdb(con, duck, folder):
    count = 20_000
    parts = [
        [{"sku": f"s{n % 7}", "qty": n + i} for i in range(9000 if n == 5 else n % 4)] for n in range(count)
    ]
    data = pa.table({"id": range(count), "parts": parts})
    columns = "id int, parts array<struct<sku:varchar(4), qty:int>>"
    name = FORMATS["parquet"].create(con, folder, columns, data, row_group_size=7000)
    duck.register("t", data)
    select = "select p.sku, count(*), sum(t.id * 3 + p.qty) from {} where t.id % 3 = 2 group by 1"
    want = ask_duckdb(duck, select.format("t, unnest(t.parts) u(p)"))
    assert_same(con.sql(select.format(f"{name} t, t.parts p")).to_arrow(), want)


@pytest.mark.parametrize("kind", NAMED_FORMATS)
def test_a_nested_value_that_does_not_fit_is_an_error(con, folder, kind):
    name = FORMATS[kind].create(con, folder, "box struct<width:smallint>", {"box": [{"width": 70_000}]})
    with fails("part-0", "box.width"):
        con.sql(f"select t.box.width from {name} t")


@pytest.mark.parametrize(
    ("sql", "word"),
    [
        ("select c.name.nickname from {} c", "nickname"),
        ("select o.weight from {} c, c.orders o", "weight"),
        ("select c.orders.price from {} c", "orders"),
        ("select 1 from {} c, c.name n", "name"),
        ("select 1 from {} c, c.id n", "id"),
        ("select 1 from {} c left join c.orders o on o.price > 2", "ON true"),
    ],
)
def test_a_wrong_way_into_a_value_is_refused(con, folder, sql, word):
    with fails(word):
        con.sql(sql.format(FORMATS["parquet"].create(con, folder, COLUMNS, CUSTOMERS)))
