import gc
import itertools
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import lanewise
from lanewise.compiler import constants, templates
from lanewise.runtime import templates as plan_cache
from tests.support import open_networks
from tests.support.guarded import assert_matches, assert_same_bits
from tests.support.onnx_models import Net, filters, ints, noise, runtime_session


@pytest.fixture
def plans(monkeypatch, empty_cache):
    """An item for each template that is made."""
    made, make = [], templates.Compiler.template
    monkeypatch.setattr(templates.Compiler, "template", lambda *given: made.append(1) or make(*given))
    return made


@pytest.fixture
def packed(monkeypatch, empty_cache):
    """The bytes of each request for memory to pack constants in. It is slow, so that threads overlap."""
    sizes, pages = [], constants.pages
    monkeypatch.setattr(
        constants, "pages", lambda size: sizes.append(size) or time.sleep(0.02) or pages(size)
    )
    return sizes


def test_a_bucket_of_sizes_is_planned_once(dynamic, plans):
    model = lanewise.load(dynamic)
    model(noise(1, 3, 20, 20))
    for size in range(5, 81):
        model(noise(1, 3, size, 85 - size))
    assert len(plans) == 1
    model(noise(1, 3, 81, 40))
    assert len(plans) == 2


def test_a_bucket_of_batches_is_planned_once(dynamic, plans):
    model, images = lanewise.load(dynamic), noise(32, 3, 9, 9)
    model(images[:8])
    whole = model(images)
    for batch in range(2, 32):
        assert_same_bits([model(images[:batch])], [whole[:batch]])
    assert len(plans) == 1


def test_a_count_from_an_earlier_part_is_a_dimension(plans):
    net = Net()
    rows, scores = net.input(noise(200, 16)), net.input(noise(200))
    count = net.Cast(net.ReduceSum(net.Relu(net.Sign(scores))), to=7)
    net.Softmax(net.MatMul(net.Slice(rows, ints(0), count), filters(16, 16)))
    model, oracle = lanewise.load(net.model()), runtime_session(net.model())
    for kept in [40, *range(10, 161), 0, 1, 200]:
        feeds = {rows: noise(200, 16), scores: np.float32(np.arange(200) < kept)}
        assert_matches(model.run(feeds).values(), oracle(feeds).values())
        assert len(plans) == 2 or kept in (0, 1, 200)  # one for each part


def test_bits_do_not_depend_on_earlier_shapes(plans, tmp_path, monkeypatch):
    shapes, results = [(2, 3, 60, 12), (1, 3, 30, 30), (1, 3, 70, 44), (1, 3, 100, 100)], []
    for order in (1, -1):
        monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / str(order)))
        model = lanewise.load(open_networks.backbone(), 2)
        results.append([y for shape in shapes[::order] for y in model(noise(*shape))[::order]][::order])
    assert_same_bits(*results)
    assert len(plans) < 2 * len(shapes)  # some shapes ran on a template that was made for another


@pytest.mark.slow
def test_ten_thousand_shapes_leave_memory_flat(plans):
    model, x = lanewise.load(open_networks.detector(), 1), noise(4 * 101 * 101)
    sizes, used = list(itertools.product(range(2, 102), repeat=2)), []
    random.Random(0).shuffle(sizes)
    for some in (sizes[:2000], sizes[2000:]):
        for height, width in some:
            model(x[: 4 * height * width].reshape(1, 4, height, width))
        gc.collect()
        used.append((psutil.Process().memory_info().rss, sys.getallocatedblocks()))
    resident, objects = np.subtract(used[1], used[0])
    assert resident < 4 << 20 and objects < 8000 and len(plans) < 40


def test_a_bucket_of_sequence_lengths_is_planned_once(plans):
    net = Net(23)
    x = net.input(noise(1, 40, 32), [1, "tokens", 32])
    normal = net.MatMul(net.LayerNormalization(x, noise(32)), noise(32, 32) / 6)
    mixed = net.Attention(normal, normal, x, q_num_heads=2, kv_num_heads=2, is_causal=1)
    net.Softmax(net.Add(x, mixed), axis=1)
    model, oracle = lanewise.load(net.model()), runtime_session(net.model())
    for tokens in range(33, 65):
        feeds = {x: noise(1, tokens, 32)}
        assert_matches(model.run(feeds).values(), oracle(feeds).values())
    assert len(plans) == 1


def test_indices_from_the_end_do_not_take_a_plan_for_each_length(plans):
    net = Net()
    net.Gather(x := net.input(noise(2, 40), [2, "length"]), ints(0, -1, 3, -7), axis=1)
    model = lanewise.load(net.model())
    for length in range(40, 60):
        np.testing.assert_array_equal(model(feed := noise(2, length)), feed[:, [0, -1, 3, -7]])
    assert len(plans) == 1
    with pytest.raises(lanewise.LanewiseError, match="index -7"):
        model.run({x: noise(2, 6)})


def test_the_largest_extent_as_a_float_does_not_take_a_plan_for_each_size(plans):
    """torchvision pads a batch of images so."""
    net = Net()
    x = net.input(noise(9, 40), ["height", "width"])
    largest = net.ReduceMax(net.Cast(net.Shape(x), to=1))
    net.Expand(net.ReduceMin(x), net.Reshape(net.Cast(largest, to=7), ints(1)))
    model = lanewise.load(net.model())
    for height, width in zip(range(30, 50), range(50, 30, -1), strict=True):
        np.testing.assert_array_equal(
            model(feed := noise(height, width)), [[feed.min()] * max(height, width)]
        )
    assert len(plans) == 1


def test_plans_with_weights_of_their_own_are_bounded_in_bytes(plans, monkeypatch):
    monkeypatch.setattr(plan_cache, "_KEPT_BYTES", 80_000)  # each has its weights packed, and as they came
    net, x = Net(), noise(1, 64, 2, 2)
    net.Conv(net.input(x), net.input(noise(64, 64, 1, 1)))
    model = lanewise.load(net.model())
    for seed, planned in [(0, 1), (1, 2), (2, 3), (3, 4), (1, 4), (0, 5)]:
        weights = noise(64, 64, 1, 1, seed=seed)
        expected = np.einsum("oi,nihw->nohw", weights[..., 0, 0], x)
        np.testing.assert_allclose(model(x, weights), expected, atol=1e-4)
        assert len(plans) == planned


def test_simultaneous_first_calls_pack_the_weights_once(packed):
    net, start = Net(), threading.Barrier(16)
    net.Conv(net.input(noise(1, 256, 4, 4), [1, 256, "h", "w"]), noise(256, 256, 1, 1))
    model = lanewise.load(net.model(), 1)

    def call(number):
        start.wait()
        model(noise(1, 256, 4 + number % 4, 4))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(call, range(16)))
    assert 256 * 256 * 4 <= sum(packed) < 1.1 * 256 * 256 * 4


def _u_net():
    """Its convolutions have no biases, as before a batch normalisation."""
    net = Net()

    def conv(x, outputs, inputs):
        return net.Relu(net.Conv(x, noise(outputs, inputs, 3, 3) / inputs, pads=[1] * 4))

    skip = conv(conv(net.input(noise(1, 3, 16, 16), ["n", 3, "h", "w"]), 64, 3), 64, 64)
    deep = conv(conv(net.MaxPool(skip, kernel_shape=[2, 2], strides=[2, 2]), 256, 64), 256, 256)
    up = net.ConvTranspose(deep, noise(256, 64, 2, 2) / 16, strides=[2, 2])
    net.Conv(conv(net.Concat(skip, up, axis=1), 64, 128), noise(2, 64, 1, 1))
    return net.model()


@pytest.mark.parametrize("threads", [1, 2])
def test_shapes_in_turn_share_one_packing_and_keep_their_plans(threads, plans, packed, monkeypatch):
    monkeypatch.setattr(plan_cache, "_KEPT_BYTES", 1 << 18)  # the weights exceed it, as a real U-Net's do
    network = _u_net()
    model, reference = lanewise.load(network, threads), runtime_session(network)
    for height, width in [(32, 32), (16, 132), (132, 6)] * 2:
        feeds = {"x0": noise(1, 3, height, width)}
        assert_matches(model.run(feeds).values(), reference(feeds).values())
    assert len(plans) == 3
    assert sum(packed[1:]) < packed[0] / 100
