"""psql, redshift_connector, psycopg2 and SQLAlchemy, unmodified, and the catalog SQL of awswrangler."""

import os
import shutil
import subprocess
from contextlib import closing
from datetime import date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import psycopg2
import pytest
import redshift_connector
import sqlalchemy as sa

import slicehouse
from support.clients import VALUES, child_environment

PSQL = os.environ.get("SLICEHOUSE_TEST_PSQL") or shutil.which("psql")
SHOP = """
create schema shop;
create table shop.customers (
    id int identity(1, 1) primary key, email varchar(80) not null unique, tier char(2) default 'b'
) diststyle all;
create table shop.orders (
    id bigint not null, line smallint not null, customer int references shop.customers (id),
    amount decimal(9,2) encode az64, placed timestamp, primary key (id, line)
) distkey (customer) sortkey (placed, id);
comment on table shop.orders is 'One row a line';
comment on column shop.orders.amount is 'In euros';
create view shop.large as select id, amount from shop.orders where amount > 100;
create view shop.late as select id, email from shop.customers with no schema binding;
create table notes (id int, body varchar(20), day date);
create external schema lake from data catalog database 'lake' iam_role default;
create external table lake.clicks (url varchar(200), price decimal(5,2)) partitioned by (day date)
stored as parquet location 's3://lake/clicks/'
"""


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """A server that tests only read."""
    with slicehouse.serve(port=0, mounts={"s3://": tmp_path_factory.mktemp("s3")}) as server:
        server.connection.sql(SHOP)
        yield server


@pytest.fixture
def server(tmp_path):
    with slicehouse.serve(port=0, mounts={"s3://": tmp_path}) as server:
        server.connection.sql("create table notes (id int primary key, body varchar(20), day date)")
        yield server


def psql(server, *commands):
    """Return the lines that psql prints, with single spaces."""
    if PSQL is None:
        pytest.skip("needs psql")
    arguments = [PSQL, "--no-psqlrc", "--no-password", *(f"--command={command}" for command in commands)]
    environment = child_environment(server) | {"LC_ALL": "C"}
    done = subprocess.run(arguments, env=environment, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return [" ".join(line.split()) for line in done.stdout.splitlines()]


def test_psql_runs_statements(server):
    lines = psql(server, "insert into notes values (1, 'é', '2024-02-29')", "select *, id > 0 from notes")
    assert (lines[0], lines[3]) == ("INSERT 0 1", "1 | é | 2024-02-29 | t")


@pytest.mark.parametrize(
    ("command", "names"),
    [
        (r"\dt", ["public | notes"]),
        (r"\dt+", ["public | notes"]),
        (r"\d", ["public | notes"]),
        (r"\dt shop.*", ["shop | customers", "shop | orders"]),
        (r"\dv shop.*", ["shop | large", "shop | late"]),
        (r"\dn", ["lake | slicehouse", "public | slicehouse", "shop | slicehouse"]),
        (r"\l", ["dev | slicehouse"]),
    ],
)
def test_psql_lists(shop, command, names):
    assert [" ".join(line.split()[:3]) for line in psql(shop, command)[3:-2]] == names


def test_psql_describes_a_table_and_its_keys(shop):
    lines = psql(shop, r"\d shop.orders")
    assert lines[0] == 'Table "shop.orders"'
    assert lines[3:] == [
        "id | bigint | | not null |",
        "line | smallint | | not null |",
        "customer | integer | | |",
        "amount | numeric(9,2) | | |",
        "placed | timestamp without time zone | | |",
        "Indexes:",
        '"orders_pkey" PRIMARY KEY, btree (id, line)',
        "Foreign-key constraints:",
        '"orders_customer_fkey" FOREIGN KEY (customer) REFERENCES shop.customers(id)',
        "",
    ]


@pytest.mark.parametrize(
    ("command", "parts"),
    [
        (r"\d notes", ['Table "public.notes"', "body | character varying(20)"]),
        (r"\d shop.customers", ['"identity"(', "'b'", "UNIQUE", 'Referenced by: TABLE "shop.orders"']),
        (r"\d shop.large", ['View "shop.large"', "amount | numeric(9,2)"]),
        (r"\d+ shop.large", ["View definition:", "amount > 100"]),
        (r"\d+ shop.orders", ["In euros"]),
    ],
)
def test_psql_describes(shop, command, parts):
    output = " ".join(psql(shop, command))
    assert [part for part in parts if part not in output] == []


DRIVERS = {
    "redshift_connector": lambda server: redshift_connector.connect(**server.keywords),
    "psycopg2": lambda server: psycopg2.connect(server.url),
}


@pytest.fixture(params=DRIVERS)
def driver(request, server):
    with closing(DRIVERS[request.param](server)) as connection:
        yield connection


def fetch(connection, sql, parameters=None):
    cursor = connection.cursor()
    cursor.execute(sql, parameters)
    return list(map(tuple, cursor.fetchall()))


def test_a_driver_writes_and_reads_every_type(driver):
    cursor, read = driver.cursor(), {}
    for number, (sql_type, values) in enumerate(VALUES.items()):
        cursor.execute(f"create table v{number} (n int, v {sql_type})")
        cursor.executemany(f"insert into v{number} values (%s, %s)", list(enumerate([*values, None])))
        read[sql_type] = [value for (value,) in fetch(driver, f"select v from v{number} order by n")]
    assert read == {sql_type: [*values, None] for sql_type, values in VALUES.items()}


def test_a_driver_writes_and_reads_an_interval(driver):
    start, span = datetime(2024, 1, 1), timedelta(days=2, hours=1)
    assert fetch(driver, "select %s + %s, %s - %s", [start, span, start + span, start]) == [
        (start + span, span)
    ]


def test_a_driver_commits_rolls_back_and_counts_rows(server, driver):
    cursor = driver.cursor()
    cursor.execute("insert into notes values (%s, %s, %s), (2, null, null)", [1, "a", "2024-01-01"])
    assert cursor.rowcount == 2
    assert server.connection.sql("select * from notes").fetchall() == []
    driver.commit()
    cursor.execute("delete from notes")
    with pytest.raises((psycopg2.ProgrammingError, redshift_connector.ProgrammingError), match="nowhere"):
        cursor.execute("select * from nowhere")
    driver.rollback()
    assert fetch(driver, "select * from notes where day < %s limit %s", ["2025-01-01", 5]) == [
        (1, "a", date(2024, 1, 1))
    ]


def test_psycopg2_reads_through_a_named_cursor(server):
    with closing(psycopg2.connect(server.url)) as connection, connection.cursor("pages") as cursor:
        cursor.execute("select n from generate_series(1, 5000) s(n) order by n")
        assert [n for (n,) in cursor] == list(range(1, 5001))


@pytest.fixture
def cursor(server):
    with redshift_connector.connect(**server.keywords) as connection:
        yield connection.cursor()


def test_redshift_connector_exchanges_varbyte(cursor):
    cursor.execute("create table v (v varbyte)")
    cursor.execute("insert into v values (from_hex(%s))", ["é".encode()])
    assert cursor.execute("select v, to_hex(v) from v").fetchall() == (["é", "c3a9"],)


def test_redshift_connector_binds_what_must_be_a_constant(cursor):
    sql = "select date_trunc(%s, timestamp '2024-02-29') from generate_series(1, %s)"
    assert cursor.execute(sql, ["month", 1]).fetchall() == ([datetime(2024, 2, 1)],)


def test_redshift_connector_loads_frames_and_files(cursor, tmp_path):
    cursor.write_dataframe(pd.DataFrame({"id": [1, 2], "body": ["a", "b"], "day": "2024-01-01"}), "notes")
    (tmp_path / "more.csv").write_text("id,body\n3,c\n")
    cursor.insert_data_bulk(str(tmp_path / "more.csv"), "public.notes", [0, 1], ["id", "body"], ",")
    frame = cursor.execute("select id, body from notes order by id").fetch_dataframe()
    assert frame.to_dict("list") == {"id": [1, 2, 3], "body": ["a", "b", "c"]}


@pytest.fixture
def metadata(shop):
    with redshift_connector.connect(**shop.keywords) as connection:
        yield connection.cursor()


def test_redshift_connector_lists_schemas_and_keys(metadata):
    assert [list(row) for row in metadata.get_catalogs()] == [["dev"]]
    assert {row[0] for row in metadata.get_schemas()} >= {"public", "shop", "lake"}
    keys = metadata.get_primary_keys(schema="shop", table="orders")
    assert [list(row[3:]) for row in keys] == [["id", 1, "orders_pkey"], ["line", 2, "orders_pkey"]]


@pytest.mark.parametrize(
    ("schema", "pattern", "tables"),
    [
        ("shop", "%ers", [["customers", "TABLE", None], ["orders", "TABLE", "One row a line"]]),
        ("shop", "la%", [["large", "VIEW", None], ["late", "VIEW", None]]),
        ("lake", "%", [["clicks", "EXTERNAL TABLE", None]]),
        (None, "c%s", [["clicks", "EXTERNAL TABLE", None], ["customers", "TABLE", None]]),
    ],
)
def test_redshift_connector_lists_tables(metadata, schema, pattern, tables):
    found = metadata.get_tables(None, schema, pattern)
    assert [list(row[2:5]) for row in found] == tables


@pytest.mark.parametrize("by_schema", [True, False])
@pytest.mark.parametrize(
    ("schema", "table", "columns"),
    [
        ("shop", "customers", [("id", 10), ("email", 80), ("tier", 2)]),
        ("shop", "large", [("id", 19), ("amount", 9)]),
        ("shop", "late", [("id", 10), ("email", 80)]),
        ("lake", "clicks", [("url", 200), ("price", 5), ("day", 13)]),
    ],
)
def test_redshift_connector_lists_columns(metadata, schema, table, columns, by_schema):
    found = metadata.get_columns(None, schema if by_schema else None, table)
    assert [(row[3], row[6]) for row in found] == columns


def test_the_statements_of_an_awswrangler_upsert_and_unload(cursor, tmp_path):
    def run(sql):
        return cursor.execute(sql)

    where = "where table_schema = 'public' and table_name = 'notes'"
    assert run(f"SELECT true WHERE EXISTS (SELECT * FROM INFORMATION_SCHEMA.TABLES {where});").fetchone()
    assert len(run(f"SELECT column_name FROM svv_columns {where}").fetchall()) == 3
    [index] = run("SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename = 'notes'")
    assert index[0].split("(")[1].strip(")") == "id"
    run("insert into notes values (1, 'old', null)")
    keys = "ACCESS_KEY_ID 'key' SECRET_ACCESS_KEY 'secret'"
    run(
        f"""UNLOAD ('select id, ''new''::varchar(20) as body, day from notes') TO 's3://stage/notes/' {keys}
            ALLOWOVERWRITE PARALLEL ON FORMAT PARQUET ENCRYPTED;"""
    )
    run('LOCK "public"."notes";')
    run('CREATE TEMPORARY TABLE staged (LIKE "public"."notes")')
    run(f"COPY staged FROM 's3://stage/notes/' {keys} FORMAT AS PARQUET")
    run('DELETE FROM "public"."notes" USING staged WHERE "notes".id = staged.id')
    run('INSERT INTO "public"."notes" SELECT * FROM staged')
    assert run("select * from notes").fetchall() == ([1, "new", None],)
    assert list((tmp_path / "stage" / "notes").glob("*.parquet"))


@pytest.fixture(params=DRIVERS)
def engine_of(request):
    def make(server):
        if request.param == "psycopg2":
            engine = sa.create_engine(server.sqlalchemy_url)
        else:
            engine = sa.create_engine("redshift+redshift_connector://", connect_args=server.keywords)
        request.addfinalizer(engine.dispose)
        return engine

    return make


def test_sqlalchemy_lists_names(shop, engine_of):
    inspector = sa.inspect(engine_of(shop))
    assert set(inspector.get_schema_names()) >= {"public", "shop", "lake"}
    assert (inspector.default_schema_name, inspector.get_table_names()) == ("public", ["notes"])
    assert sorted(inspector.get_table_names("shop")) == ["customers", "orders"]
    assert sorted(inspector.get_view_names("shop")) == ["large", "late"]
    assert inspector.get_table_names("lake") == ["clicks"]
    assert inspector.has_table("orders", "shop") and not inspector.has_table("orders")
    assert "amount > 100" in inspector.get_view_definition("large", "shop")


def test_sqlalchemy_reflects_tables_with_their_keys(shop, engine_of):
    engine, tables = engine_of(shop), sa.MetaData()
    tables.reflect(engine, schema="shop")
    orders, customers = tables.tables["shop.orders"], tables.tables["shop.customers"]
    assert [(c.name, c.type.compile(engine.dialect), c.nullable) for c in orders.columns] == [
        ("id", "BIGINT", False),
        ("line", "SMALLINT", False),
        ("customer", "INTEGER", True),
        ("amount", "NUMERIC(9, 2)", True),
        ("placed", "TIMESTAMP WITHOUT TIME ZONE", True),
    ]
    assert orders.primary_key.columns.keys() == ["id", "line"]
    assert orders.c.customer.references(customers.c.id)
    assert (orders.comment, orders.c.amount.comment) == ("One row a line", "In euros")
    assert orders.c.amount.info == {"encode": "az64"}
    design = orders.dialect_options["redshift"]
    assert (design["diststyle"], design["distkey"], design["sortkey"]) == (
        "KEY",
        "customer",
        ("placed", "id"),
    )
    assert [u["column_names"] for u in sa.inspect(engine).get_unique_constraints("customers", "shop")] == [
        ["email"]
    ]
    definition = str(sa.schema.CreateTable(customers).compile(engine))
    assert "IDENTITY(1,1)" in definition and "DEFAULT 'b'" in definition and "DISTSTYLE ALL" in definition


def test_sqlalchemy_reflects_views_and_external_tables(shop, engine_of):
    inspector = sa.inspect(engine_of(shop))

    def columns(table, schema):
        return {column["name"]: str(column["type"]) for column in inspector.get_columns(table, schema)}

    assert columns("large", "shop") == {"id": "BIGINT", "amount": "NUMERIC(9, 2)"}
    assert columns("late", "shop") == {"id": "INTEGER", "email": "VARCHAR(80)"}
    assert columns("clicks", "lake") == {"url": "VARCHAR(200)", "price": "NUMERIC(5, 2)", "day": "DATE"}


def test_sqlalchemy_creates_fills_and_drops_a_table(server, engine_of):
    engine, tables = engine_of(server), sa.MetaData()
    sales = sa.Table(
        "sales",
        tables,
        sa.Column("id", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("item", sa.String(20), redshift_encode="lzo"),
        sa.Column("price", sa.Numeric(8, 2)),
        redshift_distkey="id",
        redshift_interleaved_sortkey=["id", "item"],
    )
    tables.create_all(engine)
    with engine.begin() as connection:
        connection.execute(sales.insert(), [{"id": n, "item": f"it's {n}", "price": n} for n in range(4)])
        doubled = sales.update().where(sales.c.item.like("it%")).values(price=sales.c.price * 2)
        assert connection.execute(doubled).rowcount == 4
        page = sa.select(sales).order_by(sales.c.id).offset(3)
        assert connection.execute(page).all() == [(3, "it's 3", Decimal(6))]
    assert sa.inspect(engine).get_table_options("sales")["redshift_interleaved_sortkey"] == ("id", "item")
    tables.drop_all(engine)
    assert sa.inspect(engine).get_table_names() == ["notes"]
