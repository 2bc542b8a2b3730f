"""Checks each engine's answer against DuckDB's, then times those that agree."""

import statistics
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from benchmarks.answers import checksum, common_types, difference, is_ordered
from benchmarks.engines import OURS, Tables
from benchmarks.measure import Measurement
from benchmarks.queries_model import Query
from benchmarks.queries_worker import QueryError, QueryWorker

# Most of a run would go to peers that cannot be the fastest. One is timed no further once its best warm run
# is this many times the fastest peer's, unless that run was so short that noise may be the reason.
FAR_BEHIND = 1.5
SHORT_SECONDS = 0.1


@dataclass(frozen=True)
class Problem:
    """Why an engine has no time for a query."""

    query: Query
    engine: str
    reason: str


def measure(
    setups: dict[str, Tables], queries: list[Query], runs: int, *, explain: bool
) -> tuple[dict[str, Measurement], list[Problem]]:
    measured = {name: Measurement() for name in setups}
    reference = next((name for name, tables in setups.items() if tables.engine == "duckdb"), None)
    problems = []
    with ExitStack() as stack:
        workers = {name: stack.enter_context(QueryWorker(tables)) for name, tables in setups.items()}
        for worker in workers.values():
            worker.open()
        for query in queries:
            first, reasons = _first_runs(workers, reference, query)
            problems += [Problem(query, name, reason) for name, reason in reasons.items()]
            if explain and OURS in first:
                print(f"\n{query.sql(OURS)}\n\n{workers[OURS].explain(query)}", flush=True)
            warm: dict[str, list[float]] = {name: [] for name in first}
            for _ in range(runs):
                for name in _contenders(warm):
                    warm[name].append(workers[name].run(query))
            for name, seconds in first.items():
                measured[name].first[query] = seconds
                measured[name].warm[query] = statistics.median(warm[name])
        for name, worker in workers.items():
            measured[name].peak_memory = worker.peak_memory()
    return measured, problems


def _contenders(warm: dict[str, list[float]]) -> list[str]:
    peers = [statistics.median(times) for name, times in warm.items() if times and name != OURS]
    limit = max(FAR_BEHIND * min(peers, default=0), SHORT_SECONDS)
    return [name for name, times in warm.items() if name == OURS or min(times, default=0) <= limit]


def _first_runs(
    workers: dict[str, QueryWorker], reference: str | None, query: Query
) -> tuple[dict[str, float], dict[str, str]]:
    """Return the seconds of the engines that answer as the reference does, and the others' reasons."""
    seconds, reasons = {}, {}
    with tempfile.TemporaryDirectory() as scratch:

        def run(name: str) -> tuple[float, pa.Table]:
            file = Path(scratch, name)
            return workers[name].run(query, file), pa.ipc.open_stream(pa.memory_map(str(file))).read_all()

        ordered = is_ordered(query.text)
        if reference:
            seconds[reference], answer = run(reference)
            schema = common_types(answer.schema)
            expected = checksum(answer, schema, ordered=ordered)
        for name in [name for name in workers if name != reference]:
            try:
                taken, answer = run(name)
                if reference and (wrong := difference(checksum(answer, schema, ordered=ordered), expected)):
                    reasons[name] = f"wrong answer: {wrong}"
                else:
                    seconds[name] = taken
            except (QueryError, pa.ArrowException) as error:
                reasons[name] = str(error)
    return seconds, reasons
