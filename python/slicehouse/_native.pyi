from collections.abc import Callable
from typing import Any, TypeAlias, final

from slicehouse.aws import AwsAccess
from slicehouse.fleet import Fleet
from slicehouse.glue import GlueCatalog

__version__: str

_Parameters: TypeAlias = list[tuple[str | None, str | None]]

@final
class Session:
    def __init__(
        self,
        path: str | None,
        *,
        nodes: int | None,
        slices_per_node: int | None,
        threads: int | None,
        memory_limit: int | None,
        read_only: bool,
        mounts: dict[str, str],
        aws: AwsAccess,
        glue: GlueCatalog | None = None,
        fleet: Fleet | None = None,
        durable: bool = True,
    ) -> None: ...
    def execute(
        self,
        sql: str,
        parameters: _Parameters | None,
        progress: Callable[[str, int, int], object] | None = None,
    ) -> Outcome: ...
    def execute_many(self, sql: str, rows: list[_Parameters]) -> Outcome: ...
    def stream(self, sql: str, parameters: _Parameters | None) -> Stream: ...
    def serve(
        self,
        host: str,
        port: int,
        password: str,
        tls: tuple[bytes, bytes] | None,
        folders: list[str],
        max_connections: int,
    ) -> Server: ...
    def cancel(self) -> None: ...
    @property
    def in_transaction(self) -> bool: ...
    def register(self, name: str, data: object) -> None: ...
    def unregister(self, name: str) -> None: ...
    def close(self) -> None: ...

@final
class Server:
    @property
    def port(self) -> int: ...
    def close(self) -> None: ...

@final
class Stream:
    @property
    def head(self) -> Outcome: ...
    def next(self) -> Outcome | None: ...
    def close(self) -> None: ...

@final
class Outcome:
    @property
    def columns(self) -> list[str]: ...
    @property
    def types(self) -> list[str]: ...
    @property
    def command(self) -> str: ...
    @property
    def rowcount(self) -> int: ...
    @property
    def stats(self) -> dict[str, Any]: ...
    def rows(self, start: int, count: int) -> list[tuple[Any, ...]]: ...
    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...

@final
class Worker:
    def __init__(self, aws: AwsAccess, memory_limit: int | None) -> None: ...
    def run(self, job: bytes, fragment: bytes, watch: Callable[[str, int, int], object]) -> bytes: ...
