"""Runs the further queries on one engine, in a process of its own."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from benchmarks.engines import OURS, Database, Tables
from benchmarks.queries_model import COPY, Query
from benchmarks.report import describe
from benchmarks.worker import Worker

# Set in the child.
_database: Database


class QueryError(Exception):
    """An engine's error as text: not all of them can be pickled."""


class QueryWorker(Worker):
    def open(self) -> None:
        self._call(_open, self._setup)

    def run(self, query: Query, answer_file: Path | None = None) -> float:
        """Return the seconds from the statement to an Arrow table, or to its commit."""
        return self._call(_run, self._setup.engine, query, answer_file)

    def explain(self, query: Query) -> str:
        return self._call(_explain, query)


def _open(tables: Tables) -> None:
    global _database
    _database = tables.open()


@contextmanager
def _fresh_copy(engine: str, table: str | None) -> Iterator[None]:
    if table is None:
        yield
        return
    make = [f"create table {COPY} (like {table})", f"insert into {COPY} select * from {table}"]
    drop = [f"drop table if exists {COPY}"]
    if engine != OURS:
        make, drop = [f"create table {COPY} as from {table}", "checkpoint"], [*drop, "checkpoint"]
    for statement in drop + make:
        _database.ask(statement)
    yield
    for statement in drop:
        _database.ask(statement)


def _run(engine: str, query: Query, answer_file: Path | None) -> float:
    sql = query.sql(engine)
    try:
        with _fresh_copy(engine, query.changes):
            start = time.perf_counter()
            answer = _database.ask(sql)
            seconds = time.perf_counter() - start
            if query.changes and answer_file:
                answer = _database.ask(f"select * from {COPY}")
    except Exception as error:
        raise QueryError(describe(error)) from None
    if answer_file:
        # Each batch of views would be written with all the text that it shares with the others.
        fields = (f.with_type(pa.large_string()) if f.type == pa.string_view() else f for f in answer.schema)
        answer = answer.cast(pa.schema(fields))
        with pa.ipc.new_stream(str(answer_file), answer.schema) as writer:
            writer.write_table(answer)
    return seconds


def _explain(query: Query) -> str:
    with _fresh_copy(OURS, query.changes):
        return "\n".join(_database.ask(f"explain {query.sql(OURS)}").column(0).to_pylist())
