"""Folders of Parquet files, and a distant S3 to serve them."""

import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet

from benchmarks import cache, generate
from benchmarks.datasets import Dataset
from tests.support.folder_cloud import FolderCloud
from tests.support.loopback import Loopback

BUCKET = "telecom"
CALLS_URL = f"s3://{BUCKET}/calls/"

# Set in the server's process.
_loopback: Loopback


def ensure_files(dataset: Dataset, count: int, partitioned: bool = False) -> Path:
    """Return a folder that holds the bucket, with `calls` cut into `count` files."""

    def fill(root: Path) -> None:
        calls = generate.calls(dataset).read_all()
        for index in range(count):
            folder = root / BUCKET / "calls" / (f"day={index}" if partitioned else "")
            folder.mkdir(parents=True, exist_ok=True)
            start, end = (dataset.rows * edge // count for edge in (index, index + 1))
            pyarrow.parquet.write_table(calls[start:end], folder / f"part-{index:05}.parquet")

    return cache.ensure(f"{dataset.name}-{'partitions' if partitioned else 'files'}{count}", fill)


@dataclass(frozen=True)
class Traffic:
    requests: int
    listed_prefixes: list[str]
    server_seconds: float
    """Of processor time, which the server takes from the engines."""


class Server:
    def __init__(self, process: ProcessPoolExecutor) -> None:
        self._process = process
        self._seconds = process.submit(time.process_time).result()

    def take_traffic(self) -> Traffic:
        """Return what the server did since the last call."""
        requests, prefixes, seconds = self._process.submit(_take_requests).result()
        spent, self._seconds = seconds - self._seconds, seconds
        return Traffic(requests, prefixes, spent)


@contextmanager
def serve(root: Path, latency: float) -> Iterator[Server]:
    """Serve the folder from another process, and point this process and its children at it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        endpoint = process.submit(_start, root, latency).result()
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(
            AWS_ENDPOINT_URL=endpoint,
            AWS_ALLOW_HTTP="true",
            AWS_ACCESS_KEY_ID="benchmark",
            AWS_SECRET_ACCESS_KEY="benchmark",
            AWS_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
            AWS_CONFIG_FILE=os.devnull,
            AWS_SHARED_CREDENTIALS_FILE=os.devnull,
            NO_PROXY="127.0.0.1",
            no_proxy="127.0.0.1",
        )
        yield Server(process)


def _start(root: Path, latency: float) -> str:
    global _loopback
    # It serves until the process ends.
    _loopback = Loopback(FolderCloud(root), latency).__enter__()
    return _loopback.endpoint


def _take_requests() -> tuple[int, list[str], float]:
    requests = _loopback.take_requests()
    prefixes = [request.query.get("prefix", "") for request in requests if request.is_listing]
    return len(requests), prefixes, time.process_time()
