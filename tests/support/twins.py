"""The same large tables in a warehouse and in DuckDB."""

import contextlib
from dataclasses import dataclass

import pyarrow as pa

import slicehouse
from support.checks import assert_same
from support.oracle import ask_duckdb, open_duckdb


@dataclass(frozen=True)
class Twins:
    con: slicehouse.Connection
    duck: object

    def register(self, name, data):
        """The warehouse reads the Arrow data itself, in its order and with its dictionaries."""
        data = pa.table(data)
        self.con.register(name, data)
        self.duck.sql(f"drop table if exists {name}")
        self.duck.from_arrow(data).create(name)

    def store(self, name, data, attributes="diststyle even"):
        data = pa.table(data)
        self.con.register("incoming", data)
        self.con.sql(f"create table {name} {attributes} as select * from incoming")
        self.duck.from_arrow(data).create(name)

    def check(self, sql, reference=None, ordered=False):
        """`reference` is the query as DuckDB needs it, if that differs."""
        assert_same(self.con.sql(sql).to_arrow(), ask_duckdb(self.duck, reference or sql), ordered)


@contextlib.contextmanager
def open_twins(**options):
    with slicehouse.connect(**options) as con, open_duckdb() as duck:
        yield Twins(con, duck)


def with_nulls(random, values, share=0.05, kind=None):
    return pa.array(values, kind, mask=random.random(len(values)) < share)
