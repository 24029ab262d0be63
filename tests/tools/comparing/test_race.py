import multiprocessing
from dataclasses import replace

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from lanewise.tools.comparing.conversion import converted
from lanewise.tools.comparing.engines import ENGINES, Job
from lanewise.tools.comparing.match import TOLERANCE
from lanewise.tools.comparing.race import race, typical
from lanewise.tools.comparing.worker import EngineError, EngineProcess
from tests.support.small_models import two_layers


@pytest.fixture
def job(tmp_path):
    feeds = {"x": np.random.default_rng(0).random((1, 3, 16, 16), np.float32)}
    return Job(two_layers(tmp_path / "net.onnx"), feeds, ("y",), 1)


def right_outputs(job):
    return ReferenceEvaluator(str(job.path)).run(None, job.feeds)


def test_every_installed_engine_gives_the_right_answer_and_a_time(job, tmp_path):
    names = [name for name, engine in ENGINES.items() if engine.version() and "onnx" in engine.formats]
    results = race({name: (name, converted(name, job, tmp_path)) for name in names}, right_outputs(job), 1)
    assert list(results) == names
    for name, result in results.items():
        assert result.failure is None, name
        assert result.seconds > 0 and result.difference < TOLERANCE, name


def test_a_wrong_answer_and_a_refusal_are_reported_beside_each_other(job):
    entrants = {
        "wrong": ("lanewise", job),
        "refused": ("lanewise", replace(job, feeds={"z": job.feeds["x"]})),
    }
    rounds = []
    results = race(entrants, [2 * right_outputs(job)[0]], 2, lambda: rounds.append(None))
    assert results["wrong"].difference == pytest.approx(0.5, 0.01)
    assert results["refused"].seconds is None and "z" in results["refused"].failure
    assert len(rounds) == 2 and not multiprocessing.active_children()


def test_a_crash_is_an_error(job):
    with EngineProcess("lanewise", job) as runner:
        runner._process.kill()
        runner._process.join()
        with pytest.raises(EngineError, match="crashed"):
            runner.burst(0.01)


def test_slow_calls_and_one_lucky_call_do_not_move_the_time():
    assert typical([0.1] + [1] * 30 + [9] * 69) == 1
