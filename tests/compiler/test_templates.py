"""Templates at random sizes and on both sides of each guard: against ONNX Runtime, in protected pages."""

import itertools
import random

import numpy as np
import pytest

from lanewise.compiler.model import compile_model
from lanewise.compiler.templates import Compiler
from lanewise.errors import ModelError
from lanewise.importers import read_model
from lanewise.program.known import KnownTensor
from tests.support import open_networks
from tests.support.guarded import assert_same_bits, on_host, run_compiled, takes
from tests.support.onnx_models import noise, runtime_session
from tests.support.random_networks import random_network

slow = pytest.mark.slow
_MOST_IMAGES = 5
_TOLERANCES = {"float32": 5e-5, "fast": 2e-3}  # of the largest result


class Explorer:
    """Keeps every template of a model, so that a shape can be run by each one that takes it."""

    def __init__(self, model, target, threads, largest):
        self.source, self.oracle = read_model(model, "error"), runtime_session(model)
        self.target, self.compiler = target, Compiler(target, threads)
        self.declared = self.source.interface.inputs[0].shape
        self.ranges = {
            axis: range(1 + (largest if axis else _MOST_IMAGES))
            for axis, extent in enumerate(self.declared)
            if not isinstance(extent, int)
        }
        self.templates, self.plans_compared = {}, 0

    def random_shape(self, rng):
        """Small extents are the likeliest."""
        return self.shape_with({axis: round(span[-1] ** rng.random()) for axis, span in self.ranges.items()})

    def shape_with(self, extents):
        return tuple([extents.get(axis, extent) for axis, extent in enumerate(self.declared)])

    def edges(self, shape):
        """Along each axis, the neighbours of which the template for `shape` takes only one."""
        for axis, span in self.ranges.items():
            line = [(*shape[:axis], extent, *shape[axis + 1 :]) for extent in span]
            taken = {other: takes(self.templates[shape], [self.declared], [noise(*other)]) for other in line}
            for pair in itertools.pairwise(line):
                if taken[pair[0]] != taken[pair[1]]:
                    yield from pair

    def plans(self, shape):
        return [x for x in self.templates.values() if takes(x, [self.declared], [noise(*shape)])]

    def plan(self, shape):
        known = KnownTensor.declared(shape, noise(1).dtype, self.declared)
        self.templates[shape] = compile_model(self.source.definition, [known], self.compiler).model

    def check(self, shape):
        x = noise(*shape)
        try:
            if not self.plans(shape):
                self.plan(shape)
        except ModelError as error:
            assert "'n" in str(error), "the error names a node"
            assert 0 in shape[1:] or self.expected(x) is None, shape
            return
        first, *others = [
            run_compiled(plan, [self.declared], [x], i % 2 == 0) for i, plan in enumerate(self.plans(shape))
        ]
        for other in others:
            assert_same_bits(other, first)
        self.plans_compared += len(others)
        expected = self.expected(x)
        assert expected is not None or 0 in shape, shape
        for ours, theirs in zip(first, expected or first, strict=True):
            largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            limit = _TOLERANCES[self.target.precision] * largest + 1e-7
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=limit, err_msg=str(shape), strict=True)

    def expected(self, x):
        """None if ONNX Runtime refuses."""
        try:
            return list(self.oracle({"x0": x}).values())
        except Exception:
            return None

    def explore(self, seed, starts):
        rng = random.Random(seed)
        shapes = [self.random_shape(rng) for _ in range(8 * starts)]
        for shape in shapes[:starts]:
            self.plan(shape)
        for share in (3, 1):  # two buckets that overlap
            self.plan(self.shape_with({axis: span[-1] // share + 1 for axis, span in self.ranges.items()}))
        shapes += [edge for shape in shapes[:starts] for edge in self.edges(shape)]
        overlap = {axis: span[-1] // 2 for axis, span in self.ranges.items()}
        shapes += [self.shape_with({axis: n + more for axis, n in overlap.items()}) for more in range(-2, 3)]
        for axis, extent in itertools.product(self.ranges, (0, 1, 2)):
            shapes.append((*shapes[0][:axis], extent, *shapes[0][axis + 1 :]))
        for shape in dict.fromkeys(shapes):
            self.check(shape)


@pytest.mark.parametrize(
    ("network", "target", "precision"),
    [
        ("backbone", "avx2", "float32"),
        ("backbone", "avx2", "fast"),
        ("quantised", "avx2", "float32"),
        pytest.param("detector", "avx2", "float32", marks=slow),
        pytest.param("pyramid", "avx2", "float32", marks=slow),
        pytest.param("tokens", "avx2", "float32", marks=slow),
        pytest.param("backbone", "avx512", "float32", marks=slow),
        pytest.param("quantised", "dotprod", "float32", marks=slow),
    ],
)
def test_any_template_that_takes_a_shape_gives_the_same_right_bits(network, target, precision):
    target = on_host(target, precision=precision, cache_bytes=1 << 15)  # so that small images go in bands
    explorer = Explorer(getattr(open_networks, network)(), target, threads=2, largest=40)
    explorer.explore(seed=0, starts=2)
    assert explorer.plans_compared > 5
    kinds = " ".join([step.arithmetic for t in explorer.templates.values() for step in t.templates[0].steps])
    assert ("int" in kinds) == (network == "quantised" or precision == "fast")


@slow
@pytest.mark.parametrize("seed", [3, 7, 11])
def test_random_networks(seed):
    Explorer(random_network(seed).model(), on_host("avx2"), threads=3, largest=14).explore(seed, starts=2)
