"""The leader's endpoint, for clients that speak PostgreSQL's protocol."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, Literal, Self

from slicehouse import options
from slicehouse.connection import Connection, open_session
from slicehouse.errors import OperationalError, ProgrammingError

if TYPE_CHECKING:
    from slicehouse import _native

# A server on every address is reached from its own machine through loopback.
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Server:
    """A running endpoint, made by `serve`. It stops on `close`, after a `with` block, or when dropped."""

    host: str
    """The address that it listens on."""
    port: int
    """The port that it listens on."""
    user: str = "slicehouse"
    """A user name for clients. Any other is accepted too."""
    password: str
    """The password that every client must give."""
    database: str = "dev"
    """The name of the only database."""
    path: str
    """The warehouse's folder."""
    connection: Connection
    """A connection within this process, to load frames or check results. `folders` does not limit it."""

    def __init__(
        self,
        listener: _native.Server,
        connection: Connection,
        resources: ExitStack,
        *,
        path: str,
        host: str,
        password: str,
        has_tls: bool,
    ) -> None:
        self.host, self.port, self.password = host, listener.port, password
        self.path, self.connection = path, connection
        self._has_tls = has_tls
        self._close = weakref.finalize(self, _close_in_owner, resources, os.getpid())

    @property
    def url(self) -> str:
        """A `postgresql://` URL with the password, for psycopg, psycopg2 and whatever else uses libpq."""
        return self._url("postgresql")

    @property
    def sqlalchemy_url(self) -> str:
        """The same for SQLAlchemy's Redshift dialect: `redshift+psycopg2://`."""
        return self._url("redshift+psycopg2")

    @property
    def keywords(self) -> dict[str, Any]:
        """The arguments of `redshift_connector.connect`."""
        return {
            "host": self._client_host,
            "port": self.port,
            "user": self.user,
            "password": self.password,
            "database": self.database,
            "ssl": self._has_tls,
        }

    @property
    def environment(self) -> dict[str, str]:
        """`PGHOST`, `PGPASSWORD` and their kin, for psql or another child process."""
        return {
            "PGHOST": self._client_host,
            "PGPORT": str(self.port),
            "PGUSER": self.user,
            "PGPASSWORD": self.password,
            "PGDATABASE": self.database,
            "PGSSLMODE": self._ssl_mode,
        }

    @property
    def address(self) -> str:
        """The host and the port, as in `127.0.0.1:5439`."""
        return _address(self.host, self.port)

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return not self._close.alive

    def close(self) -> None:
        """Stop listening, cancel statements and roll back transactions. A temporary warehouse is removed."""
        self._close()

    @property
    def _client_host(self) -> str:
        return _WILDCARDS.get(self.host, self.host)

    @property
    def _ssl_mode(self) -> str:
        return "require" if self._has_tls else "disable"

    def _url(self, scheme: str) -> str:
        from urllib.parse import quote

        login = f"{self.user}:{quote(self.password, safe='')}"
        address = _address(self._client_host, self.port)
        return f"{scheme}://{login}@{address}/{self.database}?sslmode={self._ssl_mode}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<slicehouse.Server of {self.path!r} on {self.address}{', closed' if self.closed else ''}>"


def serve(
    path: str | os.PathLike[str] | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 5439,
    password: str | None = None,
    tls_certificate: str | os.PathLike[str] | None = None,
    tls_key: str | os.PathLike[str] | None = None,
    folders: Iterable[str | os.PathLike[str]] = (),
    max_connections: int = 100,
    nodes: int | None = None,
    slices_per_node: int | None = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    read_only: bool = False,
    storage_options: Mapping[str, Any] | None = None,
    mounts: Mapping[str, str | os.PathLike[str]] | None = None,
    catalog: Literal["glue"] | None = None,
) -> Server:
    """Serve a warehouse to Redshift and PostgreSQL clients, from background threads.

    Each client gets a session of its own. The arguments from `nodes` on are those of `connect`.

    Args:
        path: The warehouse's folder. Without one, the warehouse is temporary.
        host: The address to listen on. Any but loopback needs TLS.
        port: The port to listen on, or 0 for any free one.
        password: By default one is generated.
        tls_certificate: A PEM file with the server's certificate, then any intermediate ones.
        tls_key: A PEM file with its private key. By default the key is in the certificate's file.
        folders: The local folders that clients may read and write, beside those of `mounts`.
        max_connections: The most clients at once. Further ones are refused.
    """
    import secrets
    import shutil
    import tempfile

    host = options.host(host)
    password = secrets.token_hex(16) if password is None else options.password(password)
    tls = _read_tls(tls_certificate, tls_key)
    port, allowed = options.port(port), options.folders(folders)
    most = options.count("max_connections", max_connections)
    if most is None:
        raise ProgrammingError("max_connections must be an integer, not None")
    is_temporary = path in (None, ":memory:")
    with ExitStack() as resources:
        if is_temporary:
            path = tempfile.mkdtemp(prefix="slicehouse-")
            resources.callback(shutil.rmtree, path, ignore_errors=True)
        folder = options.folder("path", path)
        session = open_session(
            folder,
            nodes=nodes,
            slices_per_node=slices_per_node,
            threads=threads,
            memory_limit=memory_limit,
            read_only=read_only,
            storage_options=storage_options,
            mounts=mounts,
            catalog=catalog,
            durable=not is_temporary,
        )
        connection = Connection(session, folder, autocommit=False, progress=True)
        resources.callback(connection.close)
        listener = session.serve(host, port, password, tls, allowed, most)
        resources.callback(listener.close)
        return Server(
            listener,
            connection,
            resources.pop_all(),
            path=folder,
            host=host,
            password=password,
            has_tls=tls is not None,
        )


def _read_tls(certificate: object, key: object) -> tuple[bytes, bytes] | None:
    if certificate is None:
        if key is not None:
            raise ProgrammingError("tls_key needs a tls_certificate")
        return None
    chain = _read_pem("tls_certificate", certificate)
    return chain, chain if key is None else _read_pem("tls_key", key)


def _read_pem(name: str, value: object) -> bytes:
    # No error quotes the value, which may be the key itself, given by mistake.
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(path, str) or "\0" in path:
        raise ProgrammingError(f"{name} must be the path of a PEM file")
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return file.read()
    except OSError as error:
        raise OperationalError(f"cannot read the file of {name}: {error.strerror}") from None


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _close_in_owner(resources: ExitStack, owner: int) -> None:
    # A forked child has none of the server's threads, and must not remove its parent's warehouse.
    if os.getpid() == owner:
        resources.close()
