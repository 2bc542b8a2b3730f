"""Results as text and HTML, plans as pictures, and the plots."""

import dataclasses
import itertools
import re
import sys
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from matplotlib.figure import Figure

import slicehouse
from slicehouse import plot, units
from support.checks import fails, rows

SVG = "{http://www.w3.org/2000/svg}"
MARKUP = '<b a="1">&$x$\x1b\n'
JOIN = (
    "select team, sum(seconds) from 's3://lake/calls/' join teams using (phone) group by team order by team"
)
PLANS = [
    "select 1",
    JOIN,
    """select count(*) from 's3://lake/calls/' c join teams t on t.phone = c.phone
       join 's3://lake/calls/' d on d.seconds = c.seconds + t.phone""",
    "select phone from teams union all select 1 union all select max(phone) from 's3://lake/calls/' limit 2",
    "with t as (select phone, count(*) n from teams group by 1) select * from t a join t b on a.n = b.n",
    "delete from teams where phone in (select phone from 's3://lake/calls/')",
]


@pytest.fixture
def lake(tmp_path):
    (tmp_path / "calls").mkdir()
    for part in "ab":
        calls = pa.table({"phone": [1, 2, 1, 3] * 500, "seconds": range(2000)})
        pq.write_table(calls, tmp_path / "calls" / f"{part}.parquet")
    with slicehouse.connect(mounts={"s3://lake": tmp_path}) as con:
        con.sql("create table teams (phone bigint, team varchar(20))")
        con.sql("insert into teams values (1, 'sales'), (2, 'support'), (3, 'support')")
        yield con


def test_a_result_prints_as_a_table(con):
    result = con.sql(
        "select 1.50 as price, '歯車' as name, true as ok union all select 10, null, false order by 1"
    )
    *table, footer = repr(result).splitlines()
    assert table == [
        "price | name | ok",
        "------+------+------",
        " 1.50 | 歯車 | true",
        "10.00 | NULL | false",
    ]
    assert re.fullmatch(r"\(2 rows; [\d.]+ m?s\)", footer)


@pytest.mark.parametrize(
    ("expression", "text"),
    [
        ("interval '14 months 1 day 90 minutes'", "1 year 2 mons 1 day 01:30:00"),
        ("interval '-1 second'", "-00:00:01"),
        ("'NaN'::float", "NaN"),
        ("0.00000001", "0.00000001"),
        ("from_hex('00ff')", "00ff"),
        ("date '9999-12-31' + 1", "10000-01-01"),
        ("chr(27) || '[2J' || chr(10)", "\\x1b[2J\\n"),
    ],
)
def test_a_value_is_spelled_as_in_sql(con, expression, text):
    assert text in repr(con.sql(f"select {expression}")).splitlines()[2]


def test_show_can_print_everything(con, capsys):
    result = con.sql("select repeat('x', 200) from generate_series(1, 30)")
    assert "30 rows, first 20 shown;" in repr(result) and "x" * 200 not in repr(result)
    result.show(None)
    assert capsys.readouterr().out.count("x" * 200) == 30


def test_a_wide_table_is_fitted_to_the_terminal(con, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "70")
    columns = ", ".join(f"{n} as column_{n}" for n in range(12))
    header, *lines, footer = repr(con.sql(f"select repeat('x', 99) as text, {columns}")).splitlines()
    assert max(map(len, [header, *lines])) <= 70
    assert re.fullmatch(r"text +\| column_0 \| \.\.\. \| column_11", header)
    assert "10 columns hidden" in footer


def test_other_statements_print_their_command(con):
    assert repr(con.sql("create table t (n int)")).startswith("CREATE TABLE (")
    assert repr(con.sql("insert into t values (1), (2)")).startswith("INSERT (2 rows; ")
    deleted = con.sql("delete from t where n > 5")
    assert repr(deleted).startswith("DELETE (0 rows; ") and deleted._repr_html_() is None


def test_the_footer_has_time_rows_bytes_and_cost(lake):
    result = lake.sql(JOIN)
    stats = result.stats
    sizes = "{} scanned, {} shipped".format(
        *map(units.byte_size, (stats.s3_scanned_bytes, stats.s3_returned_bytes))
    )
    assert repr(result).endswith(f"(2 rows; {stats})") and sizes in str(stats)
    dear = dataclasses.replace(stats, elapsed_seconds=75, cost=12.5, spilled_bytes=999_960)
    assert str(dear) == f"1 min 15 s, 3 hot rows read, {sizes}, $12.50, 1.0 MB spilled"
    assert "from the result cache" in repr(lake.sql(JOIN))


def test_html_holds_names_and_values_as_text(con):
    result = con.sql('select %s as "<i>&", null as nothing', [MARKUP])
    page = ElementTree.fromstring(result._repr_html_().replace("<br>", "<br/>"))
    assert [cell.text for cell in page.iter("th")] == ["<i>&", "nothing"]
    assert ["".join(cell.itertext()) for cell in page.iter("td")] == ['<b a="1">&$x$\\x1b\\n', "NULL"]
    assert page.find("small").text.startswith("1 row; ")


def walk(step):
    return [step, *(each for source in step.inputs for each in walk(source))]


def picture(plan):
    return ElementTree.fromstring(plan._repr_svg_())


def groups(svg, kind):
    return [group for group in svg.iter(f"{SVG}g") if kind in group.get("class").split()]


def extent(rectangle):
    x, y, width, height = (float(rectangle.get(name, 0)) for name in ("x", "y", "width", "height"))
    return x, y, x + width, y + height


def overlap(a, b):
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def segments(path):
    start, *moves = re.findall(r"[MHV][^MHV]+", path.get("d"))
    x, y = map(float, start[1:].split())
    for move in moves:
        to_x, to_y = (float(move[1:]), y) if move[0] == "H" else (x, float(move[1:]))
        yield min(x, to_x), min(y, to_y), max(x, to_x), max(y, to_y)
        x, y = to_x, to_y


def test_a_plan_is_parsed_into_layers(lake):
    steps = walk(lake.explain(JOIN, analyze=True).root)
    layers = {step.title.split(" s3:")[0]: step.layer for step in steps}
    assert (layers["Sort"], layers["S3 Query Scan"], layers["Seq Scan"]) == ("leader", "slices", "spectrum")
    assert (steps[0].actual_rows, steps[0].details) == (2, ["Sort Key: team"])


@pytest.mark.parametrize("mode", ["redshift", "full"])
@pytest.mark.parametrize("query", PLANS)
def test_a_picture_has_every_step_in_its_band_and_nothing_collides(lake, query, mode):
    lake.sql(f"set spectrum_pushdown to '{mode}'")
    plan = lake.explain(query)
    svg = picture(plan)
    boxes = [extent(group.find(f"{SVG}rect")) for group in groups(svg, "step")]
    assert len(boxes) - 1 == len(groups(svg, "edge")) == plan.count("(cost=")
    assert not any(itertools.starmap(overlap, itertools.combinations(boxes, 2)))
    runs = [run for edge in groups(svg, "edge") for run in segments(edge.find(f"{SVG}path"))]
    assert not any(itertools.starmap(overlap, itertools.product(boxes, runs)))
    tops = [
        sorted(extent(group.find(f"{SVG}rect"))[1] for group in groups(svg, layer))
        for layer in ("leader", "slices", "spectrum")
    ]
    assert list(itertools.chain(*tops)) == sorted(box[1] for box in boxes)


def test_edges_say_how_many_rows_moved(lake):
    lake.sql("set spectrum_pushdown to 'redshift'")
    counted, estimated = (
        [edge.find(f"{SVG}text").text for edge in groups(picture(lake.explain(JOIN, analyze)), "edge")]
        for analyze in (True, False)
    )
    assert "4,000 rows shipped" in counted
    assert all(label.startswith("~") for label in estimated)


def test_boxes_spell_figures_for_people_and_leave_conditions_alone():
    plan = slicehouse.Plan(
        """XN Seq Scan on calls  (cost=0.00..1.00 rows=1 width=8)
             Filter: (phone = 5551234)
             Partitions: 3 of 10000
             Estimated scan: 1 files, 121411885 bytes, $0.000607
             Rows moved: 40000"""
    )
    lines = [text.text for text in groups(picture(plan), "step")[1].iter(f"{SVG}text")]
    assert lines[1:] == [
        "Filter: (phone = 5551234)",
        "Partitions: 3 of 10,000",
        "Estimated scan: 1 file, 121.4 MB, $0.000607",
        "Rows moved: 40,000",
    ]


def test_a_box_has_the_rows_scanned_before_a_runtime_filter(lake):
    scanned = lake.sql(JOIN).stats.s3_scanned_rows
    [scan] = groups(picture(lake.explain(JOIN, analyze=True)), "spectrum")[-1:]
    assert f"Rows scanned: {scanned:,}" in [text.text for text in scan.iter(f"{SVG}text")]


def test_a_picture_holds_literals_as_text(lake, tmp_path):
    forged = f"{MARKUP}  ->  XN Forged  (cost=0.00..0.00 rows=1 width=1)\n"
    plan = lake.explain("select * from teams where team = %s", parameters=[forged])
    plan.save(tmp_path / "plan.svg")
    svg = ElementTree.parse(tmp_path / "plan.svg").getroot()
    assert len(groups(svg, "step")) == 2 and '<b a="1">&$x$\\x1b' in "".join(svg.itertext())


def test_the_statement_explain_shows_as_the_plan(lake):
    result, plan = lake.sql(f"explain {JOIN}"), lake.explain(JOIN)
    assert (repr(result), result._repr_svg_(), result._repr_html_()) == (plan, plan.to_svg(), None)


def test_explain_does_not_run_the_rest_of_a_script(lake):
    with fails("one statement", kind=slicehouse.ProgrammingError):
        lake.explain("select 1; delete from teams")
    assert rows(lake, "select count(*) from teams") == [(3,)]


def test_a_plan_estimates_the_scan(lake):
    lake.sql("set spectrum_price_per_tb to 5000000")
    plan, stats = lake.explain(JOIN), lake.sql(JOIN).stats
    assert plan.estimated_files == 2
    assert plan.estimated_bytes == pytest.approx(stats.s3_scanned_bytes, rel=0.5)
    assert plan.estimated_cost == pytest.approx(plan.estimated_bytes * 5e-6, abs=1e-6)
    assert lake.explain("select * from teams").estimated_cost == 0


@pytest.fixture(scope="module")
def stored():
    with slicehouse.connect() as con:
        con.sql(
            """create table orders distkey (shop) sortkey (id) as
               select n as id, n * (n % 2) as shop, date '2024-01-01' + n / 1000 as day, n > 90000 as late,
                      dateadd(s, n, '2024-01-01') as at, (n / 100.0)::decimal(9,2) as "unit price",
                      (100000 + n)::varchar as code, 'a long prefix ' || (100000 + n) as label
               from generate_series(1, 100000) as s(n);
               create table curved diststyle even interleaved sortkey (id, shop) as select * from orders;
               create table small diststyle all as select 1 as id;
               create table empty (id int);
               create view recent as select * from orders"""
        )
        yield con


@pytest.fixture
def ax():
    return Figure().subplots()


def test_the_skew_plot_has_a_bar_for_each_slice(stored, ax):
    heights = [bar.get_height() for bar in plot.skew(stored, "public.Orders", ax=ax).patches]
    assert len(heights) == 4 and sum(heights) == 100000 and max(heights) > 50000
    assert f"{max(heights) / 25000:.2f} times" in ax.get_title("left")


def test_a_table_on_every_slice_has_no_skew(stored, ax):
    assert [bar.get_height() for bar in plot.skew(stored, "small", ax=ax).patches] == [1] * 4


@pytest.mark.parametrize("table", ["orders", "curved"])
@pytest.mark.parametrize(
    "where",
    [
        "id = 5",
        "id between 20000 and 30000 and shop % 2 = 0",
        "id in (1, 99999) or day = '2024-02-01'",
        "shop > 90000",
        "at < '2024-01-01 03:00'",
        '"unit price" >= 899.99',
        '"unit price" >= 899.995',
        "late",
        "not late",
        "code like '15%'",
        "code <= '100100'",
        "id < 0",
        "id + 1 > 0",
        "true",
    ],
)
def test_the_block_plot_marks_as_many_blocks_as_the_engine_read(stored, ax, table, where):
    marks = plot.blocks(stored, table, where, ax=ax).collections[0].get_array()
    [(read, skipped)] = re.findall(
        r"Blocks: (\d+) read, (\d+) skipped", stored.explain(f"select code from {table} where {where}", True)
    )
    assert (marks.sum(), marks.count()) == (int(read), int(read) + int(skipped))
    assert f"{read} of " in ax.get_title("left") and "STV_BLOCKLIST" not in ax.get_title("left")


def test_the_block_plot_admits_what_it_cannot_tell(stored, ax):
    plot.blocks(stored, "orders", "label = %s or code = '$^^$'", ["a long prefix 100007"], ax=ax)
    assert "STV_BLOCKLIST" in ax.get_title("left")
    ax.figure.draw_without_rendering()


@pytest.mark.parametrize("table", ["empty", "recent", "nowhere"])
def test_only_a_hot_table_with_rows_can_be_plotted(stored, table):
    with fails(table, kind=slicehouse.ProgrammingError):
        plot.skew(stored, table)
