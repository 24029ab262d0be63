import gc
import os
import signal
from dataclasses import replace

import numpy as np
import pytest

from lanewise import settings
from lanewise.compiler.checks import BrokenPlan
from lanewise.runtime import calls, finished, stops
from lanewise.runtime.memory import new_array
from lanewise.targets import TARGETS
from tests.support.availability import SHARED, require
from tests.support.threads import with_processors

_MOST_POISONED = 64 << 20  # bytes; the tests of vast tensors count on pages that are never touched

pytest_plugins = ["tests.support.blocks"]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.pop("LANEWISE_PRECISION", None)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Parallel workers share one compile cache, and the user's own is left alone."""
    base = tmp_path_factory.getbasetemp()
    folder = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("LANEWISE_CACHE_DIR", str(folder / "compile-cache"))


@pytest.fixture(scope="session", autouse=True)
def _real_workers():
    with with_processors():
        yield


@pytest.fixture(autouse=True)
def _sound_plans(monkeypatch):
    """A broken plan fails even a test that expects a refusal, and unwritten results are NaN or -1."""

    def poisoned(shape, dtype):
        array = new_array(shape, dtype)
        array.reshape(-1).view(np.uint8)[:_MOST_POISONED] = 0xFF
        return array

    for module in (calls, stops):
        monkeypatch.setattr(module, "new_array", poisoned)
    monkeypatch.setattr(BrokenPlan, "__init__", lambda _, text: pytest.fail(f"broken plan: {text}"))


@pytest.fixture(scope="session")
def shared():
    require(SHARED.is_dir(), "needs the models and photos in ../shared")
    return SHARED


@pytest.fixture
def no_collector():
    """Only reference counts free objects, so other tests' garbage runs no finaliser during this one."""
    gc.disable()
    yield
    gc.enable()


@pytest.fixture
def default_sigint():
    """Python's handler until the test ends: a shell's background job, and its children, ignore SIGINT."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def seeded_draws(monkeypatch):
    """Random operators draw the same numbers in every run, so a statistical check has one outcome."""
    monkeypatch.setattr(settings, "default_seed", 0)


@pytest.fixture
def scaling_host(monkeypatch):
    """Gives the host x86's 16-bit product, for which plain IR stands in elsewhere."""
    target = replace(settings.host_target(), products=("pmaddwd",))
    monkeypatch.setitem(TARGETS, target.name, target)


@pytest.fixture
def nothing_runs(monkeypatch):
    """The test fails if the code of a compiled file is so much as loaded."""
    monkeypatch.setattr(finished, "_placed", lambda code: pytest.fail("a compiled file's code was loaded"))
