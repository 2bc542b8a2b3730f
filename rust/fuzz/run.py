"""Seed and run fuzz targets: `run.py BINARY FOLDER SECONDS [TARGET...]`. Findings are left in FOLDER."""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import slicehouse

TESTS = Path(__file__).parents[2] / "tests"


def lake_files(pattern):
    return [path.read_bytes() for path in sorted((TESTS / "lake/files").glob(pattern)) if path.is_file()]


def statements():
    for name in ("conformance.jsonl", "lake/cases.jsonl"):
        for case in map(json.loads, (TESTS / name).read_text().splitlines()):
            yield "; ".join([*case.get("setup", []), case["sql"]]).encode()


def segments():
    for encoding in ("", "encode raw", "encode runlength", "encode bytedict", "encode lzo", "encode zstd"):
        for value in ("n", "n % 3", "nullif(n * n % 101, 4)", "n / 40"):
            with tempfile.TemporaryDirectory() as folder:
                with slicehouse.connect(folder) as con:
                    types = ("bigint", "decimal(30,2)", "float8", "varchar(40)")
                    own = [encoding if (kind, encoding) != ("float8", "encode lzo") else "" for kind in types]
                    columns = ", ".join(f"c{at} {kind} {own[at]}" for at, kind in enumerate(types))
                    con.sql(f"create table t ({columns}) diststyle all")
                    rows = f"select {value} as v from generate_series(1, 150) as s(n)"
                    con.sql(f"insert into t select v, v, v, 'the value is ' || v from ({rows})")
                with closing(sqlite3.connect(Path(folder, "catalog.db"))) as catalog:
                    for count, content in catalog.execute("select rows, inline from segments"):
                        yield count.to_bytes(2, "little") + content


def text():
    yield b'1,2,3,4.5,6,7e1,8,true,"a ""b""",2020-01-02 03:04:05\r\n\\N,,3,4,5,6,7,f,a\\,b,2020-01-02\n'
    yield b"Title\n\nid;day;price\n1;31.12.2020;1.234,5\n"
    yield b'{"id": 1, "item": "a\\u00e9", "price": 4.5, "seen": "2020-01-02T03:04:05Z", "x": [{"y": null}]}\n'


def parquet():
    numbers = [None if n % 7 == 0 else n % 11 for n in range(60)]
    types = (pa.int32(), pa.int64(), pa.float64(), pa.string(), pa.bool_(), pa.decimal128(25, 2))
    for kind in types:
        table = pa.table({"v": pa.array(numbers).cast(kind)})
        for dictionary in (True, False):
            for version in ("1.0", "2.0"):
                out = pa.BufferOutputStream()
                options = {"use_dictionary": dictionary, "data_page_version": version, "store_schema": False}
                pq.write_table(table, out, compression="none", **options)
                yield out.getvalue().to_pybytes()


SEEDS = {
    "statements": statements,
    "segments": segments,
    "text": text,
    "rcfile": lambda: lake_files("rcfile-*/*"),
    "sequencefile": lambda: lake_files("sequence-*/*"),
    "parquet": parquet,
}


def start(binary, folder, seconds, target):
    corpus = Path(folder, target)
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(SEEDS[target]()):
        (corpus / f"seed-{number}").write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-max_len=8192", "-timeout=20", "-rss_limit_mb=3000"]
    with open(f"{corpus}.log", "w") as log:
        command = [binary, *limits, f"-artifact_prefix={corpus}-", corpus]
        return subprocess.Popen(command, env=os.environ | {"SLICEHOUSE_FUZZ_TARGET": target}, stderr=log)


if __name__ == "__main__":
    binary, folder, seconds, *targets = sys.argv[1:]
    running = {target: start(binary, folder, seconds, target) for target in targets or SEEDS}
    failed = [f"{folder}/{target}.log" for target, process in running.items() if process.wait()]
    sys.exit(f"see {', '.join(failed)}" if failed else 0)
