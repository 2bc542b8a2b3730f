"""Runs a server in the foreground, for `slicehouse serve`."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from slicehouse.errors import OperationalError
from slicehouse.server import serve

PASSWORD_VARIABLE = "SLICEHOUSE_PASSWORD"


def run(path: str, password_file: Path | None, **arguments: Any) -> None:
    """Serve until SIGINT or SIGTERM."""
    password = os.environ.get(PASSWORD_VARIABLE) if password_file is None else _read_password(password_file)
    # SIGINT too, which a shell ignores in the jobs that it starts in the background.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with serve(path, password=password, **arguments) as server, suppress(KeyboardInterrupt):
        print(f"Serving {server.path} on {server.address}, database {server.database}")
        if password is None:
            print(f"Password: {server.password}")
        print("Press Ctrl-C to stop.", flush=True)
        while True:
            # Briefly, because a signal that lands on one of the server's threads does not end a sleep.
            time.sleep(0.25)


def _read_password(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig").partition("\n")[0]
    except UnicodeDecodeError:
        raise OperationalError(f"the password in {file} is not UTF-8") from None
