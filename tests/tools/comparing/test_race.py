import multiprocessing
from dataclasses import replace

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from lanewise.tools.comparing.conversion import converted
from lanewise.tools.comparing.engines import ENGINES, Job
from lanewise.tools.comparing.match import TOLERANCE, worst_difference
from lanewise.tools.comparing.race import Entrant, race, typical
from lanewise.tools.comparing.worker import EngineError, EngineProcess, wait_until_idle
from tests.support.small_models import two_layers


@pytest.fixture
def job(tmp_path):
    feeds = {"x": np.random.default_rng(0).random((1, 3, 16, 16), np.float32)}
    return Job(two_layers(tmp_path / "net.onnx"), feeds, ("y",), 1)


def right_outputs(job):
    return ReferenceEvaluator(str(job.path)).run(None, job.feeds)


def test_every_installed_engine_gives_the_right_answer_and_a_time(job, tmp_path):
    names = [name for name, engine in ENGINES.items() if engine.version() and "onnx" in engine.formats]
    results = race({name: Entrant(ENGINES[name], converted(name, job, tmp_path)) for name in names}, 1)
    assert list(results) == names
    for name, result in results.items():
        assert result.failure is None, name
        assert result.seconds > 0 and worst_difference(result.answers[0], right_outputs(job)) < TOLERANCE, (
            name
        )


def test_answers_and_a_refusal_are_reported_beside_each_other(job):
    other = replace(job, feeds={"x": 1 - job.feeds["x"]})
    entrants = {
        "runs": Entrant(ENGINES["lanewise"], job, [other.feeds]),
        "refused": Entrant(ENGINES["lanewise"], replace(job, feeds={"z": job.feeds["x"]})),
    }
    rounds = []
    results = race(entrants, 2, lambda: rounds.append(None))
    for answer, asked in zip(results["runs"].answers, [job, other], strict=True):
        assert worst_difference(answer, right_outputs(asked)) < TOLERANCE
    assert results["refused"].seconds is None and "z" in results["refused"].failure
    assert len(rounds) == 2 and not multiprocessing.active_children()


def test_a_crash_is_an_error(job):
    with EngineProcess(ENGINES["lanewise"], job) as process:
        process._process.kill()
        process._process.join()
        with pytest.raises(EngineError, match="crashed"):
            process.burst(0.01)


def test_no_engine_always_follows_the_same_one(job, monkeypatch):
    turns = []
    monkeypatch.setattr(EngineProcess, "burst", lambda process, seconds: turns.append(process) or [1])
    race(dict.fromkeys("ab", Entrant(ENGINES["lanewise"], job)), 40)
    assert len(set(turns[::2])) == 2


def test_a_spinning_thread_is_waited_for(monkeypatch):
    readings = iter([0, 0.02, 0.02, 0.04, 0.04, 0.04, "unread"])  # CPU seconds, around each pause
    monkeypatch.setattr("lanewise.tools.comparing.worker.process_time", readings.__next__)
    wait_until_idle()
    assert list(readings) == ["unread"]


def test_slow_calls_and_one_lucky_call_do_not_move_the_time():
    assert typical([0.1] + [1] * 30 + [9] * 69) == 1
