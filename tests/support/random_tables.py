"""Seeded tables of every ordinary type, with NULLs, skew, runs and any cardinality."""

import itertools
from datetime import date, datetime, timedelta
from decimal import Decimal

from support.tables import Table, create_hot, create_parquet, create_text

_WORDS = ["", "a", "Ab", "bolt", "écrou", "歯車", "a-b-c", "http://example.com/a/long/shared/prefix/"]


def _signed(rank):
    return (rank + 1) // 2 * (1 if rank % 2 else -1)


def _word(rank):
    number, word = divmod(rank, len(_WORDS))
    return _WORDS[word] + (str(number) if number else "")


# Each column's type and its value for a rank. All tables share these, so their join keys meet.
# Floats are quarters, which add up exactly in any order. No string holds a blank, which Redshift
# would ignore at the end of one and DuckDB would not.
COLUMNS = {
    "small": ("smallint", lambda rank: _signed(rank % 60_000)),
    "num": ("int", _signed),
    "big": ("bigint", lambda rank: _signed(rank) * (1 if rank < 8 else 20_000_003)),
    "price": ("decimal(9,2)", lambda rank: Decimal(_signed(rank) * 25).scaleb(-2)),
    "amount": ("decimal(18,4)", lambda rank: Decimal(_signed(rank) * (5000 + rank // 8)).scaleb(-4)),
    "huge": ("decimal(30,6)", lambda rank: Decimal(_signed(rank) * (10**19 + 7)).scaleb(-6)),
    "weight": ("real", lambda rank: _signed(rank) / 4),
    "ratio": ("double precision", lambda rank: _signed(rank) / 4),
    "flag": ("boolean", lambda rank: rank % 2 == 0),
    "code": ("char(3)", lambda rank: f"{rank % 4096:03x}"),
    "word": ("varchar(60)", _word),
    "born": ("date", lambda rank: date(2020, 2, 29) + timedelta(days=_signed(rank % 20_000))),
    "seen": ("timestamp", lambda rank: datetime(2020, 2, 29) + _signed(rank) * timedelta(0, 9001, 250)),
}


def random_table(rng, name, rows):
    ids = list(range(rows))
    if rng.random() < 0.5:
        rng.shuffle(ids)
    columns = {"id": ("int", ids)}
    for column, (sql_type, value_of) in COLUMNS.items():
        ranks = _ranks(rng, rows)
        known = {rank: value_of(rank) for rank in set(ranks)}
        columns[column] = (sql_type, _with_nulls(rng, [known[rank] for rank in ranks]))
    return Table.of(name, **columns)


def _ranks(rng, rows):
    distinct = rng.choice([1, 3, 12, 12, 300, 300, 5000, 100_000])
    shape = rng.choice(["uniform", "uniform", "skewed", "sorted", "runs"])
    if shape == "skewed":
        return [int(distinct * rng.random() ** 6) for _ in range(rows)]
    ranks = rng.choices(range(distinct), k=rows)
    if shape == "runs":
        runs = (itertools.repeat(rank, rng.randint(1, 1 + rows // 10)) for rank in ranks)
        return list(itertools.islice(itertools.chain.from_iterable(runs), rows))
    return sorted(ranks) if shape == "sorted" else ranks


def _with_nulls(rng, values):
    share = rng.choices([0, 0.05, 0.4, 0.95, 1], weights=[10, 6, 3, 1, 1])[0]
    if rng.random() < 0.2:
        # One stretch, so that whole blocks and pages are NULL.
        count = int(len(values) * share)
        start = rng.randint(0, len(values) - count)
        return [*values[:start], *[None] * count, *values[start + count :]]
    return [None if rng.random() < share else value for value in values] if share else values


def create_at_random(rng, con, store, table, source):
    """Make the table as the source, in a random physical form, and return its name in SQL."""
    parts = rng.choice([1, 1, 2, 3])
    if source == "hot":
        key = rng.choice(["id", "id", "num", *COLUMNS])
        distribution = rng.choice(["", "diststyle even", "diststyle all", *[f"distkey({key})"] * 3])
        order = rng.choice(["", f"sortkey({', '.join(rng.sample(list(table.types), rng.randint(1, 2)))})"])
        return create_hot(con, table, f"{distribution} {order}", parts)
    if source == "text":
        return create_text(con, store, table, parts)
    return create_parquet(
        con,
        store,
        table,
        parts,
        row_group_size=rng.choice([1000, 5000, 100_000]),
        data_page_size=rng.choice([2000, 1 << 20]),
        data_page_version=rng.choice(["1.0", "2.0"]),
        use_dictionary=rng.random() < 0.8,
        dictionary_pagesize_limit=rng.choice([2000, 1 << 20]),
        write_statistics=rng.random() < 0.8,
        store_decimal_as_integer=rng.random() < 0.5,
        compression=rng.choice(["none", "snappy", "zstd"]),
    )
