"""Real clients of a server, and the values that they exchange with it."""

import os
from datetime import UTC, date, datetime, time
from decimal import Decimal

import psycopg

ENDLESS = """select count(*) from generate_series(1, 10000000) a(x), generate_series(1, 10000000) b(y)
             where (x + y) % 7 = x % 11"""
VALUES = {
    "smallint": [-(2**15), 0, 2**15 - 1],
    "integer": [-(2**31), 7, 2**31 - 1],
    "bigint": [-(2**63), 7, 2**63 - 1],
    "decimal(38,10)": [Decimal(text) for text in ("0", "-0.0000000001", "10000", "9" * 28 + "." + "9" * 10)],
    "decimal(9,0)": [Decimal(0), Decimal(-100000000)],
    "decimal(5,3)": [Decimal("0.005"), Decimal("-12.5")],
    "real": [1.5, -0.25, float("inf")],
    "double precision": [0.1 + 0.2, -1.7976931348623157e308, 5e-324, float("-inf")],
    "boolean": [True, False],
    "char(3)": ["abc"],
    "varchar(40)": ["", "it's", "back\\slash\\", "é世🙂", "line\nbreak\t$1 %s", "NULL"],
    "date": [date(1, 1, 1), date(1999, 12, 31), date(2024, 2, 29), date(9999, 12, 31)],
    "time": [time(0, 0), time(12, 30, 5, 120000), time(23, 59, 59, 999999)],
    # redshift_connector reads these through a float, so the fraction is one that a float holds.
    "timetz": [time(0, 0, tzinfo=UTC), time(12, 30, 5, 15625, tzinfo=UTC)],
    "timestamp": [datetime(1969, 12, 31, 23, 59, 59, 999999), datetime(2024, 2, 29, 1, 2, 3)],
    "timestamptz": [datetime(1969, 7, 20, 20, 17, tzinfo=UTC), datetime(2024, 2, 29, 1, 2, 3, 4, tzinfo=UTC)],
}


def connect(server, **keywords):
    return psycopg.connect(server.url, **{"autocommit": True, "connect_timeout": 20, **keywords})


def is_serving(server):
    try:
        with connect(server) as client:
            return client.execute("select 1").fetchall() == [(1,)]
    except psycopg.OperationalError:
        return False


def child_environment(server):
    """This process's variables, with the server's in place of any that would lead a client elsewhere."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("PG", "DBT_"))} | server.environment
