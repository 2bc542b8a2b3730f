"""What a Dask worker does for the leader. It is briefed on a job, runs fragments of it, and is dismissed."""

import threading
import time
from dataclasses import dataclass, field
from typing import Any

from slicehouse._native import Worker
from slicehouse.aws import AwsAccess
from slicehouse.errors import Error, OperationalError
from slicehouse.storage_options import parse

_KEPT_CONNECTIONS = 8
# A leader that dies dismisses nobody.
_ABANDONED_SECONDS = 24 * 3600


@dataclass(repr=False)
class _Job:
    core: Worker
    message: bytes
    used: float = field(default_factory=time.monotonic)


_cores: dict[str, Worker] = {}
_jobs: dict[str, _Job] = {}
_lock = threading.Lock()


def brief(dask_worker: Any, run: str, job: bytes, connection: str, storage_options: dict[str, Any]) -> None:
    with _lock:
        # The other half is for replies, and for whatever else the worker runs.
        memory = (dask_worker.memory_manager.memory_limit or 0) // 2 or None
        core = _cores.pop(connection, None) or Worker(AwsAccess(parse(storage_options)), memory)
        _cores[connection], _jobs[run] = core, _Job(core, job)
        if len(_cores) > _KEPT_CONNECTIONS:
            del _cores[next(iter(_cores))]
        for name in [name for name, old in _jobs.items() if time.monotonic() - old.used > _ABANDONED_SECONDS]:
            del _jobs[name]


def scan(dask_worker: Any, run: str, fragment: bytes) -> tuple[str, bytes | str]:
    """Return the worker's address, and the reply or why there is none. Dask would log an exception."""

    def job(*_progress: object) -> _Job:
        # Dask cannot interrupt a thread, so the core calls this now and then.
        if (found := _jobs.get(run)) is None:
            raise OperationalError("the fragment was cancelled")
        found.used = time.monotonic()
        return found

    try:
        own = job()
        return dask_worker.address, own.core.run(own.message, fragment, job)
    except Error as error:
        return dask_worker.address, str(error)


def dismiss(dask_worker: Any, run: str) -> bool:
    """Forget a job, which stops its fragments. Return whether any is still running."""
    with _lock:
        _jobs.pop(run, None)
    return any(run in str(key) for key in dask_worker.active_keys)
