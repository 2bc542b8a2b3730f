"""Running a seed's random queries on slicehouse and on DuckDB."""

import os
from dataclasses import dataclass

import slicehouse
from support.checks import difference
from support.dialects import for_duckdb, for_slicehouse
from support.oracle import ask_duckdb
from support.tables import set_pushdown

_SHAPES = [(1, 1), (2, 2), (1, 3), (4, 2), (3, 5)]


def seeds(default):
    """`SLICEHOUSE_TEST_SEEDS=start:stop` replaces the first `default` seeds."""
    start, stop = os.environ.get("SLICEHOUSE_TEST_SEEDS", f"0:{default}").split(":")
    return range(int(start), int(stop))


def connect_for(seed):
    nodes, slices_per_node = _SHAPES[seed % len(_SHAPES)]
    return slicehouse.connect(nodes=nodes, slices_per_node=slices_per_node, threads=1 + seed % 3)


@dataclass(frozen=True)
class Setup:
    names: dict
    pushdown: str = "full"
    plain_plans: bool = False


def _draw(queries, duck):
    # Half of all random queries return nothing, which proves little, so most of those are passed over.
    for _ in range(4):
        query = queries.query()
        want = ask_duckdb(duck, for_duckdb(query.sql))
        if want.num_rows:
            break
    return query, want


def try_a_query(con, duck, queries, setups):
    """Describe the first setup under which we fail or disagree with DuckDB, or return None."""
    query, want = _draw(queries, duck)
    for setup in setups:
        plain = f"set slicehouse_plain_plans to {'on' if setup.plain_plans else 'off'}"
        con.sql(plain)
        set_pushdown(con, setup.pushdown)
        sql = for_slicehouse(query.sql, setup.names)
        try:
            problem = difference(con.sql(sql).to_arrow(), want, query.ordered)
        except slicehouse.Error as error:
            problem = f"{type(error).__name__}: {error}"
        if problem:
            settings = f"{plain}; set spectrum_pushdown to '{setup.pushdown}';"
            return f"{problem}\n-- slicehouse\n{settings}\n{sql};\n-- DuckDB\n{for_duckdb(query.sql)};"
    return None


def report(seed, faults):
    # The shortest are the easiest to debug.
    shown = "\n\n".join(sorted(faults, key=len)[:3])
    return f"seed {seed}: {len(faults)} wrong; rerun with SLICEHOUSE_TEST_SEEDS={seed}:{seed + 1}\n\n{shown}"
