import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest

from benchmarks import cores, products
from tests.support.onnx_models import Net, noise


@pytest.mark.parametrize(
    ("threads", "tasks", "seconds"),
    [(1, [1, 2], 3), (2, [1, 1, 1], 2.5), (2, [3, 1, 1, 1], 3.5), (4, [2, 1], 2.5)],
)
def test_a_step_takes_as_long_as_its_busiest_core_and_a_barrier(threads, tasks, seconds):
    assert cores.makespan(cores.TimedStep(threads, np.array(tasks)), barrier=0.5) == seconds


@pytest.mark.skipif(sys.platform == "win32", reason="the clock is POSIX's")
def test_every_task_of_each_plan_is_timed(tmp_path):
    net, x = Net(), noise(1, 64, 64, 64)
    net.Conv(net.input(x), noise(64, 64, 1, 1))
    onnx.save(net.model(), tmp_path / "net.onnx")
    files = SimpleNamespace(job=lambda *_: SimpleNamespace(path=tmp_path / "net.onnx", feeds={"x0": x}))
    plans = cores.task_times(files, "net", (1, 4), rounds=1)
    assert [max(step.threads for step in steps) for steps in plans.values()] == [1, 4]
    assert all(len(step.tasks) >= step.threads and step.tasks.all() for step in plans[1] + plans[4])


@pytest.mark.parametrize("arithmetic", products.ARITHMETICS)
def test_all_splits_of_a_product_are_timed_and_agree(monkeypatch, arithmetic):
    monkeypatch.setattr(products, "OUTPUTS", 32)
    assert len(products.measure(arithmetic, 5, 1, rounds=1)) == 2 * len(products.SPLITS[5])
