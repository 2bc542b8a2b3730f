"""Values at the edges of each type, and a table that holds them all."""

import functools
import random
from datetime import date, datetime
from decimal import Decimal

from support.tables import Table

# The types that hot and external tables share. CHAR values fill their width, so padding plays no part.
EDGE_VALUES = {
    "smallint": [-(2**15), 2**15 - 1, 0, -1],
    "int": [-(2**31), 2**31 - 1, 0, -1],
    "bigint": [-(2**63), 2**63 - 1, 0, 2**53 + 1],
    "decimal(9,2)": [Decimal(text) for text in ("-9999999.99", "9999999.99", "0.00", "-0.01")],
    "decimal(18,4)": [Decimal(text) for text in ("-99999999999999.9999", "99999999999999.9999", "0.0001")],
    "decimal(38,6)": [Decimal(text) for text in (f"-{'9' * 32}.999999", f"{'9' * 32}.999999", "-1.500000")],
    "real": [-(2.0**127), 2.0**-126, 0.0, 1.5],
    "double precision": [-1.7976931348623157e308, 2.2250738585072014e-308, 0.0, 0.1],
    "boolean": [True, False],
    "char(3)": ["abc", "  z", "000"],
    "varchar(300)": ["", " lead", "it's", 'a "b"', "écrou 歯車 🙂", "NULL", "x" * 300],
    "date": [date(1, 1, 1), date(9999, 12, 31), date(1969, 12, 31), date(2024, 2, 29)],
    "timestamp": [
        datetime(1, 1, 1),
        datetime(9999, 12, 31, 23, 59, 59, 999999),
        datetime(1969, 12, 31, 23, 59, 59, 999999),
        datetime(2024, 2, 29, 12, 0, 0, 500),
    ],
}


@functools.cache
def every_type(rows=5000, nulls=0.1):
    """`id`, then one column of each type, named like `a_decimal_9_2`."""
    rng = random.Random(rows)
    columns = {"id": ("int", range(rows))}
    for sql_type, edges in EDGE_VALUES.items():
        name = "_".join("".join(c if c.isalnum() else " " for c in sql_type).split())
        values = [None if rng.random() < nulls else rng.choice(edges) for _ in range(rows)]
        columns[f"a_{name}"] = (sql_type, values)
    return Table.of("every_type", **columns)
