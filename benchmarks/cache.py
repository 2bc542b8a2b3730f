"""Generated files, kept in the user's cache folder between runs."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

# Raise this when the generated data changes.
VERSION = 1


def path(name: str) -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "slicehouse" / f"benchmarks-v{VERSION}" / name


def ensure(name: str, fill: Callable[[Path], object]) -> Path:
    """Return the named folder, calling `fill` to make it if need be. An interrupted call leaves nothing."""
    folder = path(name)
    if not folder.exists():
        print(f"Making {folder}", file=sys.stderr)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix="partial-") as scratch:
            partial = Path(scratch, name)
            partial.mkdir()
            fill(partial)
            partial.rename(folder)
    return folder
