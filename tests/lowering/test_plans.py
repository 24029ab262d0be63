"""What a plan does without: copies, memory for fused tensors, and new kernels for new sizes."""

import numpy as np
import pytest

from lanewise.compiler.pipeline import plan_graph, plan_in_passes
from lanewise.compiler.tracing import trace
from lanewise.graph.operators.movement import Concat, Slice, Transpose
from lanewise.importers import read_model
from tests.support.graphs import conv, depthwise, graph_of, square, tensor
from tests.support.guarded import check, on_host


def labels(graph, threads=1):
    return [
        label.split()[0]
        for step in plan_graph(graph, on_host("avx2"), threads).steps
        for label in step.label.split(" + ")
    ]


def channels_last(x):
    return Transpose((0, 2, 3, 1))(x)


def test_aligned_joins_splits_and_heads_copy_nothing():
    def build(x):
        joined = Concat(1)(conv(x, 16), conv(x, 8))
        return channels_last(Concat(1)(conv(Slice(1, 8, 16)(joined), 5), conv(Slice(3, 0, 9)(joined), 3)))

    assert labels(graph_of(build, tensor(1, 3, 9, 9))) == ["conv"] * 4


@pytest.mark.parametrize("threads", [1, 2])
def test_an_expansion_and_its_depthwise_are_one_step_with_nothing_in_the_arena(threads):
    graph = graph_of(lambda x: channels_last(depthwise(conv(x, 96), square(3, 2))), tensor(1, 8, 112, 112))
    plan = plan_graph(graph, on_host("avx2"), threads)
    assert (len(plan.steps), plan.arena_bytes) == (1, 0)
    assert plan.scratch_bytes < 96 * 112 * 112 * 4 // 8
    check(graph, on_host("avx2"))


def test_the_arena_is_reused():
    def build(x):
        for _ in range(40):
            x = conv(x, 16, square(5))
        return x

    assert (
        plan_graph(graph_of(build, tensor(1, 16, 64, 64)), on_host("avx2"), 1).arena_bytes
        < 3 * 16 * 64 * 64 * 4
    )


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("yunet_n_dyn", [(1, 3, 320, 320), (1, 3, 32, 32), (3, 3, 160, 640), (1, 3, 1024, 64)]),
        ("ppocr_det", [(1, 3, 640, 640), (1, 3, 32, 32), (2, 3, 96, 352), (1, 3, 736, 1472)]),
        ("ppocr_rec", [(1, 3, 48, 320), (6, 3, 48, 321), (2, 3, 48, 1999), (3, 3, 48, 512)]),
        ("ppocr_cls", [(1, 3, 48, 192), (6, 3, 48, 192), (2, 3, 48, 33)]),
    ],
)
def test_a_new_size_needs_no_new_kernel(shared, name, shapes):
    source = read_model(shared / f"models/onnx/{name}.onnx", "error")
    (subgraph,) = source.parts(frozenset())
    graphs = [
        trace(subgraph, [np.empty(shape, np.float32)], {i.name: i for i in source.inputs}) for shape in shapes
    ]
    first, *others = (set(plan_in_passes(graph, on_host("avx2"), 2).kernels) for graph in graphs)
    assert [kernels - first for kernels in others] == [set()] * len(others)
