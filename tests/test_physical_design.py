"""Distribution, sort keys, encodings and upkeep change what is stored and read, and never an answer."""

import random

import numpy as np
import pyarrow as pa
import pytest

import slicehouse
from support.checks import assert_same, rows, scalar
from support.oracle import ask_duckdb, load_duckdb
from support.plans import explain
from support.random_queries import Queries
from support.random_tables import random_table
from support.samples import every_type
from support.tables import Table, create_hot, insert
from support.trials import Setup, connect_for, report, seeds, try_a_query

BLOCK_ROWS = 4096
PREFIX = "https://www.example.com/a/long/shared/prefix/"
EXACT_ENCODINGS = ["az64", "bytedict", "delta", "lzo", "mostly8"]
ENCODINGS = {
    **dict.fromkeys(["smallint", "int", "decimal"], EXACT_ENCODINGS),
    **dict.fromkeys(["date", "timestamp"], ("az64", "bytedict", "delta", "delta32k", "lzo")),
    **dict.fromkeys(["real", "double precision"], ("bytedict",)),
    "bigint": [*EXACT_ENCODINGS, "delta32k", "mostly16", "mostly32"],
    "boolean": [],
    "char": ["bytedict", "lzo"],
    "varchar": ["bytedict", "lzo", "text255", "text32k"],
}


@pytest.fixture
def con():
    with slicehouse.connect(nodes=2, slices_per_node=2) as connection:
        yield connection


def fill(con, name, ids):
    insert(con, name, pa.table({"id": np.asarray(ids, np.int32)}))


def shuffled(count):
    return np.random.default_rng(0).permutation(count)


def info(con, columns, table="t"):
    [row] = rows(con, f"""select {columns} from svv_table_info where "table" = '{table}'""")
    return row if len(row) > 1 else row[0]


def rows_read(con, table="t"):
    scans = f"stl_scan where query = pg_last_query_id() and trim(perm_table_name) = '{table}'"
    return scalar(con, f"select coalesce(sum(rows_pre_filter), 0) from {scans}")


class RandomDesign:
    """A table under a random design, and random upkeep that the design allows."""

    def __init__(self, rng, con, table):
        self.rng, self.con, self.table = rng, con, table
        self.style = rng.choice(["", "compound", "interleaved", "interleaved"])
        self.distribution = rng.choice(["diststyle auto", "diststyle even", "diststyle all", "key", "key"])
        self.encodings = {name: self._encoding(name) for name in table.types if rng.random() < 0.7}
        columns = [
            f"{name} {kind}" + (f" encode {self.encodings[name]}" if name in self.encodings else "")
            for name, kind in table.types.items()
        ]
        distribution = f"distkey({self._columns(1)})" if self.distribution == "key" else self.distribution
        order = self.style and f"{self.style} sortkey({self._columns(rng.randint(1, 8))})"
        self._run(f"create table {table.name} ({', '.join(columns)}) {distribution} {order}")

    def _run(self, sql):
        # Shown by pytest when the test fails.
        print(f"{sql};")
        self.con.sql(sql)

    def _columns(self, count):
        return ", ".join(self.rng.sample(list(self.table.types), count))

    def _encoding(self, column):
        return self.rng.choice(
            ["raw", "runlength", "zstd", *ENCODINGS[self.table.types[column].split("(")[0]]]
        )

    def vacuum(self):
        forms = ["", "full", "sort only", "delete only", "reindex"]
        if self.style != "interleaved" and self.distribution != "diststyle all":
            forms.append("recluster")
        form = self.rng.choice(forms)
        threshold = "" if form.startswith("re") else self.rng.choice(["", "to 100 percent", "to 50 percent"])
        self._run(f"vacuum {form} {self.table.name} {threshold}")

    def alter(self):
        change = self.rng.choice(["sortkey"] if self.style == "interleaved" else ["sortkey", "distribution"])
        if change == "sortkey":
            self.style = "compound"
            action = self.rng.choice(["sortkey none", f"sortkey ({self._columns(self.rng.randint(1, 3))})"])
        else:
            choices = ["diststyle even", "diststyle all", f"distkey {self._columns(1)}"]
            action = self.distribution = self.rng.choice([c for c in choices if c != self.distribution])
        self._run(f"alter table {self.table.name} alter {action}")

    def analyze(self):
        self._run(f"analyze {self.table.name}")


@pytest.mark.parametrize("seed", seeds(10))
def test_answers_never_depend_on_the_design_or_upkeep(seed, duck):
    rng = random.Random(seed)
    tables = [random_table(rng, "large", rng.choice([9000, 20_000])), random_table(rng, "little", 300)]
    for table in tables:
        duck.from_arrow(table.data.slice(0, 0)).create(table.name)
    queries = Queries(rng, tables, wide=False)
    setups = [Setup({table.name: table.name for table in tables})]
    with connect_for(seed) as con:
        for table in tables:
            design = RandomDesign(rng, con, table)
            parts = table.parts(rng.choice([1, 3, 20]))
            for part in parts:
                insert(con, table.name, part)
                duck.from_arrow(part).insert_into(table.name)
                for _ in range(3 if rng.random() < 3 / len(parts) else 0):
                    if rng.random() < 0.3:
                        delete = f"delete from {table.name} where id % {rng.randint(3, 30)} = 1"
                        con.sql(delete)
                        duck.sql(delete)
                    else:
                        rng.choice([design.vacuum] * 4 + [design.alter, design.analyze])()
            everything = f"select * from {table.name}"
            assert_same(con.sql(everything).to_arrow(), ask_duckdb(duck, everything))
        faults = [fault for _ in range(15) if (fault := try_a_query(con, duck, queries, setups))]
    if faults:
        pytest.fail(report(seed, faults), pytrace=False)


@pytest.mark.parametrize("column", list(every_type().types)[1:])
def test_any_type_can_be_interleaved(con, column):
    table = every_type()
    create_hot(con, table, f"diststyle even interleaved sortkey({column}, id)", loads=2)
    con.sql("vacuum reindex every_type")
    assert_same(con.sql("select * from every_type order by id").to_arrow(), table.data, ordered=True)


@pytest.mark.parametrize("style", ["compound", "interleaved"])
def test_a_load_larger_than_memory_is_sorted(style, duck):
    ids = shuffled(500_000)
    words = pa.array([f"{PREFIX}{number}" for number in range(1000)]).take(ids % 1000)
    table = Table.of("t", id=("int", ids), word=("varchar(60)", words), other=("bigint", ids * 7919))
    load_duckdb(duck, table)
    with slicehouse.connect(nodes=1, slices_per_node=2, memory_limit="8MB") as con:
        create_hot(con, table, f"diststyle even {style} sortkey(id, word)")
        assert info(con, "unsorted, tbl_rows") == (0, len(ids))
        for sql in (
            "select word, count(*), sum(id), sum(other) from t group by word",
            "select * from t where id between 70000 and 70100",
        ):
            assert_same(con.sql(sql).to_arrow(), ask_duckdb(duck, sql))
        assert rows_read(con) <= (4 * BLOCK_ROWS if style == "compound" else len(ids) / 3)


def test_auto_distribution_becomes_even_and_stays_so(con):
    con.sql("create table t (id int)")
    fill(con, "t", range(100_000))
    assert info(con, "diststyle") == "AUTO(ALL)"
    fill(con, "t", [100_000])
    assert info(con, "diststyle") == "AUTO(EVEN)"
    assert scalar(con, "select count(distinct id) from t") == 100_001
    con.sql("delete from t where id > 10")
    con.sql("vacuum t")
    fill(con, "t", [11])
    assert info(con, "diststyle, tbl_rows") == ("AUTO(EVEN)", 12)


def test_only_loads_out_of_key_order_are_unsorted(con):
    con.sql("create table t (id int) diststyle even sortkey(id)")
    for first in range(0, 30_000, 10_000):
        fill(con, "t", first + shuffled(10_000))
    assert info(con, "unsorted") == 0
    fill(con, "t", range(10_000))
    assert info(con, "unsorted") == 25
    assert rows(con, "select sum(rows), sum(sorted_rows) from stv_tbl_perm") == [(40_000, 30_000)]
    con.sql("vacuum sort only t")
    assert info(con, "unsorted") == 0


@pytest.mark.parametrize("form", ["full", "delete only"])
def test_vacuum_returns_space_to_the_disk(tmp_path, form):
    def size():
        return sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())

    with slicehouse.connect(tmp_path) as con:
        con.sql("create table t (id int) diststyle even")
        fill(con, "t", shuffled(500_000))
        con.sql("delete from t where id >= 50000")
        before = size()
        assert info(con, "tbl_rows, estimated_visible_rows") == (500_000, 50_000)
        con.sql(f"vacuum {form} t")
        assert info(con, "tbl_rows") == 50_000
        assert size() < before / 3


def test_small_loads_are_merged(con):
    con.sql("create table t (id int) diststyle even")
    for number in range(200):
        con.sql(f"insert into t values ({number})")
    assert scalar(con, "select count(*) from stv_blocklist where col = 0") <= 40
    assert rows(con, "select id from t order by id") == [(number,) for number in range(200)]


@pytest.fixture(scope="module")
def pages():
    """Every column rises with the sort key, so each has useful zone maps."""
    ids = shuffled(200_000).tolist()
    table = Table.of(
        "t",
        id=("int", ids),
        url=("varchar(80)", [f"{PREFIX}{number:06}" for number in ids]),
        note=("int", [None if number < 100 else number for number in ids]),
    )
    with slicehouse.connect(nodes=1, slices_per_node=2, threads=1) as connection:
        create_hot(connection, table, "diststyle even sortkey(id)")
        create_hot(connection, Table.of("wanted", id=("int", [70_000, 70_005])))
        yield connection


@pytest.mark.parametrize(
    ("rest", "ids"),
    [
        ("where id between 5000 and 5009", range(5000, 5010)),
        ("where id > 199997", [199_998, 199_999]),
        ("where id in (3, 100000, 199000)", [3, 100_000, 199_000]),
        (f"where url = '{PREFIX}123456'", [123_456]),
        (f"where url like '{PREFIX}12345%'", range(123_450, 123_460)),
        ("where note is null", range(100)),
        ("join wanted on t.id = wanted.id", [70_000, 70_005]),
        ("order by id limit 3", range(3)),
        ("order by id desc limit 2", [199_998, 199_999]),
    ],
)
def test_zone_maps_skip_blocks(pages, rest, ids):
    assert sorted(rows(pages, f"select t.id from t {rest}")) == [(number,) for number in ids]
    assert 0 < rows_read(pages) <= 8 * BLOCK_ROWS


def test_count_min_and_max_come_from_metadata(pages):
    result = pages.sql("select count(*), count(note), min(note), max(id), max(url) from t")
    assert result.fetchall() == [(200_000, 199_900, 100, 199_999, f"{PREFIX}199999")]
    assert result.stats.hot_scanned_rows == 0


def test_a_query_answered_from_metadata_is_logged(pages):
    sql = "select count(*) from t"
    pages.sql(sql)
    assert scalar(pages, "select trim(querytxt) from stl_query where query = pg_last_query_id()") == sql


def test_metadata_does_not_count_deleted_rows(con):
    con.sql("create table t (id int) sortkey(id)")
    fill(con, "t", range(10_000))
    con.sql("delete from t where id in (0, 9999)")
    assert rows(con, "select count(*), min(id), max(id) from t") == [(9998, 1, 9998)]


@pytest.mark.parametrize(
    ("sql_type", "encoding"),
    [(kind, name) for kind in ("bigint", "varchar") for name in [*ENCODINGS[kind], "runlength", "zstd"]],
)
def test_every_encoding_is_smaller_than_raw_on_data_that_suits_it(con, sql_type, encoding):
    con.sql(f"create table t (plain {sql_type} encode raw, packed {sql_type} encode {encoding})")
    values = pa.array(np.arange(20_000) // 200)
    if sql_type == "varchar":
        values = pa.array([f"{PREFIX}{value}" for value in values.to_pylist()])
    insert(con, "t", pa.table({"plain": values, "packed": values}))
    sizes = dict(rows(con, "select col, sum(bytes) from stv_blocklist group by col"))
    assert sizes[1] < sizes[0] / 2
    assert scalar(con, "select count(*) from t where plain = packed") == 20_000


def test_analyze_compression_measures_savings_and_spares_the_sort_key(con):
    con.sql("create table t (id bigint encode raw, kind bigint encode raw) sortkey(id)")
    insert(con, "t", pa.table({"id": np.arange(200_000), "kind": shuffled(200_000) % 4}))
    advice = {column: rest for _, column, *rest in rows(con, "analyze compression t")}
    assert advice["id"] == ["raw", 0]
    encoding, promised = advice["kind"]
    size = "select sum(bytes) from stv_blocklist where col = 1"
    before = scalar(con, size)
    con.sql(f"alter table t alter column kind encode {encoding}")
    assert promised > 80
    assert 100 * (1 - scalar(con, size) / before) == pytest.approx(float(promised), abs=3)


def test_tables_distributed_on_the_join_key_move_no_rows(con):
    for name, attributes in {"a": "distkey(id)", "b": "distkey(id)", "c": "diststyle even"}.items():
        con.sql(f"create table {name} (id int) {attributes}")
        fill(con, name, shuffled(10_000))
    for other, collocated in (("b", True), ("c", False)):
        sql = f"select count(*) from a join {other} using (id)"
        assert ("DS_DIST_NONE" in explain(con, sql)) == collocated
        assert scalar(con, sql) == 10_000
        assert ("Steps: one" in explain(con, f"select id, count(*) from {other} group by id")) == collocated


def test_table_info_shows_the_design_and_its_skew(con):
    con.sql("create table t (id int) distkey(id) sortkey(id)")
    assert rows(con, "select * from svv_table_info") == []
    fill(con, "t", [*range(1000), *[7] * 9000])
    assert info(con, "diststyle, sortkey1, sortkey_num, tbl_rows") == ("KEY(id)", "id", 1, 10_000)
    counts = [count for (count,) in rows(con, "select rows from stv_tbl_perm where trim(name) = 't'")]
    assert len(counts) == 4
    assert float(info(con, "skew_rows")) == pytest.approx(max(counts) / min(counts), abs=0.01)


def test_a_growing_interleaved_key_is_skewed_until_reindexed(con):
    con.sql("create table t (id int, other int) diststyle even interleaved sortkey(id, other)")
    state = "select interleaved_skew, last_reindex from svv_interleaved_columns order by col"
    for first in range(0, 100_000, 20_000):
        insert(con, "t", pa.table({"id": first + np.arange(20_000), "other": shuffled(20_000)}))
    (growing, reindexed), (steady, _) = rows(con, state)
    assert growing > 1.4 > steady
    assert reindexed is None
    con.sql("vacuum reindex t")
    assert [(skew < 1.2, reindexed is not None) for skew, reindexed in rows(con, state)] == [(True, True)] * 2


def test_slices_are_numbered_across_nodes(con):
    assert rows(con, "select node, slice from stv_slices order by slice") == [(0, 0), (0, 1), (1, 2), (1, 3)]


@pytest.mark.parametrize("view", ["stv_blocklist", "svv_diskusage"])
def test_blocks_show_their_rows_and_zone_maps(pages, view):
    blocks = f"{view} where tbl = {info(pages, 'table_id')} and col = 0"
    totals = rows(
        pages, f"select sum(num_values), max(num_values), min(minvalue), max(maxvalue) from {blocks}"
    )
    assert totals == [(200_000, BLOCK_ROWS, 0, 199_999)]
    ranges = rows(pages, f"select minvalue, maxvalue from {blocks} and slice = 0 order by blocknum")
    bounds = [bound for pair in ranges for bound in pair]
    assert bounds == sorted(bounds)


def test_a_query_and_its_scan_are_logged(con):
    con.sql("create table t (id int) diststyle even")
    fill(con, "t", shuffled(1000))
    con.sql("delete from t where id >= 900")
    sql = "select id from t where id % 2 = 0"
    query = con.sql(sql).stats.query_id
    logged = f"select trim(querytxt), aborted, starttime <= endtime from stl_query where query = {query}"
    assert rows(con, logged) == [(sql, 0, True)]
    counts = "sum(rows_pre_filter), sum(rows_pre_user_filter), sum(rows)"
    assert rows(con, f"select {counts} from stl_scan where query = {query}") == [(1000, 900, 450)]
