"""A fault in one phase must stop the compiler, and never reach native code."""

import numpy as np
import pytest

from lanewise.compiler import pipeline
from lanewise.compiler.graphs import run_graph
from lanewise.compiler.templates import Compiler
from lanewise.graph.expression import X
from lanewise.graph.node import Graph
from lanewise.graph.operators.arithmetic import Map
from lanewise.graph.operators.movement import Broadcast, Concat
from lanewise.settings import host_target
from tests.support.graphs import graph_of, tensor

JOINED = graph_of(lambda x: Concat(0)(Map(X * 2)(x), Map(X + 1)(x)), tensor(3, 5))


def broken(text):
    """In every test, a broken plan is a failure."""
    return pytest.raises(pytest.fail.Exception, match=text)


@pytest.mark.parametrize(
    ("spoil", "text"),
    [
        (lambda view: view.transposed((1, 0)), r"has a view of float32 \(5, 3\)"),
        (lambda view: view._replace(dtype=np.dtype(np.int32)), "has a view of int32"),
        (lambda view: view._replace(offset=16), "bytes 64 to 124 in a buffer of 120"),
        (lambda view: view._replace(strides=(-10, 1)), "bytes -20 to 80"),
    ],
)
def test_a_wrong_view(monkeypatch, spoil, text):
    choose_layouts = pipeline.choose_layouts

    def spoilt(*arguments):
        (node, views), *others = choose_layouts(*arguments).items()
        return dict([(node, views._replace(output=spoil(views.output))), *others])

    monkeypatch.setattr(pipeline, "choose_layouts", spoilt)
    with broken(text):
        pipeline.plan_graph(JOINED, host_target(), 1)


def test_a_part_of_an_output_that_nothing_writes(monkeypatch):
    kernel_calls = pipeline.kernel_calls
    monkeypatch.setattr(
        pipeline, "kernel_calls", lambda at: [] if at.views.output.offset else kernel_calls(at)
    )
    with broken("only 60 of the 120 bytes of output 0 are written"):
        pipeline.plan_graph(JOINED, host_target(), 1)


def test_images_that_do_not_make_up_the_batch(monkeypatch):
    batch, image = tensor(2, 1 << 20), tensor(1, 1 << 20)
    monkeypatch.setattr(pipeline, "one_image", lambda graph: Graph((image,), (Map(X * 2)(image),)))
    with broken("2 images like"):
        pipeline.plan_by_images(Graph((batch,), (Broadcast((4, 2, 1 << 20))(batch),)), host_target(), 1)


@pytest.mark.parametrize(
    "array",
    [
        np.zeros((5, 3), np.float32).T,
        np.broadcast_to(np.float32(0), (3, 5)),
        np.zeros((2, 5), np.float32),
        np.zeros((3, 5), np.int8),
        np.zeros((3, 5), ">f4"),
        np.zeros(61, np.uint8)[1:].view(np.float32).reshape(3, 5),
    ],
)
def test_an_array_that_is_not_as_planned(array):
    with pytest.raises(AssertionError, match=r"takes aligned arrays|no template takes"):
        run_graph(JOINED, [array], Compiler(host_target(), 1))
