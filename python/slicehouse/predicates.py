"""Translates a polars filter to an SQL condition that keeps at least the rows which the filter keeps.

polars filters the rows again, so whatever has no safe translation is left out. NOT is pushed to the leaves,
because leaving out a part is safe only where nothing above negates it.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import polars as pl

_OPERATORS = {"Eq": "=", "NotEq": "<>", "Lt": "<", "LtEq": "<=", "Gt": ">", "GtEq": ">="}
_NEGATED = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_MIRRORED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_CONNECTIVES = {"And": "AND", "LogicalAnd": "AND", "Or": "OR", "LogicalOr": "OR"}
_MAX_LIST = 10_000
# SQL ignores trailing blanks, and perhaps case. Next to such text, dates for one, neither changes the order.
_CASELESS_TEXT = re.compile(r"[ -@]*[!-@]")


class Condition(NamedTuple):
    sql: str
    values: list[object]


class _Node:
    """An expression, with its serialized form: the only view of its operator that polars offers."""

    def __init__(self, expr: pl.Expr) -> None:
        self.expr = expr
        self.tree: Any = json.loads(expr.meta.serialize(format="json"))

    def operands(self, *trees: object) -> list[_Node]:
        """Return the inputs that have these trees. Expressions keep constants exact, as JSON may not."""
        inputs = list(map(_Node, self.expr.meta.pop()))
        return [next(node for node in inputs if node.tree == tree) for tree in trees]

    def constant(self) -> pl.Series | None:
        if "Literal" not in self.tree:
            return None
        values = pl.select(self.expr).to_series()
        # JSON has null for NaN and both infinities, so `operands` may have mixed them up.
        return None if values.dtype.is_float() and not values.is_finite().all() else values


def translate(predicate: pl.Expr, schema: pl.Schema, aliases: Mapping[str, str]) -> Condition | None:
    """Return None if no part can be translated."""
    try:
        return _Translator(schema, aliases).condition(_Node(predicate), negated=False)
    except (pl.exceptions.PolarsError, RecursionError):
        # A Python function, for one, cannot be serialized.
        return None


class _Translator(NamedTuple):
    schema: pl.Schema
    aliases: Mapping[str, str]

    def condition(self, node: _Node, negated: bool) -> Condition | None:
        match node.tree:
            case {"Column": name} if self.schema[name] == pl.Boolean:
                return Condition(f"{'NOT ' * negated}{self.aliases[name]}", [])
            case {"BinaryExpr": {"left": left, "op": op, "right": right}} if op in _CONNECTIVES:
                sides = [self.condition(side, negated) for side in node.operands(left, right)]
                return _connect(_CONNECTIVES[op], sides, negated)
            case {"BinaryExpr": {"left": left, "op": op, "right": right}} if op in _OPERATORS:
                first, second = node.operands(left, right)
                return self._comparison(first, _OPERATORS[op], second, negated)
            case {"Function": {"input": inputs, "function": function}}:
                return self._function(function, node.operands(*inputs), negated)
        return None

    def _function(self, function: object, operands: list[_Node], negated: bool) -> Condition | None:
        match function, operands:
            case {"Boolean": "Not"}, [operand]:
                return self.condition(operand, not negated)
            case {"Boolean": "IsNull" | "IsNotNull" as test}, [operand] if name := self._column(operand):
                return Condition(
                    f"{self.aliases[name]} IS {'NOT ' * ((test == 'IsNull') == negated)}NULL", []
                )
            case {"Boolean": {"IsBetween": {"closed": closed}}}, [operand, low, high]:
                above = self._comparison(operand, ">=" if closed in ("Both", "Left") else ">", low, negated)
                below = self._comparison(operand, "<=" if closed in ("Both", "Right") else "<", high, negated)
                return _connect("AND", [above, below], negated)
            case {"Boolean": {"IsIn": {"nulls_equal": False}}}, [operand, members]:
                return self._membership(operand, members.constant(), negated)
            case {"StringExpr": "StartsWith"}, [operand, part] if not negated:
                return self._like(operand, "{}%", part.constant())
            case {"StringExpr": "EndsWith" | {"Contains": {"literal": True}}}, [operand, part] if not negated:
                return self._like(operand, "%{}%", part.constant())
        return None

    def _column(self, node: _Node) -> str | None:
        match node.tree:
            case {"Column": str(name)} if _family(self.schema[name]):
                return name
            case {"Cast": {"expr": {"Column": str(name)}, "dtype": {"Literal": "Int64"} | "Int64"}}:
                return name if self.schema[name].is_integer() else None
        return None

    def _comparison(self, left: _Node, operator: str, right: _Node, negated: bool) -> Condition | None:
        name, other = self._column(left), self._column(right)
        if name is None:
            return None if other is None else self._comparison(right, _MIRRORED[operator], left, negated)
        family, operator = _family(self.schema[name]), _NEGATED[operator] if negated else operator
        if other is not None:
            comparable = family == _family(self.schema[other]) and (family != "text" or operator == "=")
            return (
                Condition(f"{self.aliases[name]} {operator} {self.aliases[other]}", [])
                if comparable
                else None
            )
        values = self._values(name, right.constant())
        if values is None or len(values) != 1:
            return None
        if family == "text" and operator != "=":
            if operator == "<>" or not _CASELESS_TEXT.fullmatch(str(values[0])):
                return None
            operator = operator[0] + "="
        return Condition(f"{self.aliases[name]} {operator} %s", values)

    def _membership(self, operand: _Node, members: pl.Series | None, negated: bool) -> Condition | None:
        name = self._column(operand)
        if name is None or members is None or (negated and self.schema[name] == pl.String):
            return None
        values = self._values(name, members.explode() if members.dtype.is_nested() else members)
        if not values or len(values) > _MAX_LIST:
            return None
        return Condition(
            f"{self.aliases[name]} {'NOT ' * negated}IN ({', '.join(['%s'] * len(values))})", values
        )

    def _like(self, operand: _Node, shape: str, part: pl.Series | None) -> Condition | None:
        name = self._column(operand)
        if name is None or not (values := self._values(name, part)):
            return None
        # The blanks at the end may be a CHAR's padding.
        escaped = re.sub(r"[%_\\]", r"\\\g<0>", str(values[0]).rstrip(" "))
        return Condition(f"{self.aliases[name]} LIKE %s", [shape.format(escaped)])

    def _values(self, column: str, constants: pl.Series | None) -> list[object] | None:
        """Return the constants but NULL, if SQL compares them with the column just as polars does."""
        if constants is None or _family(constants.dtype) != _family(self.schema[column]):
            return None
        if constants.dtype == pl.Time and (constants.to_physical() % 1000).any():
            return None
        if constants.dtype in (pl.Date, pl.Datetime) and not constants.dt.year().is_between(1, 9999).all():
            return None
        return constants.drop_nulls().to_list()


def _family(dtype: pl.DataType) -> str | None:
    if dtype.is_integer() or dtype.is_decimal():
        return "exact"
    if isinstance(dtype, pl.Datetime):
        return f"timestamp {bool(dtype.time_zone)}" if dtype.time_unit != "ns" else None
    if dtype == pl.String:
        return "text"
    return str(dtype) if dtype in (pl.Float32, pl.Float64, pl.Boolean, pl.Date, pl.Time) else None


def _connect(connective: str, sides: list[Condition | None], negated: bool) -> Condition | None:
    needs_all = (connective == "OR") != negated
    known = [side for side in sides if side]
    if not known or (needs_all and len(known) < len(sides)):
        return None
    sql = (" OR " if needs_all else " AND ").join(side.sql for side in known)
    return Condition(f"({sql})", [value for side in known for value in side.values])
