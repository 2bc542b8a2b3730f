"""Independent writers of each file format, and the clauses that declare a table of it."""

import bz2
import csv
import gzip
import io
import json
import struct
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

import cramjam
import fastavro
import pyarrow as pa
import pyarrow.orc

from support.tables import declare, parquet_bytes, text_bytes

JSON_SERDE = "org.openx.data.jsonserde.JsonSerDe"
CSV_SERDE = "org.apache.hadoop.hive.serde2.OpenCSVSerde"
REGEX_SERDE = "org.apache.hadoop.hive.serde2.RegexSerDe"

_AVRO_TYPES = {
    pa.int16(): "int",
    pa.int32(): "int",
    pa.int64(): "long",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.bool_(): "boolean",
    pa.string(): "string",
    pa.binary(): "bytes",
    pa.date32(): {"type": "int", "logicalType": "date"},
    pa.timestamp("us"): {"type": "long", "logicalType": "local-timestamp-micros"},
}


def literal(text):
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def serde(name, properties=None):
    pairs = ", ".join(f"'{key}'={literal(value)}" for key, value in (properties or {}).items())
    return f"row format serde '{name}' {pairs and f'with serdeproperties ({pairs})'} stored as textfile"


def orc_bytes(data, **options):
    sink = io.BytesIO()
    pyarrow.orc.write_table(data, sink, **options)
    return sink.getvalue()


def avro_bytes(data, **options):
    schema = _avro_type(pa.struct(data.schema), "row")
    return avro_records(schema["fields"], data.to_pylist(maps_as_pydicts="strict"), **options)


def avro_records(fields, records, **options):
    sink = io.BytesIO()
    fastavro.writer(sink, {"type": "record", "name": "row", "fields": fields}, records, **options)
    return sink.getvalue()


def _avro_type(kind, name):
    def optional(child, part):
        return ["null", _avro_type(child, f"{name}_{part}")]

    if pa.types.is_struct(kind):
        fields = [{"name": field.name, "type": optional(field.type, field.name)} for field in kind]
        return {"type": "record", "name": name, "fields": fields}
    if pa.types.is_map(kind):
        return {"type": "map", "values": optional(kind.item_type, "value")}
    if pa.types.is_list(kind):
        return {"type": "array", "items": optional(kind.value_type, "item")}
    if pa.types.is_decimal(kind):
        return {"type": "bytes", "logicalType": "decimal", "precision": kind.precision, "scale": kind.scale}
    return _AVRO_TYPES[kind]


def json_bytes(data):
    return "".join(_json(row) + "\n" for row in data.to_pylist(maps_as_pydicts="strict")).encode()


def _json(value):
    """As json.dumps, which cannot write a decimal with all its digits."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{json.dumps(key)}:{_json(item)}" for key, item in value.items()) + "}"
    return str(value) if isinstance(value, Decimal) else json.dumps(value, default=str)


def csv_bytes(data):
    sink = io.StringIO()
    fields = (column.cast(pa.string()).fill_null("\\N").to_pylist() for column in data.columns)
    csv.writer(sink).writerows(zip(*fields, strict=True))
    return sink.getvalue().encode()


def hadoop_snappy(content, block=50_000):
    """Each block is its length, then a compressed chunk with its own length."""
    blocks = [content[start : start + block] for start in range(0, len(content), block)]
    chunks = [(len(plain), bytes(cramjam.snappy.compress_raw(plain))) for plain in blocks]
    return b"".join(struct.pack(">II", size, len(chunk)) + chunk for size, chunk in chunks)


# name: (extension, function)
CODECS = {
    "gzip": (".gz", lambda content: gzip.compress(content, 1)),
    "bzip2": (".bz2", bz2.compress),
    "zstd": (".zst", lambda content: bytes(cramjam.zstd.compress(content))),
    "hadoop_snappy": (".snappy", hadoop_snappy),
    "framed_snappy": (".snappy", lambda content: bytes(cramjam.snappy.compress(content))),
}


@dataclass(frozen=True)
class Format:
    clauses: str
    encode: Callable[..., bytes]

    def create(self, con, store, columns, *files, properties=None, **options):
        """Write each Arrow table, or dictionary of columns, as a file of the external table lake.t."""
        for index, data in enumerate(files):
            store.write(f"t/part-{index}", self.encode(pa.table(data), **options))
        return declare(con, "t", columns, self.clauses, store.url("t/"), properties)


FORMATS = {
    "parquet": Format("stored as parquet", parquet_bytes),
    "orc": Format("stored as orc", orc_bytes),
    "avro": Format("stored as avro", avro_bytes),
    "json": Format(serde(JSON_SERDE), json_bytes),
    "csv": Format(serde(CSV_SERDE), csv_bytes),
    "text": Format(r"row format delimited fields terminated by '\t' stored as textfile", text_bytes),
}
# Their files name their columns, and can nest them.
NAMED_FORMATS = ["parquet", "orc", "avro", "json"]


def unload(con, query, url, options=""):
    return con.sql(f"unload ({literal(query)}) to '{url}' iam_role default {options}")
