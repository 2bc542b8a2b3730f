"""The `calls` table as one file of each format, and the clauses that declare it."""

import gzip
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import cache, generate
from benchmarks.datasets import CALLS_SCHEMA, Dataset

CALLS_PER_ROW = 4
LOG_PATTERN = r'^(\d+) \[([^\]]+)\] "([^"]*)" (\d+)$'
SYNC = bytes(range(16))
HADOOP_GROUP_ROWS = 50_000


@dataclass(frozen=True)
class Format:
    title: str
    file_name: str
    clauses: str
    write: Callable[[pa.Table, Path], None]


def ensure_file(name: str, rows: int) -> Path:
    def fill(folder: Path) -> None:
        FORMATS[name].write(generate.calls(Dataset(rows)).read_all(), folder / FORMATS[name].file_name)

    return cache.ensure(f"format-{name}-rows{rows}", fill) / FORMATS[name].file_name


# The writers import their libraries late, to keep them out of the processes that are measured.
def _parquet(calls: pa.Table, file: Path) -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(calls, file, row_group_size=250_000)


def _nested_parquet(calls: pa.Table, file: Path) -> None:
    offsets = np.append(np.arange(0, calls.num_rows, CALLS_PER_ROW), calls.num_rows)
    lists = pa.ListArray.from_arrays(offsets, calls.to_struct_array().combine_chunks())
    _parquet(pa.table({"calls": lists}), file)


def _orc(calls: pa.Table, file: Path) -> None:
    import pyarrow.orc

    pyarrow.orc.write_table(calls, file, compression="snappy", stripe_size=8 << 20)


def _avro(calls: pa.Table, file: Path) -> None:
    import fastavro

    types = ["int", {"type": "long", "logicalType": "timestamp-micros"}, "string", "int"]
    fields = [{"name": name, "type": kind} for name, kind in zip(CALLS_SCHEMA.names, types, strict=True)]
    plain = calls.set_column(1, "date_time", calls["date_time"].cast(pa.int64()))
    records = (record for batch in plain.to_batches(10_000) for record in batch.to_pylist())
    with file.open("wb") as sink:
        schema = {"type": "record", "name": "call", "fields": fields}
        fastavro.writer(sink, schema, records, codec="snappy", sync_interval=64_000)


def _fields(calls: pa.Table, rows: int) -> Iterator[list[pa.Array]]:
    """The columns as text, `rows` at a time. In seconds, timestamps are written without a fraction."""
    in_seconds = calls.set_column(1, "date_time", calls["date_time"].cast(pa.timestamp("s")))
    for batch in in_seconds.to_batches(rows):
        yield [column.cast(pa.string()) for column in batch.columns]


def _lines(template: str, calls: pa.Table, file: Path) -> None:
    """Each `?` of the template takes the next column."""
    first, *others = f"{template}\n".split("?")
    with gzip.open(file, "wb", 6) if file.suffix == ".gz" else file.open("wb") as sink:
        for fields in _fields(calls, 100_000):
            parts = [part for pair in zip(fields, others, strict=True) for part in pair]
            sink.write("".join(pc.binary_join_element_wise(first, *parts, "").to_pylist()).encode())


def _sequencefile(calls: pa.Table, file: Path) -> None:
    classes = _text("org.apache.hadoop.io.BytesWritable") + _text("org.apache.hadoop.io.Text")
    with file.open("wb") as sink:
        # Neither kind of compression, and no metadata.
        sink.write(b"SEQ\x06" + classes + struct.pack(">??i", False, False, 0) + SYNC)
        for index, fields in enumerate(_fields(calls, HADOOP_GROUP_ROWS)):
            values = map(_text, pc.binary_join_element_wise(*fields, "\x01").to_pylist())
            # The record's length, the key's, and a key of no bytes.
            records = b"".join(struct.pack(">iii", 4 + len(value), 4, 0) + value for value in values)
            sink.write((b"\xff" * 4 + SYNC if index else b"") + records)


def _rcfile(calls: pa.Table, file: Path) -> None:
    metadata = _text("hive.io.rcfile.column.number") + _text(str(calls.num_columns))
    with file.open("wb") as sink:
        sink.write(b"RCF\x01" + struct.pack(">?i", False, 1) + metadata + SYNC)
        for index, fields in enumerate(_fields(calls, HADOOP_GROUP_ROWS)):
            key, values = _varint(len(fields[0])), b""
            for field in fields:
                data, lengths = "".join(field.to_pylist()).encode(), _runs(pc.binary_length(field))
                key += _varint(len(data)) * 2 + _varint(len(lengths)) + lengths
                values += data
            sizes = struct.pack(">iii", len(key) + len(values), len(key), len(key))
            sink.write((b"\xff" * 4 + SYNC if index else b"") + sizes + key + values)


def _runs(lengths: pa.Array) -> bytes:
    """Each length, then the complement of how often it repeats, if it does."""
    runs = pc.run_end_encode(lengths)
    counts = np.diff(runs.run_ends.to_numpy(), prepend=0).tolist()
    pairs = zip(runs.values.to_pylist(), counts, strict=True)
    return b"".join(_varint(length) + (_varint(-count) if count > 1 else b"") for length, count in pairs)


def _text(text: str) -> bytes:
    return _varint(len(text)) + text.encode("ascii")


def _varint(number: int) -> bytes:
    """Hadoop's: a small number is its own byte, and otherwise the first byte gives the sign and size."""
    if -112 <= number <= 127:
        return struct.pack("b", number)
    marker, magnitude = (-120, ~number) if number < 0 else (-112, number)
    size = (magnitude.bit_length() + 7) // 8
    return struct.pack("b", marker - size) + magnitude.to_bytes(size, "big")


def _serde(name: str, properties: str = "", stored_as: str = "textfile") -> str:
    return f"row format serde '{name}' {properties} stored as {stored_as}"


_CSV = _serde("org.apache.hadoop.hive.serde2.OpenCSVSerde")
_REGEX = "with serdeproperties ('input.regex' = '{}')".format(LOG_PATTERN.replace("\\", "\\\\"))

FORMATS = {
    "parquet": Format("Snappy Parquet", "calls.parquet", "stored as parquet", _parquet),
    "nested": Format("Nested Parquet", "calls.parquet", "stored as parquet", _nested_parquet),
    "orc": Format("Snappy ORC", "calls.orc", "stored as orc", _orc),
    "avro": Format("Snappy Avro", "calls.avro", "stored as avro", _avro),
    "json": Format(
        "JSON lines",
        "calls.json",
        _serde("org.openx.data.jsonserde.JsonSerDe"),
        partial(_lines, '{"user_id":?,"date_time":"?","phone":"?","duration":?}'),
    ),
    "text": Format(
        "Tab-separated text",
        "calls.tsv",
        r"row format delimited fields terminated by '\t' stored as textfile",
        partial(_lines, "?\t?\t?\t?"),
    ),
    "csv": Format("Quoted CSV", "calls.csv", _CSV, partial(_lines, '?,"?","?",?')),
    "gzip": Format("Gzip CSV", "calls.csv.gz", _CSV, partial(_lines, "?,?,?,?")),
    "regex": Format(
        "Log lines by regular expression",
        "calls.log",
        _serde("org.apache.hadoop.hive.serde2.RegexSerDe", _REGEX),
        partial(_lines, '? [?] "?" ?'),
    ),
    "sequencefile": Format("SequenceFile", "calls.seq", "stored as sequencefile", _sequencefile),
    "rcfile": Format(
        "RCFile",
        "calls.rc",
        _serde("org.apache.hadoop.hive.serde2.columnar.ColumnarSerDe", stored_as="rcfile"),
        _rcfile,
    ),
}
