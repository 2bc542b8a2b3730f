"""The suites. Each makes its data, prints its tables and returns its verdicts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from benchmarks import cache, report
from benchmarks.datasets import Dataset
from benchmarks.engines import OURS, Setup
from benchmarks.measure import measure
from benchmarks.report import Target, Verdict
from benchmarks.scenarios import Scenario
from benchmarks.worker import Worker
from benchmarks.writers import ensure_files

LARGE = 50_000_000
SMALL = 10_000_000
# Ten times the rows may take this much more memory: buffers and allocator pools are still filling at first.
MAX_MEMORY_GROWTH = 1.5
MAX_SHIPPED_SHARE = 0.0001

VARIANTS = {
    "duckdb": ("written by DuckDB", {"writer": "duckdb"}),
    "polars": ("written by Polars", {"writer": "polars"}),
    "zstd": ("with zstd", {"writer": "zstd"}),
    "nulls": ("with 10% NULLs", {"null_fraction": 0.1}),
    # Evenly called, or much of the million would never appear.
    "phones": ("with a million phones", {"phones": 1_000_000, "zipf_exponent": 0}),
}


@dataclass(frozen=True)
class Options:
    engines: list[str]
    scenarios: list[Scenario]
    variants: list[str]
    rows: int | None
    runs: int
    threads: int
    sort_key: str
    reuse_hot: bool


def parquet(options: Options) -> list[Verdict]:
    return _external("Offload on Parquet", Dataset(options.rows or LARGE), Target(3), options)


def text(options: Options) -> list[Verdict]:
    return _external("Offload on text", Dataset(options.rows or SMALL, "text"), Target(3), options)


def variants(options: Options) -> list[Verdict]:
    verdicts = []
    for title, changes in (VARIANTS[name] for name in options.variants):
        dataset = Dataset(options.rows or SMALL, **changes)
        verdicts += _external(f"Parquet {title}", dataset, Target(1, on_every_scenario=True), options)
    return verdicts


def _external(title: str, dataset: Dataset, target: Target, options: Options) -> list[Verdict]:
    ensure_files(dataset)
    setups = {engine: Setup(engine, dataset, options.threads) for engine in options.engines}
    measured = measure(setups, options.scenarios, options.runs)
    return report.print_timings(f"{title}, {dataset.rows:,} rows", measured, target)


def hot(options: Options) -> list[Verdict]:
    """`calls` is a hot table. Scenario 4 still reads its phonebook from a file."""
    stores = {
        OURS: (OURS, options.sort_key),
        "duckdb as loaded": ("duckdb", None),
        "duckdb sorted": ("duckdb", options.sort_key),
    }
    dataset = Dataset(options.rows or LARGE)
    setups = {
        name: _loaded(Setup(engine, dataset, options.threads), sort_key, options.reuse_hot)
        for name, (engine, sort_key) in stores.items()
        if engine in options.engines
    }
    if not setups:
        return []
    measured = measure(setups, options.scenarios, options.runs)
    return report.print_timings(
        f"Offload hot, sort key {options.sort_key}, {dataset.rows:,} rows", measured, Target(4)
    )


def _loaded(setup: Setup, sort_key: str | None, reuse: bool) -> Setup:
    ensure_files(setup.dataset)
    name = f"{setup.engine}-{version(setup.engine)}-{sort_key or 'unsorted'}-{setup.dataset.name}"

    def fill(folder: Path) -> None:
        # Not in the process that is measured, whose peak memory is that of its queries.
        with Worker(replace(setup, store=folder)) as worker:
            worker.load(sort_key)

    store = cache.ensure_warehouse(name, fill, reuse=reuse or setup.engine != OURS)
    return replace(setup, store=store)


def memory(options: Options) -> list[Verdict]:
    """Our peak memory on a table, and on one of a tenth the size."""
    if OURS not in options.engines:
        return []
    verdicts = []
    tables = {"Parquet": Dataset(options.rows or LARGE), "text": Dataset(options.rows or SMALL, "text")}
    for kind, large in tables.items():
        small = replace(large, rows=max(large.rows // 10, 1))
        peaks = {s: [_peak(d, s, options.threads) for d in (small, large)] for s in options.scenarios}
        report.print_table(
            f"Scan memory on {kind}",
            ["Peak memory, MB", f"{small.rows:,} rows", f"{large.rows:,} rows", "Growth"],
            [[s.label, *map(report.megabytes, (a, b)), f"{b / a:.2f}x"] for s, (a, b) in peaks.items()],
        )
        growth = max(b / a for a, b in peaks.values())
        check, target = f"Scan memory on {kind}, for 10x the rows", f"under {MAX_MEMORY_GROWTH}x"
        verdicts.append(Verdict(check, f"{growth:.2f}x", target, growth < MAX_MEMORY_GROWTH))
    return verdicts


def _peak(dataset: Dataset, scenario: Scenario, threads: int) -> int:
    ensure_files(dataset)
    with Worker(Setup(OURS, dataset, threads)) as worker:
        worker.open()
        worker.time(scenario)
        return worker.peak_memory()


def shipped(options: Options) -> list[Verdict]:
    """The rows that leave the spectrum layer, with Spectrum's pushdown and with ours."""
    if OURS not in options.engines:
        return []
    # Imported here, so that the peers' processes do not load slicehouse.
    from benchmarks import warehouse

    dataset = Dataset(options.rows or LARGE)
    ensure_files(dataset)
    rows, verdicts = [], []
    with warehouse.connect(dataset, options.threads) as con:
        warehouse.run_all(con, warehouse.setup(dataset))
        for scenario in options.scenarios:
            results = warehouse.run_in_both_modes(con, scenario)
            redshift, full = (results[mode].stats.s3_returned_rows for mode in ("redshift", "full"))
            share = full / dataset.rows
            rows.append([scenario.label, f"{redshift:,}", f"{full:,}", f"{share:.4%}"])
            if scenario in (Scenario.JOIN, Scenario.EXTERNAL_JOIN):
                check, limit = f"Rows shipped by scenario {scenario.number}", MAX_SHIPPED_SHARE
                verdicts += [
                    Verdict(f"{check}, full", f"{share:.4%}", f"under {limit:.2%}", share < limit),
                    Verdict(f"{check}, redshift", f"{redshift:,}", "all", redshift >= dataset.rows),
                ]
    header = ["spectrum_pushdown", "redshift", "full", "Share under full"]
    report.print_table(f"Rows shipped, of {dataset.rows:,}", header, rows)
    return verdicts


SUITES: dict[str, Callable[[Options], list[Verdict]]] = {
    suite.__name__: suite for suite in (parquet, text, hot, variants, memory, shipped)
}
