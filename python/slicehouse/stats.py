"""The counters of a statement."""

from dataclasses import dataclass

from slicehouse import units


@dataclass(frozen=True)
class Stats:
    """What a statement read, counted as it ran. The `s3_` counters cover local external files too.

    `str(stats)` is the one-line summary that shows under a result.
    """

    query_id: int
    """The `query` column of the logs; 0 for a statement that is not logged."""
    elapsed_seconds: float
    """The time of the whole call."""
    files: int
    """The external files that were read."""
    splits: int
    """The parts of files that were scanned, each as a task of its own."""
    s3_scanned_rows: int
    """The rows read from external files."""
    s3_scanned_bytes: int
    """The bytes read from external files."""
    s3_returned_rows: int
    """The rows that the spectrum layer shipped to the slices, after whatever was pushed down to it."""
    s3_returned_bytes: int
    """The size of the shipped rows."""
    hot_scanned_rows: int
    """The rows in the blocks read from hot tables."""
    requests: int
    """The HTTP requests made to object stores."""
    retries: int
    """The requests that were repeated after a passing failure."""
    cost: float
    """The price of the scanned bytes in dollars, at `spectrum_price_per_tb`."""
    cached: bool
    """Whether the rows came from the result cache."""
    spilled_bytes: int
    """The bytes written to disk for want of memory."""

    def __str__(self) -> str:
        parts = [units.duration(self.elapsed_seconds)]
        if self.cached:
            parts.append("from the result cache")
        if self.hot_scanned_rows:
            parts.append(f"{units.counted(self.hot_scanned_rows, 'hot row')} read")
        if self.files or self.s3_scanned_bytes:
            parts += [
                f"{units.byte_size(self.s3_scanned_bytes)} scanned",
                f"{units.byte_size(self.s3_returned_bytes)} shipped",
                units.dollars(self.cost),
            ]
        if self.spilled_bytes:
            parts.append(f"{units.byte_size(self.spilled_bytes)} spilled")
        return ", ".join(parts)
