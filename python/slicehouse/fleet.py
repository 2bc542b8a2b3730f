"""Runs the core's fragments as Dask tasks. Dask places them, and repeats those of a worker that dies."""

from __future__ import annotations

import asyncio
import collections
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError, wait
from contextlib import contextmanager
from typing import Any, NamedTuple

from distributed import Client, KilledWorker

from slicehouse._native import __version__
from slicehouse.errors import OperationalError, ProgrammingError

# The core looks for Ctrl-C and timeouts between waits of this length.
_POLL_SECONDS = 0.02
_MEMBERSHIP_SECONDS = 0.25
_FETCH_SECONDS = 1
_STOPPING_SECONDS = 30
_QUEUED_PER_THREAD = 2


class Fleet:
    """A connection's cluster."""

    def __init__(self, client: object, storage_options: Mapping[str, Any] | None) -> None:
        if not isinstance(client, Client) or client.asynchronous:
            raise ProgrammingError(
                f"fleet must be a synchronous dask.distributed.Client, not {type(client).__name__}"
            )
        self.client: Any = client
        self.storage_options = dict(storage_options or {})
        self.name = uuid.uuid4().hex

    def enlist(self, limit: int, landmark: os.PathLike[str] | None) -> tuple[Run, int, int] | None:
        """Return a run, its workers and their threads; None if no worker finds the file `landmark`."""
        run = Run(self, limit, None if landmark is None else os.fspath(landmark))
        with _reaching_the_cluster():
            run.review_crew()
        return None if landmark and not run.crew else (run, len(run.crew), sum(run.crew.values()))


class _Task(NamedTuple):
    future: Any
    fragment: bytes
    allowed: set[str]


class Run:
    """The tasks of one scan. Only a few are submitted ahead, so few replies wait for the leader."""

    def __init__(self, fleet: Fleet, limit: int, landmark: str | None) -> None:
        self._fleet, self._client, self._limit, self._landmark = fleet, fleet.client, limit, landmark
        self._name = uuid.uuid4().hex
        self.crew: dict[str, int] = {}
        """The threads of each worker that may be given fragments."""
        self._briefed: set[str] = set()
        self._unfit: set[str] = set()
        self._reviewed = 0.0
        self._has_lost_workers = self._in_order = self._writes = False
        self._job = b""
        self._demand: object = None
        self._waiting: collections.deque[tuple[int, bytes]] = collections.deque()
        self._tasks: dict[int, _Task] = {}
        self._replaced: collections.Counter[int] = collections.Counter()
        self._wakeup = threading.Event()
        self._lock = threading.Lock()

    def review_crew(self) -> None:
        """Drop the workers that have gone, and fill the places that are free."""
        if self._client.status != "running":
            raise OSError(f"its client is {self._client.status}")
        alive: dict[str, int] = self._client.nthreads()
        self._reviewed = time.monotonic()
        self._has_lost_workers |= not self.crew.keys() <= alive.keys()
        self.crew = {address: alive[address] for address in self.crew if address in alive}
        self._unfit &= alive.keys()
        # Each run prefers other workers, so that concurrent queries spread over a large cluster.
        spare = sorted(alive.keys() - self.crew.keys() - self._unfit, key=lambda at: hash(at + self._name))
        if self._landmark and spare and len(self.crew) < self._limit:
            sees = self._ask(spare, os.path.exists, self._landmark)
            self._unfit.update(address for address in spare if sees.get(address) is not True)
        fit = [address for address in spare if address not in self._unfit]
        self.crew |= {address: alive[address] for address in fit[: self._limit - len(self.crew)]}

    def start(self, job: bytes, fragments: list[bytes], in_order: bool, writes: bool) -> None:
        self._job, self._in_order, self._writes = job, in_order, writes
        self._waiting.extend(enumerate(fragments))
        with _reaching_the_cluster():
            self._top_up()

    def poll(self) -> tuple[int, str, int, bytes] | None:
        """Wait a moment for a fragment's number, its worker, how often it was run again, and its reply."""
        if not self._lock.acquire(timeout=_POLL_SECONDS):
            return None
        try:
            with _reaching_the_cluster():
                return self._take()
        finally:
            self._lock.release()

    def close(self) -> None:
        """Cancel the tasks that have not started, and have the workers stop the others."""
        futures = [task.future for task in self._tasks.values()]
        self._tasks, self._demand = {}, None
        if futures:
            self._client.cancel(futures)
        deadline = time.monotonic() + _STOPPING_SECONDS
        while briefed := list(self._briefed & self.crew.keys()):
            running = self._ask(briefed, _call("dismiss", self._name))
            # The leader removes a failed statement's files next, so none may be on its way.
            if not self._writes or True not in running.values() or time.monotonic() > deadline:
                break
            time.sleep(_POLL_SECONDS)

    def _ask(self, workers: list[str], function: Callable[..., object], *arguments: object) -> dict[str, Any]:
        """Return each living worker's answer or exception. The function may be called twice on one.

        Dask would try for half a minute to reach a worker that has just died.
        """

        async def ask(workers: list[str]) -> Any:
            return await self._client.run(function, *arguments, workers=workers, on_error="return")

        while workers:
            answers = asyncio.run_coroutine_threadsafe(ask(workers), self._client.loop.asyncio_loop)
            alive = set(workers)
            while alive.issuperset(workers):
                if wait([answers], _MEMBERSHIP_SECONDS).done:
                    return dict(answers.result())
                alive = set(self._client.nthreads())
            answers.cancel()
            workers = [address for address in workers if address in alive]
        return {}

    def _brief_newcomers(self) -> None:
        """Send the job once to each worker. As a task's input, it would draw every task to one of them."""
        if newcomers := list(self.crew.keys() - self._briefed):
            brief = _call("brief", self._name, self._job, self._fleet.name, self._fleet.storage_options)
            answers = self._ask(newcomers, brief)
            self._briefed.update(address for address in newcomers if answers.get(address, False) is None)
            for address in set(newcomers) - self._briefed:
                if isinstance(answer := answers.get(address), OSError | None):
                    del self.crew[address]
                else:
                    raise OperationalError(f"worker {address}: {answer}")

    def _top_up(self) -> None:
        self._brief_newcomers()
        if self._landmark and not self.crew and self._unfit:
            raise OperationalError(f"no worker is left that sees {os.path.dirname(self._landmark)}")
        # An adaptive cluster starts a worker only for a task that waits.
        self._demand = None if self.crew else self._demand or self._client.submit(int, pure=False)
        while self._waiting and len(self._tasks) < sum(self.crew.values()) * _QUEUED_PER_THREAD:
            self._submit(*self._waiting.popleft())

    def _submit(self, number: int, fragment: bytes) -> None:
        key = f"slicehouse-{self._name}-{number}-{self._replaced[number]}"
        future = self._client.submit(_call("scan", self._name, fragment), key=key, workers=list(self.crew))
        future.add_done_callback(lambda _, wakeup=self._wakeup: wakeup.set())
        self._tasks[number] = _Task(future, fragment, set(self.crew))

    def _reassign_stranded(self) -> None:
        """Dask keeps a task waiting for ever if all the workers that it was allowed are gone."""
        for number, task in list(self._tasks.items()):
            if self.crew and not task.allowed & self.crew.keys():
                task.future.cancel()
                self._replaced[number] += 1
                self._submit(number, task.fragment)

    def _take(self) -> tuple[int, str, int, bytes] | None:
        self._wakeup.clear()
        if time.monotonic() - self._reviewed > _MEMBERSHIP_SECONDS:
            self.review_crew()
            self._top_up()
            self._reassign_stranded()
        candidates = sorted(self._tasks)[: 1 if self._in_order else None]
        number = next((each for each in candidates if self._tasks[each].future.done()), None)
        if number is None:
            self._wakeup.wait(_POLL_SECONDS)
            return None
        future = self._tasks[number].future
        try:
            worker, reply = future.result(timeout=_FETCH_SECONDS)
        except TimeoutError:
            # The reply was lost with its worker, and is being computed again.
            return None
        if isinstance(reply, str):
            raise OperationalError(f"worker {worker}: {reply}")
        reruns = max(self._replaced[number], self._deaths(future.key))
        del self._tasks[number]
        self._top_up()
        return number, worker, reruns, reply

    def _deaths(self, key: str) -> int:
        """Return how many workers died with a task, which only the scheduler knows."""

        def count(dask_scheduler: Any) -> int:
            return int(getattr(dask_scheduler.tasks.get(key), "suspicious", 0))

        self._has_lost_workers |= not self.crew.keys() <= self._client.nthreads().keys()
        return int(self._client.run_on_scheduler(count)) if self._has_lost_workers else 0


@contextmanager
def _reaching_the_cluster() -> Iterator[None]:
    try:
        yield
    except KilledWorker as error:
        last = error.last_worker.address
        raise OperationalError(
            f"a fragment's workers keep dying, last {last}; do they lack memory?"
        ) from None
    except (CancelledError, OSError, RuntimeError) as error:
        raise OperationalError(f"the Dask cluster cannot be reached: {error}") from None


def _call(name: str, *arguments: object) -> Callable[..., object]:
    """Return what calls a function of `fleet_worker` on a worker, or says why it cannot.

    A nested function is pickled whole. The scheduler therefore needs no slicehouse, and Dask's logs and
    dashboard show nothing of the arguments.
    """
    version = __version__

    def call(dask_worker: Any = None) -> object:
        from distributed import get_worker

        try:
            import slicehouse
        except ImportError:
            return f"it has no slicehouse; install version {version} there"
        if slicehouse.__version__ != version:
            return f"it has slicehouse {slicehouse.__version__}, and this program has {version}"
        from slicehouse import fleet_worker

        return getattr(fleet_worker, name)(dask_worker or get_worker(), *arguments)

    return call
