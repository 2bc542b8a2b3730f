"""Checks an answer against DuckDB made to follow Redshift's arithmetic and NULL order.

Only doubles are compared with a tolerance. CHAR padding is ignored, and rows that tie under ORDER BY may
come in any order or, at a LIMIT, be any of the tied rows.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import duckdb

from benchmarks.answers import is_ordered
from benchmarks.tpc_queries import Query

Row = Sequence[Any]

# A decimal quotient has scale max(4, s1+p2-s2+1), cut back towards 4 past 38 digits. Most dividends here
# are sums, 38 digits wide, which gives 4. These queries cast both sides to something narrower.
QUOTIENT_SCALES = {("tpcds", 49): 16, ("tpcds", 61): 16, ("tpcds", 75): 18, ("tpcds", 90): 16}
# These divide only doubles, which the two engines do alike.
DOUBLE_QUOTIENTS = {("tpcds", 17), ("tpcds", 39)}
# AVG keeps its argument's scale, and every decimal that is averaged is an amount in cents.
AVERAGE_SCALE = 2

WINDOW_AVERAGE = re.compile(r"avg\((sum\(\w+\))\)\s*(over\s*\([^()]*\))", re.IGNORECASE)
LIMIT = re.compile(r"\s+limit\s+(\d+)$", re.IGNORECASE)


def _quotient(scale: int) -> str:
    """SQL for a / b: whole for two integers, else cut to `scale` digits, in exact 128-bit arithmetic."""
    a, b = (f"({x}::decimal(38,6) * 1000000)::hugeint" for x in "ab")
    return f"""
        (case when typeof(a) like '%INT%' and typeof(b) like '%INT%' then ({a} // {b}) * {10**scale}
              else ({a} * {10**scale}) // {b} end)::decimal(38,0) * {10**-scale:.{scale}f}"""


def _follow_redshift(db: duckdb.DuckDBPyConnection, suite: str, query: Query) -> str:
    """Shadow `/` and AVG on this connection, and return the query to run on it."""
    db.execute("set session default_null_order = 'nulls_last_on_asc_first_on_desc'")
    db.execute(f"create temp macro mean_of(a, b) as {_quotient(AVERAGE_SCALE)}")
    db.execute("create temp macro avg(x) as mean_of(sum(x), count(x))")
    key = (suite, query.number)
    if key not in DOUBLE_QUOTIENTS:
        db.execute(f'create temp macro "/"(a, b) as {_quotient(QUOTIENT_SCALES.get(key, 4))}')
    # A macro of two aggregates cannot take OVER.
    return WINDOW_AVERAGE.sub(r"mean_of(sum(\1) \2, count(\1) \2)", query.duckdb)


def _same_value(got: Any, want: Any) -> bool:
    if isinstance(got, float) or isinstance(want, float):
        return type(got) is type(want) and math.isclose(got, want, rel_tol=1e-9)
    return bool(got == want or (isinstance(got, str) and got.rstrip(" ") == want))


def _same_row(got: Row, want: Row) -> bool:
    return len(got) == len(want) and all(map(_same_value, got, want))


def _ties(db: duckdb.DuckDBPyConnection, sql: str, width: int) -> Iterator[list[Row]]:
    """Cut the unlimited answer into runs of rows that its ORDER BY does not tell apart.

    With ties broken first one way and then the other, a run ends where both orders have met the same rows.
    """
    if not is_ordered(sql):
        yield list(db.execute(sql).fetchall())
        return
    forward, backward = (
        db.execute(sql + "".join(f", {i + 1} {direction}" for i in range(width))).fetchall()
        for direction in ("asc", "desc")
    )

    def key(row: Row) -> Row:
        return tuple(f"{value:.7g}" if isinstance(value, float) else value for value in row)

    run: list[Row] = []
    balance: Counter[Row] = Counter()
    for first, second in zip(forward, backward, strict=True):
        run.append(first)
        balance[key(first)] += 1
        balance[key(second)] -= 1
        if not any(balance.values()):
            yield run
            run, balance = [], Counter()
    yield run


def _show(row: Row) -> str:
    return "|".join(str(value).rstrip(" ") for value in row)


def difference(database: duckdb.DuckDBPyConnection, suite: str, query: Query, got: list[Row]) -> str | None:
    """Say how `got` differs from Redshift's answer, or None when it does not."""
    with database.cursor() as db:
        sql = _follow_redshift(db, suite, query)
        want = db.execute(sql).fetchall()
        if len(got) != len(want):
            return f"{len(got)} rows, expected {len(want)}"
        if all(map(_same_row, got, want)):
            return None
        start = 0
        for run in _ties(db, LIMIT.sub("", sql), len(want[0])):
            end = start + len(run)
            for number, row in enumerate(got[start:end], start + 1):
                match = next((candidate for candidate in run if _same_row(row, candidate)), None)
                if match is None:
                    return f"row {number} is {_show(row)}, expected {_show(run[0])}"
                run.remove(match)
            start = end
            if start >= len(got):
                break
    return None
