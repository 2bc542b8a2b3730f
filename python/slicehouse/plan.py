"""Query plans: EXPLAIN's text, and the steps that it describes."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from slicehouse.errors import ProgrammingError

_STEP = re.compile(
    r"(?:(?P<indent> *)->  )?(?P<layer>XN|S3) (?P<title>.*)  \(cost=\S+ rows=(?P<rows>\d+) width=\d+\)"
    r"(?: \(actual rows=(?P<actual>\d+) time=(?P<ms>[\d.]+) ms\))?"
)
ESTIMATE = re.compile(r"Estimated scan: (?P<files>\d+) files?, (?P<bytes>\d+) bytes?, \$(?P<cost>[\d.]+)")
_LEADER_STEPS = {"Limit", "Sort", "Result"}


@dataclass
class Step:
    """One operator of a plan."""

    title: str
    """Its line without the layer and the figures, such as `Hash Join DS_DIST_NONE`."""
    layer: Literal["leader", "slices", "spectrum"]
    """Where it runs. The leader has the sort and the limit that finish a query."""
    estimated_rows: int
    """The rows that the planner expects it to give."""
    actual_rows: int | None
    """The rows that it gave, if the plan was analyzed."""
    seconds: float | None
    """The time to its last row, its inputs included, if the plan was analyzed."""
    details: list[str] = field(default_factory=list)
    """The lines under it, such as `Filter: (id = 7)`."""
    inputs: list[Step] = field(default_factory=list)
    """The steps that it reads. A join's inner side is the second."""


class Plan(str):
    """A query plan. It is the string that EXPLAIN prints, and shows as a picture in a notebook."""

    __slots__ = ()

    @property
    def root(self) -> Step:
        """The last step, whose inputs lead to all the others."""
        return _parse(self)

    @property
    def estimated_files(self) -> int:
        """The external files that the query would read. An analyzed plan has no estimates, and gives 0."""
        return sum(int(estimate["files"]) for estimate in _estimates(self.root, []))

    @property
    def estimated_bytes(self) -> int:
        """The bytes of external files that the query would scan."""
        return sum(int(estimate["bytes"]) for estimate in _estimates(self.root, []))

    @property
    def estimated_cost(self) -> float:
        """The price of those bytes in dollars, at `spectrum_price_per_tb`."""
        return sum((float(estimate["cost"]) for estimate in _estimates(self.root, [])), 0.0)

    def to_svg(self) -> str:
        """Return a picture with the leader, slice and spectrum layers apart, and the rows on each edge."""
        from slicehouse.plan_picture import draw

        return draw(self.root)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the picture to an SVG file."""
        with open(path, "w", encoding="utf-8") as file:
            print(self.to_svg(), file=file)

    def __repr__(self) -> str:
        return str(self)

    def _repr_svg_(self) -> str:
        return self.to_svg()


def from_rows(rows: Iterable[tuple[str, ...]]) -> Plan:
    """Join EXPLAIN's rows. A line break in a literal or a name is escaped, to keep a row to a line."""
    return Plan("\n".join(line.replace("\n", "\\n") for (line,) in rows))


def _parse(text: str) -> Step:
    path: list[tuple[int, Step]] = []
    for line in text.split("\n"):
        match = _STEP.fullmatch(line)
        if match is None:
            if path:
                path[-1][1].details.append(line.strip())
            continue
        indent = len(match["indent"] or "")
        while len(path) > 1 and path[-1][0] >= indent:
            path.pop()
        parent = path[-1][1] if path else None
        on_leader = match["title"] in _LEADER_STEPS and (parent is None or parent.layer == "leader")
        step = Step(
            match["title"],
            "spectrum" if match["layer"] == "S3" else "leader" if on_leader else "slices",
            int(match["rows"]),
            int(match["actual"]) if match["actual"] else None,
            float(match["ms"]) / 1000 if match["ms"] else None,
        )
        if parent:
            parent.inputs.append(step)
        path.append((indent, step))
    if not path:
        raise ProgrammingError("the text is not the output of EXPLAIN")
    return path[0][1]


def _estimates(step: Step, shared: list[list[Step]]) -> Iterator[re.Match[str]]:
    if step.title == "Subquery Scan":
        # A common subplan is printed under each of its readers, but runs once.
        if step.inputs in shared:
            return
        shared.append(step.inputs)
    yield from filter(None, map(ESTIMATE.match, step.details))
    for source in step.inputs:
        yield from _estimates(source, shared)
