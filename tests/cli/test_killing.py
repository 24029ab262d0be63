"""A run that is killed or interrupted, and runs on a Dask cluster, whose workers may be killed too."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.cli.test_run import UNIT, picture
from tests.cli.test_tables import rows_of
from tests.support.availability import require_module

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="needs signals and pipes")]
FILES, STALL = 60, 30


@pytest.fixture
def command(cli, colours):
    """Up to the table's name. `expected.csv` is its table."""
    for number in range(FILES):
        picture(f"in/{number:02}.png", (number, 30, 0))
    command = ("run", colours, "in", "--labels", "labels.txt", "-t", 2, *UNIT, "-o")
    assert cli(*command, "expected.csv").code == 0
    return command


def assert_complete():
    assert Path("t.csv").read_bytes() == Path("expected.csv").read_bytes()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def stalled(*arguments):
    """Gives a run that has written rows and waits for a file, which is a pipe, and the way to fill that."""
    path = Path(f"in/{STALL}.png")
    contents = path.read_bytes()
    path.unlink(), os.mkfifo(path)
    with subprocess.Popen(
        [sys.executable, "-m", "lanewise", *map(str, arguments)], stderr=subprocess.PIPE
    ) as run:
        try:
            until(lambda: Path("t.csv").exists() and Path("t.csv").read_bytes().count(b"\n") > 30)
            with path.open("wb", buffering=0) as pipe:
                yield run, lambda: (pipe.write(contents), pipe.close())
                run.kill(), run.wait()  # before it can find the pipe empty
        finally:
            run.kill()
    path.unlink(), path.write_bytes(contents)


def test_a_killed_run_goes_on(cli, command):
    with stalled(*command, "t.csv"):
        assert "another run is writing" in cli(*command, "t.csv", "--resume").err
    assert "done before" in cli(*command, "t.csv", "--resume").out
    assert_complete()


def test_ctrl_c_ends_a_run_quietly(cli, command, default_sigint):
    with stalled(*command, "t.csv") as (run, release):
        run.send_signal(signal.SIGINT), release()
        assert run.wait(20) == 130 and b"Traceback" not in run.stderr.read()
    assert len(rows_of("t.csv")) < 3 * FILES and cli(*command, "t.csv", "--resume").code == 0
    assert_complete()


def test_dask_is_asked_for_by_its_extra(cli, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "lanewise[dask]" in cli(*command, "t.csv", "--scheduler", "tcp://127.0.0.1:1").err


def test_a_scheduler_that_does_not_answer_ends_the_run(command):
    require_module("distributed")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        arguments = [*map(str, command), "t.csv", "--scheduler", f"127.0.0.1:{deaf.getsockname()[1]}"]
        impatient = os.environ | {"DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "1s"}
        done = subprocess.run(
            [sys.executable, "-m", "lanewise", *arguments], env=impatient, capture_output=True
        )
    assert done.returncode == 1 and done.stderr.startswith(b"error: cannot reach the scheduler")
    assert done.stderr.count(b"\n") == 1


@pytest.fixture(scope="module")
def cluster():
    """Its workers start in another folder than any test's, so they cannot find a model or a picture."""
    distributed, dask = require_module("distributed"), require_module("dask")
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        distributed.LocalCluster(**settings, silence_logs=50) as cluster,
    ):
        yield cluster


def test_a_cluster_gives_the_same_table_with_few_files_in_flight(cluster, cli, command):
    counts = []

    class Counting(require_module("distributed").SchedulerPlugin):
        def transition(self, *arguments, **more):
            counts.append(sum(task.state != "released" for task in cluster.scheduler.tasks.values()))

    cluster.scheduler.add_plugin(Counting(), name="counting")
    Path("in/torn.jpg").write_text("torn"), os.symlink("nowhere", "in/gone.jpg")
    cli(*command, "expected.csv", "--force")
    assert cli(*command, "t.csv", "--scheduler", cluster.scheduler_address).code == 1
    cluster.scheduler.remove_plugin("counting")
    assert_complete()
    assert 1 < max(counts) < FILES / 2


def test_a_fault_of_the_whole_job_comes_back_from_a_worker(cluster, cli, command):
    Path("labels.txt").write_text("a\nb")
    code, _, err = cli(*command, "t.csv", "--scheduler", cluster.scheduler_address)
    assert code == 1 and "error: there are 2 labels for 3 classes" in err


def test_a_killed_client_leaves_nothing_on_the_cluster_and_goes_on(cluster, cli, command):
    def leftovers():
        return [
            name
            for name in [*cluster.scheduler.worker_plugins, *cluster.scheduler.tasks]
            if "lanewise" in name
        ]

    arguments = (*command, "t.csv", "--scheduler", cluster.scheduler_address)
    with stalled(*arguments):
        assert leftovers()
    until(lambda: not leftovers())
    assert "done before" in cli(*arguments, "--resume").out
    assert_complete()


def test_the_job_outlives_all_of_its_workers(cluster, command):
    with stalled(*command, "t.csv", "--scheduler", cluster.scheduler_address) as (run, release):
        for nanny in cluster.workers.values():
            os.kill(nanny.pid, signal.SIGKILL)
        release()
        assert run.wait(60) == 0
    assert_complete()


def test_only_the_file_that_kills_workers_gets_an_error(cluster, cli, command):
    distributed = require_module("distributed")

    class Crashing(distributed.WorkerPlugin):
        def setup(self, worker):
            from lanewise.tools.running.job import RunJob

            decode = RunJob.decode
            RunJob.decode = lambda job, files: (
                os._exit(1) if files[0].name == "crash.png" else decode(job, files)
            )

    picture("crash.png", "red")
    with distributed.Client(cluster) as client:
        client.register_plugin(Crashing())
        arguments = (
            *command[:2],
            "crash.png",
            *command[2:],
            "t.csv",
            "--scheduler",
            cluster.scheduler_address,
        )
        assert cli(*arguments).code == 1
    first, *others = rows_of("t.csv")
    assert first["error"] == "every worker that took this file died" and others == rows_of("expected.csv")
