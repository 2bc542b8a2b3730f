"""`slicehouse demo`: four queries on generated phone calls, under Spectrum's pushdown and under ours."""

import tempfile
from pathlib import Path
from textwrap import dedent, indent

from slicehouse import units
from slicehouse.connection import Connection, connect
from slicehouse.errors import InternalError
from slicehouse.writers import write_parquet

_BUCKET = "s3://telecom"
_SHOWN_ROWS = 6

# Hashes stand in for random numbers, so that every run has the same data. Cubing makes a few phones popular.
_GENERATORS = {
    "calls": """
        select (1 + abs(fnv_hash(n, 1) % 50000))::int as user_id,
               dateadd(second, (n * 31536000.0 / %(rows)s)::int, timestamp '2017-01-01') as date_time,
               '555-' || (10000 + power(abs(fnv_hash(n, 2) % 9973) / 9973::float, 3) * 20000)::int as phone,
               (1 + abs(fnv_hash(n, 3) % 3593))::int as duration
        from generate_series(0, %(rows)s - 1) as series(n)""",
    "phonebook": """
        select '555-' || (10000 + n * 86) as phone,
               split_part('bank emergency government insurance taxi utility', ' ', 1 + n % 6) as category
        from generate_series(0, 230) as series(n)""",
}

_SETUP = f"""\
create external schema spectrum from data catalog database 'telecom' iam_role default;

create external table spectrum.calls (user_id int, date_time timestamp, phone varchar(20), duration int)
stored as parquet location '{_BUCKET}/calls/';

create external table spectrum.phonebook (phone varchar(20), category varchar(20))
stored as parquet location '{_BUCKET}/phonebook/';

create table phonebook (phone varchar(20), category varchar(20));
copy phonebook from '{_BUCKET}/phonebook/' iam_role default format as parquet;"""

_SCENARIOS = {
    "Sum per user": """
        select user_id, sum(duration) as total
        from spectrum.calls
        group by user_id""",
    "Join to a hot phonebook, sum per category": """
        select category, sum(duration) as total
        from spectrum.calls join phonebook using (phone)
        group by category""",
    "Sum per phone, then join": """
        select category, sum(duration) as total
        from (select phone, sum(duration) as duration from spectrum.calls group by phone) as sums
        join phonebook using (phone)
        group by category""",
    "Join to an external phonebook": """
        select category, sum(duration) as total
        from spectrum.calls join spectrum.phonebook using (phone)
        group by category""",
}


def run(rows: int) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="slicehouse-demo-") as folder,
        connect(mounts={_BUCKET: folder}) as con,
    ):
        _heading(f"{units.counted(rows, 'call')} in {_BUCKET}, mounted from a temporary folder")
        for table, query in _GENERATORS.items():
            Path(folder, table).mkdir()
            with Path(folder, table, "part-0.parquet").open("wb") as file:
                write_parquet(con.stream(query, {"rows": rows}), file)
        _section("Setup", _SETUP)
        con.sql(_SETUP)
        con.sql("set enable_result_cache_for_session to off")
        for number, (title, query) in enumerate(_SCENARIOS.items(), 1):
            _heading(f"{number}. {title}")
            _show(con, f"{dedent(query).strip()}\norder by total desc, 1 limit {_SHOWN_ROWS}")


def _show(con: Connection, query: str) -> None:
    results = {}
    for mode in ("redshift", "full"):
        con.sql(f"set spectrum_pushdown to '{mode}'")
        results[mode] = con.sql(query)
    if results["redshift"].fetchall() != results["full"].fetchall():
        raise InternalError("the pushdown modes give different answers")
    _section("Query", query)
    _section("Answer", results["full"])
    _section("Plan", con.explain(query))
    lines = [
        f"{mode!r:<10} {result.stats.s3_returned_rows:>12,} rows shipped"
        f" of {result.stats.s3_scanned_rows:,} scanned, in {units.duration(result.stats.elapsed_seconds)}"
        for mode, result in results.items()
    ]
    _section("With spectrum_pushdown set to", "\n".join(lines))


def _heading(title: str) -> None:
    print(f"\n{title}\n{'=' * len(title)}", flush=True)


def _section(title: str, body: object) -> None:
    print(f"\n{title}:\n{indent(str(body), '    ')}")
