"""Time each file format beside the peers that read it, and UNLOAD beside DuckDB, and print Markdown tables.

An answer that differs from the generated rows ends the run with an error. A missed target does so only
with --check.
"""

import argparse
import hashlib
import shutil
import statistics
import tempfile
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import generate, report
from benchmarks.arguments import count
from benchmarks.command import run_suites, suite_parser
from benchmarks.datasets import CALLS_SCHEMA, Dataset
from benchmarks.formats_engines import ENGINES, Job, Runner, Task
from benchmarks.formats_files import FORMATS, ensure_file
from benchmarks.measure import Measurement
from benchmarks.worker import Worker

NO_SLOWER = report.Target(1, on_every_scenario=True)
TOTALS = pa.schema({"user_id": pa.int32(), "total": pa.int64()})

# Set in the child.
_runner: Runner


class JobWorker(Worker):
    def open(self) -> None:
        self._call(_open, self._setup)

    def run(self, task: Task, *, with_digest: bool = False) -> tuple[float, str | None]:
        """Return the seconds that the task took, and the digest of its answer."""
        return self._call(_run, self._setup, task, with_digest)


def _open(job: Job) -> None:
    global _runner
    _runner = ENGINES[job.engine].open(job)


def _run(job: Job, task: Task, with_digest: bool) -> tuple[float, str | None]:
    start = time.perf_counter()
    answer = _runner(task)
    seconds = time.perf_counter() - start
    if job.output:
        answer = _read_back(job.output, task) if with_digest else None
        shutil.rmtree(job.output)
    return seconds, digest(answer) if with_digest else None


def _read_back(folder: Path, task: Task) -> pa.Table:
    import pyarrow.csv
    import pyarrow.parquet

    if task is Task.WRITE_PARQUET:
        return pyarrow.parquet.read_table(folder)
    options = pyarrow.csv.ReadOptions(column_names=CALLS_SCHEMA.names)
    return pa.concat_tables(pyarrow.csv.read_csv(file, options) for file in folder.iterdir())


def digest(answer: pa.Table) -> str:
    """A hash of the rows, whatever their order, names and type widths."""
    schema = TOTALS if answer.num_columns == len(TOTALS) else CALLS_SCHEMA
    answer = answer.rename_columns(schema.names).cast(schema)
    answer = answer.sort_by([(name, "ascending") for name in schema.names])
    hashed = hashlib.sha256()
    for batch in answer.combine_chunks().to_batches(100_000):
        lines = pc.binary_join_element_wise(*(column.cast(pa.string()) for column in batch.columns), "|")
        hashed.update(repr(lines.to_pylist()).encode())
    return hashed.hexdigest()


@cache
def expected_digests(rows: int) -> dict[Task, str]:
    calls = generate.calls(Dataset(rows)).read_all()
    totals = calls.group_by("user_id").aggregate([("duration", "sum")])
    return dict.fromkeys(Task, digest(calls)) | {Task.SUM: digest(totals)}


def compare(
    title: str, jobs: list[Job], tasks: list[Task], arguments: argparse.Namespace
) -> list[report.Verdict]:
    """Check the answers, then take the median of warm runs that alternate between the engines."""
    if not jobs:
        return []
    measured = {job.engine: Measurement() for job in jobs}
    # In processes of their own, so that the memory for the digests is not counted below.
    for job in jobs:
        with JobWorker(job) as worker:
            worker.open()
            for task in tasks:
                measured[job.engine].first[task], answer = worker.run(task, with_digest=True)
                if answer != expected_digests(arguments.rows)[task]:
                    raise SystemExit(f"{title}, {task.label}: the answer of {job.engine} is wrong")
    with ExitStack() as stack:
        workers = {job.engine: stack.enter_context(JobWorker(job)) for job in jobs}
        for worker in workers.values():
            worker.open()
        for task in tasks:
            _, *rounds = [
                [worker.run(task)[0] for worker in workers.values()] for _ in range(arguments.runs + 1)
            ]
            for name, times in zip(workers, zip(*rounds, strict=True), strict=True):
                measured[name].warm[task] = statistics.median(times)
        for name, worker in workers.items():
            measured[name].peak_memory = worker.peak_memory()
    return report.print_timings(f"{title}, {arguments.rows:,} rows", measured, NO_SLOWER)


def read(arguments: argparse.Namespace) -> list[report.Verdict]:
    verdicts = []
    for name in arguments.formats:
        file = ensure_file(name, arguments.rows)
        readers = [engine for engine in arguments.engines if name in ENGINES[engine].reads]
        jobs = [Job(engine, name, file, arguments.threads) for engine in readers]
        title = f"{FORMATS[name].title}, {report.megabytes(file.stat().st_size)} MB"
        verdicts += compare(title, jobs, [Task.SUM, Task.READ], arguments)
    return verdicts


def unload(arguments: argparse.Namespace) -> list[report.Verdict]:
    file = ensure_file("parquet", arguments.rows)
    writers = [engine for engine in arguments.engines if ENGINES[engine].writes]
    with tempfile.TemporaryDirectory() as scratch:
        jobs = [Job(engine, "parquet", file, arguments.threads, Path(scratch, engine)) for engine in writers]
        return compare("UNLOAD of a hot table", jobs, [Task.WRITE_PARQUET, Task.WRITE_CSV], arguments)


SUITES = {suite.__name__: suite for suite in (read, unload)}


def main() -> int:
    parser = suite_parser("formats", __doc__, suites=SUITES, engines=ENGINES, formats=FORMATS)
    parser.add_argument("--rows", type=count, default=5_000_000, help="rows of calls (default: 5M)")
    arguments = parser.parse_args()
    if arguments.reuse_hot:
        parser.error("--reuse-hot does not apply: this command keeps no warehouse")
    return run_suites("File formats", arguments, arguments.engines, lambda suite: SUITES[suite](arguments))


if __name__ == "__main__":
    raise SystemExit(main())
