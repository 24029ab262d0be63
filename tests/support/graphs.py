"""Shorthand for building graphs in tests."""

import numpy as np

from lanewise.graph.coordinates import ALIGN_CORNERS, ResizeAxis, coordinate_table, round_half_up
from lanewise.graph.node import FLOAT, Graph, Input, constant
from lanewise.graph.operators.movement import Transpose
from lanewise.graph.operators.spatial import Conv, ConvTranspose, Resample
from lanewise.graph.window import Window, WindowAxis
from lanewise.importers import read_model
from lanewise.runtime.watching import Watcher
from lanewise.shapes.sizes import specialise, unfixed
from lanewise.tools.meaning import Evaluation


def traced(model, *shapes):
    """The graph of a model file, or of its contents, for inputs of each of these shapes. It has one input."""
    source = read_model(model, "error")
    (info,) = source.interface.inputs
    return [Evaluation(source, {info.name: np.empty(shape, info.dtype)}).calls()[0].graph for shape in shapes]


def tensor(*shape, dtype=FLOAT):
    return Input("x", shape, np.dtype(dtype))()


def dynamic(batch, channels, height, width):
    return unfixed(batch), channels, unfixed(height), unfixed(width)


def weights(*shape, scale=1.0):
    shape = specialise(shape)
    return constant(np.random.default_rng(shape).standard_normal(shape) * scale, FLOAT)


def square(taps=1, stride=1, dilation=1, pad=None):
    pad = (taps - 1) * dilation // 2 if pad is None else pad
    return Window(*[WindowAxis(taps, stride, dilation, pad, pad)] * 2)


def conv(x, outputs, window=None, groups=1):
    window = window or Window()
    shape = (outputs, x.shape[1] // groups, window.rows.taps, window.columns.taps)
    return Conv(window, groups)(
        x, weights(*shape, scale=max(np.prod(shape[1:]), 1) ** -0.5), weights(outputs)
    )


def depthwise(x, window):
    return conv(x, x.shape[1], window, x.shape[1])


def conv_transpose(x, outputs, window, groups=1):
    shape = (x.shape[1], outputs // groups, window.rows.taps, window.columns.taps)
    return ConvTranspose(window, groups)(x, weights(*shape, scale=0.3), weights(outputs))


def resampled(x, size, linear):
    """With the corners aligned."""
    places = ALIGN_CORNERS if linear else round_half_up(ALIGN_CORNERS)
    axes = map(ResizeAxis.to, x.shape[2:], size)
    return Resample(linear)(x, *[coordinate_table(axis, places) for axis in axes])


def plans_of(model, feeds):
    """Each plan that one call of a loaded model runs."""
    loaded, watcher, plans = model._loaded(), Watcher(), []
    watcher.plan = plans.append
    loaded.run(feeds, watcher)
    return plans


def fixed_plan(model):
    """That of a loaded model whose shapes are fixed."""
    (plan,) = plans_of(model, {info.name: np.zeros(info.shape, info.dtype) for info in model.inputs})
    return plan


def parts_of(model):
    """At the top of a model file's program."""
    return read_model(model, "warn").definition.program.body.parts


def only_subgraph(model):
    """The function that traces it."""
    (trace,) = read_model(model, "error").definition.subgraphs
    return trace


def graph_of(build, *inputs):
    results = build(*inputs)
    return Graph(inputs, results if isinstance(results, tuple) else (results,))


def on_images(build, shape, channels_last=False):
    """With `channels_last`, kernels read and write the caller's arrays themselves."""
    if not channels_last:
        return graph_of(build, tensor(*shape))
    to_image, back = Transpose((0, 3, 1, 2)), Transpose((0, 2, 3, 1))
    return graph_of(lambda x: back(build(to_image(x))), tensor(*[shape[axis] for axis in back.order]))
