"""Where each engine finds the tables of the further queries: cached hot stores, or the Parquet files."""

from functools import partial
from importlib.metadata import version
from pathlib import Path

from benchmarks import cache, queries_data
from benchmarks.engines import OURS, Tables
from benchmarks.queries_model import Query


def on_parquet(engines: list[str], rows: int, threads: int, queries: list[Query]) -> dict[str, Tables]:
    files = {
        name: table.source.file()
        for name, table in queries_data.tables(rows).items()
        if any(query.reads(name) for query in queries)
    }
    return {engine: Tables(engine, threads, files=files) for engine in engines}


def hot(engines: list[str], rows: int, threads: int, *, reuse: bool) -> dict[str, Tables]:
    # Imported here, so that an engine's process loads no other engine.
    from benchmarks import keys_stores

    tables = queries_data.tables(rows).values()

    def load(folder: Path) -> None:
        for table in tables:
            keys_stores.load(table.source, table.attributes, threads, folder)

    def load_duckdb(folder: Path, *, sort: bool) -> None:
        for table in tables:
            keys_stores.load_duckdb(table.source, table.sortkey if sort else None, threads, folder)

    stores = {}
    if OURS in engines:
        folder = cache.ensure_warehouse(f"queries-rows{rows}-{OURS}", load, reuse=reuse)
        stores[OURS] = Tables(OURS, threads, folder)
    if "duckdb" in engines:
        for design, sort in (("as loaded", False), ("sorted", True)):
            name = f"queries-rows{rows}-duckdb-{version('duckdb')}-{design.split()[-1]}"
            folder = cache.ensure(name, partial(load_duckdb, sort=sort))
            stores[f"duckdb {design}"] = Tables("duckdb", threads, folder / keys_stores.DUCKDB_FILE)
    return stores
