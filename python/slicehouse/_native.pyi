from typing import final

from slicehouse.aws import AwsAccess

__version__: str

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
    ) -> None: ...
    def execute(self, sql: str, parameters: list[tuple[str | None, str | None]] | None) -> Outcome: ...
    def register(self, name: str, data: object) -> None: ...
    def unregister(self, name: str) -> None: ...
    def close(self) -> None: ...

@final
class Outcome:
    @property
    def columns(self) -> list[str]: ...
    @property
    def command(self) -> str: ...
    @property
    def rowcount(self) -> int: ...
    @property
    def stats(self) -> dict[str, int | float]: ...
    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...
