"""Random queries over the SQL where Redshift and DuckDB agree give DuckDB's answers."""

import random

import pytest

from support.oracle import load_duckdb
from support.random_queries import Queries
from support.random_tables import create_at_random, random_table
from support.tables import PUSHDOWN_MODES
from support.trials import Setup, connect_for, report, seeds, try_a_query

QUERIES_PER_SEED = 50


@pytest.mark.parametrize("seed", seeds(10))
def test_answers_match_duckdb(seed, folder, duck):
    rng = random.Random(seed)
    tables = [
        random_table(rng, "large", rng.choice([200, 200, 1000, 4500])),
        random_table(rng, "medium", rng.choice([30, 120])),
        random_table(rng, "little", rng.choice([0, 1, 8, 8, 15, 15])),
    ]
    load_duckdb(duck, *tables)
    queries = Queries(rng, tables, wide=True)
    faults = []
    with connect_for(seed) as con:
        sources = rng.choices(["hot", "hot", "parquet", "text"], k=len(tables))
        names = {
            table.name: create_at_random(rng, con, folder, table, source)
            for table, source in zip(tables, sources, strict=True)
        }
        for _ in range(QUERIES_PER_SEED):
            setup = Setup(names, rng.choice(["full", *PUSHDOWN_MODES]))
            if fault := try_a_query(con, duck, queries, [setup]):
                faults.append(fault)
    if faults:
        pytest.fail(report(seed, faults), pytrace=False)
