"""Threads, forks, signals and exit."""

import ctypes
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise
from lanewise.executable.control import WANTED
from lanewise.executable.frame import ChoiceField
from lanewise.runtime.loader import native_function
from lanewise.runtime.pool import process_pool
from tests.support.generated import callback
from tests.support.graphs import fixed_plan, plans_of
from tests.support.onnx_models import Net, noise

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def test_many_callers_get_the_bits_of_a_lone_call(fixed, dynamic, x):
    alone = lanewise.load(dynamic, 1)
    shared = [lanewise.load(dynamic, 2), lanewise.load(dynamic, 3)]
    inputs = [noise(1 + n % 2, 3, 10 + n, 60 - n) for n in range(40)]  # more than a model keeps plans for
    cases = [(model, array, alone(array)) for model in shared for array in inputs]
    cases += [(lanewise.load(fixed, 2), x, lanewise.load(fixed, 1)(x))] * 10

    def call(seed):
        for position in np.random.default_rng(seed).integers(len(cases), size=200):
            model, array, expected = cases[position]
            assert np.array_equal(model(array), expected)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(8)))


def test_a_frozen_clock(fixed, script):
    code = """
        time.perf_counter = lambda: 1.0
        model = lanewise.load(path, 2)
        assert np.array_equal(model(x), lanewise.load(path, 1)(x))
        rates = [(step.gflops, step.gbps, step.share_of_limit) for step in model.profile({"x0": x})]
        print(threading.active_count(), np.isfinite(rates).all())
    """
    assert script(code, fixed) == "2 True\n"


@pytest.mark.portable
@pytest.mark.parametrize("threads", [2, 3])
def test_every_worker_takes_tasks(threads):
    net, x, takers = Net(), noise(1, 64, 96, 96), set()
    net.Conv(net.input(x), noise(64, 64, 1, 1))
    model = lanewise.load(net.model(), threads)

    def slow_kernel():
        takers.add(threading.get_ident())
        time.sleep(0.001)
        return 0

    fixed_plan(model).frame.sites[0].last_used.kernels[:] = callback(slow_kernel)
    deadline = time.monotonic() + 10
    while len(takers) < threads and time.monotonic() < deadline:
        model(x)
    assert len(takers) == threads


def test_closing_under_running_calls(fixed, x):
    model = lanewise.load(fixed, 2)
    expected = model(x)

    def call_until_closed():
        with pytest.raises(lanewise.LanewiseError, match="closed"):
            while True:
                assert np.array_equal(model(x), expected)

    with ThreadPoolExecutor(3) as pool:
        calls = [pool.submit(call_until_closed) for _ in range(3)]
        time.sleep(0.05)
        model.close()
        for call in calls:
            call.result()


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.portable
def test_denormals_are_flushed_in_products_only(threads):
    net, tiny = Net(), np.full((1, 16, 128, 128), 1e-40, np.float32)
    x = net.input(tiny)
    before, product = net.Mul(x, np.float32(2)), net.Conv(x, np.ones((16, 16, 1, 1), np.float32))
    found = lanewise.load(
        net.model(before, product, net.Add(x, x), net.Conv(x, noise(4, 16, 1, 1))), threads
    )(tiny)
    for result, expected in zip(found, (tiny * 2, 0, tiny * 2, 0), strict=True):
        assert_array_equal(result, expected)
    assert (tiny * 2).view(np.uint32).all()


def test_idle_workers_sleep(fixed, script):
    code = """
        lanewise.load(path, 2)(x)
        assert threading.active_count() == 2
        time.sleep(0.2)
        before = time.process_time()
        time.sleep(0.3)
        print(time.process_time() - before)
    """
    assert float(script(code, fixed)) < 0.03


_FORK = """
def fork(work):
    if not (child := os.fork()):
        signal.alarm(30)
        os._exit(0 if work() else 1)
    assert os.waitpid(child, 0)[1] == 0
"""


@posix
def test_a_fork_in_mid_run(either, script):
    code = """
model, wrong = lanewise.load(path, 2), []
expected = model(x)
def busy():
    while True:
        wrong.extend([] if np.array_equal(model(x), expected) else [1])
for _ in range(2):
    threading.Thread(target=busy, daemon=True).start()
for _ in range(15):
    fork(lambda: all(np.array_equal(model(x), expected) for _ in range(20)) and threading.active_count() == 2)
print(len(wrong))
"""
    assert script(_FORK + code, either) == "0\n"


@posix
@pytest.mark.parametrize(
    "moment", ["lanewise.runtime.pool", "lanewise.compiler.code", "lanewise.importers.onnx.rules", "compile"]
)
def test_a_fork_in_mid_import_or_mid_compile(fixed, script, empty_cache, moment):
    code = f"""
reached = threading.Event()
def pause(name):
    if name == {moment!r} and not reached.is_set():
        reached.set()
        time.sleep(0.1)
class Finder:
    def find_spec(name, *rest):
        pause(name)
sys.meta_path.insert(0, Finder)
def load():
    sys.setprofile(lambda frame, *rest: frame.f_code.co_name == "emit_object" and pause("compile"))
    lanewise.load(path, 2)
thread = threading.Thread(target=load)
thread.start()
reached.wait()
fork(lambda: np.isfinite(lanewise.load(path, 2)(x)).all())
thread.join()
print("done")
"""
    assert script(_FORK + code, fixed) == "done\n"


@posix
def test_a_fork_while_another_thread_packs_the_same_model(dynamic, script, empty_cache):
    code = """
from lanewise.compiler import constants
model, pages, packing, forked = lanewise.load(path, 1), constants.pages, threading.Event(), threading.Event()
def paused(size):
    constants.pages = pages
    packing.set()
    forked.wait()
    return pages(size)
constants.pages = paused
thread = threading.Thread(target=model, args=[x])
thread.start()
packing.wait()
fork(lambda: np.array_equal(model(x), lanewise.load(path, 1)(x)))
forked.set()
thread.join()
print("done")
"""
    assert script(_FORK + code, dynamic) == "done\n"


@posix
def test_ctrl_c_at_any_moment_leaves_the_model_usable(dynamic, script):
    code = """
        from lanewise.runtime.pool import process_pool
        expected, model = lanewise.load(path, 1)(x), lanewise.load(path, 2)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook = lambda error: signal.setitimer(signal.ITIMER_REAL, 1e-4)  # lost in a finaliser
        for attempt in range(300):
            try:
                signal.setitimer(signal.ITIMER_REAL, 1e-5 + attempt * 7e-6)
                while True:
                    model(x[:, :, attempt % 40 :])
            except KeyboardInterrupt:
                assert np.array_equal(model(x), expected)
        print(process_pool()._blocks[0].owner._is_owned())
    """
    assert script(code, dynamic) == "False\n"


def test_ctrl_c_at_each_moment_of_a_call_frees_the_pool(either, script):
    code = """
        import gc
        from lanewise.runtime.pool import process_pool
        model = lanewise.load(path, 2)
        expected = model(x)
        gc.disable()  # a strike that is lost in a finaliser would end the loop early
        def interrupted(moment):
            moments = iter(range(moment))
            def strike(frame, event, argument):  # Python runs handlers on entry and after a built-in's call
                if event in ("call", "c_return") and next(moments, None) is None:
                    raise KeyboardInterrupt
            try:
                sys.setprofile(strike)
                model(x)
                sys.setprofile(None)
            except KeyboardInterrupt:
                return True
        moment = 0
        while interrupted(moment):
            assert not process_pool()._blocks[0].owner._is_owned(), f"still taken after moment {moment}"
            assert np.array_equal(model(x), expected)
            moment += 1
        print(moment)
    """
    assert int(script(code, either)) > 10


def test_exit_with_calls_under_way(fixed, script):
    code = """
        model = lanewise.load(path, 2)
        def busy():
            while True:
                model(x)
        for _ in range(3):
            threading.Thread(target=busy, daemon=True).start()
        time.sleep(0.05)
        print(model(x).shape)
    """
    assert script(code, fixed) == "(1, 8, 48, 48)\n"


def test_a_thread_that_is_only_green_never_serves(fixed, script):
    """Under gevent a thread runs on its starter's, which a sleeping worker would never give back."""
    code = """
        threading.Thread.start = threading.Thread.run
        print(np.array_equal(lanewise.load(path, 2)(x), lanewise.load(path, 1)(x)))
    """
    assert script(code, fixed) == "True\n"


def test_workers_are_kept_awake_between_plans(x):
    """A tape is evaluated outside any plan, so its interpreter is the place to look from."""
    net = Net()
    y = net.Conv(net.input(x, [1, 3, "height", "width"]), noise(32, 3, 3, 3))
    net.Neg(net.Cast(net.NonZero(net.Relu(y)), to=1))
    model, seen = lanewise.load(net.model(), 2), []
    last = plans_of(model, {"x0": x})[-1]
    record = last.frame.sites[last.subgraph].last_used._record
    evaluate = native_function(int(record[ChoiceField.EVALUATE]), ctypes.c_int, *[ctypes.c_void_p] * 3)
    wanted = process_pool()._memory[WANTED:][:1]
    record[ChoiceField.EVALUATE] = callback(lambda *words: seen.append(wanted[0]) or evaluate(*words), 3)
    model(-x)
    assert seen == [2] and wanted[0] == 0
