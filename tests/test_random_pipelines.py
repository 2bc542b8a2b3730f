"""Our pipelines, plain operators and DuckDB agree on random scans, filters, joins and aggregates."""

import random

import pytest

from support.oracle import load_duckdb
from support.random_queries import Queries
from support.random_tables import create_at_random, random_table
from support.tables import PUSHDOWN_MODES, SOURCES
from support.trials import Setup, connect_for, report, seeds, try_a_query

QUERIES_PER_SEED = 15
# Taken in turn, so that even a short run meets each side of a 4096-row block.
LARGE_SIZES = [4097, 30_000, 0, 8192, 12_289, 4096, 1, 20_000, 4095]


@pytest.mark.parametrize("seed", seeds(len(LARGE_SIZES)))
def test_every_way_of_running_a_query_agrees(seed, folder, duck):
    rng = random.Random(seed)
    tables = [
        random_table(rng, "large", LARGE_SIZES[seed % len(LARGE_SIZES)]),
        random_table(rng, "medium", rng.choice([100, 700, 5000])),
        random_table(rng, "little", rng.choice([0, 1, 7, 7, 40, 40])),
    ]
    load_duckdb(duck, *tables)
    queries = Queries(rng, tables, wide=False)
    faults = []
    with connect_for(seed) as con:
        names = {
            source: {table.name: create_at_random(rng, con, folder, table, source) for table in tables}
            for source in SOURCES
        }
        for _ in range(QUERIES_PER_SEED):
            mixed = {table.name: names[rng.choice(SOURCES)][table.name] for table in tables}
            offloaded = names["hot"] | {"large": names[rng.choice(["parquet", "text"])]["large"]}
            setups = [
                Setup(mixed, rng.choice(PUSHDOWN_MODES), plain_plans=True),
                Setup(names["hot"]),
                Setup(offloaded),
                *(
                    Setup(each, mode)
                    for each in (names["parquet"], names["text"], mixed)
                    for mode in PUSHDOWN_MODES
                ),
            ]
            if fault := try_a_query(con, duck, queries, setups):
                faults.append(fault)
    if faults:
        pytest.fail(report(seed, faults), pytrace=False)
