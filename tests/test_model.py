"""Seeded random changes, transactions, upkeep and reopening, with DuckDB doing the same changes."""

import itertools
from random import Random

import pytest

import slicehouse
from support.checks import difference, fails
from support.oracle import ask_duckdb
from support.processes import segment_files
from support.trials import seeds

STEPS = 60
TABLES = ["a", "b"]
DISTRIBUTIONS = ["diststyle even", "diststyle all", "diststyle auto", "distkey (id)", "distkey (s)"]
SORT_KEYS = ["", "sortkey (id)", "sortkey (k, s)", "interleaved sortkey (k, s)"]
NEW_DISTRIBUTIONS = ["diststyle even", "diststyle all", "distkey k"]
NEW_SORT_KEYS = ["sortkey (s)", "sortkey (k, id)", "sortkey none"]
VACUUMS = ["{}", "{} to 100 percent", "sort only {}", "delete only {} to 100 percent"]
# From one row, through whole blocks, to what needs a segment file.
LOAD_SIZES = [1, 1, 3, 100, 4096, 4097, 15_000]


class Model:
    def __init__(self, seed, path, duck):
        self.random, self.path, self.duck = Random(seed), path, duck
        self.con = slicehouse.connect(path, nodes=1 + seed % 2, slices_per_node=1 + seed % 3)
        self.onlooker = slicehouse.connect(path, read_only=True)
        self.last_id, self.names, self.history = 0, (f"extra{n}" for n in itertools.count()), []
        for table in TABLES:
            self.create(table)

    def ours(self, sql):
        self.history.append(sql)
        return self.con.sql(sql)

    def both(self, sql):
        self.ours(sql)
        self.duck.execute(sql)

    def change(self, sql):
        assert [(self.ours(sql).rowcount,)] == self.duck.execute(sql).fetchall()

    def create(self, table):
        sql = f"create table {table} (id int not null, k int, s varchar(40))"
        self.ours(f"{sql} {self.random.choice(DISTRIBUTIONS)} {self.random.choice(SORT_KEYS)}")
        self.duck.execute(sql)

    def extras(self, table):
        return self.duck.sql(f"select * from {table}").columns[3:]

    def condition(self, table):
        low = self.random.randint(0, self.last_id)
        return self.random.choice(
            [
                f"{table}.id % {self.random.randint(2, 9)} = 1",
                f"{table}.id between {low} and {low + self.random.choice(LOAD_SIZES)}",
                f"{table}.k < {self.random.randint(0, 60)}",
                f"{table}.k is null",
                f"{table}.s >= '{self.random.choice('08cf')}'",
            ]
        )

    def new_rows(self):
        first, self.last_id = self.last_id + 1, self.last_id + self.random.choice(LOAD_SIZES)
        text = self.random.choice(["md5(n::varchar)", "md5((n % 5)::varchar)", "null::varchar"])
        series = f"generate_series({first}, {self.last_id}) as g(n)"
        return f"select n as id, nullif(n * 7 % 101, 3) as k, {text} as s from {series}"

    def insert(self, table, other):
        self.change(f"insert into {table} (id, k, s) {self.new_rows()}")

    def insert_one_by_one(self, table, other):
        for _ in range(self.random.choice([1, 20])):
            self.last_id += 1
            self.change(f"insert into {table} (id, k) values ({self.last_id}, {self.random.randint(0, 99)})")

    def delete(self, table, other):
        self.change(f"delete from {table} where {self.condition(table)}")

    def delete_using(self, table, other):
        self.change(
            f"delete from {table} using {other} where {table}.id = {other}.id and {self.condition(other)}"
        )

    def update(self, table, other):
        settings = ["k = k + 1", "k = null", "s = md5(id::varchar || 'x')"]
        setting = self.random.choice(settings + [f"{extra} = id % 11" for extra in self.extras(table)])
        self.change(f"update {table} set {setting} where {self.condition(table)}")

    def update_from(self, table, other):
        self.change(f"update {table} set k = o.k + 1, s = o.s from {other} o where {table}.id = o.id")

    def merge(self, table, other):
        matched = self.random.choice(["update set s = o.s", "delete"])
        self.both(
            f"merge into {table} using (select * from {other} where {self.condition(other)}) o "
            f"on {table}.id = o.id when matched then {matched} "
            "when not matched then insert (id, k, s) values (o.id, o.k, o.s)"
        )

    def fail(self, table, other):
        one_is_null = f"select nullif(id, {self.last_id + 1}), s from ({self.new_rows()}) r"
        with fails("not null", kind=slicehouse.IntegrityError):
            self.ours(f"insert into {table} (id, s) {one_is_null}")
        if self.con.in_transaction:
            self.both("rollback")

    def alter_columns(self, table, other):
        actions = [f"add column {next(self.names)} int {self.random.choice(['', 'default 7'])}"]
        for extra in self.extras(table):
            actions += [f"drop column {extra}", f"rename column {extra} to {next(self.names)}"]
        self.both(f"alter table {table} {self.random.choice(actions)}")

    def swap_names(self, table, other):
        for old, new in [(table, "spare"), (other, table), ("spare", other)]:
            self.both(f"alter table {old} rename to {new}")

    def recreate(self, table, other):
        self.both(f"drop table {table}")
        self.create(table)
        self.insert(table, other)

    def begin(self, table, other):
        self.both("begin")

    def end(self, table, other):
        self.both(self.random.choice(["commit", "rollback"]))

    def truncate(self, table, other):
        self.both(f"truncate {table}")

    def redesign(self, table, other):
        # In this order, since an interleaved key fixes the distribution.
        for choices in (NEW_SORT_KEYS, NEW_DISTRIBUTIONS):
            self.ours(f"alter table {table} alter {self.random.choice(choices)}")

    def vacuum(self, table, other):
        self.ours(f"vacuum {self.random.choice(VACUUMS).format(table)}; analyze {table}")

    def reopen(self, table, other):
        self.history.append("-- reopen")
        self.con.close()
        self.con = slicehouse.connect(self.path, threads=self.random.randint(1, 3))

    def step(self):
        loads = [self.insert, self.insert_one_by_one, self.delete, self.update, self.merge]
        rarer = [self.delete_using, self.update_from, self.fail, self.alter_columns, self.swap_names]
        outside = [self.begin, self.vacuum, self.reopen] * 3 + [self.redesign, self.truncate, self.recreate]
        actions = [
            *loads * 3,
            *rarer,
            *([self.end] * 5 + [self.recreate] if self.con.in_transaction else outside),
        ]
        table, other = self.random.sample(TABLES, 2)
        self.random.choice(actions)(table, other)
        self.compare(self.con, self.duck, f"select * from {table}")
        for name in TABLES:
            summary = f"select count(*), count(s), min(k), max(id) from {name}"
            self.compare(self.con, self.duck, f"{summary} where {self.condition(name)}")
            self.compare(self.con, self.duck, summary)
            # Neither second connection sees an open transaction.
            with self.duck.cursor() as duck_onlooker:
                self.compare(self.onlooker, duck_onlooker, f"{summary} where id > 0")

    def compare(self, con, duck, sql):
        problem = difference(con.sql(sql).to_arrow(), ask_duckdb(duck, sql))
        assert problem is None, f"{sql}: {problem}"


@pytest.mark.parametrize("seed", seeds(3))
def test_random_changes_match_duckdb(seed, tmp_path, duck):
    model = Model(seed, tmp_path / "wh", duck)
    try:
        for _ in range(STEPS):
            model.step()
        model.ours(f"rollback; drop table {', '.join(TABLES)}")
        assert segment_files(tmp_path / "wh") == []
    except Exception as error:
        error.add_note(";\n".join(model.history))
        raise
    finally:
        model.con.close()
        model.onlooker.close()
