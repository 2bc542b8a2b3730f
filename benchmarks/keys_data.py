"""Seeded tables for the experiments on distribution and sort keys, cached as Parquet."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache as memoize
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import cache
from benchmarks.generate import BATCH_ROWS

SEED = 2015
START = np.datetime64("2015-01-01", "s")
CUSTOMERS = 100_000
URLS = 100_000
URL_ZIPF_EXPONENT = 0.7
GRID_COLUMNS = ("a", "b", "c", "d")
GRID_VALUES = 1000
DAYS = 1826
ERROR_CODES = 14
COMMON_ERROR_SHARE = 0.955
# At 282M rows this makes a week.
ERRORS_PER_SECOND = 466


@dataclass(frozen=True)
class Source:
    """A table's rows. `draw` makes `size` of them, from the row numbered `first`.

    The `plain` columns are written without a dictionary. `variant` tells apart tables of one name and size.
    """

    table: str
    columns: str
    shape: str
    draw: Callable[[np.random.Generator, int, int], dict[str, object]]
    rows: int
    plain: tuple[str, ...] = ()
    variant: str = ""

    @property
    def name(self) -> str:
        return f"{self.table}-rows{self.rows}{self.variant}"

    def file(self) -> Path:
        return cache.ensure(self.name, self._write) / "rows.parquet"

    def _write(self, folder: Path) -> None:
        random = np.random.default_rng(SEED)
        schema = pa.table(self.draw(random, 0, 1)).schema
        coded = [name for name in schema.names if name not in self.plain]
        with pq.ParquetWriter(folder / "rows.parquet", schema, use_dictionary=coded) as writer:
            for first in range(0, self.rows, BATCH_ROWS):
                writer.write_table(pa.table(self.draw(random, first, min(BATCH_ROWS, self.rows - first))))


@memoize
def urls() -> pa.Array:
    """Return the URLs by rank of popularity, which their text says nothing about."""
    numbers = np.random.default_rng([SEED, 1]).choice(10**8, URLS, replace=False).tolist()
    return pa.array(f"https://www.example.com/catalog/products/{n % 40:02}/item-{n:08}.html" for n in numbers)


def _shuffled(random: np.random.Generator, size: int, weights: np.ndarray) -> np.ndarray:
    counts = random.multinomial(size, weights / weights.sum())
    return random.permutation(np.repeat(np.arange(len(weights), dtype=np.int32), counts))


def pageviews(rows: int) -> Source:
    def draw(random: np.random.Generator, _first: int, size: int) -> dict[str, object]:
        ranks = _shuffled(random, size, np.arange(1.0, URLS + 1) ** -URL_ZIPF_EXPONENT)
        return {
            "customerid": random.integers(0, CUSTOMERS, size, dtype=np.int32),
            "pageurl": urls().take(ranks),
            "duration": random.integers(1, 600, size, dtype=np.int32),
        }

    shape = (
        f"{CUSTOMERS:,} equally active customers and {URLS:,} URLs with a 41-byte common prefix"
        f" (Zipf exponent {URL_ZIPF_EXPONENT}), in random order"
    )
    return Source("pageviews", "customerid int, pageurl varchar(300), duration int", shape, draw, rows)


def grid(rows: int) -> Source:
    def draw(random: np.random.Generator, _first: int, size: int) -> dict[str, object]:
        return {name: random.integers(0, GRID_VALUES, size, dtype=np.int32) for name in GRID_COLUMNS}

    shape = f"independent columns of {GRID_VALUES:,} equally likely values"
    return Source("grid", ", ".join(f"{name} int" for name in GRID_COLUMNS), shape, draw, rows)


def events(rows: int) -> Source:
    def draw(random: np.random.Generator, first: int, size: int) -> dict[str, object]:
        return {
            "id": np.arange(first, first + size, dtype=np.int32),
            "customerid": random.integers(0, CUSTOMERS, size, dtype=np.int32),
        }

    return Source("events", "id int, customerid int", f"rising ids and {CUSTOMERS:,} customers", draw, rows)


def sales(rows: int) -> Source:
    def draw(random: np.random.Generator, _first: int, size: int) -> dict[str, object]:
        return {
            "sold": START.astype("datetime64[D]") + random.integers(0, DAYS, size),
            "amount": random.integers(1, 10_000, size, dtype=np.int32),
        }

    return Source(
        "sales", "sold date, amount int", f"{DAYS:,} equally busy days, in random order", draw, rows
    )


def system_errors(rows: int) -> Source:
    rare = ERROR_CODES - 1
    weights = np.array([COMMON_ERROR_SHARE, *[(1 - COMMON_ERROR_SHARE) / rare] * rare])

    def draw(random: np.random.Generator, first: int, size: int) -> dict[str, object]:
        seconds = START.astype(np.int64) + np.arange(first, first + size) // ERRORS_PER_SECOND
        return {
            "err_code": 1000 + _shuffled(random, size, weights),
            "created_at": pa.array(seconds * 10**6, pa.timestamp("us")),
        }

    shape = (
        f"{ERROR_CODES} codes, one of them {COMMON_ERROR_SHARE:.1%} of the rows;"
        f" {ERRORS_PER_SECOND} errors a second, stamped in whole seconds and in time order"
    )
    return Source("system_errors", "err_code int, created_at timestamp", shape, draw, rows)
