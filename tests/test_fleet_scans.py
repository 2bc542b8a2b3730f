"""Scans of external and hot tables give the same answers on a Dask cluster as at the leader."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import slicehouse
import test_conformance
import test_data_handling
import test_nested_data
import test_offload
import test_pushdown
from support.checks import assert_same, fails, rows, scalar
from support.fleet import compare, connect, fragments_of, on_fleet, wait_until_idle, work_of
from support.formats import CODECS, FORMATS, NAMED_FORMATS
from support.plans import explain
from support.samples import every_type
from support.scenarios import CALL_COUNT, CALLS
from support.tables import (
    EXTERNAL_SOURCES,
    PUSHDOWN_MODES,
    Table,
    create,
    create_hot,
    declare,
    set_pushdown,
)

LAKE_CASES = [
    case
    for case in test_conformance.read_cases("lake/cases.jsonl")
    if not case["id"].startswith("copy-") and case["id"] != "empty-files"
]


@pytest.mark.parametrize("source", EXTERNAL_SOURCES)
def test_the_offload_scenarios_in_every_mode(fleet, store, source):
    for sql in test_offload.scenarios(fleet, store, source).values():
        for mode in PUSHDOWN_MODES:
            set_pushdown(fleet, mode)
            work = work_of(fleet, on_fleet(fleet, sql))
            assert sum(each.scanned_rows for each in work if "calls" in each.table) == CALL_COUNT


def test_the_offload_scenarios_on_hot_tables(fleet, folder):
    for sql in test_offload.scenarios(fleet, folder, "hot").values():
        on_fleet(fleet, sql, fragments=2)


def test_full_pushdown_sends_the_leader_fewer_bytes(fleet, folder):
    sql, sent = test_offload.scenarios(fleet, folder, "parquet")["join"], {}
    for mode in ("redshift", "full"):
        set_pushdown(fleet, mode)
        sent[mode] = on_fleet(fleet, sql).stats.s3_returned_bytes
    assert 0 < sent["full"] < sent["redshift"] // 10


@pytest.mark.parametrize("kind", FORMATS)
def test_every_type_in_several_files_of_each_format(fleet, store, kind):
    table = every_type(600)
    name = FORMATS[kind].create(fleet, store, table.columns, *table.parts(3))
    extremes = ", ".join(f"min({column}), max({column})" for column in table.types if "bool" not in column)
    on_fleet(fleet, f"select * from {name}", ordered=True, fragments=3)
    on_fleet(fleet, f"select id % 3, {extremes} from {name} where id % 7 > 0 group by 1", fragments=3)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("parquet", {"row_group_size": 2000}), ("orc", {"stripe_size": 1024}), ("text", {})],
)
def test_one_file_is_cut_into_fragments(fleet, store, kind, options):
    # Text is cut only into megabytes.
    count, width = 20_000, 10 if options else 200
    data = {"id": range(count), "name": [f"{number % 97}".ljust(width, "x") for number in range(count)]}
    name = FORMATS[kind].create(fleet, store, "id bigint, name varchar(200)", data, **options)
    result = fleet.sql(f"select id, left(name, 3) from {name} where name > '0'")
    assert result.fetchall() == [(number, f"{number % 97}".ljust(3, "x")) for number in range(count)]
    assert fragments_of(fleet, result) > 1
    assert (result.stats.files, result.stats.s3_scanned_rows) == (1, count)


def test_a_header_is_skipped_once_in_a_file_that_is_cut(fleet, folder):
    lines = (f"{number}\t{'x' * 200}\n" for number in range(20_000))
    folder.write("part-0", "".join(["id\tname\n", *lines]).encode())
    properties = {"skip.header.line.count": 1}
    name = declare(fleet, "t", "id int, name varchar(200)", FORMATS["text"].clauses, folder.url(), properties)
    result = on_fleet(fleet, f"select count(*), sum(id) from {name}", fragments=2)
    assert result.fetchall() == [(20_000, sum(range(20_000)))]


def test_compressed_text(fleet, folder):
    for codec, (extension, compress) in CODECS.items():
        folder.write(codec + extension, compress(FORMATS["text"].encode(CALLS.data[:2000])))
    name = declare(fleet, "t", CALLS.columns, FORMATS["text"].clauses, folder.url())
    assert len(on_fleet(fleet, f"select * from {name}", fragments=2).fetchall()) == 2000 * len(CODECS)


@pytest.mark.parametrize("case", LAKE_CASES, ids=lambda case: case["id"])
def test_the_sample_files(fleet, case):
    """Among them are SequenceFile, RCFile, RegexSerDe, manifests and pseudo-columns."""
    test_conformance.test_case(fleet, case)
    assert "error" in case or work_of(fleet)


@pytest.mark.parametrize("name", ["calls/*.parquet", "calls.csv"])
def test_a_path_under_a_mount(cluster, folder, name):
    pq.write_to_dataset(CALLS.data, folder.url("calls"), row_group_size=10_000)
    folder.write("calls.csv", b"user_id;duration\n1;5\n2;6\n1;7\n")
    with connect(cluster, mounts={"s3://telecom": folder.path}) as con:
        on_fleet(con, f"select user_id, sum(duration) from 's3://telecom/{name}' group by 1")


@pytest.fixture
def cold(fleet, folder):
    """Four partitions by `yr`, of three files each."""
    for start in range(0, test_pushdown.COUNT, 8000):
        pq.write_to_dataset(test_pushdown.COLD.slice(start, 8000), folder.url("t"), ["yr"])
    columns, clauses = (
        "id bigint, kind varchar(8), amount bigint",
        "partitioned by (yr bigint) stored as parquet",
    )
    name = declare(fleet, "t", columns, clauses, folder.url("t/"))
    fleet.sql(f"msck repair table {name}; create table hot as {test_pushdown.HOT}")
    fleet.sql(
        f"create view everything as select * from {name} union all select * from public.hot "
        "with no schema binding"
    )
    return name


def test_what_the_full_mode_pushes_and_what_it_keeps(fleet, cold):
    for case, sql in (test_pushdown.PUSHED | test_pushdown.KEPT).items():
        result = compare(fleet, sql.format(cold=cold), ordered="top_n" in case)
        assert bool(work_of(fleet, result)) == (case != "no_rows"), case


@pytest.mark.parametrize(
    "condition", ["where yr = 2023", "join hot using (yr)", "where yr in (select yr from hot)"]
)
def test_pruned_partitions_go_to_no_worker(fleet, cold, condition):
    result = on_fleet(fleet, f"select yr, sum(t.amount) from {cold} t {condition} group by 1")
    assert result.stats.files == 3
    scanned = sum(work.scanned_rows for work in work_of(fleet, result) if work.table == cold)
    assert scanned == test_pushdown.COUNT // 4


def test_a_window_within_partitions_has_a_fragment_for_each(fleet, cold):
    result = on_fleet(fleet, test_pushdown.PUSHED["window_by_partition"].format(cold=cold))
    assert (fragments_of(fleet, result), result.stats.s3_returned_rows) == (4, 12)


@pytest.mark.parametrize("kind", NAMED_FORMATS)
def test_structs_arrays_and_maps(fleet, folder, kind):
    customers = test_nested_data.CUSTOMERS
    name = FORMATS[kind].create(fleet, folder, test_nested_data.COLUMNS, customers[:2], customers[2:])
    fleet.sql("create table wares as select 'a'::varchar as sku, 'bolt'::varchar as label")
    for sql in test_nested_data.QUERIES:
        result = compare(fleet, sql.format(f"{name} c"))
        assert work_of(fleet, result) or "count(*) from {}" in sql, sql


@pytest.mark.parametrize("handling", test_data_handling.FAULTS)
@pytest.mark.parametrize("kind", ["parquet", "text"])
def test_data_handling_properties(fleet, folder, handling, kind):
    _, _, kinds, repairs = test_data_handling.FAULTS[handling]
    name = test_data_handling.create(fleet, folder, handling, kind if kind in kinds else "orc")
    with fails("part-0", "reading", kind=slicehouse.DataError):
        fleet.sql(f"select * from {name}")
    for action in ["SET_TO_NULL", "DROP_ROW", *repairs]:
        test_data_handling.set_properties(fleet, name, **{handling: action})
        on_fleet(fleet, f"select * from {name}")


def test_bad_values_are_logged_and_limited_over_all_workers(fleet, folder):
    files = [{"reading": [1, number * 10_000]} for number in (6, 7, 8, 9)]
    properties = {"numeric_overflow_handling": "SET_TO_NULL"}
    name = FORMATS["text"].create(fleet, folder, "reading smallint", *files, properties=properties)
    fleet.sql("set spectrum_query_maxerror to 5")
    result = on_fleet(fleet, f"select sum(reading) from {name}", fragments=4)
    logged = f"""select trim(location), trim(original_value) from svl_spectrum_scan_error
        where query = {result.stats.query_id} order by 1"""
    assert rows(fleet, logged) == [(folder.url(f"t/part-{n}"), f"{n + 6}0000") for n in range(4)]
    fleet.sql("set spectrum_query_maxerror to 3")
    with fails("spectrum_query_maxerror"):
        fleet.sql(f"select sum(reading) from {name}")


def test_workers_follow_the_time_zone_of_the_session(fleet, folder):
    name = create(fleet, folder, CALLS, "parquet", 2)
    sql = f"""select date_time::timestamptz::varchar, date_trunc('day', date_time::timestamptz),
        extract(hour from date_time at time zone 'Asia/Tokyo'), count(*)
        from {name} where user_id = 7 and date_time::timestamptz > '2017-01-05 12:00' group by 1, 2, 3"""
    answers = set()
    for zone in ["America/New_York", "Asia/Kolkata", "UTC"]:
        fleet.sql(f"set timezone to '{zone}'")
        answers.add(frozenset(on_fleet(fleet, sql).fetchall()))
    assert len(answers) == 3


NUMBERS = Table.of(
    "numbers",
    id=("int", range(3000)),
    kind=("varchar(8)", [None if n % 11 == 0 else f"k{n % 7}" for n in range(3000)]),
    whole=("bigint", [None if n % 7 == 3 else n * 7919 % 1009 for n in range(3000)]),
    exact=("decimal(12,2)", [None if n % 5 == 0 else n % 500 for n in range(3000)]),
    ratio=("double precision", [None if n < 1500 else 1e6 + n / 8 for n in range(3000)]),
    flag=("boolean", [None if n % 3 == 0 else n % 7 > 0 for n in range(3000)]),
    nothing=("int", [None] * 3000),
)
OF_NUMBERS = ["count", "sum", "avg", "min", "max", "stddev_samp", "stddev_pop", "var_samp", "var_pop"]
AGGREGATES = {
    "mergeable": ", ".join(
        [
            *(
                f"{name}({column})"
                for name in OF_NUMBERS
                for column in ("whole", "exact", "ratio", "nothing")
            ),
            "count(*), min(kind), max(kind), bool_and(flag), bool_or(flag), bit_and(whole), bit_or(whole)",
            "any_value(nothing), sum(whole) filter (where flag)",
        ]
    ),
    "distinct": "count(distinct whole), sum(distinct exact), avg(distinct whole), count(*)",
    "approximate": "approximate count(distinct whole)",
    "median": "median(exact), percentile_cont(0.3) within group (order by exact)",
    "listagg": "listagg(whole, ',') within group (order by id)",
}


@pytest.fixture(params=["parquet", "hot"])
def numbers(request, fleet, folder):
    return create(fleet, folder, NUMBERS, request.param, 3)


@pytest.mark.parametrize("aggregates", AGGREGATES)
def test_aggregates_of_all_rows_of_groups_and_of_no_rows(fleet, numbers, aggregates):
    # These need all the values of a group in one place, so the leader reads a hot table itself.
    stays = numbers == "numbers" and aggregates in ("median", "listagg")
    for rest in ["", "group by kind", "where id % 2 = 5", "where id % 2 = 5 group by kind"]:
        sql = f"select {'kind,' if 'kind' in rest else ''} {AGGREGATES[aggregates]} from {numbers} {rest}"
        assert bool(work_of(fleet, compare(fleet, sql))) != stays, sql


def test_grouping_sets_and_having(fleet, numbers):
    sql = f"select kind, flag, sum(whole) from {numbers} group by rollup(kind, flag) having count(*) > 100"
    on_fleet(fleet, sql)


def test_top_n(fleet, numbers):
    for order in ["whole, id", "whole desc, id", "kind nulls first, ratio desc nulls last, -id"]:
        for limit in ["limit 5", "limit 7 offset 1200", "limit 9 offset 2995"]:
            on_fleet(fleet, f"select id, kind from {numbers} order by {order} {limit}", ordered=True)


def test_a_limit_without_an_order_gives_the_first_rows(fleet, cluster, folder):
    name = create(fleet, folder, NUMBERS, "parquet", 10)
    for limit in ["limit 5", "limit 400 offset 350", "limit 5000", "limit 3 offset 5000"]:
        on_fleet(fleet, f"select id from {name} where whole > 100 {limit}", ordered=True)
    wait_until_idle(cluster)
    assert not work_of(fleet, compare(fleet, f"select id from {name} limit 5"))


@pytest.fixture
def keyed(fleet):
    """Two tables with one distribution key, each with NULL keys, unmatched keys and deleted rows."""
    create_hot(fleet, NUMBERS, "distkey(whole) sortkey(id)", loads=2)
    fleet.sql("create table others distkey(whole) as select id, whole + 500 as whole, kind from numbers")
    fleet.sql("delete from numbers where id % 10 = 1; delete from others where id between 500 and 900")


@pytest.mark.parametrize(
    "rest",
    [
        *(f"{kind} join others o on n.whole = o.whole" for kind in ("inner", "left", "right", "full")),
        "full join others o on n.whole = o.whole and n.kind = o.kind",
        "left join others o on n.whole = o.whole and n.id < o.id",
        *(f"where {no} exists (select 1 from others o where o.whole = n.whole)" for no in ("", "not")),
        "where whole in (select whole from others)",
    ],
)
def test_collocated_joins(fleet, keyed, rest):
    total = "n.id + o.id" if "join" in rest else "n.id"
    sql = f"select n.kind, count(*), sum({total}) from numbers n {rest} group by 1"
    assert "DS_DIST_NONE" in explain(fleet, sql)
    on_fleet(fleet, sql, fragments=2)


@pytest.mark.parametrize("inner", ["whole from others", "whole from others where whole is not null"])
def test_not_in_sees_a_null_on_any_slice(fleet, keyed, inner):
    on_fleet(fleet, f"select count(*) from numbers where whole not in (select {inner})")


@pytest.mark.parametrize("aggregates", AGGREGATES)
def test_grouping_by_the_distribution_key(fleet, keyed, aggregates):
    on_fleet(fleet, f"select whole, {AGGREGATES[aggregates]} from numbers group by 1", fragments=2)


def test_workers_see_the_changes_of_an_open_transaction(fleet, keyed):
    sql = "select kind, count(*), sum(id) from numbers group by 1"
    before = on_fleet(fleet, sql).fetchall()
    fleet.sql("begin; delete from numbers where id < 99; update numbers set kind = 'new' where id > 2900")
    fleet.sql("alter table numbers add column extra int default 4")
    assert set(on_fleet(fleet, sql).fetchall()) != set(before)
    on_fleet(fleet, "select extra, sum(id) from numbers group by 1")
    fleet.sql("rollback")
    assert set(on_fleet(fleet, sql).fetchall()) == set(before)


def test_the_plain_rows_of_a_hot_table_stay_at_the_leader(fleet, keyed):
    assert not work_of(fleet, compare(fleet, "select * from numbers where id > 5"))


def test_a_table_is_filled_from_the_fleet(fleet, folder):
    name = create(fleet, folder, CALLS, "parquet", 4)
    assert work_of(fleet, fleet.sql(f"create table copied as select * from {name}"))
    assert_same(fleet.sql("select * from copied").to_arrow(), CALLS.data)


def test_a_stream_has_the_rows_in_order(fleet, folder):
    name = create(fleet, folder, CALLS, "parquet", 8)
    batches = list(fleet.stream(f"select * from {name}", batch_rows=3000))
    assert_same(pa.Table.from_batches(batches), CALLS.data, ordered=True)
    assert scalar(fleet, "select sum(fragments) from svl_s3query where worker is not null") == 8


def test_a_dropped_stream_leaves_nothing_on_the_workers(fleet, cluster, folder):
    name = create(fleet, folder, CALLS, "parquet", 8)
    stream = fleet.stream(f"select * from {name}", batch_rows=10)
    assert stream.read_next_batch().num_rows == 10
    del stream
    wait_until_idle(cluster)
    on_fleet(fleet, f"select sum(duration) from {name}")
