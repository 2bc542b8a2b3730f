"""Generated files, kept in the user's cache folder between runs."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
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


def ensure_warehouse(name: str, fill: Callable[[Path], object], *, reuse: bool) -> Path:
    """As `ensure`, but what an earlier build of slicehouse loaded is made anew, unless `reuse` is set.

    Our stored format may change between builds that have one version number.
    """
    package = Path(find_spec("slicehouse").origin).parent
    built = max(file.stat().st_mtime for file in package.glob("_native*"))
    stamp = path(f"{name}.loaded")
    if not reuse and not (stamp.exists() and stamp.stat().st_mtime > built):
        shutil.rmtree(path(name), ignore_errors=True)

    def fill_and_stamp(folder: Path) -> None:
        fill(folder)
        stamp.touch()

    return ensure(name, fill_and_stamp)
