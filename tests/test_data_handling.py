"""The table properties that say what happens to an external value that does not fit."""

import pyarrow as pa
import pytest

from support.checks import fails, rows, scalar
from support.formats import FORMATS
from support.tables import PUSHDOWN_MODES, declare, declare_text, set_pushdown

BAD_UTF8 = pa.array([b"ok", b"a\xffb"]).view(pa.string())
# property: (type, a value that fits and one that does not, formats, the second after each repair)
FAULTS = {
    "surplus_char_handling": ("varchar(3)", ["ok", "abéd"], list(FORMATS), {"TRUNCATE": "ab"}),
    "surplus_bytes_handling": ("varbyte(3)", [b"ok", b"abcd"], ["parquet", "orc"], {"TRUNCATE": b"abc"}),
    "numeric_overflow_handling": ("smallint", [7, 70_000], list(FORMATS), {}),
    "invalid_char_handling": ("varchar(8)", BAD_UTF8, ["parquet", "text"], {"REPLACE": "a?b"}),
}
CASES = [(name, kind) for name, (_, _, kinds, _) in FAULTS.items() for kind in kinds]
RAGGED = b"1,a\n2\n3,c,extra\n"


def create(con, folder, handling, kind):
    declared, values, _, _ = FAULTS[handling]
    columns, data = f"id int, reading {declared}", {"id": [1, 2], "reading": values}
    if (handling, kind) != ("invalid_char_handling", "text"):
        return FORMATS[kind].create(con, folder, columns, data)
    folder.write("part-0", b"1\tok\n2\ta\xffb\n")
    return declare_text(con, "t", columns, folder.url())


def set_properties(con, name, **properties):
    for key, value in properties.items():
        con.sql(f"alter table {name} set table properties ('{key}'='{value}')")


@pytest.mark.parametrize(("handling", "kind"), CASES)
def test_each_action(con, folder, handling, kind):
    name = create(con, folder, handling, kind)
    _, values, _, repairs = FAULTS[handling]
    good, sql = (1, pa.array(values)[0].as_py()), f"select * from {name} order by id"
    with fails("part-0", "reading"):
        con.sql(sql)
    for action, want in {"SET_TO_NULL": None, **repairs}.items():
        set_properties(con, name, **{handling: action})
        assert rows(con, sql) == [good, (2, want)], action
    set_properties(con, name, **{handling: "DROP_ROW"})
    assert rows(con, sql) == [good]
    assert rows(con, f"select count(*), max(id) from {name}") == [(1, 1)]
    for action in ("FAIL", "DISABLED"):
        set_properties(con, name, **{handling: action})
        with fails("part-0", "reading"):
            con.sql(sql)


@pytest.mark.parametrize("mode", PUSHDOWN_MODES)
@pytest.mark.parametrize(
    ("handling", "action", "condition"),
    [
        ("numeric_overflow_handling", "SET_TO_NULL", "reading is null"),
        ("surplus_char_handling", "SET_TO_NULL", "reading is null"),
        ("surplus_char_handling", "TRUNCATE", "reading = 'ab'"),
        ("invalid_char_handling", "REPLACE", "reading = 'a?b'"),
    ],
)
def test_statistics_do_not_hide_a_repaired_value(con, folder, handling, action, condition, mode):
    name = create(con, folder, handling, "parquet")
    set_properties(con, name, **{handling: action})
    set_pushdown(con, mode)
    assert rows(con, f"select id from {name} where {condition}") == [(2,)]


def test_replacement_char(con, folder):
    name = create(con, folder, "invalid_char_handling", "text")
    set_properties(con, name, invalid_char_handling="REPLACE", replacement_char="#")
    assert scalar(con, f"select reading from {name} where id = 2") == "a#b"


@pytest.mark.parametrize("kind", ["text", "csv"])
@pytest.mark.parametrize(
    ("action", "want"), [("SET_TO_NULL", [(1, "a"), (2, None), (3, "c")]), ("DROP_ROW", [(1, "a")])]
)
def test_column_count_mismatch(con, folder, kind, action, want):
    folder.write("part-0", RAGGED.replace(b",", b"\t") if kind == "text" else RAGGED)
    name = declare(con, "t", "id int, name varchar(8)", FORMATS[kind].clauses, folder.url())
    with fails("part-0", "line 2", "column_count_mismatch_handling"):
        con.sql(f"select * from {name}")
    set_properties(con, name, column_count_mismatch_handling=action)
    assert rows(con, f"select * from {name} order by id") == want
    assert scalar(con, f"select count(*) from {name}") == len(want)


def test_data_cleansing_enabled_switches_the_handling(con, folder):
    name = create(con, folder, "surplus_char_handling", "text")
    set_properties(con, name, surplus_char_handling="TRUNCATE", data_cleansing_enabled="false")
    with fails("part-0", "line 2", "reading"):
        con.sql(f"select * from {name}")
    set_properties(con, name, data_cleansing_enabled="true")
    assert scalar(con, f"select min(reading) from {name}") == "ab"


@pytest.mark.parametrize(
    ("handling", "action"),
    [
        ("surplus_char_handling", "REPLACE"),
        ("numeric_overflow_handling", "TRUNCATE"),
        ("invalid_char_handling", "x"),
    ],
)
def test_an_action_that_the_property_lacks_is_refused(con, folder, handling, action):
    with fails(handling):
        declare_text(con, "t", "id int", folder.url(), properties={handling: action})


@pytest.mark.parametrize("kind", ["text", "parquet"])
def test_handled_values_are_logged_and_can_be_limited(con, folder, kind):
    properties = {"numeric_overflow_handling": "SET_TO_NULL"}
    data = {"reading": [1, 70_000, 80_000, 90_000]}
    name = FORMATS[kind].create(con, folder, "reading smallint", data, properties=properties)
    sql = f"select sum(reading) from {name}"
    con.sql("set enable_result_cache_for_session to off; set spectrum_query_maxerror to 4")
    assert scalar(con, sql) == 1
    logged = """select trim(location), trim(colname), trim(original_value)
        from svl_spectrum_scan_error where query = pg_last_query_id() order by 3"""
    assert rows(con, logged) == [(folder.url("t/part-0"), "reading", f"{n}0000") for n in (7, 8, 9)]
    con.sql("set spectrum_query_maxerror to 2")
    with fails("spectrum_query_maxerror"):
        con.sql(sql)
