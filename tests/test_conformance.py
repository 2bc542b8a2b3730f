"""Runs conformance.jsonl and lake/cases.jsonl: setup statements, one statement, and its rows or error.

`{dir}` is the folder of the cases. Expected values are model-derived from Redshift's documentation or from
the files in lake/, not taken from a live cluster.
"""

import datetime
import json
from decimal import Decimal
from pathlib import Path
from typing import Any

import pytest

import slicehouse


def read_cases(name: str) -> list[dict[str, Any]]:
    file = Path(__file__).parent / name
    folder = json.dumps(str(file.parent).replace("'", "''"))[1:-1]
    lines = file.read_text(encoding="utf-8").replace("{dir}", folder).splitlines()
    return [json.loads(line) for line in lines]


CASES = read_cases("conformance.jsonl") + read_cases("lake/cases.jsonl")


def read_like(got: Any, text: str | None) -> Any:
    """The expected text as a value of the kind that came back."""
    if text is None or got is None or isinstance(got, str):
        return text
    if isinstance(got, bool):
        return {"true": True, "false": False}.get(text, text)
    if isinstance(got, float):
        return pytest.approx(float(text), rel=1e-9, abs=1e-12)
    if isinstance(got, int | Decimal):
        return Decimal(text)
    if isinstance(got, datetime.datetime) and got.tzinfo:
        return datetime.datetime.fromisoformat(text).replace(tzinfo=datetime.UTC)
    return type(got).fromisoformat(text)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(con: slicehouse.Connection, case: dict[str, Any]) -> None:
    for statement in case["setup"]:
        con.sql(statement)
    if "error" in case:
        with pytest.raises(slicehouse.Error) as raised:
            con.sql(case["sql"]).fetchall()
        assert not isinstance(raised.value, slicehouse.NotSupportedError | slicehouse.InternalError)
        for word in [] if case["error"] is True else case["error"]:
            assert word.lower() in str(raised.value).lower()
        return
    rows = con.sql(case["sql"]).fetchall()
    assert len(rows) == len(case["rows"]), rows
    for got, texts in zip(rows, case["rows"], strict=True):
        assert list(got) == [read_like(value, text) for value, text in zip(got, texts, strict=True)]
