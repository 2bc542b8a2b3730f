"""Walk through the offload scenarios on generated text files. A local folder stands in for the S3 bucket."""

import argparse
from textwrap import indent

import slicehouse
from benchmarks import warehouse
from benchmarks.arguments import count
from benchmarks.datasets import Dataset
from benchmarks.scenarios import Scenario
from benchmarks.writers import ensure_files

SHOWN_ROWS = 6


def heading(title: str) -> None:
    print(f"\n{title}\n{'=' * len(title)}")


def section(title: str, body: object) -> None:
    print(f"\n{title}:\n{indent(str(body), '    ')}")


def show(con: slicehouse.Connection, scenario: Scenario) -> None:
    query = warehouse.query(scenario)
    results = warehouse.run_in_both_modes(con, scenario)
    con.register("answer", results["full"])
    top = con.sql(f"select * from answer order by total desc, 1 limit {SHOWN_ROWS}")
    con.unregister("answer")
    total_rows = results["full"].rowcount

    heading(f"Scenario {scenario.label}")
    section("Query", query)
    section("Answer" if top.rowcount == total_rows else f"Answer, the largest of {total_rows:,} rows", top)
    section("Plan", con.explain(query))
    lines = [
        f"{mode!r:<10} {result.stats.s3_returned_rows:>12,} rows shipped"
        f" of {result.stats.s3_scanned_rows:,} scanned, in {result.stats.elapsed_seconds * 1e3:,.1f} ms"
        for mode, result in results.items()
    ]
    section("With spectrum_pushdown set to", "\n".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.demo", description=__doc__)
    parser.add_argument("--rows", type=count, default=3_000_000, help="rows of calls (default: 3M)")
    dataset = Dataset(parser.parse_args().rows, "text")
    ensure_files(dataset)

    heading(f"{dataset.rows:,} calls in {warehouse.BUCKET}, mounted from a local folder")
    with warehouse.connect(dataset) as con:
        statements = warehouse.setup(dataset)
        section("Setup", "\n\n".join(f"{statement};" for statement in statements))
        warehouse.run_all(con, statements)
        for scenario in Scenario:
            show(con, scenario)


if __name__ == "__main__":
    main()
