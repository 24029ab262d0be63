"""A job on a Dask cluster, whose workers need lanewise but neither the model's files nor the samples'."""

import asyncio
import pickle
import threading
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, NamedTuple

import dask
from distributed import Client, KilledWorker, SchedulerPlugin, WorkerPlugin, get_worker

from lanewise.errors import LanewiseError, refusing
from lanewise.tools.files.samples import SampleFiles
from lanewise.tools.files.sending import SentFile
from lanewise.tools.running.answers import SampleResult
from lanewise.tools.running.job import RunJob

_AHEAD = 4  # samples in flight for each of the cluster's threads
_MOST_BYTES = 256 << 20  # of files in flight, of which the client and the scheduler each hold a copy
_RECOUNT = 1  # seconds between counts of the threads, as workers come and go
_LOADING = threading.Lock()


class _JobPlugin(WorkerPlugin):
    """The scheduler keeps it and hands it to each worker that joins, so it outlives all of them."""

    def __init__(self, name: str, job: RunJob) -> None:
        self.name, self._job = name, pickle.dumps(job)
        self._loaded: RunJob | None = None

    def job(self) -> RunJob:
        """Opened by the first task, which can report a failure, and not in the worker's event loop."""
        with _LOADING:
            self._loaded = self._loaded or pickle.loads(self._job)
            return self._loaded


class _Cleanup(SchedulerPlugin):
    """Takes the job off the cluster when its client has gone, even if that was killed."""

    def __init__(self, name: str, client: str) -> None:
        self.name, self._client = name, client

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client:
            scheduler.remove_plugin(self.name)
            if self.name in scheduler.worker_plugins:
                self._removal = asyncio.ensure_future(scheduler.unregister_worker_plugin(None, self.name))


class _ClosingClient(Client):
    def start(self, **options: Any) -> None:
        """One that failed to connect and was left open would hold up the interpreter's exit for a minute."""
        try:
            super().start(**options)
        except BaseException:
            self.close()
            raise


def _new_key() -> str:
    return f"lanewise-{uuid.uuid4().hex}"


def _answer(name: str, files: Sequence[SentFile]) -> SampleResult:
    plugin = get_worker().plugins[name]
    assert isinstance(plugin, _JobPlugin)
    return plugin.job()(files)


class _InFlight(NamedTuple):
    sample: SampleFiles
    future: Any
    size: int  # in bytes


class Cluster:
    def __init__(self, client: Any, name: str, note: Callable[[str], None]) -> None:
        self._client, self._name, self._note = client, name, note
        self._threads, self._counted = -1, -float(_RECOUNT)
        # Whenever it has no task of ours, the scheduler starts a new group of tasks, and keeps each.
        self._lasting_task = client.submit(int, key=_new_key())

    def results(self, samples: Iterable[SampleFiles]) -> Generator[SampleResult]:
        """In the samples' order."""
        pending = deque[_InFlight]()
        with refusing("lost the connection to the scheduler", OSError, CancelledError, raising=LanewiseError):
            for sample in samples:
                window = self._window()
                pending.append(self._submit(sample))
                while pending and (
                    len(pending) >= window
                    or pending[0].future.done()
                    or sum(task.size for task in pending) > _MOST_BYTES
                ):
                    yield self._first_result(pending)
            while pending:
                yield self._first_result(pending)

    def _window(self) -> int:
        if time.monotonic() > self._counted + _RECOUNT:
            before, self._threads = self._threads, sum(self._client.nthreads().values())
            self._counted = time.monotonic()
            if before and not self._threads:
                self._note("waiting for the cluster to have a worker")
        return _AHEAD * max(self._threads, 1)

    def _submit(self, sample: SampleFiles) -> _InFlight:
        if self._client.status != "running":
            raise ConnectionError("it has closed")
        files = tuple(map(SentFile.of, sample.paths))
        with warnings.catch_warnings():  # scattered data would be lost with the worker that had it
            warnings.filterwarnings("ignore", "Sending large graph")
            future = self._client.submit(_answer, self._name, files, key=_new_key())
        return _InFlight(sample, future, sum(len(x.contents) for x in files if isinstance(x.contents, bytes)))

    def _first_result(self, pending: deque[_InFlight]) -> SampleResult:
        task = pending.popleft()
        result: SampleResult
        try:
            result = task.future.result()
        except KilledWorker:
            # Dask blames every task that a dying worker had, so this one gets another turn, alone.
            for other in pending:
                other.future.exception()  # waits for it
            try:
                result = self._submit(task.sample).future.result()
            except KilledWorker:
                result = SampleResult({"error": "every worker that took this file died"})
        return result


@contextmanager
def connected(address: str, job: RunJob, note: Callable[[str], None]) -> Iterator[Cluster]:
    name = _new_key()
    with (
        dask.config.set({"distributed.admin.low-level-log-length": 0}),  # that log would keep 1,000 files
        refusing(f"cannot reach the scheduler {address}", OSError, ValueError, raising=LanewiseError),
    ):
        client: Any = _ClosingClient(address, set_as_default=False)
    with client:
        plugins = _Cleanup(name, client.id), _JobPlugin(name, job)
        needs = "the scheduler and the workers need this release of lanewise[dask]"
        with refusing(needs, Exception, raising=LanewiseError):
            for plugin in plugins:
                client.register_plugin(plugin)
        yield Cluster(client, name, note)
