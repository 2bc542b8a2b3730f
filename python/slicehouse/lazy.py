"""A polars LazyFrame over a table or a query."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import polars as pl
import pyarrow as pa
from polars.io.plugins import register_io_source

from slicehouse import frames_out, predicates, sql_text
from slicehouse.parameters import Parameters, Template

if TYPE_CHECKING:
    from slicehouse.connection import Connection


def scan(connection: Connection, source: str, parameters: Parameters | None) -> pl.LazyFrame:
    query, values = _query(source, parameters)
    # Columns go by position, since a query's own names may repeat or differ only in case.
    empty = connection.sql(f"SELECT * FROM ({query}) AS source LIMIT 0", values).to_polars()
    aliases = {name: f"c{number}" for number, name in enumerate(empty.columns, 1)}
    relation = f"({query}) AS source ({', '.join(aliases.values())})"

    def read(
        columns: list[str] | None, predicate: pl.Expr | None, limit: int | None, batch_rows: int | None
    ) -> Iterator[pl.DataFrame]:
        wanted = columns or empty.columns
        names = list(dict.fromkeys([*wanted, *([] if predicate is None else predicate.meta.root_names())]))
        sql = f"SELECT {', '.join(aliases[name] for name in names)} FROM {relation}"
        constants: list[object] = []
        if limit is not None:
            # polars means the limit to apply before the filter.
            sql += f" LIMIT {limit}"
        elif predicate is not None and (condition := predicates.translate(predicate, empty.schema, aliases)):
            sql, constants = f"{sql} WHERE {condition.sql}", condition.values

        for batch in connection.stream(sql, [*values, *constants], batch_rows=batch_rows):
            frame = frames_out.to_polars(pa.Table.from_batches([batch]).rename_columns(names))
            # The condition in the SQL may let more rows through than polars would.
            yield (frame if predicate is None else frame.filter(predicate)).select(wanted)
        yield empty.select(wanted)

    return register_io_source(read, schema=empty.schema)


def _query(source: str, parameters: Parameters | None) -> tuple[str, list[object]]:
    """Return a query with `%s` placeholders, and their values."""
    if sql_text.is_table_name(source) or source.lstrip().startswith("'"):
        source = f"SELECT * FROM {source}"
    template = Template(sql_text.fragment("source", source))
    template.encode([] if parameters is None else parameters)
    if isinstance(parameters, Mapping):
        return template.sql, [parameters[name] for name in template.names]
    return template.sql, [] if parameters is None else list(parameters)
