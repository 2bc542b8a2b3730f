"""DuckDB as the source of expected answers."""

import duckdb


def open_duckdb():
    duck = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    duck.execute("set default_null_order = 'nulls_last_on_asc_first_on_desc'")
    # DuckDB 2.0.1 rewrites `date_trunc(part, date) >= timestamp` so that it keeps too many rows.
    duck.execute("set disabled_optimizers = 'expression_rewriter'")
    return duck


def load_duckdb(duck, *tables):
    for table in tables:
        duck.from_arrow(table.data).create(table.name)


def ask_duckdb(duck, sql):
    return duck.sql(sql).to_arrow_table()
