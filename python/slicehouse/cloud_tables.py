"""Translates between Glue's tables and partitions, and the plain ones of the core."""

import re
from typing import Any

Json = dict[str, Any]

# The SerDe properties that decide how bytes become fields.
_LAYOUT = (
    "field.delim",
    "line.delim",
    "escape.delim",
    "separatorChar",
    "quoteChar",
    "escapeChar",
    "input.regex",
)


def unreadable_kind(table: Json) -> str | None:
    """Name the kind of table, if reading the files under its location would not give its rows."""
    properties = {name.lower(): value.lower() for name, value in table.get("Parameters", {}).items()}
    storage = table.get("StorageDescriptor", {})
    kinds = (properties.get("table_type"), properties.get("spark.sql.sources.provider"))
    if "VIEW" in table.get("TableType", ""):
        return "an Athena or Hive view"
    if "iceberg" in kinds:
        return "an Iceberg table"
    if "delta" in kinds and not storage.get("InputFormat", "").endswith("SymlinkTextInputFormat"):
        return "a Delta Lake table without symlink manifests"
    if properties.get("transactional") == "true":
        return "a transactional Hive table"
    if not location(storage) or not storage.get("InputFormat"):
        return "a table without a location and a file format"
    return None


def location(storage: Json) -> str:
    """Hadoop has other names for S3."""
    return re.sub(r"^s3[an]://", "s3://", storage.get("Location", ""))


def read_table(table: Json) -> Json:
    storage = table["StorageDescriptor"]
    serde = storage.get("SerdeInfo", {})
    return {
        "name": table["Name"],
        "columns": _read_columns(storage.get("Columns", [])),
        "partition_keys": _read_columns(table.get("PartitionKeys", [])),
        "input_format": storage["InputFormat"],
        "output_format": storage.get("OutputFormat", ""),
        "serde": serde.get("SerializationLibrary", ""),
        "serde_properties": serde.get("Parameters", {}),
        "location": location(storage),
        "properties": table.get("Parameters", {}),
    }


def write_table(table: Json, before: Json) -> Json:
    """Return Glue's `before` with the core's `table` laid over it. Comments, buckets and the like stay."""
    storage = before.get("StorageDescriptor", {})
    serde = storage.get("SerdeInfo", {})
    if serde.get("SerializationLibrary", "") != table["serde"]:
        serde = {"SerializationLibrary": table["serde"]} if table["serde"] else {}
    storage = storage | {
        "Columns": _write_columns(table["columns"], storage.get("Columns", [])),
        "Location": storage["Location"]
        if storage and location(storage) == table["location"]
        else table["location"],
        "InputFormat": table["input_format"],
        "OutputFormat": table["output_format"],
        "SerdeInfo": serde | {"Parameters": serde.get("Parameters", {}) | table["serde_properties"]},
    }
    return before | {
        "Name": table["name"],
        "StorageDescriptor": storage,
        "PartitionKeys": _write_columns(table["partition_keys"], before.get("PartitionKeys", [])),
        "Parameters": before.get("Parameters", {}) | table["properties"],
    }


def format_difference(storage: Json, table_storage: Json) -> str | None:
    """Say how a partition's format differs from its table's. What it leaves out, it takes from the table."""
    wanted = _format(table_storage)
    for name, value in _format(storage).items():
        if value != wanted.get(name):
            return f"its {name} is {value!r}, and the table's is {wanted.get(name)!r}"
    return None


def with_format(storage: Json, table_storage: Json) -> Json:
    return storage | {name: table_storage[name] for name in ("InputFormat", "OutputFormat", "SerdeInfo")}


def _format(storage: Json) -> dict[str, str]:
    serde = storage.get("SerdeInfo", {})
    # One format goes by several packages and prefixes.
    classes = {"input format": storage.get("InputFormat", ""), "SerDe": serde.get("SerializationLibrary", "")}
    parts = {name: re.sub(r".*\.(Mapred|Deprecated)?", "", value) for name, value in classes.items()}
    parts |= {name: serde.get("Parameters", {}).get(name, "") for name in _LAYOUT}
    return {name: value for name, value in parts.items() if value}


def _read_columns(columns: list[Json]) -> list[list[str]]:
    return [[column["Name"], column.get("Type", "string")] for column in columns]


def _write_columns(columns: list[list[str]], before: list[Json]) -> list[Json]:
    """No statement changes a column's type, so a known column keeps Glue's spelling, such as `string`."""
    known = {column["Name"].lower(): column for column in before}
    if len(columns) == len(before):
        # A new name in an old place is a renamed column.
        pairs = zip(columns, before, strict=True)
        known = {name.lower(): column | {"Name": name} for (name, _), column in pairs} | known
    return [known.get(name.lower(), {"Name": name, "Type": hive_type}) for name, hive_type in columns]
