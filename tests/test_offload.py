"""The four offload scenarios: their answers, what they ship, their plans and their counters."""

import pytest

from support.checks import assert_same, fails, rows, scalar
from support.oracle import ask_duckdb, load_duckdb
from support.plans import beneath, explain
from support.scenarios import CALL_COUNT, CALLS, PHONE_COUNT, PHONEBOOK, PHONEBOOK_SIZE, SCENARIOS, USER_COUNT
from support.tables import (
    EXTERNAL_SOURCES,
    PUSHDOWN_MODES,
    SOURCES,
    create,
    create_hot,
    parquet_bytes,
    set_pushdown,
)

FILES = 2


def scenarios(con, store, source):
    """Create the tables with `calls` as the source, and return each scenario's SQL."""
    if source == "hot":
        con.sql(f"create table calls ({CALLS.columns}) distkey(user_id) sortkey(date_time)")
        con.sql(f"copy calls from '{store.write('calls.parquet', parquet_bytes(CALLS.data))}' parquet")
    names = {
        "calls": "calls" if source == "hot" else create(con, store, CALLS, source, FILES),
        "phonebook": create_hot(con, PHONEBOOK, "diststyle even"),
        "external_phonebook": create(con, store, PHONEBOOK, "text" if source == "text" else "parquet"),
    }
    return {name: sql.format(**names) for name, sql in SCENARIOS.items()}


@pytest.fixture(params=EXTERNAL_SOURCES)
def queries(request, con, folder):
    return scenarios(con, folder, request.param)


@pytest.mark.parametrize("mode", PUSHDOWN_MODES)
@pytest.mark.parametrize("source", SOURCES)
def test_answers_match_duckdb(con, duck, store, source, mode):
    load_duckdb(duck, CALLS, PHONEBOOK)
    set_pushdown(con, mode)
    for name, sql in scenarios(con, store, source).items():
        plain = SCENARIOS[name].format(calls="calls", phonebook="phonebook", external_phonebook="phonebook")
        assert_same(con.sql(sql).to_arrow(), ask_duckdb(duck, plain))


@pytest.mark.parametrize(
    ("scenario", "mode", "groups"),
    [
        ("per_user", "full", USER_COUNT),
        ("per_user", "redshift", USER_COUNT),
        ("join_rewritten", "full", PHONE_COUNT),
        ("join_rewritten", "redshift", PHONE_COUNT),
        ("join", "full", PHONE_COUNT),
        ("join_external", "full", PHONE_COUNT),
    ],
)
def test_a_pushed_aggregate_ships_one_row_per_group_and_split(con, queries, scenario, mode, groups):
    set_pushdown(con, mode)
    stats = con.sql(queries[scenario]).stats
    assert stats.s3_scanned_rows >= CALL_COUNT
    assert 0 < stats.s3_returned_rows <= min(groups * stats.splits, CALL_COUNT // 4)


@pytest.mark.parametrize(
    ("scenario", "mode"),
    [("join", "redshift"), ("join_external", "redshift"), *((scenario, "none") for scenario in SCENARIOS)],
)
def test_otherwise_every_row_is_shipped(con, queries, scenario, mode):
    set_pushdown(con, mode)
    stats = con.sql(queries[scenario]).stats
    everything = CALL_COUNT + (PHONEBOOK_SIZE if scenario == "join_external" else 0)
    assert (stats.s3_scanned_rows, stats.s3_returned_rows) == (everything, everything)


@pytest.mark.parametrize("source", EXTERNAL_SOURCES)
@pytest.mark.parametrize("mode", PUSHDOWN_MODES)
def test_a_pushed_filter_ships_only_its_matches(con, folder, source, mode):
    calls = create(con, folder, CALLS, source)
    set_pushdown(con, mode)
    result = con.sql(f"select phone from {calls} where user_id = 7")
    matches = CALLS.data["user_id"].to_pylist().count(7)
    assert len(result.fetchall()) == matches
    assert result.stats.s3_returned_rows == (CALL_COUNT if mode == "none" else matches)


def test_full_pushdown_is_the_default(con, queries):
    assert con.sql(queries["join"]).stats.s3_returned_rows < CALL_COUNT // 4


def test_an_unknown_pushdown_mode_is_refused(con):
    with fails("spectrum_pushdown"):
        set_pushdown(con, "sideways")


def test_with_the_result_cache_off_each_run_scans(con, queries):
    con.sql("set enable_result_cache_for_session to off")
    assert [con.sql(queries["per_user"]).stats.s3_scanned_rows for _ in range(2)] == [CALL_COUNT] * 2


@pytest.mark.parametrize("mode", ["full", "redshift"])
def test_plan_of_a_pushed_aggregate(con, queries, mode):
    set_pushdown(con, mode)
    cluster = beneath(explain(con, queries["per_user"]), "XN HashAggregate")
    spectrum = beneath(cluster, "XN S3 Query Scan")
    assert "S3 Seq Scan lake.calls" in beneath(spectrum, "S3 HashAggregate")
    assert "XN " not in spectrum


def test_plan_of_the_join_as_redshift_runs_it(con, queries):
    set_pushdown(con, "redshift")
    plan = explain(con, queries["join"])
    join = beneath(beneath(plan, "XN HashAggregate"), "XN Hash Join DS_BCAST_INNER")
    assert "S3 Seq Scan lake.calls" in beneath(join, "XN S3 Query Scan")
    assert "XN Seq Scan on phonebook" in join
    assert "S3 HashAggregate" not in plan


@pytest.mark.parametrize("scenario", ["join", "join_external"])
def test_plan_of_the_join_aggregates_at_the_files(con, queries, scenario):
    assert "S3 Seq Scan lake.calls" in beneath(explain(con, queries[scenario]), "S3 HashAggregate")


def test_plan_without_pushdown_only_scans_at_the_files(con, queries):
    set_pushdown(con, "none")
    plan = explain(con, queries["per_user"])
    assert "S3 Seq Scan" in beneath(plan, "XN HashAggregate")
    assert "S3 HashAggregate" not in plan


def test_plan_of_hot_tables_has_no_spectrum_layer(con, folder):
    plan = explain(con, scenarios(con, folder, "hot")["join"])
    assert "XN Seq Scan on calls" in beneath(plan, "XN Hash Join")
    assert "S3 " not in plan


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("join", ["{calls} c join {phonebook} p", "{phonebook} p join {calls} c"])
def test_the_smaller_side_is_hashed_without_a_hint(con, folder, source, join):
    names = {table.name: create(con, folder, table, source) for table in (CALLS, PHONEBOOK)}
    set_pushdown(con, "redshift")
    plan = explain(con, f"select c.duration, p.category from {join.format(**names)} on c.phone = p.phone")
    hashed = beneath(plan, r"XN Hash\b(?!.*Join)")
    # The location is left out: a temporary folder may have any name.
    scans = [line.partition("location")[0] for line in hashed.splitlines() if "Seq Scan" in line]
    assert ["phonebook" in scan for scan in scans] == [True]


@pytest.mark.parametrize("source", EXTERNAL_SOURCES)
def test_stats_count_what_was_read(con, store, source):
    stats = con.sql(scenarios(con, store, source)["join"]).stats
    assert stats.files == FILES
    assert stats.splits >= FILES
    assert stats.s3_scanned_rows == CALL_COUNT
    assert stats.hot_scanned_rows == PHONEBOOK_SIZE
    assert 0 < stats.s3_returned_bytes < stats.s3_scanned_bytes
    assert stats.elapsed_seconds > 0


def test_stats_of_a_hot_query_count_no_files(con, folder):
    stats = con.sql(scenarios(con, folder, "hot")["per_user"]).stats
    assert stats.hot_scanned_rows == CALL_COUNT
    assert (stats.files, stats.splits, stats.s3_scanned_rows, stats.s3_scanned_bytes) == (0, 0, 0, 0)
    assert (stats.s3_returned_rows, stats.s3_returned_bytes) == (0, 0)


def test_last_query_id_follows_the_queries(con, queries):
    first, second = (con.sql(queries[name]).stats.query_id for name in ("per_user", "join"))
    assert first < second == scalar(con, "select pg_last_query_id()")


@pytest.mark.parametrize("view", ["svl_s3query", "svl_s3query_summary"])
@pytest.mark.parametrize("scenario", ["per_user", "join_external"])
def test_system_views_agree_with_stats(con, queries, view, scenario):
    con.sql(queries["join"])
    stats = con.sql(queries[scenario]).stats
    [logged] = rows(
        con,
        f"""select sum(s3_scanned_rows), sum(s3_scanned_bytes), sum(s3query_returned_rows),
                   sum(s3query_returned_bytes), sum(splits)
            from {view} where query = pg_last_query_id()""",
    )
    counted = (stats.s3_scanned_rows, stats.s3_scanned_bytes, stats.s3_returned_rows, stats.s3_returned_bytes)
    assert logged == (*counted, stats.splits)


def test_the_summary_has_a_row_for_each_external_scan(con, queries):
    query_id = con.sql(queries["join_external"]).stats.query_id
    con.sql(queries["per_user"])
    small, large = rows(
        con,
        """select external_table_name, files, s3_scanned_rows
           from svl_s3query_summary where query = %s order by 3""",
        [query_id],
    )
    assert "phonebook" in small[0]
    assert "calls" in large[0]
    assert (small[1:], large[1:]) == ((1, PHONEBOOK_SIZE), (FILES, CALL_COUNT))
