"""What is kept from call to call, and what must not be."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from lanewise import ops
from lanewise.compiler import templates
from lanewise.compiler.constants import PackedConstants
from lanewise.kernels.kernel import Kernel
from lanewise.ops import running
from lanewise.runtime import calls
from lanewise.runtime.memory import Workspaces
from lanewise.targets import TARGETS
from tests.ops import oracles
from tests.support.guarded import assert_matches, on_host

normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
SIZES = [
    (1, 1, 1),
    (2, 1, 1),
    (1, 2, 1),
    (1, 1, 2),
    (1, 2, 2),
    (3, 5, 4),
    (1, 8, 8),
    (2, 17, 33),
    (1, 300, 200),
]
CALLS = {
    "depthwise": partial(ops.depthwise_conv2d, weight=normal((12, 1, 3, 3)), stride=2, padding="same"),
    "conv": partial(ops.conv2d, weight=normal((7, 12, 3, 3)), padding=1),
    "pointwise": partial(ops.conv2d, weight=normal((7, 12, 1, 1))),
    "transposed": partial(ops.depthwise_conv_transpose2d, weight=normal((12, 1, 3, 3)), stride=2, padding=1),
    "grouped": partial(ops.conv2d, weight=normal((6, 4, 3, 3)), padding=1, groups=3),
    "max": partial(ops.max_pool2d, kernel=9, stride=1, padding=4, channels=12),
    "average": partial(ops.avg_pool2d, kernel=3, stride=2, padding=1, ceil_mode=True, channels=12),
    "pad": partial(ops.pad, padding=(1, 2), channels=12),
    "im2col": partial(ops.im2col, kernel=3, padding=1, channels=12),
    "convert": lambda x, layout, **options: [
        ops.convert_layout(x, layout, to, 12, **options) for to in ("NCHW", "NHWC8", "C8HWN8")
    ],
}


@pytest.fixture
def kernels_used(monkeypatch):
    """Every kernel that a plan asks for, whether or not another test has compiled it."""
    used, symbol_for = set(), templates.symbol_for

    def spy(generator, target):
        if isinstance(generator, Kernel):
            used.add(generator)
        return symbol_for(generator, target)

    monkeypatch.setattr(templates, "symbol_for", spy)
    return used


def assert_first_size_settles(call, layout, used):
    first = None
    for batch, height, width in SIZES:
        call(oracles.packed(normal((batch, 12, height, width)), layout), height, width)
        first = first or used.copy()
        assert first and used == first, (batch, height, width)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "NWHC", "NC8HW8", "C8HWN8"])
@pytest.mark.parametrize("name", CALLS)
def test_a_new_size_needs_no_new_code(name, layout, kernels_used):
    assert_first_size_settles(lambda x, *_: CALLS[name](x, layout=layout), layout, kernels_used)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "NC8HW8", "C8HWN8"])
def test_nor_does_the_padding_that_makes_a_block_fit(layout, kernels_used):
    def round_trip(x, height, width):
        padding, options = (1, 1, (height + 1) % 2, (width + 1) % 2), {"layout": layout, "channels": 12}
        ops.batch_to_space(ops.space_to_batch(x, 2, padding, **options), 2, padding, **options)

    assert_first_size_settles(round_trip, layout, kernels_used)


@pytest.mark.parametrize("layout", ["NCHW", "NC8HW8", "NHWC"])
@pytest.mark.parametrize("name", ["depthwise", "conv", "transposed", "grouped", "max"])
@pytest.mark.parametrize("target", ["avx2", "avx512"])
def test_no_whole_array_goes_through_another_layout(target, name, layout, monkeypatch):
    """The workspace may be a few times the cache, so the array must be many times that."""
    monkeypatch.setattr(running, "host_target", lambda: on_host(target))
    rows = TARGETS[target].cache_bytes // 1024
    x, workspaces = oracles.packed(normal((1, 12, rows, 400)), layout), Workspaces()
    monkeypatch.setattr(running, "_workspaces", workspaces)
    CALLS[name](x, layout=layout, threads=1)
    assert workspaces.idle[0].size < x.nbytes / 3


@pytest.fixture
def templates_made(monkeypatch):
    made, template = [], templates.Compiler.template

    def spy(*arguments):
        result = template(*arguments)
        made.append(result[0])
        return result

    monkeypatch.setattr(templates.Compiler, "template", spy)
    return made


@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "NC8HW8", "C8HWN8"])
@pytest.mark.parametrize("name", CALLS)
def test_a_new_size_makes_no_new_template(name, layout, templates_made):
    """No other test asks for five threads, so none has made the first template."""
    counts = []
    for batch, height, width in [(2, 20, 20), (2, 21, 18), (3, 9, 33), (4, 30, 11)]:
        CALLS[name](oracles.packed(normal((batch, 12, height, width)), layout), layout=layout, threads=5)
        counts.append(len(templates_made))
    assert counts == [3 if name == "convert" else 1] * 4


def test_a_small_image_wakes_no_threads_after_a_large_one(monkeypatch):
    layer = ops.DepthwiseConv2d(normal((16, 1, 3, 3)), padding=1)
    for size in (3, 200, 4):
        layer(normal((1, size, size, 16)), threads=2)
    monkeypatch.setattr(calls, "process_pool", None)
    assert layer(normal((1, 4, 4, 16)), threads=2).shape == (1, 4, 4, 16)


def test_functions_see_weights_that_change_in_place():
    x, weight, bias = normal((1, 300, 4, 4)), normal((300, 1, 4, 4)), normal(300)
    for changed in (weight[-1], bias[-1:], weight[0], bias[:1], bias):
        expected = (x * weight[:, 0]).sum((2, 3), keepdims=True) + bias[:, None, None]
        assert_matches([ops.depthwise_conv2d(x, weight, bias, layout="NCHW")], [expected])
        changed += 1


@pytest.mark.parametrize(
    ("kind", "function"),
    [
        (ops.Conv2d, ops.conv2d),
        (ops.DepthwiseConv2d, ops.depthwise_conv2d),
        (ops.ConvTranspose2d, ops.conv_transpose2d),
        (ops.DepthwiseConvTranspose2d, ops.depthwise_conv_transpose2d),
    ],
)
def test_objects_copy_their_weights_and_pack_them_once(kind, function, monkeypatch):
    weight, bias = normal((600, 1, 3, 3)), None
    images = [normal((n, 3 + n, 9, 1 if kind is ops.Conv2d else 600)) for n in (1, 2, 5)]
    expected = [function(x, weight, bias, activation="relu") for x in images]
    layer, loaded, load = kind(weight, bias, activation="relu"), [], PackedConstants.load
    weight[...] = 0
    monkeypatch.setattr(PackedConstants, "load", lambda *args: loaded.append(load(*args)) or loaded[-1])
    for x, y in zip(images, expected, strict=True):
        np.testing.assert_array_equal(layer(x), y)
    assert len(loaded) == 2 and len({id(packed) for (packed,) in loaded}) == 1


def test_threads_may_share_an_object():
    layer = ops.DepthwiseConv2d(normal((16, 1, 3, 3)), layout="NCHW")
    images = [normal((1, 16, 40 + i % 3, 50)) for i in range(60)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(layer, images))
    for x, y in zip(images, results, strict=True):
        np.testing.assert_array_equal(y, layer(x, threads=1))
