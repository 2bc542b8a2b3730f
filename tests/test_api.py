"""The Python interface: connections, parameters, results, registered frames and exceptions."""

import os
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import slicehouse
from support.checks import assert_same, fails, rows, scalar
from support.plans import explain
from support.samples import every_type
from support.tables import SOURCES, create

PEOPLE = {"id": [1, 2, 3], "name": ["ann", None, "zoë"], "score": [1.5, 2.5, None]}
FRAMES = {
    "pyarrow_table": lambda: pa.table(PEOPLE),
    "pyarrow_batch": lambda: pa.record_batch(PEOPLE),
    "pyarrow_reader": lambda: pa.table(PEOPLE).to_reader(max_chunksize=2),
    "pyarrow_slice": lambda: pa.concat_tables([pa.table(PEOPLE)] * 2).combine_chunks().slice(2, 3),
    "pandas": lambda: pd.DataFrame(PEOPLE),
    "pandas_categorical": lambda: pd.DataFrame(PEOPLE).astype({"name": "category"}),
    "polars": lambda: pl.DataFrame(PEOPLE),
    "polars_categorical": lambda: pl.DataFrame(PEOPLE).cast({"name": pl.Categorical}),
}


@pytest.mark.parametrize("frame", FRAMES)
def test_a_registered_frame_can_be_read_again_and_again(con, frame):
    con.register("people", FRAMES[frame]())
    assert con.sql("select * from people order by id").to_arrow().equals(pa.table(PEOPLE))
    assert rows(con, "select id from people where name = 'zoë'") == [(3,)]


@pytest.mark.parametrize("convert", [pa.table, pl.DataFrame])
def test_every_type_can_be_registered(con, convert):
    con.register("frame", convert(every_type().data))
    assert_same(con.sql("select * from frame").to_arrow(), every_type().data)


def test_a_pandas_frame_with_nanoseconds_and_capitals(con):
    con.register("Frame", pd.DataFrame({"Seen": pd.to_datetime(["2024-02-29 01:02:03", None]).as_unit("ns")}))
    assert rows(con, "select seen from frame order by 1") == [(datetime(2024, 2, 29, 1, 2, 3),), (None,)]


def test_a_registered_frame_joins_a_hot_table(con):
    con.register("people", pl.DataFrame(PEOPLE))
    con.sql("create table visits (name varchar(8))")
    con.sql("insert into visits values ('ann'), ('ann '), ('bob')")
    assert rows(con, "select id, count(*) from people join visits using (name) group by id") == [(1, 2)]


def test_registering_a_name_again_replaces_the_frame(con):
    for value in (1, "one"):
        con.register("frame", pa.table({"v": [value]}))
        assert scalar(con, "select v from frame") == value


def test_a_registered_frame_belongs_to_its_connection(tmp_path):
    with slicehouse.connect(tmp_path / "wh") as first, slicehouse.connect(tmp_path / "wh") as second:
        first.register("people", pa.table(PEOPLE))
        with fails("people"):
            second.sql("select * from people")


def test_registering_something_else_is_refused(con):
    with fails("object", kind=slicehouse.ProgrammingError):
        con.register("thing", object())


@pytest.mark.parametrize(
    "value",
    [
        None,
        True,
        7,
        -(2**63),
        0.1,
        float("inf"),
        Decimal("-12.50"),
        Decimal("1E+3"),
        "",
        "it's",
        "back\\slash\\",
        "'; drop table t; --",
        "100%s\n歯車",
        date(2024, 2, 29),
        datetime(2024, 2, 29, 1, 2, 3, 4),
    ],
    ids=ascii,
)
def test_a_parameter_keeps_its_value_and_type(con, value):
    got = scalar(con, "select %s", [value])
    assert (got, type(got)) == (value, type(value))


def test_a_parameter_with_a_time_zone_keeps_its_instant(con):
    noon = datetime(2024, 2, 29, 12, tzinfo=timezone(timedelta(hours=2)))
    assert scalar(con, "select %s", [noon]) == datetime(2024, 2, 29, 10, tzinfo=UTC)


def test_parameters_bind_in_order(con):
    con.sql("create table t (id int, name varchar(8))")
    con.sql("insert into t values (%s, %s), (%s, %s)", (7, "seven", 8, None))
    assert rows(con, "select name from t where id = %s", [7]) == [("seven",)]


def test_a_negative_parameter_after_a_minus_is_not_a_comment(con):
    assert scalar(con, "select 1-%s", [-2]) == 3


def test_percent_is_ordinary_without_parameters(con):
    assert rows(con, "select 7 % 4, '%s'") == [(3, "%s")]


@pytest.mark.parametrize("parameters", [[1], [1, 2, 3]])
def test_the_wrong_number_of_parameters_is_refused(con, parameters):
    with fails("parameter", kind=slicehouse.ProgrammingError):
        con.sql("select %s, %s", parameters)


def test_one_result_converts_to_every_form(con):
    con.register("people", pa.table(PEOPLE))
    result = con.sql("select * from people order by id")
    assert result.fetchall() == list(zip(*PEOPLE.values(), strict=True))
    assert result.to_arrow().to_pydict() == PEOPLE
    assert pa.table(result).to_pydict() == PEOPLE
    assert result.to_polars().to_dict(as_series=False) == PEOPLE
    assert pl.DataFrame(result).to_dict(as_series=False) == PEOPLE
    pd.testing.assert_frame_equal(result.to_pandas(), pd.DataFrame(PEOPLE), check_dtype=False)


def test_explain_prints_as_the_statement_does(con):
    con.sql("create table t (id int)")
    assert str(con.explain("select id from t")) == explain(con, "select id from t")
    assert "XN Seq Scan on t" in explain(con, "select id from t")


def test_a_statement_runs_at_once_and_its_result_outlives_the_connection():
    with slicehouse.connect() as con:
        con.sql("create table t as select 1 as id")
        result = con.sql("select id from t")
        con.sql("insert into t values (2)")
    assert result.fetchall() == [(1,)]


def test_a_result_may_repeat_a_column_name(con):
    result = con.sql("select 1 as a, 2 as a")
    assert (result.to_arrow().column_names, result.fetchall()) == (["a", "a"], [(1, 2)])


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    "sql", ["select * from {}", "select distinct * from {}", "select * from {} where id < 0"]
)
def test_results_have_plain_arrow_types(con, folder, source, sql):
    table = every_type()
    got = con.sql(sql.format(create(con, folder, table, source))).to_arrow()
    got.validate(full=True)
    assert (got.column_names, got.schema.types) == (table.data.column_names, table.data.schema.types)


def test_computed_columns_have_plain_arrow_types(con, folder):
    name = create(con, folder, every_type(), "parquet")
    result = con.sql(
        f"""select upper(a_char_3), count(*), sum(a_smallint), avg(a_int), sum(a_decimal_9_2),
                   min(a_smallint), max(a_varchar_300), max(a_timestamp)
            from {name} group by 1"""
    )
    sums = [pa.int64(), pa.int64(), pa.int64(), pa.decimal128(38, 2)]
    assert result.to_arrow().schema.types == [pa.string(), *sums, pa.int16(), pa.string(), pa.timestamp("us")]


@pytest.mark.parametrize(
    ("child", "parent"),
    [
        ("InterfaceError", "Error"),
        ("DatabaseError", "Error"),
        ("DataError", "DatabaseError"),
        ("OperationalError", "DatabaseError"),
        ("IntegrityError", "DatabaseError"),
        ("InternalError", "DatabaseError"),
        ("ProgrammingError", "DatabaseError"),
        ("NotSupportedError", "DatabaseError"),
    ],
)
def test_exceptions_follow_pep_249(child, parent):
    assert issubclass(getattr(slicehouse, child), getattr(slicehouse, parent))


@pytest.mark.parametrize(
    ("sql", "kind", "word"),
    [
        ("select * from nowhere", "ProgrammingError", "nowhere"),
        ("select nothing_here from t", "ProgrammingError", "nothing_here"),
        ("create table t (id int)", "ProgrammingError", "exists"),
        ("select id / (id - 1) from t", "DataError", "zero"),
        ("select 'junk'::int", "DataError", "junk"),
        ("insert into t values (null)", "IntegrityError", "id"),
    ],
)
def test_a_failure_has_its_class_and_leaves_the_connection_usable(con, sql, kind, word):
    con.sql("create table t (id int not null)")
    con.sql("insert into t values (1)")
    with fails(word, kind=getattr(slicehouse, kind)):
        con.sql(sql)
    assert rows(con, "select id from t") == [(1,)]


def test_a_missing_feature_is_named(con):
    with pytest.raises(slicehouse.NotSupportedError, match=r"(?i)geometry"):
        con.sql("create table t (shape geometry)")


def test_a_closed_connection_refuses_work_and_may_be_closed_again():
    with slicehouse.connect() as con:
        assert scalar(con, "select 1") == 1
    with fails("closed", kind=slicehouse.InterfaceError):
        con.sql("select 1")
    with fails("closed", kind=slicehouse.InterfaceError):
        con.register("people", pa.table(PEOPLE))
    con.close()


def test_temporary_warehouses_are_separate(con):
    con.sql("create table mine (id int)")
    with slicehouse.connect() as other, fails("mine"):
        other.sql("select * from mine")


@pytest.mark.parametrize(
    ("name", "value"), [("nodes", 0), ("slices_per_node", 0), ("memory_limit", "plenty")]
)
def test_a_senseless_option_is_named(name, value):
    with fails(name, kind=slicehouse.ProgrammingError):
        slicehouse.connect(**{name: value})


def test_a_result_can_be_stepped_through_and_read_whole(con):
    result = con.sql("select n from generate_series(1, 4) as s(n) order by n")
    assert (result.fetchone(), result.fetchmany(2)) == ((1,), [(2,), (3,)])
    assert result.fetchall() == result.fetchall() == [(4,)]
    assert list(result) == [(1,), (2,), (3,), (4,)]
    assert (result.command, result.types) == ("SELECT", ["integer"])


def test_memory_names_a_temporary_warehouse_and_not_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with slicehouse.connect(":memory:") as con:
        assert "temporary" in repr(con) and not list(tmp_path.iterdir())
    assert con.closed


def test_the_default_connection_comes_back_after_it_is_closed():
    slicehouse.default_connection().register("people", PEOPLE)
    assert slicehouse.sql("select count(*) from people").fetchone() == (3,)
    slicehouse.default_connection().close()
    assert slicehouse.sql("select 1").fetchone() == (1,)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_a_default_connection_of_its_own():
    program = """if True:
        import os, slicehouse
        slicehouse.sql("create table t as select n from generate_series(1, 100000) as s(n)")
        if os.fork() == 0:
            slicehouse.sql("create table t as select 7 as n")
        else:
            os.wait()
        print(slicehouse.sql("select max(n) from t").fetchone(), flush=True)"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == [
        "(7,)",
        "(100000,)",
    ]


def test_a_query_loads_no_other_package():
    program = """if True:
        import sys
        before = set(sys.modules)
        import slicehouse
        slicehouse.connect().sql("select %s, current_date", [1.5]).fetchall()
        print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert [name for name in loaded if not name.startswith("_")] == ["slicehouse"]


@pytest.mark.parametrize(
    ("package", "extra", "use"),
    [
        ("pandas", "pandas", lambda con: con.sql("select 1").to_pandas()),
        ("polars", "polars", lambda con: con.lazy("select 1")),
        ("matplotlib", "plot", lambda con: slicehouse.plot.skew(con, "t")),
    ],
)
def test_a_missing_package_is_named_with_its_extra(con, monkeypatch, package, extra, use):
    monkeypatch.setitem(sys.modules, package, None)
    with fails(package, f"slicehouse[{extra}]", kind=slicehouse.InterfaceError):
        use(con)


def test_offload_moves_rows_and_reports_them(con, tmp_path):
    con.sql(
        "create table calls as select n, date '2023-12-01' + n as day from generate_series(1, 90) as s(n)"
    )
    folder = tmp_path / "it's cold"
    moved = con.offload(
        "calls",
        where="day < %(day)s -- old",
        to=folder,
        partition_by=["extract(year from day) as year"],
        parameters={"day": date(2024, 2, 1)},
    )
    files = list(folder.glob("year=*/*.parquet"))
    size = sum(file.stat().st_size for file in files)
    assert moved == slicehouse.Offload(61, len(files), size, "cold.calls", "public.calls_all")
    counts = [
        scalar(con, f"select count(*) from {name}") for name in ("calls", moved.external_table, moved.view)
    ]
    assert counts == [29, 61, 90]


@pytest.mark.parametrize(
    "arguments",
    [
        {"where": "true; drop table calls"},
        {"where": ""},
        {"where": None},
        {"partition_by": ["n) where (true"]},
        {"partition_by": 7},
        {"to": None},
    ],
    ids=str,
)
def test_offload_refuses_arguments_that_would_change_its_statement(con, tmp_path, arguments):
    con.sql("create table calls as select 1 as n, 2 as m")
    with fails(*arguments, kind=slicehouse.ProgrammingError):
        con.offload("calls", **{"where": "true", "to": tmp_path} | arguments)
    assert scalar(con, "select count(*) from calls") == 1
