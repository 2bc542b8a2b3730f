"""The scenarios' tables in slicehouse, declared in Redshift's SQL."""

from pathlib import Path

import slicehouse
from benchmarks.datasets import SCHEMAS, Dataset, column_list
from benchmarks.scenarios import Scenario

BUCKET = "s3://telecom"


def connect_uncached(path: Path | None, **options: object) -> slicehouse.Connection:
    con = slicehouse.connect(path, **options)
    con.sql("set enable_result_cache_for_session to off")
    return con


def connect(dataset: Dataset, threads: int | None = None, path: Path | None = None) -> slicehouse.Connection:
    return connect_uncached(path, threads=threads, mounts={BUCKET: dataset.folder})


def setup(dataset: Dataset) -> list[str]:
    """Return the statements that make both tables external, and load a hot copy of `phonebook`."""
    storage = "stored as parquet"
    if dataset.is_text:
        storage = r"row format delimited fields terminated by '\t' stored as textfile"
    return [
        "create external schema spectrum from data catalog database 'telecom'\n"
        "iam_role default create external database if not exists",
        *(
            f"create external table spectrum.{table} ({column_list(table)})\n"
            f"{storage}\nlocation '{BUCKET}/{table}/'"
            for table in SCHEMAS
        ),
        *load(dataset, "phonebook"),
    ]


def load(dataset: Dataset, table: str, attributes: str = "") -> list[str]:
    """Return the statements that make a hot table and fill it from its file."""
    file_format = r"delimiter '\t'" if dataset.is_text else "format as parquet"
    return [
        f"create table {table} ({column_list(table)}) {attributes}".rstrip(),
        f"copy {table} from '{BUCKET}/{table}/' iam_role default {file_format}",
    ]


def run_all(con: slicehouse.Connection, statements: list[str]) -> None:
    for statement in statements:
        con.sql(statement)


def query(scenario: Scenario, *, hot: bool = False) -> str:
    return scenario.sql("calls" if hot else "spectrum.calls", "phonebook", "spectrum.phonebook")


def run_in_both_modes(con: slicehouse.Connection, scenario: Scenario) -> dict[str, slicehouse.Result]:
    """Run a scenario with Spectrum's pushdown and then with ours, which stays set."""
    results = {}
    for mode in ("redshift", "full"):
        con.sql(f"set spectrum_pushdown to '{mode}'")
        results[mode] = con.sql(query(scenario))
    if sorted(results["redshift"].fetchall()) != sorted(results["full"].fetchall()):
        raise SystemExit(f"{scenario.label}: the pushdown modes give different answers")
    return results
