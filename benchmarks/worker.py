"""Runs one engine in a process of its own, so that its threads and memory are its alone."""

import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, Self

from benchmarks import engines
from benchmarks.engines import Runner, Setup
from benchmarks.scenarios import Scenario

Answer = list[tuple[object, int | None]]

# Set in the child.
_runner: Runner


class Worker:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        context = multiprocessing.get_context("spawn")
        self._process = ProcessPoolExecutor(1, context, limit_threads, (setup.threads,))

    def load(self, sort_key: str | None) -> None:
        """Fill the setup's store with a hot `calls` table."""
        self._call(_load, self._setup, sort_key)

    def open(self) -> None:
        self._call(_open, self._setup)

    def time(self, scenario: Scenario) -> float:
        """Return the seconds from the query to an Arrow table."""
        return self._call(_time, scenario)

    def time_and_answer(self, scenario: Scenario) -> tuple[float, Answer]:
        return self._call(_time_and_answer, scenario)

    def peak_memory(self) -> int:
        """Return the most bytes that the process has had resident, Python and libraries included."""
        return self._call(peak_memory_bytes)

    def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        return self._process.submit(function, *arguments).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.shutdown()


def limit_threads(threads: int) -> None:
    # Polars and DataFusion size their pools from these.
    os.environ["POLARS_MAX_THREADS"] = os.environ["TOKIO_WORKER_THREADS"] = str(threads)


def _load(setup: Setup, sort_key: str | None) -> None:
    engines.module(setup.engine).load(setup, sort_key)


def _open(setup: Setup) -> None:
    global _runner
    _runner = engines.module(setup.engine).Runner(setup)


def _time(scenario: Scenario) -> float:
    start = time.perf_counter()
    _runner.run(scenario)
    return time.perf_counter() - start


def _time_and_answer(scenario: Scenario) -> tuple[float, Answer]:
    start = time.perf_counter()
    table = _runner.run(scenario)
    seconds = time.perf_counter() - start
    keys, totals = (column.to_pylist() for column in table.columns)
    return seconds, list(zip(keys, (None if total is None else int(total) for total in totals), strict=True))


def peak_memory_bytes() -> int:
    if sys.platform == "linux":
        # Here getrusage starts from the parent's peak.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
