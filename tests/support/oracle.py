"""DuckDB as the source of expected answers."""

import duckdb


def open_duckdb():
    duck = duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})
    duck.execute("set default_null_order = 'nulls_last_on_asc_first_on_desc'")
    return duck


def load_duckdb(duck, *tables):
    for table in tables:
        duck.from_arrow(table.data).create(table.name)


def ask_duckdb(duck, sql):
    return duck.sql(sql).to_arrow_table()
