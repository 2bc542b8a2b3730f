"""S3 Select's dialect, respelled as a query on `from 'path'`."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from slicehouse import options, sql_text
from slicehouse.connection import connect
from slicehouse.errors import NotSupportedError, ProgrammingError
from slicehouse.parameters import Parameters
from slicehouse.result import Result
from slicehouse.sql_text import Token

# In S3 Select an INT has 8 bytes, and a bare DECIMAL keeps its fraction.
_CAST_TYPES = {
    "int": "bigint",
    "integer": "bigint",
    "string": "varchar(max)",
    "decimal": "decimal(38,10)",
    "numeric": "decimal(38,10)",
}
_FUNCTIONS = {"utcnow": "getdate", "date_add": "dateadd", "date_diff": "datediff"}
_AFTER_TABLE = {"", "where", "limit", "group", "order", "having", "qualify", "union", "join", ",", ")", ";"}
_CSV_OPTIONS = {"FieldDelimiter": "delimiter", "QuoteCharacter": "quote"}
_HEADERS: dict[str, dict[str, object]] = {
    "USE": {"header": True, "skip": 0},
    "IGNORE": {"header": False, "skip": 1},
    "NONE": {"header": False, "skip": 0},
}


def select_object(
    url: str | os.PathLike[str],
    query: str,
    parameters: Parameters | None = None,
    *,
    format: Literal["csv", "json", "parquet", "orc", "avro"] | None = None,
    input_serialization: Mapping[str, Any] | None = None,
    storage_options: Mapping[str, Any] | None = None,
    mounts: Mapping[str, str | os.PathLike[str]] | None = None,
    **read_options: str | int | bool,
) -> Result:
    """Query one object as S3 Select does. The filter runs here, on the bytes that it needs to fetch.

    Args:
        url: The URL or path of exactly one object.
        query: A SELECT from `s3object` or `S3Object[*]`. Without a header, columns are `_1`, `_2` and so on.
        parameters: As for `Connection.sql`.
        format: The object's format. By default it is inferred, as are its columns and their types.
        input_serialization: boto3's `InputSerialization`. With it, a CSV's fields are text, as in S3 Select.
        storage_options: As for `connect`.
        mounts: As for `connect`.
        read_options: The options of `from 'path'(...)`, such as `delimiter=";"` or `header=False`.
    """
    location = options.location("url", url)
    if location.endswith("/") or "*" in location or os.path.isdir(location):
        raise _not_one_object(location)
    settings = {**_from_serialization(input_serialization or {}), **read_options}
    source = _source(location, settings | ({"format": format} if format else {}))
    sql = _translate(options.text("the query", query), source)
    with connect(storage_options=storage_options, mounts=mounts) as con:
        # Only a listing tells a key from a prefix or a manifest.
        if con.explain(f"SELECT * FROM {source}").estimated_files > 1:
            raise _not_one_object(location)
        return con.sql(sql, parameters)


def _not_one_object(location: str) -> ProgrammingError:
    return ProgrammingError(
        f"select_object reads one object, and {location!r} is a folder, a pattern or a manifest: "
        "query it with slicehouse.sql(\"select ... from 'path'\")"
    )


def _source(location: str, settings: Mapping[str, object]) -> str:
    arguments = []
    for name, value in settings.items():
        if not name.isidentifier() or not isinstance(value, str | int):
            raise ProgrammingError(f"{name}={value!r} is not an option for reading an object")
        arguments.append(f"{name} => {sql_text.literal(value) if isinstance(value, str) else value}")
    return sql_text.literal(location) + (f"({', '.join(arguments)})" if arguments else "")


def _from_serialization(serialization: Mapping[str, Any]) -> dict[str, object]:
    settings: dict[str, object] = {}
    for key, value in serialization.items():
        match key, value:
            case "CompressionType", "NONE" | "GZIP" | "BZIP2":
                settings["compression"] = value.lower()
            case "JSON" | "Parquet", {}:
                settings["format"] = key.lower()
            case "CSV", {**csv}:
                settings |= _from_csv_serialization(csv)
            case _:
                raise ProgrammingError(f"input_serialization cannot have {key}={value!r}")
    return settings


def _from_csv_serialization(csv: Mapping[Any, Any]) -> dict[str, object]:
    settings = {"format": "csv", "all_text": True, "delimiter": ",", **_HEADERS["NONE"]}
    for key, value in csv.items():
        match key, value:
            case "FileHeaderInfo", str() if value.upper() in _HEADERS:
                settings |= _HEADERS[value.upper()]
            case "FieldDelimiter" | "QuoteCharacter", _:
                settings[_CSV_OPTIONS[key]] = value
            case ("RecordDelimiter", "\n" | "\r\n") | ("AllowQuotedRecordDelimiter", _):
                pass
            case "QuoteEscapeCharacter", _ if value == csv.get("QuoteCharacter", '"'):
                pass
            case _:
                raise NotSupportedError(f"the CSV option {key}={value!r} is not supported")
    return settings


def _translate(query: str, source: str) -> str:
    script = sql_text.statements(query)
    if len(script) != 1 or not sql_text.is_query(script[0]):
        raise ProgrammingError("select_object takes one SELECT statement")
    tables = list(_tables(script[0], source))
    if not tables:
        raise ProgrammingError("the query must select from s3object")
    for start, end, text in sorted([*tables, *_respellings(script[0])], reverse=True):
        query = query[:start] + text + query[end:]
    return query


def _tables(tokens: list[Token], source: str) -> Iterator[tuple[int, int, str]]:
    """Yield a replacement for each `S3Object`, `S3Object[*]` or `S3Object[*].list[*]` in a FROM clause."""
    words = [*(token.folded for token in tokens), ""]
    for first in range(1, len(tokens)):
        if words[first] != "s3object" or words[first - 1] not in ("from", "join"):
            continue
        index = first + 1 + 3 * (words[first + 1 : first + 4] == ["[", "*", "]"])
        relations, path = [source], []
        while words[index] == "." and index + 1 < len(tokens):
            path.append(tokens[index + 1].text)
            index += 2
            if words[index : index + 3] == ["[", "*", "]"]:
                alias = f"s3object_{len(relations)}"
                relations[-1] += f" AS {alias}"
                relations.append(".".join([alias, *path]))
                index, path = index + 3, []
        if path or words[index] == "[":
            raise NotSupportedError("a path in FROM must end in [*]; reach into the rest in SELECT and WHERE")
        unnamed = words[index] in _AFTER_TABLE
        yield tokens[first].start, tokens[index - 1].end, ", ".join(relations) + " AS s3object" * unnamed


def _respellings(tokens: list[Token]) -> Iterator[tuple[int, int, str]]:
    words = ["", "", *(token.folded for token in tokens), ""]
    # For each open parenthesis, the token before it, until a comma shows that the call has more arguments.
    calls: list[Token | None] = []
    for index, token in enumerate(tokens):
        earlier, before, word, after = words[index : index + 4]
        call = calls[-1] if calls else None
        if word == "(":
            calls.append(tokens[index - 1])
        elif word == "," and calls:
            calls[-1] = None
        elif word == ")" and calls:
            calls.pop()
            if call and call.folded == "to_timestamp":
                yield call.start, call.end, "CAST"
                yield token.start, token.end, " AS timestamptz)"
        elif word in _CAST_TYPES and (before, after) == ("as", ")") and call and call.folded == "cast":
            yield token.start, token.end, _CAST_TYPES[word]
        elif word in _FUNCTIONS and after == "(":
            yield token.start, token.end, _FUNCTIONS[word]
        elif word == "missing" and (before == "is" or (earlier, before) == ("is", "not")):
            yield token.start, token.end, "NULL"
