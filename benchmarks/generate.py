"""Seeded rows for `calls` and `phonebook`."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from benchmarks.datasets import CALLS_SCHEMA, PHONEBOOK_SCHEMA, Dataset

SEED = 2017
USERS = 50_000
PHONEBOOK_ROWS = 231
CATEGORIES = ("bank", "emergency", "government", "insurance", "taxi", "utility")
MAX_DURATION = 3600
START = int(np.datetime64("2017-01-01", "s").astype(np.int64))
YEAR = 365 * 24 * 3600
# pyarrow's default size of a row group.
BATCH_ROWS = 1024 * 1024


def calls(dataset: Dataset) -> pa.RecordBatchReader:
    """Return a year of calls in time order, with users, phones and durations drawn independently."""
    return pa.RecordBatchReader.from_batches(CALLS_SCHEMA, _call_batches(dataset))


def phonebook(dataset: Dataset) -> pa.RecordBatchReader:
    """Return a phonebook with a quarter of its phones from the most called 1%, and the rest from the tail."""
    random = np.random.default_rng([SEED, 1])
    head, popular = dataset.phones // 100, PHONEBOOK_ROWS // 4
    ranks = np.concatenate(
        [
            random.choice(head, popular, replace=False),
            head + random.choice(dataset.phones - head, PHONEBOOK_ROWS - popular, replace=False),
        ]
    )
    categories = [CATEGORIES[row % len(CATEGORIES)] for row in range(PHONEBOOK_ROWS)]
    return pa.table([_phones(dataset.phones).take(ranks), categories], schema=PHONEBOOK_SCHEMA).to_reader()


def _phones(count: int) -> pa.Array:
    """Return distinct numbers by rank of popularity, which their text says nothing about."""
    numbers = np.random.default_rng([SEED, 2]).choice(8 * 10**9, count, replace=False) + 2 * 10**9
    return pa.array([f"{text[:3]}-{text[3:6]}-{text[6:]}" for text in map(str, numbers.tolist())])


def _call_batches(dataset: Dataset) -> Iterator[pa.RecordBatch]:
    random = np.random.default_rng([SEED, 3])
    phones = _phones(dataset.phones)
    weights = np.arange(1.0, dataset.phones + 1) ** -dataset.zipf_exponent
    weights /= weights.sum()

    def column(values: np.ndarray) -> pa.Array:
        nulls = random.random(len(values)) < dataset.null_fraction if dataset.null_fraction else None
        return pa.array(values, mask=nulls)

    for first in range(0, dataset.rows, BATCH_ROWS):
        size = min(BATCH_ROWS, dataset.rows - first)
        seconds = START + np.arange(first, first + size) * YEAR // dataset.rows
        # Drawing the counts and shuffling gives independent draws, much faster than a search for each row.
        ranks = np.repeat(np.arange(dataset.phones, dtype=np.int32), random.multinomial(size, weights))
        random.shuffle(ranks)
        yield pa.record_batch(
            [
                column(random.integers(1, USERS, size, dtype=np.int32, endpoint=True)),
                pa.array(seconds * 10**6, pa.timestamp("us")),
                phones.take(column(ranks)),
                column(random.integers(1, MAX_DURATION, size, dtype=np.int32, endpoint=True)),
            ],
            schema=CALLS_SCHEMA,
        )
