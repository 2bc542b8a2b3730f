"""Shortcuts that only large, ordered or repetitive columns reach, against answers counted in Python."""

import random
from collections import Counter

import pyarrow as pa
import pytest

from support.checks import rows

ROWS = 120_000
DESIGNS = [
    "diststyle even",
    "distkey(moment) sortkey(moment)",
    "sortkey(url)",
    "interleaved sortkey(url, code)",
]


@pytest.fixture(scope="module")
def events():
    draw = random.Random(7)
    # Time ascends, then starts again, so that keys which seemed past return.
    return [
        (
            row % 90_000 // 40 * 1_000_003,
            0 if draw.random() < 0.9 else draw.randrange(4),
            None if row % 997 == 0 else f"https://example.org/page/{draw.randrange(12_000):05}",
        )
        for row in range(ROWS)
    ]


@pytest.fixture(params=DESIGNS)
def loaded(con, events, request):
    con.register("source", pa.table(list(zip(*events, strict=True)), names=["moment", "code", "url"]))
    con.sql(f"create table t (moment bigint, code int, url varchar(40)) {request.param}")
    con.sql("insert into t select * from source")
    return con


def test_groups_of_several_repetitive_keys(loaded, events):
    counts = sorted(Counter((moment, code) for moment, code, _ in events).items())
    ordered = "from t group by 1, 2 order by 1, 2"
    assert rows(loaded, f"select moment, code, count(*) {ordered}") == [(*key, n) for key, n in counts]
    assert rows(loaded, f"select moment, code, sum(code) {ordered}") == [
        (*key, key[1] * n) for key, n in counts
    ]
    assert rows(loaded, "select distinct moment, code from t order by 1, 2") == [key for key, _ in counts]


def test_expressions_over_stretches_of_a_large_dictionary(loaded, events):
    sevens = sum(url is not None and url.endswith("7") for *_, url in events)
    assert rows(loaded, "select count(*) from t where url like '%7'") == [(sevens,)]
    pages = sum(int(url[-5:]) for *_, url in events if url is not None)
    assert rows(loaded, "select sum(right(url, 5)::int) from t") == [(pages,)]
