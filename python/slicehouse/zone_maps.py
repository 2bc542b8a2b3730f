"""Works out which blocks a filter reads, from EXPLAIN's condition and STV_BLOCKLIST's zone maps.

The engine counts the blocks that it reads but does not list them. Its count checks the list made here.
"""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from slicehouse import sql_text

Zones = Mapping[int, tuple[int | None, int | None]]
"""A block's minimum and maximum for each column's position, as STV_BLOCKLIST packs them."""
Test = Callable[[Zones], bool]

_COMPARISON = re.compile(r"(.+?) (=|<>|<=?|>=?|~~|IN|IS NOT) (.+)", re.DOTALL)
_CONSTANT = re.compile(r"'((?:[^']|'')*)'|(-?[\d.]+(?:e[-+]?\d+)?|true|false)")
_CONSTANTS = re.compile(rf"\(?(?:(?:{_CONSTANT.pattern})(?:, )?)+\)?")
_PACKED_BYTES = 8
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


class Field(NamedTuple):
    position: int
    sql_type: str

    @property
    def is_text(self) -> bool:
        return self.sql_type.startswith("character")

    def bounds(self, zones: Zones) -> tuple[Any, Any] | None:
        """Return a range that holds the block's values, or None if all are NULL."""
        low, high = zones[self.position]
        if low is None or high is None:
            return None
        if self.is_text:
            first, last = (
                bound.to_bytes(_PACKED_BYTES, "little", signed=True).rstrip(b"\0") for bound in (low, high)
            )
            return first, last + b"\xff" * (len(last) == _PACKED_BYTES)
        if self.sql_type in ("real", "double precision"):
            # The fractions were cut off.
            return low - (low <= 0), high + (high >= 0)
        return low, high

    def stored(self, constant: str) -> Any:
        """Return a constant in the units of the zone map."""
        if self.is_text:
            return constant.encode()
        if self.sql_type == "boolean":
            return constant == "true"
        if self.sql_type.startswith(("date", "time")):
            moment = datetime.datetime.fromisoformat(
                "1970-01-01 " * self.sql_type.startswith("time ") + constant
            )
            ticks = (
                moment.replace(tzinfo=moment.tzinfo or datetime.UTC) - _EPOCH
            ) // datetime.timedelta.resolution
            return ticks // 86_400_000_000 if self.sql_type == "date" else ticks
        scale = re.search(r",(\d+)\)", self.sql_type)
        return Fraction(constant) * 10 ** int(scale[1] if scale else 0)


def may_match(condition: str, fields: Mapping[str, Field]) -> Test:
    """Return a test of whether a block may hold a matching row. What it cannot judge, it lets through."""
    inner = condition[1:-1] if condition.startswith("(") else condition
    for word, combine in (("OR", any), ("AND", all)):
        if len(parts := _split(inner, word)) > 1:
            return _combined(combine, [may_match(part, fields) for part in parts])
    if inner.removeprefix("NOT ") in fields:
        inner = f"{inner.removeprefix('NOT ')} = {'false' if inner.startswith('NOT ') else 'true'}"
    match = _COMPARISON.fullmatch(inner)
    field = fields.get(match[1]) if match else None
    if match is None or field is None or not (match[2] == "IS NOT" or _CONSTANTS.fullmatch(match[3])):
        return lambda zones: True
    try:
        constants = [
            field.stored(bare or quoted.replace("''", "'")) for quoted, bare in _CONSTANT.findall(match[3])
        ]
    except ValueError:
        return lambda zones: True
    operator = match[2]
    return lambda zones: (
        (bounds := field.bounds(zones)) is not None and _overlaps(*bounds, operator, constants)
    )


def _combined(combine: Callable[[Any], bool], tests: list[Test]) -> Test:
    return lambda zones: combine(test(zones) for test in tests)


def _split(condition: str, word: str) -> list[str]:
    parts, start, depth = [], 0, 0
    for token in sql_text.tokens(condition):
        depth += (token.text == "(") - (token.text == ")")
        if depth == 0 and token.text == word:
            parts.append(condition[start : token.start].strip())
            start = token.end
    return [*parts, condition[start:].strip()]


def _overlaps(low: Any, high: Any, operator: str, constants: list[Any]) -> bool:
    match operator, constants:
        case "=" | "IN", _:
            return any(low <= constant <= high for constant in constants)
        case "<>", [constant]:
            return not low == high == constant
        case "<" | "<=", [constant]:
            return bool(low < constant or (operator == "<=" and low == constant))
        case ">" | ">=", [constant]:
            return bool(high > constant or (operator == ">=" and high == constant))
        case "~~", [bytes(pattern)]:
            prefix = re.split(rb"[%_\\]", pattern)[0]
            return bool(low[: len(prefix)] <= prefix <= high)
    return True
