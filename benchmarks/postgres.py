"""A throwaway PostgreSQL server on loopback."""

import os
import pwd
import secrets
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def programs() -> Path:
    """Find PostgreSQL's programs on the PATH, or where Debian keeps them."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if found is None:
        raise SystemExit("PostgreSQL is needed: put its initdb on the PATH")
    return Path(found).resolve().parent


@contextmanager
def postgres() -> Iterator[str]:
    """Start a server with its default settings, and give its URL."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    password = secrets.token_hex(16)
    # PostgreSQL refuses to run as root.
    owner = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:

        def run(program: str, *arguments: str) -> None:
            command = [programs() / program, "--pgdata=data", *arguments]
            subprocess.run(command, cwd=folder, user=owner, stdout=subprocess.DEVNULL, check=True)

        if owner is not None:
            os.chown(folder, owner, -1)
        Path(folder, "password").write_text(password)
        login = ["--username=bench", "--pwfile=password", "--auth=scram-sha-256"]
        run("initdb", *login, "--encoding=UTF8", "--locale=C", "--no-sync")
        run("pg_ctl", "--log=log", f"--options=-h 127.0.0.1 -p {port} -k ''", "start")
        try:
            yield f"postgresql://bench:{password}@127.0.0.1:{port}/postgres?sslmode=disable"
        finally:
            run("pg_ctl", "--mode=immediate", "stop")
