"""Every function in every layout against the oracles, between protected pages, with NaN in spare lanes."""

import os

import numpy as np
import pytest

from lanewise import ops
from lanewise.ops import running
from tests.ops import oracles
from tests.ops.oracles import LAYOUTS, packed
from tests.support.guarded import assert_matches, guarded, guarded_copy, on_host

SEEDS = range(int(os.environ.get("LANEWISE_TEST_SEEDS", 2)))
ACTIVATIONS = {None: lambda y: y, "relu": lambda y: y.clip(0), "relu6": lambda y: y.clip(0, 6)}


@pytest.fixture(
    params=[(layout, seed) for layout in LAYOUTS for seed in SEEDS], ids="{0[0]}-seed{0[1]}".format
)
def case(request, monkeypatch):
    """A layout and a generator. Even seeds use the host's vectors, and odd ones another width.

    Those also get a tiny cache, which cuts small images into bands as a real one cuts large images.
    """
    layout, seed = request.param
    rng = np.random.default_rng([seed, *request.node.name.encode()])
    if seed % 2:
        target = on_host(("aarch64", "avx512")[rng.integers(2)], cache_bytes=1024)
        monkeypatch.setattr(running, "host_target", lambda: target)
    return layout, rng


def numbers(rng, low, high, count=2):
    return tuple(rng.integers(low, high + 1, count).tolist())


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def any_bits(rng, *shape):
    """Denormals and NaNs of both kinds among them."""
    return rng.integers(0, 2**32, shape, np.uint32).view(np.float32)


def channel_count(rng):
    return int(rng.choice([1, 2, 3, 4, 5, 8, 12, 16, 19, 35]))


def sizes(rng, least=(1, 1)):
    """Batch, height and width: the smallest, one under a tile, and one of several tiles."""
    return [(1, *least), (2, *np.add(least, numbers(rng, 0, 5))), (3, *np.add(least, numbers(rng, 9, 30)))]


def least_size(kernel, padding, dilation=(1, 1)):
    return [max((k - 1) * d + 1 - sum(p), 1) for k, p, d in zip(kernel, padding, dilation, strict=True)]


def check(function, x, expected, *arguments, exact=False, **options):
    print(function.__name__, x.shape, [getattr(a, "shape", a) for a in arguments], options)
    alone, shared = outs = guarded(expected.shape), guarded(expected.shape, at_end=False)
    for out, threads in zip(outs, (1, 3), strict=True):
        assert function(guarded_copy(x, out is alone), *arguments, **options, out=out, threads=threads) is out
    np.testing.assert_array_equal(alone.view(np.uint32), shared.view(np.uint32))
    if exact:
        np.testing.assert_array_equal(alone.view(np.uint32), expected.view(np.uint32))
    else:
        assert_matches([alone], [expected])


def check_image(function, layout, x, expected, *arguments, **options):
    check(function, packed(x, layout, np.nan), packed(expected, layout), *arguments, layout=layout, **options)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("depthwise", [False, True])
def test_convolutions(case, depthwise, transposed):
    layout, rng = case
    groups = channel_count(rng) if depthwise else int(rng.choice([1, 1, 2, 3]))
    inputs, outputs = (1, int(rng.choice([1, 1, 2, 3]))) if depthwise else numbers(rng, 1, 20)
    kernel, stride, dilation = numbers(rng, 1, 4), numbers(rng, 1, 3 - transposed), numbers(rng, 1, 2)
    padding, activation = (numbers(rng, 0, 3), numbers(rng, 0, 3)), rng.choice(list(ACTIVATIONS))
    weight = normal(rng, *((groups * inputs, outputs) if transposed else (groups * outputs, inputs)), *kernel)
    bias, same = normal(rng, groups * outputs), rng.random() < 0.3 and not transposed
    options = {"groups": groups} if not depthwise else {} if transposed else {"channels": groups}
    least = (1, 1) if same else least_size(kernel, padding, dilation)
    if transposed:
        options["output_padding"] = extra = tuple(rng.integers(0, np.maximum(stride, dilation)).tolist())
        least = np.maximum(np.sum(padding, 1) + 1 - (np.array(kernel) - 1) * dilation, 1)
    function = getattr(ops, "depthwise_" * depthwise + ("conv_transpose2d" if transposed else "conv2d"))
    for batch, *size in sizes(rng, least):
        x = normal(rng, batch, groups * inputs, *size)
        if transposed:
            y = oracles.conv_transpose(x, weight, bias, stride, padding, dilation, groups, extra)
        else:
            pads = oracles.same_padding(size, kernel, stride, dilation) if same else padding
            y = oracles.conv(x, weight, bias, stride, pads, dilation, groups)
        arguments = weight, bias, stride, "same" if same else padding, dilation, activation
        check_image(function, layout, x, ACTIVATIONS[activation](y), *arguments, **options)


@pytest.mark.parametrize("average", [False, True])
def test_pools(case, average):
    layout, rng = case
    kernel, stride = tuple(rng.choice([1, 2, 3, 4, 5, 9, 13, 18], 2).tolist()), numbers(rng, 1, 3)
    padding = [numbers(rng, 0, taps // 2) for taps in kernel]
    channels, (same, ceil_mode, count_padding) = channel_count(rng), rng.random(3) < (0.3, 0.5, average / 2)
    function, reduce = (ops.avg_pool2d, np.nanmean) if average else (ops.max_pool2d, np.nanmax)
    options = {"channels": channels} | ({"count_include_pad": count_padding} if average else {})
    for batch, *size in sizes(rng, (1, 1) if same else least_size(kernel, padding)):
        x = normal(rng, batch, channels, *size) - 2
        pads = oracles.same_padding(size, kernel, stride) if same else padding
        y = oracles.pool(x, reduce, kernel, stride, pads, ceil_mode and not same, count_padding)
        check_image(function, layout, x, y, kernel, stride, "same" if same else padding, ceil_mode, **options)


def test_conversions_keep_every_bit(case):
    source, rng = case
    for target in LAYOUTS:
        channels = channel_count(rng)
        for batch, *size in sizes(rng):
            x = any_bits(rng, batch, channels, *size)
            old, new = packed(x, source, np.nan), packed(x, target)
            check(ops.convert_layout, old, new, source, target, channels, exact=True)
        assert ops.convert_layout(new, target, source, channels).tobytes() == packed(x, source).tobytes()


def test_space_to_batch_and_back_and_pad(case):
    layout, rng = case
    block, channels = numbers(rng, 1, 4), channel_count(rng)
    for batch, *size in sizes(rng):
        x, before = any_bits(rng, batch, channels, *size), numbers(rng, 0, 5)
        after = -np.add(size, before) % block + np.multiply(block, numbers(rng, 0, 1))
        padding, options = np.c_[before, after].tolist(), {"channels": channels, "exact": True}
        split = oracles.space_to_batch(x, block, padding)
        check_image(ops.space_to_batch, layout, x, split, block, padding, **options)
        check_image(ops.batch_to_space, layout, split, x, block, padding, **options)
        check_image(ops.pad, layout, x, np.pad(x, [(0, 0), (0, 0), *padding]), padding, **options)


def test_im2col(case):
    layout, rng = case
    kernel, stride, dilation = numbers(rng, 1, 4), numbers(rng, 1, 3), numbers(rng, 1, 2)
    padding, channels = (numbers(rng, 0, 3), numbers(rng, 0, 3)), channel_count(rng)
    for batch, *size in sizes(rng, least_size(kernel, padding, dilation)):
        x, geometry = normal(rng, batch, channels, *size), (kernel, stride, padding, dilation)
        rows = oracles.im2col(x, *geometry)
        start, stop = sorted(numbers(rng, 0, rows.shape[1]))
        for run, expected in [((), rows), ((start, stop - start), rows[:, start:stop])]:
            options = {"layout": layout, "channels": channels, "exact": True}
            check(ops.im2col, packed(x, layout, np.nan), expected, *geometry, *run, **options)


@pytest.mark.parametrize("block", [1, 3, 4, 8, 12, 16])
@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (8, 1, 3, 3), (21, 1, 2, 5)])
def test_packed_weights(shape, block):
    weight = normal(np.random.default_rng(0), *shape)
    check(ops.pack_depthwise_weights, weight, weight[:, 0].transpose(1, 2, 0), "HWK", exact=True)
    indirect = np.zeros((-(-len(weight) // block), shape[3], shape[2], block), np.float32)
    for channel, taps in enumerate(weight[:, 0]):
        indirect[channel // block, :, :, channel % block] = taps.T
    check(ops.pack_depthwise_weights, weight, indirect, "indirect", block, exact=True)
