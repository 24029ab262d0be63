"""What the caller's signal handler raises is never taken for a fault of the model."""

import contextlib
import copy
import itertools
import os
import signal
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import lanewise
from lanewise import cache, ops
from lanewise.api import pickling
from lanewise.cores import linux_cores
from lanewise.graph.operators.movement import Transpose
from tests.support.onnx_models import Net, noise

pytestmark = pytest.mark.usefixtures("default_sigint")


def interrupt(*args, **kwargs):
    signal.raise_signal(signal.SIGINT)


@pytest.fixture
def run_model(tmp_path, empty_cache):
    net, path = Net(), tmp_path / "net.onnx"
    net.Det(net.Transpose(net.input(noise(3, 3))))
    path.write_bytes(net.model().SerializeToString())
    return lambda: lanewise.load(path).run(net.feeds)


def raising(error, *args):
    raise error


@pytest.mark.filterwarnings("ignore:these operators")
@pytest.mark.parametrize("kind", [TimeoutError, RuntimeError, ValueError])
@pytest.mark.parametrize(
    "place",
    [
        (Path, "is_file"),
        (Transpose, "__call__"),
        (ReferenceEvaluator, "__init__"),
        (ReferenceEvaluator, "run"),
    ],
    ids=["reading", "tracing", "preparing a fallback", "running a fallback"],
)
def test_it_comes_through_unchanged(monkeypatch, run_model, kind, place):
    error = kind("too slow")
    signal.signal(signal.SIGINT, partial(raising, error))
    with monkeypatch.context() as patch, pytest.raises(kind) as caught:
        patch.setattr(*place, interrupt)
        run_model()
    assert caught.value is error


def export_beside(path):
    lanewise.export(path, path.parent, target="avx2")


# What the handler raises is a class that the code around that place converts or ignores.
ELSEWHERE = {
    "calling": (ValueError, np, "empty", lambda path: lanewise.load(path)(noise(1, 3, 48, 48))),
    "unpickling": (
        TypeError,
        pickling,
        "Limits",
        lambda path: copy.deepcopy(lanewise.load(path)),
    ),
    "exporting": (
        TimeoutError,
        Path,
        "write_bytes",
        export_beside,
    ),
    "listing the cache": (FileNotFoundError, os, "scandir", lambda path: cache.entries()),
    "an argument of ops": (RuntimeError, np, "asarray", lambda path: ops.pad([1.0], 1)),
    "a result of ops": (ValueError, np, "empty", lambda path: ops.pad(noise(1, 2, 3, 4), 7)),
    "planning ops": (TypeError, np, "empty", lambda path: ops.pad(noise(1, 2, 3, 4), 7)),
}


@pytest.mark.parametrize(("kind", "owner", "name", "call"), ELSEWHERE.values(), ids=ELSEWHERE)
def test_it_comes_through_outside_the_importers(monkeypatch, fixed, kind, owner, name, call):
    error = kind("too slow")
    signal.signal(signal.SIGINT, partial(raising, error))
    with monkeypatch.context() as patch, pytest.raises(kind) as caught:
        patch.setattr(owner, name, lambda *args, **kwargs: (patch.undo(), interrupt()))
        call(fixed)
    assert caught.value is error


def removes_itself(number, frame):
    signal.signal(number, signal.SIG_IGN)
    raise TimeoutError


def deletes_its_arguments(number, frame):
    del number, frame
    raise TimeoutError


@pytest.mark.parametrize("handler", [removes_itself, deletes_its_arguments])
def test_it_comes_through_a_library_that_wraps_it(monkeypatch, run_model, handler):
    def wrapping(*args):
        try:
            interrupt()
        except TimeoutError as error:
            raise TypeError("wrapped") from error

    signal.signal(signal.SIGINT, handler)
    monkeypatch.setattr(Transpose, "__call__", wrapping)
    with pytest.raises(TimeoutError):
        run_model()


def test_it_is_not_ignored(monkeypatch, tmp_path):
    signal.signal(signal.SIGINT, removes_itself)
    with monkeypatch.context() as patch, pytest.raises(TimeoutError):
        patch.setattr(Path, "read_text", interrupt)
        linux_cores((0,), tmp_path)


@pytest.mark.parametrize("kind", [TimeoutError, KeyboardInterrupt])
def test_it_is_not_lost_when_a_cache_entry_has_just_been_renamed(monkeypatch, empty_cache, kind):
    signal.signal(signal.SIGINT, partial(raising, kind()))
    rename = os.replace
    with monkeypatch.context() as patch, pytest.raises(kind):
        patch.setattr(os, "replace", lambda *paths: (rename(*paths), interrupt()))
        cache.write("entry", b"contents")


def test_the_same_class_from_elsewhere_is_converted(monkeypatch, run_model):
    signal.signal(signal.SIGINT, removes_itself)
    monkeypatch.setattr(Transpose, "__call__", partial(raising, TimeoutError("not a signal")))
    with pytest.raises(lanewise.ModelError, match="not a signal"):
        run_model()


def interrupted_after(calls, action):
    """Sends the signal after that many calls of C functions, as a timer might. False if it never was."""
    returns = itertools.count()

    def profile(frame, event, function):
        if event == "c_return" and next(returns) == calls:
            interrupt()

    try:
        sys.setprofile(profile)
        action()
    finally:
        sys.setprofile(None)
    return next(returns) > calls


@pytest.mark.parametrize("kind", [IndexError, RuntimeError, ValueError])
def test_it_comes_through_at_each_moment_of_a_call(fixed, x, kind, no_collector):
    """Python itself drops what is raised in a finaliser, and the collector may run one at any moment."""
    call = partial(lanewise.load(fixed, 2), x)
    signal.signal(signal.SIGINT, partial(raising, kind("too slow")))
    for calls in itertools.count():
        call()
        with contextlib.suppress(kind):
            assert not interrupted_after(calls, call), "the signal's exception was swallowed"
            break
    assert calls > 5
