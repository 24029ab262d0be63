import numpy as np
import pytest

import lanewise
from lanewise.graph.compositions import mean
from lanewise.graph.expression import X, Y
from lanewise.graph.node import Graph
from lanewise.graph.operators.arithmetic import Map, MatMul
from lanewise.graph.operators.movement import Concat, Reshape, Slice, Transpose
from lanewise.passes.one_image import one_image
from tests.support.graphs import graph_of, tensor, weights
from tests.support.guarded import assert_matches, seeded_inputs
from tests.support.onnx_models import Net, floats, ints, noise
from tests.support.random_graphs import random_graph


def test_images_one_at_a_time_mean_the_same_as_the_batch():
    separable = 0
    for seed in range(150):
        graph = random_graph(seed, layers=4)
        if graph.inputs[0].shape[0] > 1 and (single := one_image(graph)):
            (batch,) = seeded_inputs(graph)
            parts = zip(*[single.evaluate(image[None]) for image in batch], strict=True)
            assert_matches([np.concatenate(part) for part in parts], graph.evaluate(batch))
            separable += 1
    assert separable > 20


@pytest.mark.parametrize(
    "mix",
    [
        lambda x: Map(X - Y)(x, mean(x, (0,))),
        lambda x: Map(X + Y)(x, weights(3, 1)),
        lambda x: Map(X + Y)(x, Transpose((1, 0))(x)),
        lambda x: MatMul()(x, x),
        lambda x: MatMul()(weights(3, 3), x),
        lambda x: Concat(1)(x, weights(3, 2)),
        lambda x: Reshape((3, 3))(Slice(0, 8, 9, -1)(Reshape((9,))(x))),
        Slice(0, 2, 3, -1),
        Transpose((1, 0)),
    ],
)
def test_a_batch_whose_images_meet_stays_whole(mix):
    assert one_image(graph_of(mix, tensor(3, 3))) is None


def test_a_constant_output_keeps_the_batch_whole():
    x = tensor(3, 3)
    assert one_image(Graph((x,), (x, weights(3, 3)))) is None


@pytest.mark.parametrize("expanded_first", [False, True])
@pytest.mark.parametrize("copies", [0, 1, 4])
def test_one_large_image_is_expanded_along_the_batch(copies, expanded_first):
    net, x = Net(), noise(1, 32, 128, 128)
    kept = net.Relu(net.input(x, ["batch", *x.shape[1:]]))
    names = [kept, net.Expand(kept, ints(copies, 1, 1, 1))]
    found = lanewise.load(net.model(*names[:: -1 if expanded_first else 1])).run(net.feeds)
    np.testing.assert_array_equal(found[kept], np.maximum(x, 0))
    np.testing.assert_array_equal(found[names[1]], np.maximum(x, 0).repeat(copies, axis=0))


def test_an_empty_batch_with_an_output_of_one_element():
    net = Net()
    x = net.input(noise(0, 3, 2), ["batch", 3, 2])
    net.Concat(net.Reshape(x, ints(-1)), floats(7), axis=0)
    np.testing.assert_array_equal(lanewise.load(net.model())(noise(0, 3, 2)), [7])


def test_a_large_batch_gives_the_bits_of_its_images(shared):
    batch = np.random.default_rng(0).random((3, 3, 160, 192), np.float32) * 255
    with lanewise.load(shared / "models/onnx/yunet_n_dyn.onnx") as model:
        alone = zip(*[model(image[None]) for image in batch], strict=True)
        for together, parts in zip(model(batch), alone, strict=True):
            np.testing.assert_array_equal(together, np.concatenate(parts))
