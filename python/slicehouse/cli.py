"""The `slicehouse` command."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import slicehouse
from slicehouse import cli_serve, sql_text

_FORMATS = ("table", "csv", "json", "jsonl", "parquet")
_SUFFIXES = {**{f".{name}": name for name in _FORMATS[1:]}, ".ndjson": "jsonl", ".txt": "table"}
_FAILED, _INTERRUPTED, _BROKEN_PIPE = 1, 130, 141


class _UsageError(Exception):
    pass


class _Statement(NamedTuple):
    script: str
    start: int
    end: int
    is_query: bool

    def text(self) -> str:
        """Return the SQL behind blanks that keep its lines and columns, for errors to point at."""
        script, start = self.script, self.start
        blanks = "\n" * script.count("\n", 0, start) + " " * (start - script.rfind("\n", 0, start) - 1)
        return blanks + script[start : self.end]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = _parser().parse_args(argv)
    try:
        arguments.command(arguments)
        sys.stdout.flush()
    except _UsageError as error:
        arguments.parser.error(str(error))
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _BROKEN_PIPE
    except (slicehouse.Error, OSError) as error:
        print(f"slicehouse: {error}", file=sys.stderr)
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="slicehouse", description="An embedded warehouse with Redshift's SQL."
    )
    parser.add_argument("--version", action="version", version=f"slicehouse {slicehouse.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    pairs: dict[str, Any] = {"action": "append", "type": _pair, "default": []}

    summary = "join hot and external tables on generated data"
    demo = commands.add_parser("demo", help=summary, description=f"{summary.capitalize()}.")
    demo.set_defaults(command=_demo, parser=demo)
    demo.add_argument("--rows", type=_count, default=3_000_000, help="rows of calls (default: 3M)")

    summary = "run a statement or a script"
    run = commands.add_parser(
        "run", help=summary, description=f"{summary.capitalize()}, and stop at an error."
    )
    run.set_defaults(command=_run, parser=run)
    run.add_argument(
        "sql", nargs="?", help="SQL, the path of a script, or - for standard input (the default)"
    )
    run.add_argument("-w", "--warehouse", metavar="FOLDER", help="default: a temporary one")
    run.add_argument("-f", "--format", choices=_FORMATS, help="default: by the suffix of --output, or table")
    run.add_argument("-o", "--output", metavar="FILE", type=Path, help="default: standard output")
    run.add_argument("-p", "--param", metavar="NAME=VALUE", help="bind %%(NAME)s", **pairs)
    run.add_argument("--no-progress", action="store_true", help="show no progress bar in a terminal")

    summary = "serve a warehouse to SQL clients"
    serve = commands.add_parser(
        "serve",
        help=summary,
        description="Serve a warehouse to Redshift and PostgreSQL clients, until interrupted.",
        epilog=f"The password is in --password-file, or else in {cli_serve.PASSWORD_VARIABLE}, or generated.",
        # Or `--password secret` would pass for --password-file.
        allow_abbrev=False,
    )
    serve.set_defaults(command=_serve, parser=serve)
    serve.add_argument("path", metavar="PATH", help="the warehouse's folder, or :memory: for a temporary one")
    serve.add_argument("--host", default="127.0.0.1", help="any but loopback needs TLS (default: 127.0.0.1)")
    serve.add_argument("--port", type=int, default=5439, help="0 for any free one (default: 5439)")
    serve.add_argument("--password-file", metavar="FILE", type=Path, help="its first line is the password")
    serve.add_argument("--tls-certificate", metavar="FILE", help="the certificate chain, as PEM")
    serve.add_argument("--tls-key", metavar="FILE", help="default: the key in the certificate's file")
    serve.add_argument("--folder", action="append", default=[], help="let clients read and write its files")
    serve.add_argument("--max-connections", type=_count, default=100, metavar="N", help="default: 100")

    for each in (run, serve):
        each.add_argument("--mount", metavar="URL=FOLDER", help="let a folder stand in for a URL", **pairs)
        each.add_argument("--storage-option", metavar="KEY=VALUE", help="such as profile=dev", **pairs)
        each.add_argument("--catalog", choices=["glue"], help="keep external schemas in AWS Glue")
        each.add_argument("--read-only", action="store_true", help="refuse changes to the warehouse")
        each.add_argument("--threads", type=_count, metavar="N", help="default: one for each core")
        each.add_argument("--memory-limit", metavar="SIZE", help="such as 4GB")
    return parser


def _warehouse_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "threads": arguments.threads,
        "memory_limit": arguments.memory_limit,
        "read_only": arguments.read_only,
        "storage_options": dict(arguments.storage_option),
        "mounts": dict(arguments.mount),
        "catalog": arguments.catalog,
    }


def _count(text: str) -> int:
    match = re.fullmatch(r"([1-9]\d*)([km]?)", text.lower().replace("_", ""))
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not a count such as 500, 20k or 50M")
    return int(match[1]) * {"": 1, "k": 10**3, "m": 10**6}[match[2]]


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        # Not quoted back: it may be a secret.
        raise argparse.ArgumentTypeError("expected a name, then =, then a value")
    return key, value


def _demo(arguments: argparse.Namespace) -> None:
    from slicehouse import demo

    demo.run(arguments.rows)


def _serve(arguments: argparse.Namespace) -> None:
    cli_serve.run(
        arguments.path,
        arguments.password_file,
        host=arguments.host,
        port=arguments.port,
        tls_certificate=arguments.tls_certificate,
        tls_key=arguments.tls_key,
        folders=arguments.folder,
        max_connections=arguments.max_connections,
        **_warehouse_options(arguments),
    )


def _run(arguments: argparse.Namespace) -> None:
    format_name = _format(arguments)
    script = _split(_read_script(arguments.sql))
    parameters = dict(arguments.param) or None
    with (
        _output(arguments.output) as file,
        slicehouse.connect(
            arguments.warehouse, progress=not arguments.no_progress, **_warehouse_options(arguments)
        ) as con,
    ):
        if format_name == "table":
            _print_tables(con, script, parameters, file)
        else:
            _write_rows(con, script, parameters, file, format_name)
        if con.in_transaction:
            raise slicehouse.ProgrammingError(
                "the script ended without COMMIT, so its transaction was discarded"
            )


def _format(arguments: argparse.Namespace) -> str:
    output = arguments.output
    name: str | None = arguments.format or (_SUFFIXES.get(output.suffix.lower()) if output else "table")
    if name is None:
        raise _UsageError(f"cannot tell a format from the name {output}: give --format")
    if name == "parquet" and output is None and sys.stdout.isatty():
        raise _UsageError("Parquet is binary: give --output, or redirect it")
    return name


def _read_script(argument: str | None) -> str:
    if argument is None and sys.stdin.isatty():
        raise _UsageError("give SQL, the path of a script, or - for standard input")
    try:
        if argument is None or argument == "-":
            return sys.stdin.buffer.read().decode("utf-8-sig")
        if os.path.exists(argument) or re.fullmatch(r"\S+\.sql", argument, re.IGNORECASE):
            return Path(argument).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise _UsageError(f"cannot read the script: {error}") from None
    return argument


def _split(script: str) -> list[_Statement]:
    statements = sql_text.statements(script)
    if not statements:
        raise _UsageError("there is no SQL to run")
    return [_Statement(script, each[0].start, each[-1].end, sql_text.is_query(each)) for each in statements]


def _print_tables(
    con: slicehouse.Connection, script: list[_Statement], parameters: dict[str, str] | None, file: BinaryIO
) -> None:
    from slicehouse import display

    for statement in script:
        table = display.as_text(con.sql(statement.text(), parameters), max_rows=None)
        file.writelines(f"{line}\n".encode() for line in table.split("\n"))
        file.flush()


def _write_rows(
    con: slicehouse.Connection,
    script: list[_Statement],
    parameters: dict[str, str] | None,
    file: BinaryIO,
    format_name: str,
) -> None:
    """Write the rows of the last statement that returns any. If that ends the script, stream them."""
    from slicehouse.writers import WRITERS

    rows = None
    for statement in script:
        if statement is script[-1] and statement.is_query:
            rows = con.stream(statement.text(), parameters)
        elif (result := con.sql(statement.text(), parameters)).columns:
            rows = result.to_arrow().to_reader()
    if rows is None:
        raise slicehouse.ProgrammingError(f"the SQL ran, but returned no rows to write as {format_name}")
    WRITERS[format_name](rows, file)


@contextmanager
def _output(path: Path | None) -> Iterator[BinaryIO]:
    """Open the output. A file appears only once it is whole, so a failure leaves the old one as it was."""
    if path is None:
        yield sys.stdout.buffer
    elif path.exists() and not path.is_file():
        with path.open("wb") as device:
            yield device
    else:
        target = path.resolve()
        if not target.parent.is_dir():
            raise _UsageError(f"the folder {path.parent} does not exist")
        partial = target.with_name(f".{target.name}.{os.getpid()}.partial")
        try:
            with partial.open("xb") as file:
                yield file
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
