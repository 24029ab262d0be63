"""How a sweep is shared out among threads."""

import itertools

import pytest

from lanewise.compiler.pipeline import plan_graph
from lanewise.executable.table import TASK_WORDS, TaskEntry
from lanewise.settings import host_target
from lanewise.shapes.sizes import specialise
from tests.support.graphs import traced
from tests.support.onnx_models import Net, noise


def softmax_plan(rows, threads):
    net = Net()
    net.Softmax(net.input(noise(rows, 256)))
    (graph,) = traced(net.model(), (rows, 256))
    return plan_graph(graph, host_target(), threads)


def tasks_by_thread(plan):
    """Of the only step, as the walker finds them in the table."""
    table = list(specialise(plan.words))
    threads, *starts = table[table[0] :]
    return [
        [TaskEntry(*table[at : at + TASK_WORDS]) for at in range(start, end, TASK_WORDS)]
        for start, end in itertools.pairwise(starts[: threads + 1])
    ]


@pytest.mark.parametrize("threads", [2, 3])
def test_a_large_sweep_gives_each_thread_several_tasks(threads):
    plan, (alone,) = softmax_plan(4096, threads), tasks_by_thread(softmax_plan(4096, 1))
    shares = tasks_by_thread(plan)
    assert len(plan.steps) == len(alone) == 1
    assert plan.threads == threads and [len(share) for share in shares] == [8] * threads
    tasks = list(itertools.chain(*shares))
    assert [task.first_row for task in tasks] == [0, *[task.end_row for task in tasks[:-1]]]
    assert tasks[-1].end_row == alone[0].end_row


def test_a_small_sweep_is_one_task():
    plan = softmax_plan(2, threads=3)
    assert plan.threads == 1 and [step.tasks for step in plan.steps] == [1]
