"""A job on this machine. Pillow's decoders and the model release the GIL, so threads are enough."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from itertools import islice
from typing import TypeVar

from lanewise.tools.files.samples import SampleFiles
from lanewise.tools.running.answers import SampleResult
from lanewise.tools.running.job import RunJob, StreamState

_T = TypeVar("_T")
_AHEAD = 4  # samples for each thread, so that a slow one does not leave the other threads idle


def results_here(job: RunJob, samples: Iterable[SampleFiles], threads: int) -> Generator[SampleResult]:
    return _in_order(lambda sample: job(sample.paths), samples, threads, _AHEAD * threads)


def streamed_results(job: RunJob, samples: Iterable[SampleFiles], threads: int) -> Generator[SampleResult]:
    """Only the decoding goes ahead."""
    carried = StreamState()
    with closing(_in_order(lambda sample: job.decode(sample.paths), samples, threads, threads)) as inputs:
        for decoded in inputs:
            yield job.answer(decoded, carried)


def _in_order(
    work: Callable[[SampleFiles], _T], samples: Iterable[SampleFiles], threads: int, window: int
) -> Generator[_T]:
    # The first call compiles the model, and Ctrl-C can interrupt only the caller's thread.
    rest = iter(samples)
    yield from map(work, islice(rest, 1 if threads > 1 else None))
    pool, pending = ThreadPoolExecutor(threads), deque[Future[_T]]()
    try:
        for sample in rest:
            pending.append(pool.submit(copy_context().run, work, sample))
            while pending and (len(pending) > window or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
