"""One engine with one model, resident in a child process that times it on request."""

import multiprocessing
import os
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from time import perf_counter, process_time, sleep
from typing import Any, Self

import numpy as np

from lanewise.errors import LanewiseError
from lanewise.graph.node import Array
from lanewise.tools.comparing.engines import Arrays, EngineAdapter, Inference, Job


class EngineError(LanewiseError):
    """An engine cannot run this model."""


def time_calls(call: Inference, seconds: float) -> list[float]:
    """Times of calls that fill `seconds`, after one that wakes the threads and fills the caches."""
    call()
    times: list[float] = []
    deadline = perf_counter() + seconds
    while True:
        start = perf_counter()
        call()
        end = perf_counter()
        times.append(end - start)
        if end >= deadline:
            return times


def wait_until_idle() -> None:
    """Wait, for a second at most, until this process's threads stop spinning and leave the cores free."""
    for _ in range(50):
        before = process_time()
        sleep(0.02)
        if process_time() - before < 0.002:
            return


class EngineProcess:
    """Loads the model and runs it once, for `outputs`. A crash of the engine is only an EngineError."""

    def __init__(self, engine: EngineAdapter, job: Job) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(engine, job, theirs), daemon=True)
        self._process.start()
        theirs.close()
        try:
            self.outputs: Arrays = self._answer()
        except BaseException:
            self.close()
            raise

    def burst(self, seconds: float) -> list[float]:
        return list(self._ask(seconds))

    def run(self, feeds: Mapping[str, Array]) -> Arrays:
        """The outputs for other values of the job's inputs."""
        return list(self._ask(feeds))

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _ask(self, request: float | Mapping[str, Array]) -> Any:
        with suppress(ConnectionError):  # the missing answer reports it
            self._connection.send(request)
        return self._answer()

    def _answer(self) -> Any:
        try:
            answer = self._connection.recv()
        except (EOFError, ConnectionError):
            raise EngineError("it crashed") from None
        if isinstance(answer, str):
            raise EngineError(answer)
        return answer


def _serve(engine: EngineAdapter, job: Job, connection: Connection) -> None:
    """Answers feeds with outputs, and seconds with the times of a burst. A failure is sent as text."""
    with open(os.devnull, "w") as nowhere:  # engines print from native code
        os.dup2(nowhere.fileno(), 1)
        os.dup2(nowhere.fileno(), 2)
    try:
        call = engine.load(engine.prepare(), job)
        connection.send([np.array(output) for output in call()])
        while True:
            if isinstance(request := connection.recv(), Mapping):
                for input_name, array in request.items():
                    np.copyto(job.feeds[input_name], array)
                if job.has_state:  # LiteRT has no other way to reset its resource variables
                    call = engine.load(engine.prepare(), job)
                connection.send([np.array(output) for output in call()])
            else:
                times = time_calls(call, request)
                if job.threads > 1:
                    wait_until_idle()
                connection.send(times)
    except Exception as error:
        connection.send(" ".join(str(error).split()) or type(error).__name__)
