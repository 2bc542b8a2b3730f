"""Other Python processes, and waiting for them without ever hanging."""

import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import tempfile
import time
from multiprocessing import Pipe
from pathlib import Path

from support import peer

PATIENCE = 30
"""Seconds after which something counts as hung."""

ENDLESS_INSERT = (
    "insert into {} select n from generate_series(1, 1000000000000) as g(n) where md5(n::varchar) = ''"
)

_START = (
    f"import sys; sys.path[:0] = [{str(Path(__file__).parent.parent)!r}]; import support.peer as p; p.serve()"
)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def is_locked(path):
    with open(path) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False


def segment_files(warehouse):
    return sorted(warehouse.glob("segments/*.seg"))


class Peer:
    """Another process, which calls the module-level functions that it is sent. Leaving it kills it."""

    def __init__(self, **environment):
        self._pipe, theirs = Pipe()
        # A killed process cannot remove its temporary folders.
        self._temporary = tempfile.TemporaryDirectory()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env={**os.environ, "TMPDIR": self._temporary.name, **environment},
                start_new_session=True,
            )

    @property
    def is_alive(self):
        return self._process.poll() is None

    @property
    def is_done(self):
        return self._pipe.poll()

    def start(self, function, *arguments, **options):
        self._pipe.send((function, arguments, options))

    def result(self, patience=PATIENCE):
        if not self._pipe.poll(patience):
            self.kill()
            raise AssertionError("the other process hung")
        try:
            value, error = self._pipe.recv()
        except (EOFError, ConnectionError):
            raise AssertionError(f"the other process died with status {self._process.wait()}") from None
        if isinstance(error, KeyboardInterrupt):
            # Raised as it is, it would end the whole run.
            raise InterruptedError("KeyboardInterrupt")
        if error:
            raise error
        return value

    def call(self, function, *arguments, **options):
        self.start(function, *arguments, **options)
        return self.result()

    def connect(self, path=None, **options):
        self.call(peer.connect, path, **options)
        return self

    def sql(self, query):
        return self.call(peer.sql, query)

    def start_sql(self, query):
        self.start(peer.sql, query)

    def kill(self):
        """End the process and its forked children with SIGKILL."""
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self._pipe.close()
        self._temporary.cleanup()


class Reused(contextlib.ExitStack):
    """One process for many tests, replaced when it has hung or died."""

    _latest = None

    def alive(self):
        if self._latest is None or not self._latest.is_alive:
            self._latest = self.enter_context(Peer())
        return self._latest
