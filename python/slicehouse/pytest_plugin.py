"""Fixtures that give each test a fresh warehouse behind an endpoint. pytest finds them by itself."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from slicehouse.server import Server, serve


@pytest.fixture
def slicehouse_options() -> dict[str, Any]:
    """Arguments of `slicehouse.serve` for `slicehouse_server`. Override this fixture to give some."""
    return {}


@pytest.fixture
def slicehouse_s3(tmp_path: Path) -> Path:
    """The empty folder that stands in for S3: `s3://bucket/key` is the file `bucket/key` in it."""
    folder = tmp_path / "s3"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture
def slicehouse_server(
    slicehouse_options: dict[str, Any], slicehouse_s3: Path, tmp_path: Path
) -> Iterator[Server]:
    """An empty warehouse served on a free port. Clients reach `tmp_path`, and `slicehouse_s3` as S3."""
    arguments = {"port": 0, **slicehouse_options}
    # Added to, so that a test with one mount of its own still cannot reach a real bucket.
    arguments["mounts"] = {"s3://": slicehouse_s3, **arguments.get("mounts", {})}
    arguments["folders"] = [tmp_path, *arguments.get("folders", ())]
    with serve(**arguments) as server:
        yield server
