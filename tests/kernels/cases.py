"""For each kernel family, graphs whose sizes lie below, at and above every tile and vector size."""

import inspect
import itertools
from functools import partial

import numpy as np

from lanewise.graph import activations
from lanewise.graph.compositions import average_pool
from lanewise.graph.coordinates import HALF_PIXEL, Filter, ResizeAxis, coordinate_table
from lanewise.graph.expression import PRIMITIVES, X, Y, Z, call
from lanewise.graph.node import FLOAT, Graph, constant
from lanewise.graph.operators.arithmetic import Map, MatMul, Reduce
from lanewise.graph.operators.movement import Broadcast, Concat, Gather, Pad, Reshape, Slice, Transpose
from lanewise.graph.operators.recurrent import Recurrence
from lanewise.graph.operators.rowwise import Attention, Normalise, Softmax
from lanewise.graph.operators.sampling import Sample
from lanewise.graph.operators.spatial import Pool
from lanewise.graph.operators.tables import ramp, tensor_of
from lanewise.graph.window import Window, WindowAxis
from lanewise.importers.compositions import cells
from lanewise.shapes.sizes import specialise, unfixed
from tests.kernels.index_cases import gathers, integer_arithmetic, running_sums, scatters
from tests.kernels.integer_cases import integer_convolution, integer_matrices
from tests.kernels.ranking_cases import suppression, top_positions, true_positions
from tests.kernels.weight_only_cases import weight_only_products, weight_only_rows
from tests.support.graphs import (
    conv,
    conv_transpose,
    depthwise,
    dynamic,
    graph_of,
    on_images,
    resampled,
    square,
    tensor,
    weights,
)

WIDTHS = (*range(1, 18), 27, 28, 29)
UNEVEN = Window(WindowAxis(2, 3, 2, 0, 3), WindowAxis(4, 2, 1, 3, 1))
ALL_PADDING = Window(WindowAxis(2, 1, 1, 3, 3), WindowAxis(3, 1, 2, 6, 5))


def around(lanes):
    return 1, lanes - 1, lanes, lanes + 1, 3 * lanes + 2


def _window_sweep(build, windows, lanes):
    """`build(x, window)` at every width with shared code, then at fixed sizes around the vector width."""
    for number, window in enumerate(windows):
        least = [max(s.span - s.before - s.after, 1) for s in (window.rows, window.columns)]
        for width in WIDTHS:
            shape = dynamic(1 + width % 2, lanes + 3, least[0] + width % 4, least[1] + width - 1)
            yield on_images(lambda x, window=window: build(x, window), shape, number % 2)
    for number, channels in enumerate(around(lanes)):
        shape = (1, channels, 5, 7 + 3 * number)
        yield on_images(lambda x: build(x, windows[0]), shape, channels_last=number % 2 == 0)


def depthwise_convolution(lanes):
    windows = [square(3), square(3, 2), square(5), square(3, 1, 2), UNEVEN, ALL_PADDING, square(27)]
    yield from _window_sweep(depthwise, windows, lanes)
    for channels, multiplier in ((3, 2), (lanes + 1, 3)):
        yield on_images(
            lambda x, m=multiplier: conv(x, x.shape[1] * m, square(3), x.shape[1]), (2, channels, 5, 6)
        )


def dense_convolution(lanes):
    windows = [square(5), square(3, 2), square(1, 2), UNEVEN, ALL_PADDING]
    yield from _window_sweep(lambda x, window: conv(x, 2 * lanes + 1, window), windows, lanes)
    for channels_last in (False, True):
        yield on_images(lambda x: conv(x, 2 * lanes, square(3, 2)), (1, 3, 20, 31), channels_last)
    for depth, outputs in ((lanes, 2 * lanes), (3, 5), (lanes + 2, lanes)):
        yield on_images(
            lambda x, o=outputs: conv(conv(x, x.shape[1]), 3 * o, square(3), 3), (2, 3 * depth, 4, 9)
        )


def winograd_convolution(lanes):
    """Deep enough to be worth transforming: tiles of 4 on the dynamic sizes, and of 2 on the smallest map."""
    windows = [square(3), Window(WindowAxis(3, 1, 1, 0, 2), WindowAxis(3, 1, 1, 3, 0))]
    for (number, window), width in itertools.product(enumerate(windows), range(1, 11)):
        shape = dynamic(1 + width % 2, 4 * lanes + 1, 11 - width, width)
        yield on_images(
            lambda x, w=window: Map(activations.relu(X + Y))(conv(x, 4 * lanes + 3, w), weights(1)),
            shape,
            number,
        )
    yield on_images(lambda x: conv(x, 8 * lanes, square(3)), (1, 8 * lanes, 7, 7))


def pointwise_convolution(lanes):
    yield from _window_sweep(lambda x, window: conv(x, 5 * lanes, window), [Window()], lanes)
    for outputs in around(lanes):
        yield on_images(lambda x, outputs=outputs: conv(x, outputs), (1, 2 * lanes, 7, 7), channels_last=True)
    for batch in (1, unfixed(1), unfixed(2), unfixed(9)):
        yield graph_of(lambda x: MatMul()(x, weights(lanes + 5, 9 * lanes + 3)), tensor(batch, lanes + 5))
    yield on_images(lambda x: (conv(x, 1), conv(conv(x, 3), 2, square(3)), conv(x, 4)), (2, lanes + 1, 3, 9))
    yield on_images(lambda x: conv(conv(x, lanes + 2), 3 * lanes), (5, 3 * lanes, 1, 1))
    for rows, depth, columns in (
        (1, 1, 1),
        (7, lanes + 1, 2 * lanes + 1),
        (unfixed(5), unfixed(3), unfixed(40)),
    ):
        yield graph_of(MatMul(), tensor(2, 1, rows, depth), tensor(3, depth, columns))


def product_epilogue(lanes):
    def build(a, b, operand):
        return Map(activations.relu(X * Y + Z))(MatMul()(a, b), weights(*operand.shape), operand)

    for columns in (1, lanes - 1, 2 * lanes, 3 * lanes, unfixed(1), unfixed(2 * lanes + 1)):
        for operand in ((), (columns,), (7, 1), (3, 1, columns), (2, 3, 7, columns)):
            yield graph_of(build, tensor(2, 3, 7, 5), tensor(3, 5, columns), tensor(*operand))


def depthwise_transpose(lanes):
    def build(x, window):
        return conv_transpose(x, x.shape[1], window, x.shape[1])

    sparse = Window(WindowAxis(2, 3, 1, 0, -2), WindowAxis(3, 2, 2, 1, 0))
    for number, window in enumerate((square(4, 2, pad=1), square(3, 1, pad=0), sparse)):
        for width in WIDTHS:
            yield on_images(
                lambda x, w=window: build(x, w), dynamic(1, lanes + 1, 1 + width % 3, width), number % 2
            )


def dense_transpose(lanes):
    signal = Window(columns=WindowAxis(3, 2))  # one of its phases is a 1x1 convolution
    yield on_images(lambda x: conv_transpose(x, 6, signal), (1, lanes, 1, 9))
    for window, groups in ((square(2, 2, pad=0), 1), (square(3, 2), 2)):
        for width in (1, 2, 5, 13):
            yield on_images(
                lambda x, w=window, g=groups: conv_transpose(x, 6, w, g), dynamic(2, lanes + 2, 3, width)
            )


def thin_transpose(lanes):
    """Crops of part of a cell and of more than the filter, added cells, and phases without a tap."""
    axes = [
        WindowAxis(9, 4, 1, 4, 1),
        WindowAxis(4, 2, 1, 1, 1),
        WindowAxis(3, 2, 1, 0, -3),
        WindowAxis(2, 3),
        WindowAxis(3, 1, 1, 4, 0),
    ]
    for number, (rows, columns) in enumerate(itertools.product(axes, axes[:2])):
        build = partial(conv_transpose, outputs=1 + number % 3, window=Window(rows, columns))
        yield on_images(build, dynamic(2, lanes + 1, 3 + number, 1 + number), number % 2)


def columns(lanes):
    """Images one pixel wide."""
    down, framed = (
        Window(WindowAxis(5, 2, 1, 2, 1)),
        Window(WindowAxis(3, 1, 2, 2, 2), WindowAxis(3, 1, 1, 1, 1)),
    )
    layers = [
        lambda x: Map(X + Y)(conv(conv(x, lanes + 1, framed), x.shape[1], framed), x),
        lambda x: Pool("max", down)(depthwise(x, framed)),
        lambda x: conv(x, 6, down, 2),
        lambda x: conv_transpose(x, 6, Window(WindowAxis(3, 2))),
        lambda x: conv_transpose(x, 6, Window(WindowAxis(2, 3), WindowAxis(3, 2, 1, 1, 1))),
    ]
    for layer, height in itertools.product(layers, (unfixed(2), unfixed(31), 40)):
        yield on_images(layer, (2, lanes + 2, height, 1), channels_last=height == 40)


def pooling(lanes):
    windows = [square(3, 2), square(2, 2), square(13), UNEVEN, square(19, 1, pad=3)]
    yield from _window_sweep(lambda x, window: Pool("max", window)(x), windows, lanes)
    yield from _window_sweep(lambda x, window: average_pool(x, window, False, True), [square(3, 2)], lanes)
    yield on_images(lambda x: average_pool(x, square(7, pad=0), True), (2, lanes + 1, 7, 7))


def resizing(lanes):
    for linear, channels_last, (height, width) in itertools.product(
        (False, True), (False, True), ((1, 1), (9, 14))
    ):
        resize = partial(resampled, size=(height, width), linear=linear)
        yield on_images(resize, (2, lanes + 3, 4, 5), channels_last)


def tables(lanes):
    shrunk = ResizeAxis.to(unfixed(23), unfixed(7))
    yield Graph(
        (),
        (
            tensor_of([unfixed(n) for n in (-1, 2**31, -(2**63), 2**63 - 1)], (4,), np.dtype(np.int64)),
            tensor_of([unfixed(-0.1)], (), FLOAT),
            ramp(unfixed(-5), 2**23, (1001,), np.dtype(np.int64)),
            coordinate_table(shrunk, HALF_PIXEL),
            *Filter(-0.75, antialias=True, excludes_outside=True).tables(shrunk, HALF_PIXEL),
        ),
    )


def plane_resizing(lanes):
    def resize(x, height, width, linear):
        return resampled(x, (height, width), linear)

    to_image, back = Transpose((0, 3, 1, 2)), Transpose((0, 2, 3, 1))
    for linear, dtype in itertools.product((False, True), (np.float32, np.uint8, np.int16)):
        for width in (1, lanes - 1, lanes, lanes + 1, 449, 1000):
            x = tensor(*dynamic(1 + width % 2, 3, 7, 20), dtype=dtype)
            yield graph_of(
                partial(resize, height=unfixed(2 + width % 15), width=unfixed(width), linear=linear), x
            )
        enlarge = partial(resize, height=9, width=2 * lanes + 1, linear=linear)
        yield graph_of(lambda x, f=enlarge: f(to_image(x)), tensor(2, 4, 5, 3, dtype=dtype))
        yield graph_of(lambda x, f=enlarge: back(f(to_image(x))), tensor(2, 4, 5, 3, dtype=dtype))
        yield graph_of(lambda x, f=enlarge: back(f(x)), tensor(2, 3, 4, 5, dtype=dtype))
        signs = Map(call("where", call("less", X, 0.3), 7, 9), np.dtype(np.int8))
        yield graph_of(lambda x, f=enlarge, g=signs: g(f(x)), tensor(2, 3, 4, 5, dtype=dtype))
    for channels in (1, 3, lanes + 1):
        yield on_images(
            lambda x, c=channels: Map(X * Y)(resize(conv(x, c), 8, 11, True), weights(c, 1, 1)), (2, 3, 4, 5)
        )
        yield on_images(lambda x: Map(X + Y)(resize(x, 4, 5, True), conv(x, x.shape[1])), (2, channels, 4, 5))


def sampling(lanes):
    def build(x, rows, columns, *numbers, kind="sum"):
        """Indices lie on both sides of the image."""
        indices = Map(call("floor", X * 3 + 2), np.dtype(np.int32))
        tables = indices(rows), rows, indices(columns), columns
        return Sample(kind)(x, *tables, *map(Map(call("floor", X + 1), np.dtype(np.int32)), numbers))

    for channels in (*around(lanes), 5 * lanes + 1, unfixed(1), unfixed(9 * lanes + 3)):
        yield graph_of(build, tensor(2, channels, 4, 5), tensor(2, 3, 3, 7), tensor(1, 2, 3, 7))
    for dtype in (np.float32, np.uint8):
        inputs = tensor(2, 4, 5, lanes + 1, dtype=dtype), tensor(9, 1, 3, 1), tensor(9, 4, 1, 2), tensor(9)
        yield graph_of(lambda x, *rest: build(Transpose((0, 3, 1, 2))(x), *rest, kind="max"), *inputs)
    yield on_images(lambda x: conv(build(conv(x, lanes + 1), conv(x, 2), conv(x, 3)), 2), (2, 3, 4, 5))


def layout_conversion(lanes):
    for channels, order in itertools.product((2, 3, 4, *around(lanes)), ((0, 2, 3, 1), (0, 3, 1, 2))):
        for width in (1, lanes - 1, lanes, 2 * lanes + 3):
            shape = dynamic(2, channels, 1 + width % 2, width)
            yield graph_of(
                Transpose(order), tensor(*(shape if order[1] == 2 else (shape[0], *shape[2:], channels)))
            )
    yield graph_of(Transpose((4, 2, 0, 5, 1, 3)), tensor(2, 3, 4, 5, 2, lanes + 1))
    for dtype in (np.uint8, np.int16, np.int32, np.int64, np.bool_):
        yield graph_of(Transpose((2, 0, 1)), tensor(3, lanes + 2, 5, dtype=dtype))


def data_movement(lanes):
    def space_to_batch(x):
        tiles = Reshape((1, x.shape[1], 3, 2, 4, 3))(Pad(((0, 0), (0, 0), (1, 0), (2, 3)))(x))
        return Reshape((6, x.shape[1], 3, 4))(Transpose((3, 5, 0, 1, 2, 4))(tiles))

    def shuffle(x):
        halves = Reshape((1, 2, x.shape[1], 5, 7))(Concat(1)(x, conv(x, x.shape[1])))
        return Reshape((1, 2 * x.shape[1], 5, 7))(Transpose((0, 2, 1, 3, 4))(halves))

    moves = [
        space_to_batch,
        shuffle,
        lambda x: Concat(1)(x, conv(x, 3), x),
        lambda x: Concat(3)(x, x),
        Pad(((0, 0), (1, 2), (0, 0), (0, 0))),
        Pad(((1, 0), (0, 3), (2, 0), (0, 1)), -1.5),
        Slice(1, 1, 3),
        Slice(3, 6, 4, -2),
        Gather(1, (3, 0, 0, 2), 4),
        Gather(3, (6, 1, 1), 3),
        lambda x: Broadcast((2, x.shape[1], 5, 7))(Slice(2, 1, 1)(x)),
    ]
    for move, channels in itertools.product(moves, (lanes, lanes + 2)):
        yield on_images(lambda x, move=move: conv(move(conv(x, x.shape[1])), lanes), (1, channels, 5, 7))
        yield on_images(move, (1, channels, 5, 7), channels_last=channels == lanes)


def elementwise(lanes):
    for length in (*range(1, 2 * lanes + 2), 5000):
        yield graph_of(Map(activations.silu(X) + Y), tensor(unfixed(length)), tensor(1))
    for shapes in (((3, 1, 5), (4, 1), ()), ((2, 1), (1, lanes + 1), (2, lanes + 1)), ((), (), ())):
        yield graph_of(Map(X * Y + Z), *[tensor(*shape) for shape in shapes])
    special = {"where": (call("less", X, Y), X, Y), "piecewise": (X, Y, X, Y), "pow": (call("abs", X), Y)}
    special["saturate"] = (X * 9, -3, 4)
    for name, meaning in PRIMITIVES.items():
        arity = meaning.nin if isinstance(meaning, np.ufunc) else len(inspect.signature(meaning).parameters)
        operands = special.get(name, (X, Y)[:arity])
        yield graph_of(Map(call(name, *operands)), tensor(3 * lanes + 1), tensor(3 * lanes + 1))
    for dtype in map(np.dtype, (np.uint8, np.int8, np.int16, np.int32, np.int64, np.bool_)):
        yield graph_of(Map(call("abs", X) * 0.5 + Y), tensor(lanes + 3, dtype=dtype), tensor(1))
        yield graph_of(Map(call("abs", X) * 9, dtype), tensor(lanes + 3))
    for gate in ((2, lanes + 1, 1, 1), (2, 1, 3, 9), (9,), (2, lanes + 1, 3, 9)):
        yield graph_of(
            lambda x, y: Map(activations.hard_swish(X) * Y)(conv(x, lanes + 1), y),
            tensor(2, 3, 3, 9),
            tensor(*gate),
        )


def reduction(lanes):
    for kind, axes in itertools.product(("sum", "max"), ((2, 3), (1,), (0, 2), (0, 1, 2, 3))):
        for channels in (lanes, lanes + 1):
            yield on_images(lambda x, op=Reduce(kind, axes): op(conv(x, x.shape[1])), (2, channels, 3, 5))  # noqa: B008
    for kind, axis, length in itertools.product(
        ("prod", "min", "argmax", "argmin"), (0, 1), (1, 5, 2 * lanes + 1)
    ):
        yield graph_of(Reduce(kind, (axis,)), tensor(unfixed(3), unfixed(length)))
    yield graph_of(Reduce("max", (1,)), tensor(2, 0))


def rowwise(lanes):
    operators = (
        Softmax,
        lambda axes: Normalise(axes, 1e-3),
        lambda axes: Normalise(axes, 1e-3, centred=False),
    )
    for kind, axes in itertools.product(operators[:2], ((2, 3), (1,), (3,), (1, 2, 3))):
        for channels in (2 * lanes, lanes + 1):
            yield on_images(lambda x, k=kind, a=axes: k(a)(conv(x, x.shape[1])), (2, channels, 3, 5))
    for kind, axis, length in itertools.product(operators, (0, 1), (1, 5, 2 * lanes + 1)):
        yield graph_of(kind((axis,)), tensor(unfixed(3), unfixed(length)))
    yield graph_of(Softmax((1,)), tensor(40, 2))
    yield graph_of(Softmax((1,)), tensor(700, 5 * lanes + 3))


def channel_normalisation(lanes):
    def build(x, centred):
        channels = x.shape[1]
        normal = Normalise((1,), 1e-3, centred)(conv(x, channels))
        return conv(Map(X * Y + Z)(normal, weights(channels, 1, 1), x), lanes)

    for number, channels in enumerate(around(lanes)):
        yield on_images(lambda x, centred=number != 2: build(x, centred), (2, channels, 40, 9))
        yield graph_of(Normalise((2,), 1e-3), tensor(2, 7, channels))
    for width in range(1, 10):
        yield on_images(Normalise((1,), 1e-3), dynamic(1, lanes + 3, 1 + width % 2, width), width % 2)


def attention(lanes):
    def attend(queries, keys, values, *operands, scoring=X * 0.3, weighting=X):
        return Attention(scoring, weighting)(queries, keys, values, *operands)

    def masked(queries, keys, values, mask):
        bias = weights(queries.shape[-2], keys.shape[-2])
        return attend(queries, keys, values, mask, bias, scoring=call("where", Y, X + Z, -9), weighting=X * Z)

    def tokens(batch, queries, keys, key_features, value_features):
        shapes = ((queries, key_features), (keys, key_features), (keys, value_features))
        return [tensor(*batch, *shape) for shape in shapes]

    def between_products(x):
        split = Reshape((1, 3, 2, x.shape[1] // 2, 35))(conv(x, 3 * x.shape[1]))
        parts = [
            Reshape((1, 2, 35, x.shape[1] // 2))(Slice(1, i, 1)(Transpose((0, 1, 2, 4, 3))(split)))
            for i in range(3)
        ]
        return conv(Reshape(x.shape)(Transpose((0, 1, 3, 2))(attend(*parts))), lanes)

    for keys, queries in enumerate(
        (1, lanes - 1, lanes, lanes + 1, *range(2 * lanes, 9 * lanes, lanes - 1)), 1
    ):
        yield graph_of(attend, *tokens((2, 3), unfixed(queries), unfixed(keys), lanes + 3, 7))
    for batch, features in (((), 1), ((2,), lanes), ((2, 1, 2), 3 * lanes + 2)):
        yield graph_of(attend, *tokens(batch, 5 * lanes + 1, 50, features, features))
    for mask in ((2, 1, 1, 13), (3, lanes + 2, 13)):
        inputs = tokens((2, 3), unfixed(lanes + 2), unfixed(13), 4, 5)
        yield graph_of(masked, *inputs, tensor(*mask, dtype=np.bool_))
    # Few queries go one by one, with whole and partial vectors of keys, and runs of features.
    for queries, keys, features in (
        (1, 1, 3),
        (1, 3 * lanes, 4 * lanes),
        (lanes // 2 - 1, lanes + 1, 9 * lanes + 1),
    ):
        yield graph_of(attend, *tokens((2, 3), queries, unfixed(keys), features, features + lanes))
    for mask in ((2, 1, 1, lanes + 3), (3, lanes // 2 - 1, 1), (lanes // 2 - 1, lanes + 3)):
        inputs = tokens((2, 3), unfixed(lanes // 2 - 1), unfixed(lanes + 3), 4, 4 * lanes)
        yield graph_of(masked, *inputs, tensor(*mask, dtype=np.bool_))
    yield graph_of(attend, tensor(2, 3, 9, 4), tensor(2, 1, 7, 4), tensor(7, 2))
    for channels in (2 * lanes, 2 * lanes + 2):
        yield on_images(between_products, (1, channels, 5, 7))


def recurrence(lanes):
    lstm = cells.lstm_cell([activations.sigmoid, activations.tanh, activations.tanh], has_peepholes=True)
    gru = cells.reset_first_gru_cell(activations.sigmoid, activations.tanh)

    def layer(cell, slots, steps, batch, directions, units, fed_weights=False):
        def build(x, state, *fed):
            matrices = [weights(directions, step.gates * units, units) for step in cell.substeps]
            matrices[: len(fed)] = map(Map(X * 0.01), fed)
            lengths = constant(
                specialise([(steps - i) % (steps + 1) for i in range(specialise(batch))]), np.int32
            )
            others = [weights(directions, units)] * (slots - 1)
            return Recurrence(cell, 1)(x, lengths, *matrices, state, *others)

        inputs = [tensor(steps, batch, directions * cell.gates * units), tensor(batch, directions, units)]
        if fed_weights:
            inputs.append(tensor(directions, cell.substeps[0].gates * units, units))
        return graph_of(build, *inputs)

    for number, units in enumerate(around(lanes)):
        yield layer(gru, 4, 3, 2 * number + 1, 1 + number % 2, units, fed_weights=number > 2)
    for batch in range(1, 8):
        yield layer(lstm, 5, batch - 1, unfixed(batch), 2, 2 * lanes)
    yield layer(cells.simple_cell(activations.relu)._replace(rounds_source=True), 1, 1, 4, 2, lanes + 1)


FAMILIES = (
    integer_convolution,
    integer_matrices,
    weight_only_products,
    weight_only_rows,
    depthwise_convolution,
    dense_convolution,
    winograd_convolution,
    pointwise_convolution,
    product_epilogue,
    depthwise_transpose,
    dense_transpose,
    thin_transpose,
    columns,
    pooling,
    resizing,
    plane_resizing,
    tables,
    sampling,
    layout_conversion,
    data_movement,
    elementwise,
    integer_arithmetic,
    running_sums,
    gathers,
    scatters,
    reduction,
    top_positions,
    true_positions,
    suppression,
    rowwise,
    channel_normalisation,
    attention,
    recurrence,
)
