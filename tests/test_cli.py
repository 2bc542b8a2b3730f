"""The `slicehouse` command."""

import io
import json
import subprocess
import sys
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from slicehouse.cli import main

COMMAND = [sys.executable, "-m", "slicehouse"]
VALUES = """select 1 as n, 12345678901234567890.12 as d, 'NaN'::float as f, 'a,"b"é' as s, '' as e,
                   null::int as n, true as b, date '2024-02-29' as day,
                   from_hex('ff00') as bytes, interval '1 day' as span"""
OPTIONAL = ["numpy", "pandas", "polars", "matplotlib", "IPython"]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run `slicehouse run` in an empty folder, and give its status, its output and its errors."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main(["run", *arguments])
        except SystemExit as exit:
            status = exit.code
        return status, *capsys.readouterr()

    return run


def test_a_table_shows_every_statement_and_every_row(run):
    status, out, err = run("create table t as select n from generate_series(1, 30) s(n); select ';' from t;")
    assert (status, err, out.count(";\n")) == (0, "", 30)
    assert out.splitlines()[-1].startswith("(30 rows; ") and len(out.splitlines()) == 34


def test_csv_tells_null_from_empty(run):
    _, out, _ = run(VALUES, "--format", "csv")
    assert (
        out.splitlines()[1] == '1,12345678901234567890.12,nan,"a,""b""é","",,true,2024-02-29,"ff00","1 day"'
    )


@pytest.mark.parametrize("name", ["json", "jsonl"])
def test_json_is_valid_and_exact(run, name):
    _, out, _ = run(VALUES, "-f", name)
    row = {"n": 1, "d": Decimal("12345678901234567890.12"), "f": "NaN", "s": 'a,"b"é', "e": "", "n_1": None}
    row |= {"b": True, "day": "2024-02-29", "bytes": "ff00", "span": "1 day"}
    assert json.loads(out, parse_float=Decimal) == (row if name == "jsonl" else [row])


@pytest.mark.parametrize(("name", "expected"), [("csv", '"n"\n'), ("json", "[\n]\n"), ("jsonl", "")])
def test_no_rows_is_still_well_formed(run, name, expected):
    assert run("select 1 as n where false", "-f", name) == (0, expected, "")


def test_the_output_s_suffix_chooses_parquet(run):
    assert run(VALUES, "-o", "out.parquet") == (0, "", "")
    table = pq.read_table("out.parquet")
    assert (table.num_rows, table["span"].type, table["d"].type) == (
        1,
        pa.duration("us"),
        pa.decimal128(22, 2),
    )


def test_data_formats_get_the_last_rows_of_a_script(run):
    assert run("select 0; begin; select 1 as n; commit", "-f", "jsonl") == (0, '{"n": 1}\n', "")


def test_a_script_comes_from_a_file_or_standard_input(run, tmp_path, monkeypatch):
    (tmp_path / "job.sql").write_text(
        "\ufeff-- a comment\nselect %(day)s::date + 1 as next", encoding="utf-8"
    )
    assert run("job.sql", "-p", "day=2024-02-28", "-f", "jsonl") == (0, '{"next": "2024-02-29"}\n', "")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"select 7 % 4 as n")))
    assert run("-f", "jsonl") == (0, '{"n": 3}\n', "")


def test_a_warehouse_and_a_mount_can_be_given(run, tmp_path):
    pq.write_table(pa.table({"n": [1, 2]}), tmp_path / "a.parquet")
    assert (
        run("create table t as select * from 's3://b/a.parquet'", "-w", "wh", "--mount", "s3://b=.")[0] == 0
    )
    assert run("select sum(n) from t", "-w", "wh", "-f", "csv")[1] == '"sum"\n3\n'
    assert run("drop table t", "-w", "wh", "--read-only")[0] == 1


def test_an_error_stops_the_script_and_points_into_it(run):
    status, _, err = run("create table t (n int);\n\nselect 1; select 1 +* 2;\ndrop table t", "-w", "wh")
    assert status == 1 and "line 3, column 21" in err and "Traceback" not in err
    assert run("select * from t", "-w", "wh")[0] == 0


def test_a_failure_leaves_the_old_output_alone(run, tmp_path):
    (tmp_path / "out.csv").write_text("old")
    assert run("select 1 / (n - 90000) from generate_series(1, 99999) s(n)", "-o", "out.csv")[0] == 1
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.csv", "old")]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["missing.sql"], 2, "missing.sql"),
        (["-- nothing"], 2, "no SQL"),
        (["select 1", "-o", "out.xyz"], 2, "--format"),
        (["select 1", "-o", "missing/out.csv"], 2, "does not exist"),
        (["select 1", "--mount", "s3://b"], 2, "then ="),
        (["select 1", "--memory-limit", "plenty"], 1, "memory_limit"),
        (["create table t (n int)", "-f", "csv"], 1, "no rows"),
        (["begin; create table t (n int)"], 1, "without COMMIT"),
    ],
)
def test_a_mistake_has_its_status_and_message(run, arguments, status, words):
    got, _, err = run(*arguments)
    assert got == status and words in err


@pytest.mark.parametrize("name", ["table", "csv", "jsonl"])
def test_a_reader_that_leaves_early_ends_it_quietly(name):
    arguments = ["run", "select n from generate_series(1, 200000) s(n)", "-f", name]
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_the_demo_needs_no_optional_package(tmp_path):
    for name in OPTIONAL:
        (tmp_path / f"{name}.py").write_text(f"raise ModuleNotFoundError(name={name!r})")
    done = subprocess.run([*COMMAND, "demo", "--rows", "20k"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("'full'") == 4 and "20,000 rows shipped" in done.stdout
