"""Test tables, and how one becomes a hot table, Parquet files or text files."""

import io
import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

SOURCES = ["hot", "parquet", "text"]
EXTERNAL_SOURCES = ["parquet", "text"]
PUSHDOWN_MODES = ["full", "redshift", "none"]

_ARROW_TYPES = {
    "smallint": pa.int16(),
    "int": pa.int32(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "double precision": pa.float64(),
    "boolean": pa.bool_(),
    "char": pa.string(),
    "varchar": pa.string(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
}


def arrow_type(sql_type):
    if match := re.fullmatch(r"decimal\((\d+),(\d+)\)", sql_type):
        return pa.decimal128(int(match[1]), int(match[2]))
    return _ARROW_TYPES[sql_type.partition("(")[0]]


@dataclass(frozen=True)
class Table:
    name: str
    types: dict
    data: pa.Table

    @classmethod
    def of(cls, name, /, **columns):
        """Each column is given as `(SQL type, values)`."""
        types = {column: sql_type for column, (sql_type, _) in columns.items()}
        data = {column: pa.array(values, arrow_type(kind)) for column, (kind, values) in columns.items()}
        return cls(name, types, pa.table(data))

    @property
    def columns(self):
        return ", ".join(f"{name} {sql_type}" for name, sql_type in self.types.items())

    def parts(self, count):
        size = -(-self.data.num_rows // count)
        return [self.data.slice(index * size, size) for index in range(count)]


def parquet_bytes(data, **options):
    sink = io.BytesIO()
    pq.write_table(data, sink, **options)
    return sink.getvalue()


def text_bytes(data, delimiter="\t", newline="\n"):
    fields = [column.cast(pa.string()).fill_null("\\N") for column in data.columns]
    lines = pc.binary_join_element_wise(*fields, delimiter).to_pylist()
    return "".join(line + newline for line in lines).encode()


def set_pushdown(con, mode):
    con.sql(f"set spectrum_pushdown to '{mode}'")


def insert(con, name, data):
    con.register("incoming", data)
    con.sql(f"insert into {name} select * from incoming")


def create_hot(con, table, attributes="", loads=1):
    con.sql(f"create table {table.name} ({table.columns}) {attributes}")
    for part in table.parts(loads):
        insert(con, table.name, part)
    return table.name


def create_lake(con):
    con.sql(
        "create external schema if not exists lake from data catalog database 'lake' "
        "iam_role default create external database if not exists"
    )


def declare(con, name, columns, clauses, location, properties=None):
    create_lake(con)
    sql = f"create external table lake.{name} ({columns}) {clauses} location '{location}'"
    if properties:
        pairs = ", ".join(f"'{key}'='{value}'" for key, value in properties.items())
        sql += f" table properties ({pairs})"
    con.sql(sql)
    return f"lake.{name}"


def declare_parquet(con, name, columns, location):
    return declare(con, name, columns, "stored as parquet", location)


def declare_text(con, name, columns, location, delimiter="\\t", properties=None):
    row_format = f"row format delimited fields terminated by '{delimiter}'" if delimiter else ""
    return declare(con, name, columns, f"{row_format} stored as textfile", location, properties)


def create_parquet(con, store, table, files=1, **options):
    name = f"{table.name}_parquet"
    for index, part in enumerate(table.parts(files)):
        store.write(f"{name}/part-{index}.parquet", parquet_bytes(part, **options))
    return declare_parquet(con, name, table.columns, store.url(f"{name}/"))


def create_text(con, store, table, files=1):
    name = f"{table.name}_text"
    for index, part in enumerate(table.parts(files)):
        store.write(f"{name}/part-{index}.tsv", text_bytes(part))
    return declare_text(con, name, table.columns, store.url(f"{name}/"))


def create(con, store, table, source, parts=1):
    """Make the table as one of SOURCES, and return its name in SQL."""
    if source == "hot":
        return create_hot(con, table, "diststyle even", parts)
    return {"parquet": create_parquet, "text": create_text}[source](con, store, table, parts)
