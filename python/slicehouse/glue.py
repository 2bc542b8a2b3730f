"""External schemas kept in the AWS Glue Data Catalog."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from slicehouse import cloud_tables
from slicehouse.cloud_tables import Json
from slicehouse.errors import NotSupportedError, OperationalError, ProgrammingError

if TYPE_CHECKING:
    from slicehouse.aws import AwsAccess
    from slicehouse.cloud_service import Service

_ABSENT = "EntityNotFoundException"
_PRESENT = "AlreadyExistsException"
# Each batch operation's list, and the most that Glue takes in it.
_BATCHES = {
    "batch_create_partition": ("PartitionInputList", 100),
    "batch_update_partition": ("Entries", 100),
    "batch_delete_partition": ("PartitionsToDelete", 25),
}


class GlueCatalog:
    """Answers the core, from any thread. Nothing is cached: other programs write to Glue too."""

    def __init__(self, access: AwsAccess) -> None:
        self._access = access

    def call(self, operation: str, request_json: str) -> str:
        """Run the method of `_Database` that has the operation's name."""
        request = json.loads(request_json)
        service = self._access.glue(request.pop("region", None), request.pop("role", None))
        database = _Database(service, request.pop("database"), request.pop("catalog_id", None))
        return json.dumps(getattr(database, operation)(**request))


class _Database:
    def __init__(self, service: Service, name: str, catalog_id: str | None) -> None:
        self._service = service
        self._name = name
        self._catalog = {"CatalogId": catalog_id} if catalog_id else {}

    def has_database(self) -> bool:
        return self._on_database("get_database", {"Name": self._name}, _ABSENT) is not None

    def create_database(self) -> None:
        # Asked first, so that a user who may only read can run a script that says IF NOT EXISTS.
        if not self.has_database():
            self._on_database("create_database", {"DatabaseInput": {"Name": self._name}}, _PRESENT)

    def drop_database(self) -> None:
        self._on_database("delete_database", {"Name": self._name}, _ABSENT)

    def tables(self) -> list[Json]:
        found = self._pages(None, "get_tables", "TableList", {"MaxResults": 100})
        return [cloud_tables.read_table(table) for table in found if not cloud_tables.unreadable_kind(table)]

    def table(self, name: str) -> Json | None:
        table = self._find_table(name)
        return table and cloud_tables.read_table(table)

    def create_table(self, table: Json) -> None:
        blank = {"TableType": "EXTERNAL_TABLE", "Parameters": {"EXTERNAL": "TRUE"}}
        self._call(table["name"], "create_table", {"TableInput": cloud_tables.write_table(table, blank)})

    def update_table(self, table: Json) -> None:
        name = table["name"]
        before = self._get_table(name)
        after = cloud_tables.write_table(table, self._service.writable("TableInput", before))
        # With the version, Glue refuses to overwrite a change that came in between.
        version = {"VersionId": before["VersionId"]} if "VersionId" in before else {}
        self._call(name, "update_table", {"TableInput": after} | version)
        old, new = before["StorageDescriptor"], after["StorageDescriptor"]
        if after["PartitionKeys"] and cloud_tables.format_difference(new, old):
            self._change_format(name, old, new)

    def drop_table(self, name: str) -> None:
        self._call(name, "delete_table", {"Name": name}, _ABSENT)

    def partitions(self, name: str) -> list[Json]:
        table = self._get_table(name)
        if not table.get("PartitionKeys"):
            return []
        return [self._read_partition(table, found) for found in self._partitions(name, with_columns=False)]

    def add_partitions(self, name: str, partitions: list[Json]) -> None:
        storage = self._get_table(name)["StorageDescriptor"]
        inputs = [
            {
                "Values": partition["values"],
                "StorageDescriptor": storage | {"Location": partition["location"]},
            }
            for partition in partitions
        ]
        wanted = {tuple(partition["values"]): partition["location"] for partition in partitions}

        def is_as_wanted(values: list[str]) -> bool:
            # Another writer, or our own request sent twice, may have added the same partition.
            found = self._get_partition(name, values).get("StorageDescriptor", {})
            return cloud_tables.location(found).rstrip("/") == str(wanted[tuple(values)]).rstrip("/")

        failures = self._batches(name, "batch_create_partition", inputs)
        self._check("add", name, [f for f in failures if f[1] != _PRESENT or not is_as_wanted(f[0])])

    def update_partitions(self, name: str, partitions: list[Json]) -> None:
        changed = []
        for partition in partitions:
            found = self._get_partition(name, partition["values"])
            storage = found.get("StorageDescriptor", {}) | {"Location": partition["location"]}
            changed.append(found | {"StorageDescriptor": storage})
        self._replace_partitions(name, changed)

    def drop_partitions(self, name: str, partitions: list[Json]) -> None:
        keys = [{"Values": partition["values"]} for partition in partitions]
        self._check("drop", name, self._batches(name, "batch_delete_partition", keys))

    def _change_format(self, name: str, old: Json, new: Json) -> None:
        """Each partition has its own copy of the format, which must follow the table's."""
        changed = [
            partition | {"StorageDescriptor": cloud_tables.with_format(storage, new)}
            for partition in self._partitions(name, with_columns=True)
            if not cloud_tables.format_difference(storage := partition.get("StorageDescriptor", {}), old)
        ]
        self._replace_partitions(name, changed)

    def _replace_partitions(self, name: str, partitions: list[Json]) -> None:
        entries = [
            {
                "PartitionValueList": found["Values"],
                "PartitionInput": self._service.writable("PartitionInput", found),
            }
            for found in partitions
        ]
        self._check("change", name, self._batches(name, "batch_update_partition", entries))

    def _read_partition(self, table: Json, partition: Json) -> Json:
        storage = partition.get("StorageDescriptor", {})
        label = f"partition {partition['Values']} of {self._label(table['Name'])}"
        if difference := cloud_tables.format_difference(storage, table["StorageDescriptor"]):
            raise NotSupportedError(f"{label} has a format of its own, which is not supported: {difference}")
        if not cloud_tables.location(storage):
            raise OperationalError(f"{label} has no location")
        return {"values": partition["Values"], "location": cloud_tables.location(storage)}

    def _find_table(self, name: str) -> Json | None:
        reply = self._call(name, "get_table", {"Name": name}, _ABSENT)
        table: Json | None = reply and reply["Table"]
        if table and (kind := cloud_tables.unreadable_kind(table)):
            raise NotSupportedError(f"{self._label(name)} is {kind}, which is not supported")
        return table

    def _get_table(self, name: str) -> Json:
        table = self._find_table(name)
        if table is None:
            raise ProgrammingError(f"{self._label(name)} does not exist")
        return table

    def _get_partition(self, name: str, values: list[str]) -> Json:
        partition: Json = self._call(name, "get_partition", {"TableName": name, "PartitionValues": values})[
            "Partition"
        ]
        return partition

    def _partitions(self, name: str, with_columns: bool) -> list[Json]:
        request = {"TableName": name, "MaxResults": 1000, "ExcludeColumnSchema": not with_columns}
        return self._pages(name, "get_partitions", "Partitions", request)

    def _pages(self, table: str | None, operation: str, member: str, request: Json) -> list[Json]:
        # A database that is absent has no tables; a table that goes between two pages is an error.
        reply = self._call(table, operation, request, None if table else _ABSENT) or {}
        items: list[Json] = reply.get(member, [])
        while token := reply.get("NextToken"):
            reply = self._call(table, operation, request | {"NextToken": token})
            items += reply.get(member, [])
        return items

    def _batches(self, name: str, operation: str, items: list[Json]) -> list[tuple[list[str], str]]:
        """Return the values and the error code of each partition that failed."""
        member, limit = _BATCHES[operation]
        errors = []
        for start in range(0, len(items), limit):
            reply = self._call(name, operation, {"TableName": name, member: items[start : start + limit]})
            errors += reply.get("Errors", [])
        return [
            (error.get("PartitionValues") or error["PartitionValueList"], error["ErrorDetail"]["ErrorCode"])
            for error in errors
        ]

    def _check(self, verb: str, name: str, failures: list[tuple[list[str], str]]) -> None:
        if failures:
            values, code = failures[0]
            others = f", and {len(failures) - 1} more failed" if len(failures) > 1 else ""
            kind = ProgrammingError if code in (_ABSENT, _PRESENT) else OperationalError
            raise kind(f"cannot {verb} partition {values} of {self._label(name)}: {code}{others}")

    def _call(self, table: str | None, operation: str, request: Json, unless: str | None = None) -> Any:
        request = self._catalog | {"DatabaseName": self._name} | request
        return self._service.call(f"use {self._label(table)}", operation, request, unless)

    def _on_database(self, operation: str, request: Json, unless: str) -> Any:
        return self._service.call(f"use {self._label(None)}", operation, self._catalog | request, unless)

    def _label(self, table: str | None) -> str:
        return f'the Glue table "{self._name}.{table}"' if table else f'the Glue database "{self._name}"'
