"""Runs the files in tests/sql, each on a warehouse of its own.

A file is a series of records between blank lines; `#` starts a comment line. A record is a heading and then
one check to a line, `SQL => outcome`. An indented line continues the one before.

    statements        each check is sent as it is
    other statements  the same, on a second connection to the warehouse
    names             the outcome is the result's column names
    expressions       each is selected twice: with its `quoted` parts as constants, then as table columns

    no outcome                    it succeeds
    1 | 'a' ; 2 | NULL            these rows in this order; numbers compare by value
    no rows
    1.5 :: numeric(2,1)           the rows, then the column types; a bare `numeric` is any of them
    error /regex/                 any error but NotSupportedError or InternalError; the regex is optional
    NotSupportedError /regex/
    1 or error or NotSupportedError    for SQL that Redshift refuses and we may accept

Expected values are model-derived from Redshift's documentation, not taken from a live cluster.
"""

import datetime
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pytest

import slicehouse

FILES = sorted((Path(__file__).parent / "sql").glob("*.slt"))
HEADINGS = ("statements", "other statements", "names", "expressions")
ARGUMENT = re.compile(r"`([^`]*)`")
ERROR = re.compile(r"(error|NotSupportedError)(?: /(.*)/)?")
NUMBER = re.compile(r"-?\d+(\.\d+)?(e-?\d+)?")
TYPE_NAMES = {
    "int16": "smallint",
    "int32": "integer",
    "int64": "bigint",
    "float": "real",
    "bool": "boolean",
    "date32[day]": "date",
    "time64[us]": "time",
    "string": "text",
    "large_string": "text",
    "string_view": "text",
}


@dataclass(frozen=True)
class Check:
    line: int
    heading: str
    sql: str
    outcome: str


def parse(text: str) -> Iterator[Check]:
    entries: list[tuple[int, str]] = []
    for number, line in enumerate(text.splitlines(), 1):
        if line.startswith(" "):
            entries[-1] = (entries[-1][0], f"{entries[-1][1]} {line.strip()}")
        elif not line.startswith("#"):
            entries.append((number, line))
    heading = ""
    for number, entry in entries:
        if entry and heading:
            sql, _, outcome = entry.partition(" => ")
            yield Check(number, heading, sql, outcome)
        else:
            assert not entry or entry in HEADINGS, f"line {number}: not a heading: {entry}"
            heading = entry


def show(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return f"'{value}'"
    if isinstance(value, datetime.datetime) and value.tzinfo:
        return f"{value.astimezone(datetime.UTC).replace(tzinfo=None)}+00"
    return str(value)


def type_name(arrow: pa.DataType) -> str:
    if pa.types.is_dictionary(arrow):
        return type_name(arrow.value_type)
    if pa.types.is_decimal(arrow):
        return f"numeric({arrow.precision},{arrow.scale})"
    if pa.types.is_timestamp(arrow):
        return "timestamptz" if arrow.tz else "timestamp"
    return TYPE_NAMES.get(str(arrow), str(arrow))


def same_value(got: Any, want: str) -> bool:
    if type(got) in (int, float, Decimal) and NUMBER.fullmatch(want):
        if isinstance(got, float):
            return math.isclose(got, float(want), rel_tol=1e-9, abs_tol=1e-12)
        return bool(got == Decimal(want))
    return show(got) == want


def judge_rows(result: Any, outcome: str) -> str | None:
    rows = result.fetchall()
    values, _, types = outcome.partition(" :: ")
    wanted = [] if values == "no rows" else [row.split(" | ") for row in values.split(" ; ")]
    if len(rows) != len(wanted) or not all(
        len(row) == len(want) and all(map(same_value, row, want))
        for row, want in zip(rows, wanted, strict=True)
    ):
        return " ; ".join(" | ".join(map(show, row)) for row in rows) or "no rows"
    if types:
        got = [type_name(field.type) for field in result.to_arrow().schema]
        pairs = itertools.zip_longest(got, types.split(" | "), fillvalue="")
        if not all(want in (name, name.partition("(")[0]) for name, want in pairs):
            return f"{values} :: {' | '.join(got)}"
    return None


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def allows(outcome: str, error: slicehouse.Error) -> bool:
    expected = ERROR.fullmatch(outcome)
    if expected is None or isinstance(error, slicehouse.InternalError):
        return False
    kind = "NotSupportedError" if isinstance(error, slicehouse.NotSupportedError) else "error"
    return expected[1] == kind and bool(re.search(expected[2] or "", str(error), re.IGNORECASE))


def judge(con: slicehouse.Connection, sql: str, check: Check) -> str | None:
    """Say what happened, or None when the check expects it."""
    outcomes = re.split(r" or (?=error|NotSupportedError)", check.outcome)
    try:
        result = con.sql(sql)
        if ERROR.fullmatch(outcomes[0]):
            return "no error"
        if check.heading == "names":
            names = " | ".join(result.columns)
            return None if names == outcomes[0] else names
        return judge_rows(result, outcomes[0]) if check.outcome else None
    except slicehouse.Error as error:
        return None if any(allows(outcome, error) for outcome in outcomes) else describe(error)


def judge_on_columns(con: slicehouse.Connection, check: Check) -> str | None:
    """Constants are folded while planning, so only columns reach the kernels."""
    table = f"arguments_{check.line}"
    columns = ", ".join(f"{value} as c{i}" for i, value in enumerate(ARGUMENT.findall(check.sql)))
    try:
        con.sql(f"create temp table {table} as select {columns}")
    except slicehouse.Error as error:
        return f"while storing the arguments, {describe(error)}"
    position = itertools.count()
    return judge(con, f"select {ARGUMENT.sub(lambda _: f'c{next(position)}', check.sql)} from {table}", check)


def run(con: slicehouse.Connection, check: Check) -> str | None:
    if check.heading != "expressions":
        return judge(con, check.sql, check)
    if got := judge(con, f"select {check.sql.replace('`', '')}", check):
        return got
    got = judge_on_columns(con, check) if "`" in check.sql else None
    return got and f"(on columns) {got}"


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_file(file: Path, tmp_path: Path) -> None:
    checks = list(parse(file.read_text(encoding="utf-8")))
    assert any(check.outcome for check in checks)
    failures = []
    with slicehouse.connect(tmp_path / "test.wh") as con, slicehouse.connect(tmp_path / "test.wh") as other:
        for check in checks:
            if got := run(other if check.heading == "other statements" else con, check):
                failures.append(
                    f"{file.name}:{check.line}: {check.sql:.200}\n"
                    f"    got      {got:.250}\n    expected {check.outcome or 'success':.250}"
                )
    if failures:
        pytest.fail("\n".join([f"{len(failures)} of {len(checks)} checks failed", *failures]), pytrace=False)
