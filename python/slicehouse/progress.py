"""Shows how far a long statement has come: in a terminal or a notebook, and nowhere else."""

from __future__ import annotations

import os
import sys
import threading
import time
from typing import Any

from slicehouse import units

DELAY_SECONDS = 0.5
"""A quicker statement shows nothing, so that nothing flickers."""
_BAR_CELLS = 24


class Meter:
    """The progress of one statement. Nothing is looked up or drawn until it has run for a while."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._display: _TerminalLine | _NotebookBar | None = None

    def __call__(self, stage: str, done: int, total: int) -> None:
        elapsed = time.monotonic() - self._started
        if elapsed < DELAY_SECONDS:
            return
        self._display = self._display or _open_display()
        if self._display:
            fraction = min(done / total, 1.0) if total else None
            figures = f"{elapsed:.1f} s" if elapsed < 60 else units.duration(elapsed)
            self._display.draw(
                stage, fraction, figures if fraction is None else f"{fraction:4.0%}  {figures}"
            )

    def clear(self) -> None:
        if self._display:
            self._display.clear()


def _open_display() -> _TerminalLine | _NotebookBar | None:
    # Other threads would draw over the main one, or into the wrong cell.
    if threading.current_thread() is not threading.main_thread():
        return None
    ipython = sys.modules.get("IPython")
    if ipython and hasattr(ipython.get_ipython(), "kernel"):
        return _NotebookBar()
    try:
        os.get_terminal_size(sys.stderr.fileno())
    except (AttributeError, OSError, ValueError):
        return None
    return None if os.environ.get("TERM") == "dumb" else _TerminalLine()


class _TerminalLine:
    def draw(self, stage: str, fraction: float | None, figures: str) -> None:
        if fraction is not None:
            figures = f"[{'#' * int(fraction * _BAR_CELLS):-<{_BAR_CELLS}}] {figures}"
        # A line that wrapped could not be drawn over.
        room = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
        label = "".join(filter(str.isprintable, stage))[: max(room - len(figures) - 2, 0)]
        self._write(f"{label}  {figures}"[:room])

    def clear(self) -> None:
        self._write("")

    def _write(self, line: str) -> None:
        print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)


class _NotebookBar:
    """A plain `<progress>` element that is replaced in place, so no widget extension is needed."""

    def __init__(self) -> None:
        self._handle: Any = sys.modules["IPython.display"].display(
            {"text/plain": ""}, raw=True, display_id=True
        )

    def draw(self, stage: str, fraction: float | None, figures: str) -> None:
        from html import escape

        value = "" if fraction is None else f' value="{fraction:.3f}"'
        markup = f"<progress{value}></progress> <small>{escape(stage)} {figures}</small>"
        self._handle.update({"text/html": markup, "text/plain": f"{stage} {figures}"}, raw=True)

    def clear(self) -> None:
        self._handle.update({"text/html": "", "text/plain": ""}, raw=True)
