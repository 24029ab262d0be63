"""How steps are shared out among threads."""

from dataclasses import replace

import pytest

from lanewise.compiler.pipeline import plan_graph
from lanewise.executable.table import HEAD_WORDS, STEP_WORDS, TASK_WORDS, StepEntry, TableHead, TaskEntry
from lanewise.graph.expression import X
from lanewise.graph.operators.arithmetic import MatMul, Reduce
from lanewise.graph.operators.rowwise import Attention, Softmax
from lanewise.shapes.sizes import specialise, unfixed
from lanewise.targets import TARGETS
from tests.support.graphs import conv, graph_of, on_images, tensor, weights

TARGET = TARGETS["avx512"]


def steps_of(graph, threads, target=TARGET):
    """The threads and the tasks of each, as the walker finds them in the table."""
    table = list(specialise(plan_graph(graph, target, threads).words))
    tasks = [
        TaskEntry(*table[at : at + TASK_WORDS])
        for at in range(TableHead(*table[:HEAD_WORDS]).tasks, len(table), TASK_WORDS)
    ]
    steps = [StepEntry(*table[HEAD_WORDS:][:STEP_WORDS])]
    while steps[-1].end_task < len(tasks):
        steps.append(StepEntry(*table[HEAD_WORDS + len(steps) * STEP_WORDS :][:STEP_WORDS]))
    return [(step.threads, tasks[step.first_task : step.end_task]) for step in steps]


def softmax(*shape):
    return graph_of(Softmax((len(shape) - 1,)), tensor(*shape))


@pytest.mark.parametrize("threads", [2, 3, 16])
def test_a_large_sweep_gives_each_thread_several_tasks(threads):
    ((shared, tasks),), ((_, (alone,)),) = (steps_of(softmax(4096, 256), count) for count in (threads, 1))
    assert shared == threads and len(tasks) >= 3 * threads
    assert [task.first_row for task in tasks] == [0, *[task.end_row for task in tasks[:-1]]]
    assert tasks[-1].end_row == alone.end_row


def test_a_small_sweep_is_one_task():
    assert [(threads, len(tasks)) for threads, tasks in steps_of(softmax(2, 256), 3)] == [(1, 1)]


def test_a_small_model_takes_only_some_of_the_threads():
    assert 1 < plan_graph(softmax(256, 256), TARGET, 32).threads < 8


def test_attention_with_few_heads_is_shared_by_heads_and_queries():
    ((threads, tasks),) = steps_of(graph_of(Attention(X, X), *[tensor(1, 3, 197, 64) for _ in range(3)]), 16)
    assert threads >= 15 and len({task.first_image for task in tasks}) == 3


def test_a_small_map_with_few_panels_is_shared_by_rows_and_channels():
    threads, tasks = steps_of(on_images(lambda x: conv(x, 128), (1, 2048, 7, 7), channels_last=True), 16)[-1]
    assert threads > 7 and all(len({getattr(x, end) for x in tasks}) > 1 for end in ("end_row", "end_group"))


def test_a_product_that_waits_for_memory_is_shared():
    """A classifier has too little arithmetic to be worth it, so it is not while its weights stay in cache."""
    graph = graph_of(lambda x: MatMul()(x, weights(192, 1000)), tensor(1, 192))
    caches = [replace(TARGET, cache_bytes=size) for size in (512 << 10, 1024 << 10)]
    assert [steps_of(graph, 4, target)[0][0] for target in caches] == [4, 1]


@pytest.mark.parametrize("kind", ["sum", "max"])
def test_a_large_reduction_to_few_totals_is_shared(kind):
    graph = graph_of(Reduce(kind, (2, 3)), tensor(1, 2, 1024, 1024))
    assert steps_of(graph, 8)[0][0] == 8


@pytest.mark.parametrize(
    "shape", [(720, 1280, 3), (100_000, 2), tuple(map(unfixed, (300, 300, 300)))], ids=str
)
def test_a_reduction_stays_whole_if_its_rows_may_be_short(shape):
    assert len(steps_of(graph_of(Reduce("max", tuple(range(len(shape)))), tensor(*shape)), 8)) == 1
