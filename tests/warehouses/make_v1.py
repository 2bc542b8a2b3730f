"""Made the warehouse `v1`, which every later release must open. It also says what that holds.

A new format gets a new folder and a new script; neither `v1` nor the rows below may change.
"""

import datetime as dt
import hashlib
from decimal import Decimal
from pathlib import Path

import slicehouse

FOLDER = Path(__file__).parent / "v1"
BUCKET = "s3://fixture"

TYPES = {
    "smallint": [-32768, 0, 32767],
    "integer": [-(2**31), 1, 2**31 - 1],
    "bigint": [-(2**63), 2, 2**63 - 1],
    "numeric(9,2)": [Decimal("-9999999.99"), Decimal("0.01"), Decimal("12.50")],
    "numeric(38,10)": [Decimal(f"-{'9' * 28}.{'9' * 10}"), Decimal("1e-10"), Decimal(2**70)],
    "real": [-1.5, 0.25, 1024.0],
    "double precision": [float("-inf"), 0.1 + 0.2, 1e300],
    "boolean": [False, True, True],
    "character(4)": ["abcd", "wxyz", "0000"],
    "character varying(40)": ["", "naïve 日本語 🙂", "longer than twelve bytes  "],
    "binary varying(4)": [b"", b"\x00\xff", b"abcd"],
    "date": [dt.date(1, 1, 1), dt.date(2024, 2, 29), dt.date(9999, 12, 31)],
    "time without time zone": [dt.time(0), dt.time(12, 30, 15, 250), dt.time(23, 59, 59, 999_999)],
    "time with time zone": [dt.time(0), dt.time(8, 15), dt.time(23, 59)],
    "timestamp without time zone": [dt.datetime(year, 3, 4, 5, 6, 7, 8) for year in (1, 1969, 9999)],
    "timestamp with time zone": [dt.datetime(year, 3, 4, 5, 6, tzinfo=dt.UTC) for year in (1900, 1970, 2100)],
}
EVERY_TYPE = [
    (n, *values) for n, values in enumerate([*zip(*TYPES.values(), strict=True), [None] * len(TYPES)])
]

NUMBER_ENCODINGS = [
    "raw",
    "az64",
    "mostly8",
    "mostly16",
    "mostly32",
    "delta",
    "delta32k",
    "runlength",
    "bytedict",
]
TEXT_ENCODINGS = ["raw", "runlength", "bytedict", "text255", "text32k", "lzo", "zstd"]
ENCODED = [
    (n, *[n // 100 * 3 or None] * len(NUMBER_ENCODINGS), *[f"word {n // 50}"] * len(TEXT_ENCODINGS))
    for n in range(300)
]

# Digests do not compress, so each of the two slices gets a file of two blocks.
LOADED = [(n, hashlib.md5(b"%d" % n).hexdigest()[:16], n * n, n / 4, 5) for n in range(9000)]
EVENTS = [(*row, "new") for row in LOADED if row[0] % 10] + [(9000, "late", 0, 0.0, 5, "given")]

DESIGNS = {
    "by_key": "distkey (word) compound sortkey (n, word)",
    "evenly": "diststyle even interleaved sortkey (n, word)",
    "everywhere": "diststyle all",
    "automatic": "",
}
WORDS = [(n, f"w{n * 7 % 40}") for n in range(40)]
SALES = [(1, "tea", 2023), (2, "jam", 2024), (3, "rye", 2024)]


def connect(folder, **options):
    return slicehouse.connect(folder, mounts={BUCKET: folder / "lake"}, **options)


def create(con, name, columns, rows, design=""):
    con.sql(f"create table {name} ({', '.join(columns)}) {design}")
    con.executemany(f"insert into {name} values ({', '.join(['%s'] * len(rows[0]))})", rows)


def fill(con):
    typed = [f"c{n} {name}" for n, name in enumerate(TYPES)]
    create(con, "every_type", ["n int", *typed], EVERY_TYPE)
    encoded = [f"number_{name} bigint encode {name}" for name in NUMBER_ENCODINGS]
    encoded += [f"text_{name} varchar(20) encode {name}" for name in TEXT_ENCODINGS]
    create(con, "encoded", ["n int", *encoded], ENCODED)
    for name, design in DESIGNS.items():
        create(con, name, ["n int", "word varchar(8)"], WORDS, design)

    columns = ["id int", "code varchar(16)", "square bigint", "quarter float8", "five int", "dropped int"]
    create(con, "events", columns, [(*row, 1) for row in LOADED], "distkey (id) sortkey (id)")
    con.sql(f"""
        delete from events where id % 10 = 0;
        alter table events drop column dropped;
        alter table events rename column code to digest;
        alter table events add column note varchar(8) default 'new';
        insert into events values (9000, 'late', 0, 0, 5, 'given');
        analyze events;

        create schema shop;
        create table shop.tickets (
            id bigint identity(100, 5) primary key,
            name varchar(8) collate case_insensitive not null,
            seats int default 2);
        insert into shop.tickets (name) values ('Ada'), ('Bob');
        comment on table shop.tickets is 'Sold so far';
        create view shop.names as select name from shop.tickets;
        create view late as select count(*) as n from public.events with no schema binding;

        create external schema lake from data catalog database 'lake' iam_role default
            create external database if not exists;
        create external table lake.sales (id int, item varchar(8)) partitioned by (year int)
            row format delimited fields terminated by ',' stored as textfile location '{BUCKET}/sales/'""")
    for number, item, year in SALES:
        file = FOLDER / f"lake/sales/{year}/{number}.csv"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{number},{item}\n")
        con.sql(
            f"alter table lake.sales add if not exists partition (year = {year}) "
            f"location '{BUCKET}/sales/{year}/'"
        )
    create(con, "orders", ["id int", "item varchar(8)", "year int"], SALES)
    con.sql(f"offload orders to '{BUCKET}/orders/' partition by (year) where id < 3")


if __name__ == "__main__":
    (FOLDER / "lake").mkdir(parents=True)
    with connect(FOLDER, nodes=1, slices_per_node=2) as connection:
        fill(connection)
