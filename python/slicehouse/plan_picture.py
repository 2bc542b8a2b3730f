"""Draws a plan as SVG. Rows flow upward, through a band for each layer.

A step stands above its first input, and each further input starts a column to the right. Within a band, a
step is lower than everything that it feeds, so the horizontal run of an edge never meets a box.
"""

from __future__ import annotations

import math
import re
import textwrap
from collections import defaultdict
from dataclasses import dataclass, field
from html import escape
from typing import NamedTuple

from slicehouse import cells, units
from slicehouse.plan import ESTIMATE, Step


class _Band(NamedTuple):
    label: str
    fill: str
    ink: str


_BANDS = {
    "leader": _Band("LEADER", "#f3f1fa", "#5b4a9e"),
    "slices": _Band("SLICES", "#edf4fb", "#22629c"),
    "spectrum": _Band("SPECTRUM", "#edf7f1", "#22714a"),
}
_TEXT, _FAINT, _EDGE, _MOVED = "#1f2328", "#59636e", "#818b98", "#bc4c00"
_BOX_WIDTH, _GUTTER, _LEFT = 264, 44, 44
_LINE, _PADDING, _ROW_GAP, _BAND_MARGIN = 15, 8, 36, 20
_TITLE_CHARS, _DETAIL_CHARS, _DETAIL_LINES = 32, 44, 2
_ARROW = 7

_EXTERNAL_SCAN = re.compile(r'(Seq Scan .*) location:"(.*)" format:(\S+)')
_JOIN = re.compile(r"(.*) (DS_[A-Z_]+)")
_COUNTS = re.compile(r"(Rows moved|Rows scanned|Blocks|Partitions): .*")
# How the outer and the inner rows reach a join.
_MOVEMENTS = {
    "DS_BCAST_INNER": ("", "broadcast"),
    "DS_DIST_INNER": ("", "redistributed"),
    "DS_DIST_OUTER": ("redistributed", ""),
    "DS_DIST_BOTH": ("redistributed", "redistributed"),
}


@dataclass
class _Box:
    step: Step
    column: int
    row: int
    """Counted within the band."""
    title: str
    lines: list[str]
    inputs: list[_Box] = field(default_factory=list)
    top: int = 0

    @property
    def left(self) -> int:
        return _LEFT + self.column * (_BOX_WIDTH + _GUTTER)

    @property
    def height(self) -> int:
        return 2 * _PADDING + _LINE * (1 + len(self.lines))


def draw(root: Step) -> str:
    client = Step("Return", "leader", root.estimated_rows, root.actual_rows, root.seconds, inputs=[root])
    boxes: list[_Box] = []
    _place(client, 0, {}, boxes)
    bands = _stack(boxes)
    width = max(box.left for box in boxes) + _BOX_WIDTH + _BAND_MARGIN
    height = max(bottom for _, bottom in bands.values())
    parts = [
        *(_band(_BANDS[layer], top, bottom, width) for layer, (top, bottom) in bands.items()),
        *(_edge(box, position) for box in boxes for position in range(len(box.inputs))),
        *map(_box, boxes),
    ]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" role="img" aria-label="Query plan"'
        ' style="max-width:100%;height:auto" font-family="Helvetica,Arial,sans-serif" font-size="11">'
    )
    return "\n".join([opening, *parts, "</svg>"])


def _place(step: Step, column: int, free_rows: dict[str, int], boxes: list[_Box]) -> _Box:
    """Give a step and its inputs their cells. `free_rows` has each band's first row below its readers."""
    box = _Box(step, column, free_rows.get(step.layer, 0), *_caption(step))
    boxes.append(box)
    for source in step.inputs:
        # The last box placed is always in the rightmost column so far.
        source_column = boxes[-1].column + bool(box.inputs)
        box.inputs.append(_place(source, source_column, {**free_rows, step.layer: box.row + 1}, boxes))
    return box


def _caption(step: Step) -> tuple[str, list[str]]:
    title, details = step.title, step.details
    if scan := _EXTERNAL_SCAN.fullmatch(title):
        title, details = scan[1], [f"{scan[3]} {scan[2]}", *details]
    elif join := _JOIN.fullmatch(title):
        title, details = join[1], [join[2], *details]
    lines = [
        line
        for detail in details
        for line in textwrap.wrap(
            cells.printable(_readable(detail)),
            _DETAIL_CHARS,
            max_lines=_DETAIL_LINES,
            placeholder=" ...",
            subsequent_indent=" ",
        )
    ]
    # The time shares the title's line.
    return cells.shorten(cells.printable(title), _TITLE_CHARS + 4 * (step.seconds is None)), lines


def _readable(detail: str) -> str:
    """Spell the planner's figures for people. Those in a condition are the user's, and stay as they are."""
    if estimate := ESTIMATE.fullmatch(detail):
        files, size = units.counted(int(estimate["files"]), "file"), units.byte_size(int(estimate["bytes"]))
        cost = float(estimate["cost"])
        return f"Estimated scan: {files}, {size}" + (f", {units.dollars(cost)}" if cost else "")
    if _COUNTS.fullmatch(detail):
        return re.sub(r"\d+", lambda number: f"{int(number[0]):,}", detail)
    return detail


def _stack(boxes: list[_Box]) -> dict[str, tuple[int, int]]:
    """Set each box's top, and return the top and the bottom of each band that has any."""
    rows: dict[str, dict[int, list[_Box]]] = defaultdict(lambda: defaultdict(list))
    for box in boxes:
        rows[box.step.layer][box.row].append(box)
    bands: dict[str, tuple[int, int]] = {}
    y = 0
    for layer in filter(rows.__contains__, _BANDS):
        top, y = y, y + (_ROW_GAP - 8 if bands else _BAND_MARGIN)
        for _, row in sorted(rows[layer].items()):
            for box in row:
                box.top = y
            y += max(box.height for box in row) + _ROW_GAP
        y += _BAND_MARGIN - _ROW_GAP
        bands[layer] = top, y
    return bands


def _band(band: _Band, top: int, bottom: int, width: int) -> str:
    return (
        f'<rect y="{top}" width="{width}" height="{bottom - top}" fill="{band.fill}"/>'
        f'<rect y="{top}" width="4" height="{bottom - top}" fill="{band.ink}"/>'
        f'<text transform="translate(24 {(top + bottom) // 2}) rotate(-90)" text-anchor="middle"'
        f' font-size="10" font-weight="bold" fill="{band.ink}">{band.label}</text>'
    )


def _box(box: _Box) -> str:
    step, x, y = box.step, box.left + _PADDING + 2, box.top + _PADDING + 11
    tooltip = "\n".join(map(cells.printable, [step.title, *step.details]))
    texts = [
        f'<text x="{x}" y="{y}" font-size="12" font-weight="bold" fill="{_TEXT}">{escape(box.title)}</text>'
    ]
    if step.seconds is not None:
        texts.append(
            f'<text x="{box.left + _BOX_WIDTH - _PADDING}" y="{y}" text-anchor="end" font-size="10"'
            f' fill="{_FAINT}">{units.duration(step.seconds)}</text>'
        )
    texts += [
        f'<text x="{x + 8 * line.startswith(" ")}" y="{y + _LINE * number}" fill="{_FAINT}">'
        f"{escape(line)}</text>"
        for number, line in enumerate(box.lines, 1)
    ]
    return (
        f'<g class="step {step.layer}"><title>{escape(tooltip)}</title>'
        f'<rect x="{box.left}" y="{box.top}" width="{_BOX_WIDTH}" height="{box.height}" rx="6" fill="#fff"'
        f' stroke="{_BANDS[step.layer].ink}"/>{"".join(texts)}</g>'
    )


def _edge(reader: _Box, position: int) -> str:
    source = reader.inputs[position]
    step, movement = source.step, _movement(reader.step, position)
    rows = step.estimated_rows if step.actual_rows is None else step.actual_rows
    label = f"{'~' if step.actual_rows is None else ''}{units.counted(rows, 'row')} {movement}".rstrip()
    colour = _MOVED if movement else _EDGE
    stroke = 1 + math.log10(max(rows, 1)) / 2.5

    middle, label_y = source.left + _BOX_WIDTH // 2, source.top - 9
    if position == 0:
        tip_y, direction = (reader.top + reader.height, 1) if source.top > reader.top else (reader.top, -1)
        start_y = source.top if direction == 1 else source.top + source.height
        route = f"M{middle} {start_y}V{tip_y + direction * _ARROW}"
        head = f"M{middle} {tip_y}l-5 {direction * (_ARROW + 1)}h10z"
        label_x = middle + 9
    else:
        tip_x, tip_y = reader.left + _BOX_WIDTH, reader.top + reader.height // 2
        if source.top > reader.top:
            route, label_x = f"M{middle} {source.top}", middle + 9
        else:
            # Into a lower band: down the gutter, past the source's own inputs.
            gutter = source.left - _GUTTER // 2
            route, label_x, label_y = f"M{source.left} {source.top + _LINE}H{gutter}", gutter + 9, tip_y + 4
        route += f"V{tip_y}H{tip_x + _ARROW}"
        head = f"M{tip_x} {tip_y}l{_ARROW + 1} -5v10z"
    return (
        f'<g class="edge"><path d="{route}" fill="none" stroke="{colour}" stroke-width="{stroke:.1f}"'
        f' stroke-linejoin="round"/><path d="{head}" fill="{colour}"/>'
        f'<text x="{label_x}" y="{label_y}" fill="{_MOVED if movement else _FAINT}">{label}</text></g>'
    )


def _movement(reader: Step, position: int) -> str:
    """Say how rows travel to `reader`, if they leave the place where they were made."""
    from_spectrum, to_spectrum = reader.inputs[position].layer == "spectrum", reader.layer == "spectrum"
    if from_spectrum != to_spectrum:
        return "shipped" if from_spectrum else "broadcast"
    join = _JOIN.fullmatch(reader.title)
    return _MOVEMENTS[join[2]][position] if join and join[2] in _MOVEMENTS else ""
