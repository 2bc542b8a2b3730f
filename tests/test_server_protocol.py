"""PostgreSQL's protocol, through psycopg and message by message."""

import math
import struct
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import psycopg
import pytest
from psycopg.pq import TransactionStatus

import slicehouse
from support import wire as w
from support.clients import ENDLESS, VALUES, connect
from support.wire import SYNC, Wire, kinds

BYTEA, INT8, INT2, INT4, TEXT, UNKNOWN, VARCHAR, DATE, NUMERIC = 17, 20, 21, 23, 25, 705, 1043, 1082, 1700
HUGE = "select x, y from generate_series(1, 1000000) a(x), generate_series(1, 1000000) b(y)"
each_format = pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])


@pytest.fixture
def server():
    with slicehouse.serve(port=0) as server:
        server.connection.sql(
            """create table t (id int not null, name varchar(5), day date, price decimal(8,2));
               insert into t values (1, 'a', '2024-01-01', 1.5), (2, 'b', null, 2), (3, null, null, null)"""
        )
        yield server


@pytest.fixture
def client(server):
    with connect(server) as client:
        yield client


@pytest.fixture
def wire(server):
    with Wire(server) as wire:
        wire.log_in()
        yield wire


def count(client):
    return client.execute("select count(*) from t").fetchone()[0]


def test_the_greeting_has_the_statuses_that_drivers_need(server):
    with Wire(server) as wire:
        replies = wire.log_in(client_protocol_version="2", driver_version="any", application_name="x")
    statuses = dict(body.decode().split("\0")[:2] for kind, body in replies if kind == "S")
    wanted = {"server_version": "8.0.2", "client_encoding": "UTF8", "DateStyle": "ISO, MDY"}
    assert statuses.items() >= (wanted | {"integer_datetimes": "on"}).items()
    assert not statuses.keys() & {"server_protocol_version", "show_discovery"}
    assert "K" in kinds(replies) and replies[-1] == ("Z", b"I")


@pytest.mark.parametrize("placeholder", ["%t", "%b"])
@pytest.mark.parametrize("sql_type", VALUES)
def test_each_type_goes_in_and_out_as_text_and_as_binary(client, sql_type, placeholder):
    values = [*VALUES[sql_type], None]
    client.execute(f"create temp table v (n int, v {sql_type})")
    client.cursor().executemany(f"insert into v values (%s, {placeholder})", list(enumerate(values)))
    for binary in (False, True):
        assert [v for (v,) in client.execute("select v from v order by n", binary=binary)] == values
        found = client.execute(f"select n from v where v = {placeholder}", values[:1], binary=binary)
        assert found.fetchall() == [(0,)]


@each_format
def test_intervals_nan_and_untyped_values(client, binary):
    span, placeholder = timedelta(days=-3, seconds=5, microseconds=7), "%b" if binary else "%t"
    sql = f"select {placeholder}, {placeholder}, null, 'a', 'a'::char(3), 1.50"
    interval, nan, *rest = client.execute(sql, [span, math.nan], binary=binary).fetchone()
    assert (interval, math.isnan(nan), rest, str(rest[-1])) == (span, True, [None, "a", "a  ", 1.5], "1.50")


@pytest.mark.parametrize("placeholder", ["%t", "%b"])
def test_a_uuid_goes_in_as_text(client, placeholder):
    value = uuid.UUID(int=2**127 + 1)
    assert uuid.UUID(client.execute(f"select {placeholder}", [value]).fetchone()[0]) == value


def test_bytes_go_in_as_bytea_and_come_out_as_varbyte(client, wire):
    value = b"\0\xff\\a"
    client.execute("create table v (v varbyte)")
    client.execute("insert into v values (%s)", [value])
    for text in (rb"\x00ff5c61", rb"\000\377\\a"):
        wire.ask(w.parse("insert into v values ($1)", types=[BYTEA]), w.bind(text), w.execute(), SYNC)
    assert client.execute("select v from v").fetchall() == [(value.hex(),)] * 3
    assert client.execute("select v from v", binary=True).fetchall() == [(value,)] * 3


@each_format
def test_an_instant_survives_any_time_zone(client, binary):
    instant = datetime(2024, 6, 1, 12, tzinfo=timezone(timedelta(hours=-3)))
    client.execute("set timezone to 'Asia/Kolkata'")
    [back] = client.execute("select %s", [instant], binary=binary).fetchone()
    assert (back.astimezone(UTC), back.utcoffset()) == (instant, timedelta(hours=5, minutes=30))


def test_columns_have_their_lengths_and_scales(client):
    _, name, _, price = client.execute("select * from t").description
    assert (name.name, name.display_size, price.precision, price.scale) == ("name", 5, 8, 2)


@pytest.mark.parametrize(
    ("sql", "given", "types"),
    [
        ("select id, name from t where id = $1 and day > $2", [INT4, DATE], [INT4, DATE]),
        ("select id, name from t where price between $2 and $1 limit $3", [NUMERIC], [NUMERIC, TEXT, TEXT]),
        ("insert into t (id, day) values ($1, $2)", [INT2, UNKNOWN], [INT2, TEXT]),
        ("update t set day = $1 where id in ($2, $2)", [0, INT8], [TEXT, INT8]),
        ("delete from t where id = $1", [], [TEXT]),
        ("drop table t", [], []),
    ],
)
def test_a_statement_is_described_before_binding_and_without_running(client, wire, sql, given, types):
    replies = wire.ask(w.parse(sql, "s", given), w.describe("S", "s"), SYNC)
    assert w.parameter_types(replies) == types
    if sql.startswith("select"):
        assert w.columns(replies) == [("id", INT4, 0), ("name", VARCHAR, 0)]
    else:
        assert kinds(replies) == "1tnZ"
    assert count(client) == 3


def test_a_statement_is_bound_many_times_with_formats_by_column(wire):
    wire.ask(w.parse("select id, name from t where id = $1 and name <> $2", "s", [INT2, UNKNOWN]), SYNC)
    for number, name in [(1, b"a"), (2, b"b")]:
        bound = w.bind(struct.pack("!h", number), b"z", statement="s", formats=[1, 0], result_formats=[1, 0])
        replies = wire.ask(bound, w.describe("P"), w.execute(), SYNC)
        assert w.columns(replies) == [("id", INT4, 1), ("name", VARCHAR, 0)]
        assert w.rows(replies) == [(struct.pack("!i", number), name)]
    assert w.states(wire.ask(w.close("S", "s"), w.bind(statement="s"), SYNC)) == ["26000"]


def test_a_prepared_statement_never_sends_other_types_than_it_described(client, wire):
    wire.ask(w.parse("select id from t", "s"), w.describe("S", "s"), SYNC)
    client.execute("drop table t; create table t as select 'text' as id")
    replies = wire.ask(w.bind(statement="s", result_formats=[1]), w.execute(), SYNC)
    assert (w.states(replies), w.rows(replies)) == (["0A000"], [])


def test_flush_answers_without_sync(wire):
    wire.send(w.parse("select 1"), w.describe("S"), w.FLUSH)
    assert kinds(wire.until("T")) == "1tT"


def test_an_error_skips_to_sync_and_leaves_what_came_before_it(client, wire):
    insert = [w.parse("insert into t (id) values (4)"), w.bind(), w.execute()]
    replies = wire.ask(*insert, w.parse("select 1 / (id - 1) from t"), w.bind(), w.execute(), *insert, SYNC)
    assert (w.tags(replies), w.states(replies), replies[-1].body) == (["INSERT 0 1"], ["22012"], b"I")
    assert count(client) == 4
    assert kinds(wire.ask(*insert, SYNC)) == "12CZ" and count(client) == 5


def test_a_script_answers_each_statement_and_fails_as_one(client, wire):
    replies = wire.ask(w.query("select 1; delete from t where id = 1; select ';' -- done"))
    assert (kinds(replies), w.rows(replies)) == ("TDCCTDCZ", [(b"1",), (b";",)])
    assert w.states(wire.ask(w.query("delete from t; select * from nowhere; drop table t"))) == ["42P01"]
    assert count(client) == 2


@pytest.mark.parametrize("sql", ["", ";", " -- nothing"])
def test_an_empty_query(wire, sql):
    assert kinds(wire.ask(w.query(sql))) == "IZ"
    assert kinds(wire.ask(w.parse(sql), w.bind(), w.describe("P"), w.execute(), SYNC)) == "12nIZ"


def test_portals_give_their_rows_a_few_at_a_time(wire):
    wire.ask(w.query("begin"))
    wire.ask(w.parse("select id from t order by id"), w.bind(portal="a"), w.bind(portal="b"), SYNC)
    first, other, rest = (wire.ask(w.execute(portal, 2), SYNC) for portal in "aba")
    assert (kinds(first), kinds(other), kinds(rest)) == ("DDsZ", "DDsZ", "DCZ")
    assert w.rows(first + rest) == [(b"1",), (b"2",), (b"3",)]
    wire.ask(w.query("commit"))
    assert w.states(wire.ask(w.execute("b"), SYNC)) == ["34000"]


def test_a_portal_can_be_left_long_before_its_end(wire):
    assert kinds(wire.ask(w.parse(HUGE), w.bind(), w.execute(rows=3), w.close("P"), SYNC)) == "12DDDs3Z"
    assert w.rows(wire.ask(w.query("select 1"))) == [(b"1",)]


def test_rows_arrive_before_the_query_ends_and_a_slow_reader_holds_nobody_up(client, wire):
    wire.send(w.query(HUGE))
    assert kinds(wire.until("D")) == "TD"
    client.execute("delete from t")
    assert count(client) == 0


@each_format
def test_a_large_result_arrives_whole_and_in_order(client, binary):
    sql = "select n, 'row ' || n from generate_series(1, 200000) s(n) order by n desc"
    assert client.execute(sql, binary=binary).fetchall() == [(n, f"row {n}") for n in range(200000, 0, -1)]


def test_a_named_cursor_fetches_in_pages(client):
    with client.transaction(), client.cursor("pages") as cursor:
        cursor.execute("select n from generate_series(1, 250) s(n) where n > %s order by n", [0])
        assert cursor.fetchmany(2) == [(1,), (2,)]
        assert [n for (n,) in cursor] == list(range(3, 251))


def test_prepare_and_execute_in_sql(client):
    client.execute("prepare named (int) as select name from t where id = $1")
    assert client.execute("execute named (2)").fetchall() == [("b",)]
    client.execute("deallocate named")
    with pytest.raises(psycopg.errors.InvalidSqlStatementName):
        client.execute("execute named (2)")


def test_a_driver_may_prepare_what_it_repeats(server):
    with connect(server, autocommit=False, prepare_threshold=0) as client:
        for _ in range(2):
            assert [client.execute("select %s + 1", [n]).fetchone()[0] for n in range(3)] == [1, 2, 3]
            client.rollback()


def test_transaction_status(client):
    def status_after(sql):
        try:
            client.execute(sql)
        except psycopg.Error as error:
            return client.info.transaction_status, error.sqlstate
        return client.info.transaction_status, None

    assert status_after("select 1 / 0") == (TransactionStatus.IDLE, "22012")
    assert status_after("begin") == status_after("delete from t") == (TransactionStatus.INTRANS, None)
    assert status_after("selec") == (TransactionStatus.INERROR, "42601")
    assert status_after("select 1") == (TransactionStatus.INERROR, "25P02")
    assert client.execute("commit").statusmessage == "ROLLBACK"
    assert (client.info.transaction_status, count(client)) == (TransactionStatus.IDLE, 3)


def test_a_bad_parameter_aborts_the_transaction(wire):
    wire.ask(w.query("begin"))
    replies = wire.ask(w.parse("select $1", types=[INT4]), w.bind(b"x"), w.execute(), SYNC)
    assert (w.states(replies), replies[-1].body) == (["22P02"], b"E")


@pytest.mark.parametrize("extended", [False, True])
def test_command_tags(wire, extended):
    expected = {
        "select * from t": "SELECT 3",
        "insert into t (id) values (4), (5)": "INSERT 0 2",
        "update t set name = 'x' where id > 2": "UPDATE 3",
        "delete from t where id = 9": "DELETE 0",
        "begin": "BEGIN",
        "create schema s": "CREATE SCHEMA",
        "create table s.u (n int)": "CREATE TABLE",
        "create view v as select 1 as n": "CREATE VIEW",
        "alter table t add column n int": "ALTER TABLE",
        "commit": "COMMIT",
        "set timezone to 'UTC'": "SET",
        "truncate t": "TRUNCATE TABLE",
        "vacuum t": "VACUUM",
        "drop table t": "DROP TABLE",
        "rollback": "ROLLBACK",
    }

    def tag(sql):
        messages = [w.parse(sql), w.bind(), w.execute(), SYNC] if extended else [w.query(sql)]
        return " ".join(w.tags(wire.ask(*messages)))

    assert {sql: tag(sql) for sql in expected} == expected


def test_sqlstates(client):
    expected = {
        "selec 1": "42601",
        "select * from nowhere": "42P01",
        "select nothing from t": "42703",
        "select nofunction(1)": "42883",
        "select id from t a, t b": "42702",
        "select id, count(*) from t": "42803",
        "create table t (n int)": "42P07",
        "create schema public": "42P06",
        "create table nowhere.t (n int)": "3F000",
        "select 1 / 0": "22012",
        "select 2147483647 + id from t": "22003",
        "select 'x'::int": "22P02",
        "insert into t (id, name) values (1, 'far too long')": "22001",
        "insert into t (id) values (null)": "23502",
        "create materialized view m as select 1": "0A000",
        "copy t from stdin": "0A000",
        "set statement_timeout to 20; " + ENDLESS: "57014",
    }

    def state(sql):
        with pytest.raises(psycopg.Error) as caught:
            client.execute(sql)
        return caught.value.sqlstate

    assert {sql: state(sql) for sql in expected} == expected


def test_a_conflict_is_a_serialization_failure(server, client):
    with connect(server, autocommit=False) as other:
        other.execute("update t set price = price + 1")
        client.execute("update t set price = 0")
        with pytest.raises(psycopg.errors.SerializationFailure, match="1023"):
            other.commit()


def test_cancel_stops_the_statement_and_keeps_the_session(client):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(client.execute, ENDLESS)
        while wait([running], timeout=0.05).not_done:
            client.cancel_safe()
    assert isinstance(running.exception(), psycopg.errors.QueryCanceled)
    client.cancel_safe()
    assert count(client) == 3


def test_cancel_needs_the_secret_key(server):
    def cancel(key):
        with Wire(server) as other:
            other.send(w.message("", struct.pack("!i", w.CANCEL_REQUEST) + key))
            assert other.read() is None

    with Wire(server) as wire:
        [key] = [body for kind, body in wire.log_in() if kind == "K"]
        wire.send(w.query("select n from generate_series(1, 200000) s(n), (select repeat('x', 200)) f(x)"))
        wire.until("D")
        cancel(key[:-1] + bytes([key[-1] ^ 1]))
        assert w.tags(wire.until()) == ["SELECT 200000"]
        wire.send(w.query(HUGE))
        wire.until("D")
        cancel(key)
        assert w.states(wire.until()) == ["57014"]


def test_one_client_can_end_another(server, client):
    with connect(server, autocommit=False) as other:
        other.execute("delete from t")
        [pid] = other.execute("select pg_backend_pid()").fetchone()
        assert pid == other.info.backend_pid != client.info.backend_pid
        client.execute(f"select pg_terminate_backend({pid})")
        with pytest.raises(psycopg.OperationalError):
            other.commit()
    assert count(client) == 3


def test_each_client_has_its_own_session(server, client):
    with connect(server) as other:
        other.execute("create temp table t (n int); set query_group to 'theirs'")
        assert (count(other), count(client)) == (0, 3)
        assert client.execute("show query_group").fetchone() == ("default",)


def test_many_clients_write_at_once(server, client):
    together = threading.Barrier(40, timeout=w.PATIENCE)

    def insert(other, number):
        together.wait()
        other.execute("insert into t (id, price) values (%s, %s)", [number, Decimal(1)])

    with ExitStack() as stack, ThreadPoolExecutor(40) as pool:
        others = [stack.enter_context(connect(server)) for _ in range(40)]
        list(pool.map(insert, others, range(100, 140)))
    assert client.execute("select count(distinct id) from t where id >= 100").fetchone() == (40,)
