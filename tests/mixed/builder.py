"""What a rule builds with: it draws operands, and adds nodes that the oracle runs at once."""

import copy
import itertools
import math

import numpy as np

from tests.mixed import bounds, onnx_format
from tests.mixed.graph import Graph, Grid, Node, Sample, Tensor, TensorList, Unfit, need

FLOAT, BOOL, INT8, UINT8, INT32, INT64 = map(np.dtype, ("float32", "bool", "int8", "uint8", "int32", "int64"))
EIGHT_BIT, NUMBERS = (INT8, UINT8), (FLOAT, INT32, INT64)
TYPES = (*NUMBERS, *EIGHT_BIT, BOOL)
RANKS = range(1, 6)

MOST_ELEMENTS, MOST_MAGNITUDE = 40_000, 2.0**24
MOST_RELATIVE_ERROR = 0.03  # leaves room for a result that may be one code off
EXTENTS = (1, 2, 3, 4, 5, 6, 8, 9, 12, 16, 17)
CHANNELS = (1, 3, 4, 8, 8, 12, 16, 16, 20, 32, 40)


class Builder:
    """`batches`, `heights` and `widths` have one extent for each call, and new inputs draw on them."""

    def __init__(self, rng, format, rules, is_fast, batches, heights, widths):
        self.rng, self.format, self.rules, self.is_fast = rng, format, rules, is_fast
        self.batches, self.heights, self.widths = batches, heights, widths
        self.is_onnx, self.calls = format is onnx_format, len(batches)
        self.model_inputs, self.nodes, self.depth = [], [], 0
        self.pool = []  # the tensors that rules may draw, the newest last
        self._numbers, self._values = itertools.count(), np.random.default_rng(rng.getrandbits(64))
        self._draws_eighths = self.chance(0.6)

    def inner(self):
        """A builder for a branch or a loop's body, which sees this one's tensors."""
        inner = copy.copy(self)
        inner.nodes, inner.pool, inner.depth = [], list(self.pool), self.depth + 1
        return inner

    def grow(self, steps):
        for _ in range(10 * steps):
            if steps and self.step(self.rng.choice(self.rules)):
                steps -= 1

    def step(self, rule):
        """Whether the rule suited. It returns a tensor or a list of them, which later rules may draw."""
        node_count, pool_size = len(self.nodes), len(self.pool)
        try:
            results = rule(self)
        except Unfit:
            del self.nodes[node_count:], self.pool[pool_size:]
            return False
        results = results if isinstance(results, list) else [results]
        made = [y for node in self.nodes[node_count:] for y in node.outputs if y not in results]
        self.pool += [y for y in made if y.is_judged and self.chance(0.1)] + results
        return True

    # Drawing

    def chance(self, probability):
        return self.rng.random() < probability

    def one_of(self, *options):
        return self.rng.choice(options)

    def axis(self, x):
        return self.rng.randrange(x.rank)

    def find(self, test):
        """Most often the newest tensor that passes, so that features follow each other. Or None."""
        found = [x for x in self.pool if test(x)]
        return (found[-1] if self.chance(0.7) else self.rng.choice(found)) if found else None

    def pick(self, dtypes=TYPES, ranks=RANKS, where=lambda x: True):
        """An earlier tensor, or else a new input."""
        x = self.find(lambda x: x.dtype in dtypes and x.rank in ranks and where(x))
        if x is None:
            dtype = FLOAT if FLOAT in dtypes and self.chance(0.6) else self.rng.choice(dtypes)
            rank = 4 if 4 in ranks and self.chance(0.5) else max(self.rng.choice(ranks), 1)
            x = self.input(self._input_shapes(rank), dtype)
            need(where(x))
            self.pool.append(x)
        return x

    def operand(self, shapes, dtype, grid=None):
        """An earlier tensor, a constant or a new input, with these shapes in the calls."""
        x = self.find(lambda x: (x.shapes, x.dtype) == (shapes, dtype) and grid in (None, x.grid))
        if x and self.chance(0.7):
            return x
        if len(set(shapes)) == 1 and math.prod(shapes[0]) and self.chance(0.5):
            return self.weights(self.random(shapes[0], dtype), grid or self.grid(dtype))
        return self.input(shapes, dtype, grid)

    def random(self, shape, dtype=FLOAT):
        need(math.prod(shape) <= MOST_ELEMENTS, "is too large")
        if dtype == FLOAT:
            values = self._values.standard_normal(shape)
            # Sums of eighths are exact, so they may feed roundings and comparisons.
            return np.asarray(np.round(values * 8) / 8 if self._draws_eighths else values, FLOAT)
        low, high = {BOOL: (0, 1), INT8: (-128, 127), UINT8: (0, 255)}.get(dtype, (-9, 9))
        return self.integers(low, high, shape, dtype)

    def integers(self, low, high, shape, dtype=INT64):
        return np.asarray(self._values.integers(low, high + 1, shape), dtype)

    def filters(self, shape, depth):
        """Trained ones, or ones in steps of 1/16, which give exact sums but never take Winograd's method."""
        values = self._values.standard_normal(shape) / math.sqrt(depth)
        return (np.round(values * 16) / 16 if self.chance(0.35) else values).astype(FLOAT)

    def grid(self, dtype, largest=4.0):
        """To quantise values up to about `largest`. Scales are few, since each may cost a new kernel."""
        if dtype not in EIGHT_BIT:
            return None
        scale = 2.0 ** round(math.log2(max(largest, 0.1) / 128))
        # A power of two keeps ONNX exact, ties included. TFLite's kernels differ on ties, so it avoids them.
        scale *= 0.9371 if self.chance(0.15 if self.is_onnx else 0.9) else 1
        return Grid(np.float32(scale), self.one_of(0, 0, -7, -128) + (128 if dtype == UINT8 else 0))

    def _input_shapes(self, rank):
        fixed = [[self.rng.choice(EXTENTS[:6] if rank == 5 else EXTENTS)] * self.calls for _ in range(rank)]
        channels = [self.rng.choice(CHANNELS)] * self.calls
        if rank == 4:
            image = [self.heights, self.widths]
            axes = [self.batches, channels, *image] if self.is_onnx else [self.batches, *image, channels]
        else:
            axes = [self.one_of(usual, usual, usual, self.widths) for usual in fixed]
            axes[0] = self.one_of(self.batches, self.batches, self.heights)
            if rank in (2, 3) and self.chance(0.6):
                axes[-1] = channels
        return list(zip(*axes, strict=True))

    # Building

    def new_name(self, prefix):
        return f"{prefix}{next(self._numbers)}"

    def tensor(self, samples, dtype, grid=None, prefix="t"):
        return Tensor(self.new_name(prefix), np.dtype(dtype), samples, grid)

    def input(self, shapes, dtype, grid=None):
        samples = [Sample(self.random(shape, dtype)) for shape in shapes]
        x = self.tensor(samples, dtype, grid or self.grid(dtype), "x")
        if self.calls > 1:
            x.open_axes = tuple(i for i in range(x.rank) if self.chance(0.4 if i == 0 else 0.05))
        self.model_inputs.append(x)
        return x

    def stored(self, array, grid=None):
        array = np.asarray(array)
        x = self.tensor([Sample(array)] * self.calls, array.dtype, grid, "w")
        x.is_stored = True
        return x

    def weights(self, array, grid=None):
        """A constant, which the file now and then computes from its transpose."""
        if not 2 <= array.ndim <= 4 or (grid and np.ndim(grid.scale)) or self.chance(0.85):
            return self.stored(array, grid)
        return self.transpose(self.stored(array.T.copy(), grid), range(array.ndim)[::-1])

    def ints(self, values):
        """A constant of the format's type for shapes and axes."""
        return self.stored(np.array(values, self.index_type))

    @property
    def index_type(self):
        return INT64 if self.is_onnx else INT32

    def add(
        self,
        kind,
        *inputs,
        bound=bounds.moved,
        dtype=None,
        grid=None,
        outputs=1,
        is_judged=True,
        **attributes,
    ):
        """An array as an input is stored. Results have the first input's type and grid, unless `dtype` is
        given, which may be a list. For TFLite, `options` names the table that holds the other attributes."""
        inputs = [x if isinstance(x, Tensor | None) else self.stored(x) for x in inputs]
        if dtype is None:
            dtype, grid = inputs[0].dtype, grid or inputs[0].grid
        types = dtype if isinstance(dtype, list) else [dtype] * outputs
        node = Node(kind, inputs, [self.tensor([], dtype, grid) for dtype in types], attributes)
        for y in node.outputs:
            y.is_judged = is_judged
        node.evaluate = self._by_oracle(node, bound)
        results = self.append(node)
        return results[0] if len(results) == 1 else results

    def append(self, node):
        """Evaluates the node for every call, and keeps it if its results can be judged."""
        for each in Graph(nodes=[node]).all_nodes():
            each.restart()
        reads = node.reads
        calls = [node.evaluate({x: x.samples[call] for x in reads}) for call in range(self.calls)]
        for y, samples in zip(node.outputs, zip(*calls, strict=True), strict=True):
            if not isinstance(y, TensorList):
                need(len({sample.array.ndim for sample in samples}) == 1, "changes its rank")
            y.samples = list(samples)
        self.nodes.append(node)
        return list(node.outputs)

    def _by_oracle(self, node, bound):
        fed = [x for x in dict.fromkeys(node.reads) if not x.is_stored]
        model, run = self.format.write(Graph(fed, [node], node.outputs), any_shape=True), None

        def evaluate(values):
            nonlocal run
            try:
                run = run or self.format.oracle(model)
                results = run({x.name: values[x].array for x in fed})
            except Exception as error:  # the oracles have no common class of errors
                raise Unfit(f"the oracle refuses {node.kind}: {error}") from None
            arrays = [results[y.name] for y in node.outputs]
            need(all(array.size <= MOST_ELEMENTS and array.ndim <= 5 for array in arrays), "is too large")
            size, is_judged = max(map(bounds.largest, arrays)), node.outputs[0].is_judged
            need(size <= MOST_MAGNITUDE or not is_judged, "is huge or not finite")
            error = float(bound(arrays[0], *[x and values[x] for x in node.inputs]))
            need(error <= max(MOST_RELATIVE_ERROR * size, 1e-4) or not is_judged, "cannot be judged")
            return [Sample(array, error if array.size else 0.0) for array in arrays]

        return evaluate

    # Operators that many rules use

    def either(self, onnx_kind, tflite_kind, *inputs, **keywords):
        """An operator that differs between the formats only in name. None is for one that a format lacks."""
        kind = onnx_kind if self.is_onnx else tflite_kind
        need(kind, "is not in this format")
        return self.add(kind, *inputs, **keywords)

    def transpose(self, x, order):
        if self.is_onnx:
            return self.add("Transpose", x, perm=list(order))
        return self.add("TRANSPOSE", x, self.ints(order))

    def reshape(self, x, shape):
        return self.either("Reshape", "RESHAPE", x, shape if isinstance(shape, Tensor) else self.ints(shape))

    def concat(self, tensors, axis):
        if self.is_onnx:
            return self.add("Concat", *tensors, bound=bounds.joined, axis=axis)
        return self.add("CONCATENATION", *tensors, options="Concatenation", axis=axis)

    def cast(self, x, dtype, bound=bounds.exact):
        if self.is_onnx:
            to = onnx_format.element_type(np.dtype(dtype))
            return self.add("Cast", x, bound=bound, dtype=dtype, to=to)
        return self.add("CAST", x, bound=bound, dtype=dtype)

    def shape_of(self, x):
        keywords = {} if self.is_onnx else {"options": "Shape", "outType": 2}  # int32
        return self.either("Shape", "SHAPE", x, bound=lambda *_: 0, dtype=self.index_type, **keywords)

    def extent_of(self, x, axis):
        """A list of one."""
        return self.either("Gather", "GATHER", self.shape_of(x), self.ints([axis]))

    def arithmetic(self, kind, a, b, **keywords):
        """`kind` is Add, Sub, Mul or Div."""
        bound = {"Mul": bounds.multiplied, "Div": bounds.divided}.get(kind, bounds.added)
        keywords = {"bound": bound} | ({} if self.is_onnx else {"options": kind}) | keywords
        return self.either(kind, kind.upper(), a, b, **keywords)
