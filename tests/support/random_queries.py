"""Seeded queries that have exactly one right answer, in the form `dialects` renders."""

import itertools
from dataclasses import dataclass, replace

from support.dialects import either
from support.random_expressions import KINDS, Expr, Expressions, column_of, one_of, summable, total

_MAX_JOINED_ROWS = 120_000
_SORTABLE = [kind for kind in KINDS if kind != "bool"]


@dataclass(frozen=True)
class Relation:
    """A FROM clause, or a SELECT with its output columns."""

    sql: str
    columns: list
    rows: int  # an upper bound
    identity: tuple = ()  # columns that tell its rows apart


@dataclass(frozen=True)
class Query:
    sql: str
    ordered: bool = False


class Queries:
    """Scans, filters, joins and aggregates over the tables; with `wide`, the rest of SELECT too."""

    def __init__(self, rng, tables, wide):
        self.rng = rng
        self.wide = wide
        self.depth = 2 if wide else 1
        self.numbers = itertools.count()
        self.tables = [
            Relation(f"${table.name}", [column_of(rng, table, name) for name in table.types], len(table.data))
            for table in tables
        ]

    def query(self):
        self.numbers = itertools.count()
        if self._chance(0.08):
            return Query(self._grouped(self._joined(), inexact=True).sql)
        forms = {self._plain: 3, self._aggregated: 7, self._over_subquery: 1}
        if self.wide:
            forms |= {self._plain: 7, self._over_subquery: 3, self._with_cte: 2, self._set_operation: 3}
            forms |= {self._windowed: 4, self._grouping_sets: 2}
        select = self.rng.choices(list(forms), list(forms.values()))[0]()
        return Query(self._sorted(select), ordered=True) if self._chance(0.3) else Query(select.sql)

    def _chance(self, probability):
        return self.rng.random() < probability

    def _name(self, prefix):
        return f"{prefix}{next(self.numbers)}"

    def _over(self, relation):
        return Expressions(self.rng, relation.columns, functions=self.wide)

    # FROM

    def _aliased(self, sql, relation):
        alias = self._name("t")
        columns = [replace(column, sql=f"{alias}.{column.sql}") for column in relation.columns]
        return Relation(f"{sql} as {alias}", columns, relation.rows)

    def _table(self, table=None):
        table = table or self.rng.choice(self.tables)
        aliased = self._aliased(table.sql, table)
        return replace(aliased, identity=(aliased.columns[0].sql,))

    def _joined(self, most=2):
        # The first table is the largest, and the one worth scanning most often.
        relation = self._table(self.tables[0] if self._chance(0.5) else None)
        for _ in range(min(most, self.rng.choice([0, 0, 1, 1, 1, 2]))):
            relation = self._join(relation, self._table())
        return relation

    def _key_pair(self, left, right):
        """Columns to match the sides on without an explosion of rows, and a bound on the matches."""
        pairs, weights = [], []
        for a, b in itertools.product(left.columns, right.columns):
            matches = min(left.rows * (b.repeats or right.rows), right.rows * (a.repeats or left.rows))
            if a.kind == b.kind and matches <= _MAX_JOINED_ROWS:
                pairs.append((a, b, matches))
                weights.append(6 if a.sql.partition(".")[2] == b.sql.partition(".")[2] else 1)
        return self.rng.choices(pairs, weights)[0] if pairs else None

    def _join(self, left, right):
        both = Relation("", left.columns + right.columns, 0, left.identity + right.identity)
        product = left.rows * right.rows
        if self.wide and product <= _MAX_JOINED_ROWS // 4 and self._chance(0.15):
            a = self._over(left).column()
            condition = f"on {a.sql} < {self._over(right).of(a.kind, 0).sql}"
            kind, condition = self.rng.choice([("cross", ""), ("inner", condition), ("left", condition)])
            sql, matches = f"{left.sql}\n{kind} join {right.sql} {condition}", product
        elif pair := self._key_pair(left, right):
            a, b, matches = pair
            kind = self.rng.choice(["inner", "inner", "inner", "left", "left", "right", "full"])
            conditions = [f"{a.sql} = {b.sql}"]
            if self._chance(0.15):
                second = self._over(left).column()
                conditions.append(f"{second.sql} = {self._over(right).of(second.kind, 0).sql}")
            if self._chance(0.2):
                conditions.append(self._over(both).predicate(0))
            sql = f"{left.sql}\n{kind} join {right.sql} on {' and '.join(conditions)}"
        else:
            return left
        columns = [replace(column, repeats=None) for column in both.columns]
        return replace(both, sql=sql, columns=columns, rows=matches + left.rows + right.rows)

    # WHERE

    def _where(self, relation, *given):
        count = self.rng.choice([0, 0, 1, 1, 1, 2])
        conditions = [*given, *(self._over(relation).predicate(self.depth) for _ in range(count))]
        return f"\nwhere {' and '.join(conditions)}" if conditions else ""

    def _from_where(self, relation):
        tests = [self._subquery_test(relation)] if self.wide and self._chance(0.25) else []
        return f"\nfrom {relation.sql}{self._where(relation, *tests)}"

    def _subquery_test(self, outer):
        inner = self._table()
        pair = self._key_pair(outer, inner)
        form = self.rng.choice(["in", "exists", "scalar"]) if pair else "scalar"
        if form == "scalar":
            value = self._scalar_subquery(outer)
            other = self._over(outer).of(value.kind, 0)
            return f"{other.sql} {self.rng.choice(['=', '<', '>=', '<>'])} {value.sql}"
        a, b, _ = pair
        negation = self.rng.choice(["", "not "])
        if form == "in":
            test = f"{a.sql} {negation}in (select {b.sql} from {inner.sql}{self._where(inner)})"
        else:
            links = [f"{b.sql} = {a.sql}"]
            if self._chance(0.3):
                other = self._over(outer).column()
                links.append(f"{self._over(inner).of(other.kind, 0).sql} <> {other.sql}")
            test = f"{negation}exists (select 1 from {inner.sql}{self._where(inner, *links)})"
        return f"({test} or {self._over(outer).predicate(0)})" if self._chance(0.15) else test

    def _scalar_subquery(self, outer):
        inner = self._table()
        value = self._over(inner).aggregate(0, inner.rows, _SORTABLE)
        pair = self._key_pair(outer, inner) if self._chance(0.6) else None
        links = [f"{pair[1].sql} = {pair[0].sql}"] if pair else []
        return one_of(f"(select {value.sql} from {inner.sql}{self._where(inner, *links)})", value)

    # SELECT

    def _select(self, items, rest, rows, distinct=False):
        columns = [one_of(self._name("c"), item) for item in items]
        listed = ", ".join(f"{item.sql} as {column.sql}" for item, column in zip(items, columns, strict=True))
        return Relation(f"select {'distinct ' * distinct}{listed}{rest}", columns, rows)

    def _items(self, relation, low, high, depth):
        items = (self._over(relation).any(depth) for _ in range(self.rng.randint(low, high)))
        return list({item.sql: item for item in items}.values())

    def _plain(self, relation=None):
        relation = relation or self._joined()
        items = self._items(relation, 1, 4, self.depth + self.wide)
        if self.wide and self._chance(0.12):
            items.append(self._scalar_subquery(relation))
        return self._select(items, self._from_where(relation), relation.rows, self._chance(0.2))

    def _aggregated(self):
        return self._grouped(self._joined())

    def _aggregates(self, relation):
        count = self.rng.randint(1, 4)
        return [self._over(relation).aggregate(self.depth, relation.rows) for _ in range(count)]

    def _grouped(self, relation, inexact=False):
        keys = [] if self._chance(0.2) else self._items(relation, 1, 3, self.rng.choice([0, 0, self.depth]))
        items = keys + self._aggregates(relation)
        if inexact:
            items.append(self._over(relation).inexact_aggregate())
        rest = self._from_where(relation)
        if keys:
            listed = [key.sql if key.samples else str(place) for place, key in enumerate(keys, 1)]
            rest += f"\ngroup by {', '.join(listed)}"
        if self._chance(0.25 if self.wide else 0.1):
            value = self._over(relation).aggregate(0, relation.rows)
            rest += f"\nhaving {Expressions(self.rng, [value], self.wide).test_of(value)}"
        return self._select(items, rest, max(relation.rows, 1))

    def _grouping_sets(self):
        relation = self._joined(most=1)
        keys = self._items(relation, 1, 3, depth=0)
        names = [key.sql for key in keys]
        listed = ", ".join(names)
        sets = f"grouping sets (({listed}), ({self.rng.choice(names)}), ())"
        grouping = self.rng.choice([f"rollup ({listed})", f"cube ({listed})", sets])
        items = keys + self._aggregates(relation)
        if self._chance(0.5):
            items.append(Expr(f"grouping({self.rng.choice(names)})", "int", 1))
        return self._select(
            items, f"{self._from_where(relation)}\ngroup by {grouping}", 8 * relation.rows + 1
        )

    def _inner_select(self):
        forms = [self._aggregated, self._aggregated, self._plain]
        select = self.rng.choice(forms + [self._windowed, self._set_operation] * self.wide)()
        return replace(select, sql=self._sorted(select, limit=True)) if self._chance(0.15) else select

    def _outer_select(self, relation):
        if self._chance(0.6):
            relation = self._join(relation, self._table())
        return self._grouped(relation) if self._chance(0.6) else self._plain(relation)

    def _over_subquery(self):
        inner = self._inner_select()
        return self._outer_select(self._aliased(f"({inner.sql})", inner))

    def _with_cte(self):
        name, inner = self._name("w"), self._inner_select()
        relation = self._aliased(name, inner)
        if self._chance(0.4):
            relation = self._join(relation, self._aliased(name, inner))
        outer = self._outer_select(relation)
        return replace(outer, sql=f"with {name} as ({inner.sql})\n{outer.sql}")

    def _set_operation(self):
        kinds = self.rng.choices(KINDS, k=self.rng.randint(1, 2))
        selects = []
        for _ in range(self.rng.choice([2, 2, 3])):
            relation = self._joined(most=self.rng.choice([0, 0, 1]))
            items = [self._over(relation).of(kind, self.rng.choice([0, 0, 1])) for kind in kinds]
            selects.append(self._select(items, self._from_where(relation), relation.rows))
        operators = ["union", "union all", "intersect", "except", either("minus", "except")]
        sql = selects[0].sql + "".join(f"\n{self.rng.choice(operators)}\n{more.sql}" for more in selects[1:])
        columns = [one_of(same[0].sql, *same) for same in zip(*(s.columns for s in selects), strict=True)]
        return Relation(sql, columns, sum(select.rows for select in selects))

    # Windows and order

    def _windowed(self):
        relation = self._joined(most=1)
        items = self._items(relation, 1, 2, depth=0)
        items += [self._window(relation) for _ in range(self.rng.randint(1, 2))]
        rest = self._from_where(relation)
        if self._chance(0.3):
            function = self.rng.choice(["row_number", "rank"])
            window = f"{self._partition(relation)} {self._order(relation, unique=function == 'row_number')}"
            rest += f"\nqualify {function}() over ({window}) <= {self.rng.randint(1, 3)}"
        return self._select(items, rest, relation.rows)

    def _partition(self, relation):
        keys = self._items(relation, 0, 2, depth=0)
        return f"partition by {', '.join(key.sql for key in keys)}" if keys else ""

    def _order(self, relation, unique):
        keys = [key.sql for key in self._items(relation, 1, 2, depth=0)]
        keys = dict.fromkeys([*keys, *relation.identity] if unique else keys)
        return f"order by {', '.join(key + self._direction() for key in keys)}"

    def _direction(self):
        return self.rng.choice(["", "", " desc"]) + self.rng.choice(
            ["", "", "", " nulls first", " nulls last"]
        )

    def _frame(self):
        edges = ["unbounded preceding", "5 preceding", "1 preceding", "current row", "2 following"]
        start = self.rng.randrange(len(edges))
        end = self.rng.choice([*edges[max(start, 1) :], "unbounded following"])
        return f"rows between {edges[start]} and {end}"

    def _window(self, relation):
        rng, rows = self.rng, relation.rows
        partition = self._partition(relation)
        in_order = f"{partition} {self._order(relation, unique=True)}"
        framed = f"{in_order} {self._frame()}"
        any_frame = rng.choice([partition, framed, framed])
        value = self._over(relation).any(1, _SORTABLE)
        match rng.choice(["rank", "number", "offset", "edge", "extreme", "count", "sum", "sum"]):
            case "rank":
                window = f"{partition} {self._order(relation, unique=False)}"
                return Expr(f"{rng.choice(['rank', 'dense_rank'])}() over ({window})", "int", rows, 32)
            case "number":
                return Expr(f"{rng.choice(['row_number()', 'ntile(4)'])} over ({in_order})", "int", rows, 32)
            case "offset":
                call = f"{rng.choice(['lag', 'lead'])}({value.sql}, {rng.randint(1, 3)})"
                return one_of(f"{call} over ({in_order})", value)
            case "edge":
                call = f"{rng.choice(['first_value', 'last_value'])}({value.sql})"
                return one_of(f"{call} over ({framed})", value)
            case "extreme":
                return one_of(f"{rng.choice(['min', 'max'])}({value.sql}) over ({any_frame})", value)
            case "count":
                return Expr(f"count({rng.choice(['*', value.sql])}) over ({any_frame})", "int", rows, 64)
        value = summable(self._over(relation).any(1, ["int", "decimal", "float"]), rows)
        call = f"sum({value.sql}) over ({any_frame})"
        # Redshift's window sum of a BIGINT is a NUMERIC, which would then divide differently.
        return total(f"cast({call} as bigint)" if value.kind == "int" else call, value, rows)

    def _sorted(self, select, limit=False):
        """Sort on every column, so that only equal rows tie."""
        keys = [self.rng.choice([column.sql, str(place)]) for place, column in enumerate(select.columns, 1)]
        self.rng.shuffle(keys)
        sql = f"{select.sql}\norder by {', '.join(key + self._direction() for key in keys)}"
        if limit or self._chance(0.6):
            sql += f" limit {self.rng.choice([0, 1, 10, 10, 100, 100, 5000])}"
            sql += self.rng.choice(["", "", " offset 3"])
        return sql
