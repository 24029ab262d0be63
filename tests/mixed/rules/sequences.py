"""ONNX's sequences. They stay out of the pool, and `control.py` takes them through branches and loops."""

import numpy as np

from tests.mixed import bounds
from tests.mixed.builder import INT64, NUMBERS
from tests.mixed.graph import Node, Sample, TensorList, need
from tests.mixed.onnx_format import element_type
from tests.mixed.rules import elementwise


def blank(g, dtype, samples=()):
    return TensorList(g.new_name("s"), dtype, list(samples), is_judged=False)


def _add(g, kind, inputs, output, function, **attributes):
    """The oracle is fed no sequences, so `function` stands in for it until the whole file is run."""

    def evaluate(values):
        samples = [values[x] for x in inputs]
        try:
            result = function(*[sample.array for sample in samples])
        except (IndexError, ValueError) as error:
            need(False, str(error))
        return [Sample(result, 0.0 if kind == "SequenceLength" else max([0.0, *[x.error for x in samples]]))]

    return g.append(Node(kind, inputs, [output], attributes, evaluate))[0]


def _slices(array, axis):
    need(array.shape[axis], "is empty on a later trip of a loop")
    return np.split(array, array.shape[axis], axis)


def start(g, like):
    result, way = blank(g, like.dtype), g.one_of("empty", "empty", "items", "items", "split")
    if way == "empty":
        return _add(g, "SequenceEmpty", [], result, list, dtype=element_type(like.dtype))
    if way == "split" and like.rank and like.dtype in NUMBERS:
        axis = g.axis(like)
        need(like.least(axis))
        return _add(g, "SplitToSequence", [like], result, lambda x: _slices(x, axis), axis=axis)
    items = [_item(g, like) for _ in range(g.one_of(1, 1, 2))]
    return _add(g, "SequenceConstruct", items, result, lambda *arrays: list(arrays))


def _item(g, like):
    """Most often of the same shape."""
    if g.chance(0.3):
        return g.find(lambda x: x.dtype == like.dtype and (x.rank == like.rank or g.chance(0.3))) or like
    x = g.find(lambda x: (x.dtype, x.shapes) == (like.dtype, like.shapes)) or like
    return elementwise.arithmetic(g, x) if x.dtype in NUMBERS and g.chance(0.3) else x


def append(g, items, like):
    return _add(g, "SequenceInsert", [items, _item(g, like)], blank(g, like.dtype), lambda s, x: [*s, x])


def rearrange(g, items, like):
    result = blank(g, like.dtype)
    if g.chance(0.5):
        return _add(g, "SequenceInsert", [items, like, g.ints(0)], result, lambda s, x, _: [x, *s])
    need(all(items.arrays))
    return _add(g, "SequenceErase", [items, g.ints(0)], result, lambda s, _: s[1:] if s else s[0])


def _length(g, items):
    return _add(g, "SequenceLength", [items], g.tensor([], INT64), lambda s: np.array(len(s), INT64))


def _at(g, items):
    position = g.ints(g.one_of(-1, -1, -2, 0, 1))
    if g.chance(0.4):
        number = g.find(lambda x: x.dtype == INT64 and not x.rank) or g.input([()] * g.calls, INT64)
        length = g.add("Max", _length(g, items), g.ints(1))
        position = g.add("Mod", number, length, bound=bounds.exact)
    return _add(g, "SequenceAt", [items, position], g.tensor([], items.dtype), lambda s, i: s[i])


def _joined(g, items):
    need(all(items.arrays))
    new_axis = g.one_of(0, 1)
    rank = items.arrays[0][0].ndim + new_axis
    need(0 < rank <= 5)
    axis, join = g.rng.randrange(-rank, rank), np.stack if new_axis else np.concatenate
    result, attributes = g.tensor([], items.dtype), {"axis": axis, "new_axis": new_axis}
    return _add(g, "ConcatFromSequence", [items], result, lambda s: join(s, axis), **attributes)


def read(g, items):
    """Puts what it finds in the pool."""
    reader = g.one_of(_joined, _joined, _joined, _at, _at, _length)
    return g.step(lambda g: reader(g, items))
