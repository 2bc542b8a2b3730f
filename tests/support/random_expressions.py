"""Seeded expressions that never fail and that Redshift and DuckDB evaluate alike.

Each carries a bound on its magnitude, from which the generator rules out overflow.
"""

from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from support.dialects import either
from support.random_tables import COLUMNS

KINDS = ["int", "decimal", "float", "bool", "text", "date", "timestamp"]

_LITERAL_COLUMNS = dict(zip(KINDS, ["num", "price", "ratio", "flag", "word", "born", "seen"], strict=True))
_INT_LIMIT = 10**18
# Decimals below this, with up to six places, fit Redshift's 64-bit form however they are mixed.
_DECIMAL_LIMIT = 10**10
_MAX_SCALE = 6


@dataclass(frozen=True)
class Expr:
    sql: str
    kind: str
    bound: int = 0
    bits: int = 16  # at least this wide in both engines
    scale: int = 0
    samples: tuple = ()  # for a stored column, some of its values
    repeats: int | None = None  # for a stored column, the most rows that share a value


def column_of(rng, table, name):
    """Describe a stored column; `sql` is its bare name."""
    values = table.data[name].drop_null()
    column = Expr(
        name,
        _kind_of(values.type),
        samples=tuple(values[rng.randrange(len(values))].as_py() for _ in range(min(len(values), 8))),
        repeats=pc.max(pc.value_counts(values).field("counts")).as_py() or 1,
    )
    if column.kind not in ("int", "decimal"):
        return column
    bound = int(max(abs(value or 0) for value in pc.min_max(values).as_py().values())) + 1
    if column.kind == "int":
        return replace(column, bound=bound, bits=values.type.bit_width)
    return replace(
        column, bound=bound, bits=128 if values.type.precision > 19 else 64, scale=values.type.scale
    )


def _kind_of(arrow_type):
    types = pa.types
    tests = [types.is_integer, types.is_decimal, types.is_floating, types.is_boolean, types.is_string]
    tests += [types.is_date, types.is_timestamp]
    return next(kind for kind, test in zip(KINDS, tests, strict=True) if test(arrow_type))


def literal(value):
    match value:
        case bool():
            return Expr(str(value).lower(), "bool")
        case int():
            return Expr(f"({value})" if value < 0 else str(value), "int", abs(value))
        case Decimal():
            bound = int(abs(value)) + 1
            bits = 128 if bound > _DECIMAL_LIMIT else 64
            text = f"({value:f})" if value < 0 else f"{value:f}"
            return Expr(text, "decimal", bound, bits, -value.as_tuple().exponent)
        case float():
            return Expr(f"cast({value} as double precision)", "float")
        case datetime():
            return Expr(f"timestamp '{value}'", "timestamp")
        case date():
            return Expr(f"date '{value}'", "date")
    return Expr(f"'{value}'", "text")


def one_of(sql, *choices):
    """An expression whose value is that of one of the choices."""
    return Expr(
        sql,
        choices[0].kind,
        max(choice.bound for choice in choices),
        choices[0].bits if choices[0].kind == "int" else max(choice.bits for choice in choices),
        max(choice.scale for choice in choices),
    )


def exact_decimal(sql):
    # DuckDB drops places when it mixes decimals that need over 38 digits between them.
    return either(sql, f"cast({sql} as decimal(36,{_MAX_SCALE}))")


def summable(value, rows):
    if value.kind == "int" and value.bound * rows > _INT_LIMIT:
        return Expr(f"({value.sql} % 1000)", "int", 1000, value.bits)
    return value


class Expressions:
    """Expressions over some columns. Without `functions`: only arithmetic, comparisons and CASE."""

    def __init__(self, rng, columns, functions):
        self.rng = rng
        self.columns = columns
        self.functions = functions

    def column(self, kinds=KINDS):
        return self.rng.choice([column for column in self.columns if column.kind in kinds])

    def kinds(self, among=KINDS):
        return [kind for kind in among if any(column.kind == kind for column in self.columns)]

    def any(self, depth, among=KINDS):
        """An expression that reads at least one column."""
        return self.of(self.column(among).kind, self.rng.randint(0, depth))

    def of(self, kind, depth):
        if depth <= 0:
            return self.column([kind]) if self.kinds([kind]) else self.constant(kind)
        if kind == "bool":
            return Expr(self.predicate(depth - 1), "bool")
        if self.rng.random() < 0.25:
            return self._conditional(kind, depth - 1)
        if kind in ("int", "decimal", "float") and (not self.functions or self.rng.random() < 0.6):
            return getattr(self, f"_{kind}_arithmetic")(depth - 1)
        return getattr(self, f"_{kind}_function")(depth - 1) if self.functions else self.of(kind, 0)

    def constant(self, kind):
        return literal(COLUMNS[_LITERAL_COLUMNS[kind]][1](self.rng.randrange(self.rng.choice([4, 12, 300]))))

    def near(self, value):
        """A constant that the expression is likely to equal."""
        if value.samples and self.rng.random() < 0.85:
            return literal(self.rng.choice(value.samples))
        return self.constant(value.kind)

    def _operand(self, kind, depth):
        return self.constant(kind) if self.rng.random() < 0.4 else self.of(kind, self.rng.randint(0, depth))

    def predicate(self, depth):
        if depth > 0 and self.rng.random() < 0.5:
            left, right = self.predicate(depth - 1), self.predicate(depth - 1)
            return self.rng.choice([f"({left} and {right})", f"({left} or {right})", f"(not {left})"])
        return self.test_of(self.any(depth))

    def test_of(self, value):
        rng, x = self.rng, value.sql
        negation = rng.choice(["", "", "not "])
        if rng.random() < 0.12:
            return f"({x} is {rng.choice(['', 'not ', 'not '])}null)"
        if value.kind == "bool":
            return rng.choice([x, f"(not {x})", f"({x} = {self.near(value).sql})"])
        form = rng.choice(
            ["constant"] * 3 + ["column", "between", "in"] + ["like"] * 3 * (value.kind == "text")
        )
        if form == "like":
            pattern = rng.choice(["a%", "%1", "%o%", "_b%", "%-b-%", "http://%/1_", "___", "%", "bolt"])
            return f"({x} {negation}{rng.choice(['like', 'like', 'ilike'])} '{pattern}')"
        if form == "between":
            ends = sorted(rng.choices(value.samples, k=2)) if value.samples else None
            low, high = map(literal, ends) if ends else (self.near(value), self.near(value))
            return f"({x} {negation}between {low.sql} and {high.sql})"
        if form == "in":
            items = [self.near(value).sql for _ in range(rng.choice([1, 3, 9]))]
            return f"({x} {negation}in ({', '.join(items + ['null'] * (rng.random() < 0.1))}))"
        other = self.of(value.kind, 0) if form == "column" else self.near(value)
        return f"({x} {rng.choice(['=', '<>', '<', '<=', '>', '>='])} {other.sql})"

    def _conditional(self, kind, depth):
        a, b = self.of(kind, depth), self._operand(kind, depth)
        condition = self.predicate(depth)
        forms = [
            f"case when {condition} then {a.sql} else {b.sql} end",
            f"case when {condition} then {b.sql} when {self.predicate(0)} then {a.sql} end",
            f"coalesce({a.sql}, {b.sql})",
        ]
        if self.functions:
            subject = self.column()
            match = self.near(subject).sql
            simple_case = f"case {subject.sql} when {match} then {a.sql} else {b.sql} end"
            forms += [
                simple_case,
                either(f"decode({subject.sql}, {match}, {a.sql}, {b.sql})", simple_case),
                f"{either('nvl', 'coalesce')}({a.sql}, {b.sql})",
                f"{self.rng.choice(['greatest', 'least'])}({a.sql}, {b.sql})",
            ]
            if self.rng.random() < 0.12:
                return one_of(f"nullif({a.sql}, {b.sql})", a)
        return one_of(self.rng.choice(forms), a, b)

    def _int_arithmetic(self, depth):
        a, b = self.of("int", depth), self._operand("int", depth)
        operator = self.rng.choice("++--**/%")
        if operator in "/%":
            divisor = self.rng.choice(["2", "7", "(-3)", "1000", f"nullif({b.sql}, 0)"])
            return one_of(f"({a.sql} {either('/', '//') if operator == '/' else '%'} {divisor})", a)
        bound = a.bound * b.bound if operator == "*" else a.bound + b.bound
        bits = max(a.bits, b.bits)
        if bound > _INT_LIMIT:
            return a
        if bound >= 2 ** (bits - 1):
            return Expr(f"(cast({a.sql} as bigint) {operator} {b.sql})", "int", bound, 64)
        return Expr(f"({a.sql} {operator} {b.sql})", "int", bound, bits)

    def _decimal_arithmetic(self, depth):
        a, b = self.of("decimal", depth), self._operand(self.rng.choice(["decimal", "int"]), depth)
        operator = self.rng.choice("+-*")
        if operator == "*":
            bound, scale = a.bound * b.bound, a.scale + b.scale
        else:
            bound, scale = a.bound + b.bound, max(a.scale, b.scale)
        wide = 128 in (a.bits, b.bits)
        if scale > _MAX_SCALE or bound > (10**22 if wide else _DECIMAL_LIMIT):
            return a
        sql = exact_decimal(f"({exact_decimal(a.sql)} {operator} {b.sql})")
        return Expr(sql, "decimal", bound, 128 if wide else 64, scale)

    def _float_arithmetic(self, depth):
        a, b = self.of("float", depth).sql, self._operand("float", depth).sql
        forms = [f"({a} + {b})", f"({a} - {b})", f"(cast({a} as double precision) * 3)"]
        return Expr(self.rng.choice(forms), "float")

    def _int_function(self, depth):
        rng = self.rng
        match rng.choice(["number", "text", "text", "extract", "extract", "difference"]):
            case "number":
                a = self.of("int", depth)
                sql = rng.choice([f"abs({a.sql})", f"(- {a.sql})", f"mod({a.sql}, 5)"])
                return one_of(sql, a)
            case "text":
                s = self.of("text", depth).sql
                forms = [
                    f"{either('len', 'length')}({s})",
                    f"{either('octet_length', 'strlen')}({s})",
                    f"strpos({s}, 'o')",
                    f"position('b' in {s})",
                    either(f"charindex('1', {s})", f"strpos({s}, '1')"),
                ]
                return Expr(rng.choice(forms), "int", 10_000, 32)
            case "extract":
                kind = rng.choice(["date", "timestamp"])
                parts = ["year", "quarter", "month", "week", "day", "dow", "doy"]
                part = rng.choice(parts + ["hour", "minute"] * (kind == "timestamp"))
                return Expr(f"extract({part} from {self.of(kind, depth).sql})", "int", 10_000, 32)
        if rng.random() < 0.3:
            return Expr(
                f"({self.of('date', depth).sql} - {self._operand('date', depth).sql})", "int", 10**5, 32
            )
        kind, part = rng.choice(["date", "timestamp"]), rng.choice(["year", "month", "day", "hour"])
        a, b = self.of(kind, depth).sql, self._operand(kind, depth).sql
        return Expr(f"datediff({either(part, repr(part))}, {a}, {b})", "int", 10**7, 64)

    def _decimal_function(self, depth):
        if self.rng.random() < 0.2 and (whole := self.of("int", depth)).bound < _DECIMAL_LIMIT:
            return Expr(f"cast({whole.sql} as decimal(14,2))", "decimal", whole.bound, 64, 2)
        a = self.of("decimal", depth)
        form = self.rng.choice(["abs({})", "(- {})", "floor({})", "ceil({})", "round({})", "round({}, 1)"])
        # The cast leaves room for a carry into one more digit.
        roomy = f"cast({a.sql} as decimal({34 if a.bits == 128 else 18},{a.scale}))"
        return replace(one_of(exact_decimal(form.format(roomy)), a), bound=a.bound + 1)

    def _float_function(self, depth):
        if self.rng.random() < 0.3:
            return Expr(f"cast({self.of('int', depth).sql} % 10000 as double precision)", "float")
        return Expr(f"{self.rng.choice(['abs', 'floor'])}({self.of('float', depth).sql})", "float")

    def _text_function(self, depth):
        rng = self.rng
        s, other, n = self.of("text", depth).sql, self._operand("text", depth).sql, rng.randint(1, 5)
        moment = self.of("timestamp", 0).sql
        forms = [
            f"{rng.choice(['upper', 'lower', 'reverse', 'md5'])}({s})",
            f"{rng.choice(['left', 'right'])}({s}, {n})",
            f"{rng.choice(['lpad', 'rpad'])}({s}, {n + 2}, 'xy')",
            f"{rng.choice(['ltrim', 'rtrim', either('btrim', 'trim')])}({s}, 'a1')",
            f"({s} || {other})",
            either(f"concat({s}, {other})", f"({s} || {other})"),
            f"substring({s}, {n}, {rng.randint(0, 6)})",
            f"substring({s} from {n})",
            f"replace({s}, 'o', '00')",
            f"translate({s}, 'abo', 'AB')",
            f"repeat({s}, 2)",
            f"split_part({s}, '{rng.choice('-/')}', {rng.randint(1, 3)})",
            either(f"regexp_replace({s}, '[0-9a]', '#')", f"regexp_replace({s}, '[0-9a]', '#', 'g')"),
            f"cast({self.of(rng.choice(['int', 'date']), depth).sql} as varchar)",
            either(f"to_char({moment}, 'YYYY-MM-DD/HH24:MI')", f"strftime({moment}, '%Y-%m-%d/%H:%M')"),
        ]
        return Expr(rng.choice(forms), "text")

    def _date_function(self, depth):
        day, moment = self.of("date", depth).sql, self.of("timestamp", depth).sql
        forms = [
            f"({day} {self.rng.choice('+-')} {self.rng.randint(1, 400)})",
            f"last_day({day})",
            f"cast({moment} as date)",
            either(f"trunc({moment})", f"cast({moment} as date)"),
        ]
        return Expr(self.rng.choice(forms), "date")

    def _timestamp_function(self, depth):
        rng = self.rng
        x, count = self.of(rng.choice(["date", "timestamp"]), depth).sql, rng.randint(-30, 30)
        # Not years: Redshift moves 29 February to 1 March.
        unit = rng.choice(["month", "week", "day", "hour", "minute"])
        part = rng.choice(["year", "quarter", "month", "week", "day", "hour"])
        forms = [
            either(f"dateadd({unit}, {count}, {x})", f"({x} + to_{unit}s({count}))"),
            f"({x} {rng.choice('+-')} interval '{abs(count)} {unit}s')",
            either(f"date_trunc('{part}', {x})", f"cast(date_trunc('{part}', {x}) as timestamp)"),
            f"cast({x} as timestamp)",
        ]
        return Expr(rng.choice(forms), "timestamp")

    def aggregate(self, depth, rows, among=KINDS):
        """An aggregate over at most `rows` rows whose value is exact, whatever their order."""
        rng = self.rng
        value = self.any(depth, among)
        distinct = "distinct " if rng.random() < 0.15 else ""
        functions = ["bool_and", "bool_or"] if value.kind == "bool" else ["min", "max"]
        if value.kind in ("int", "decimal", "float"):
            functions += ["sum"] * 4
        # A decimal's average is cut at its scale, which is certain only for a stored column.
        if value.kind == "int" or (value.kind == "decimal" and value.samples):
            functions += ["avg"] * 2
        match rng.choice([*functions, "count", "count(*)"]):
            case "count(*)":
                return Expr("count(*)", "int", rows, 64)
            case "count":
                return Expr(f"count({rng.choice(['', 'distinct '])}{value.sql})", "int", rows, 64)
            case "sum":
                value = summable(value, rows)
                return total(f"sum({distinct}{value.sql})", value, rows)
            case "avg":
                return _average(summable(value, rows), distinct)
            case function:
                return one_of(f"{function}({value.sql})", value)

    def inexact_aggregate(self):
        function = self.rng.choice(["avg", "stddev_samp", "var_pop"] if self.functions else ["avg"])
        return Expr(f"{function}({self.of('float', 0).sql})", "float")


def total(call, value, rows):
    """Describe a SUM of the value, plain or over a window."""
    if value.kind == "int":
        return Expr(either(call, f"cast({call} as bigint)"), "int", value.bound * rows, 64)
    if value.kind == "decimal":
        return Expr(exact_decimal(call), "decimal", value.bound * rows, 128, value.scale)
    return Expr(call, "float")


def _average(value, distinct):
    argument = distinct + value.sql
    cut = f"(cast(sum({argument}) * {10**value.scale} as hugeint) // count({argument}))"
    if value.kind == "int":
        return Expr(either(f"avg({argument})", f"cast({cut} as bigint)"), "int", value.bound, 64)
    scaled = f"(cast({cut} as decimal(32,0)) * {Decimal(1).scaleb(-value.scale):f})"
    return Expr(exact_decimal(either(f"avg({argument})", scaled)), "decimal", value.bound, 128, value.scale)
