"""A running query as a pyarrow reader."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

if TYPE_CHECKING:
    from slicehouse._native import Stream


def reader(stream: Stream, batch_rows: int | None, connection: object) -> pa.RecordBatchReader:
    schema = pa.RecordBatchReader.from_stream(stream.head).schema
    batches = _batches(stream, connection)
    return pa.RecordBatchReader.from_batches(schema, _resized(batches, batch_rows) if batch_rows else batches)


def _batches(stream: Stream, connection: object) -> Iterator[pa.RecordBatch]:
    """Hold on to `connection`, which closes once nothing refers to it."""
    try:
        while (outcome := stream.next()) is not None:
            yield from pa.RecordBatchReader.from_stream(outcome)
    finally:
        stream.close()


def _resized(batches: Iterator[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    pending: list[pa.RecordBatch] = []
    room = size
    for batch in batches:
        while batch.num_rows >= room:
            yield from _joined([*pending, batch.slice(0, room)])
            batch, pending, room = batch.slice(room), [], size
        if batch.num_rows:
            pending.append(batch)
            room -= batch.num_rows
    if pending:
        yield from _joined(pending)


def _joined(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    """Return one batch, unless that would hold over 2 GB of text."""
    return pa.Table.from_batches(batches).combine_chunks().to_batches()
