"""The host's kernel cases, compiled for other processors and run under emulation, a family to a program."""

import io
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lanewise.codegen.linking import addresses_module
from lanewise.codegen.llvm import linked_object
from lanewise.compiler.pipeline import plan_graph
from lanewise.driver.tasks import RunTask
from lanewise.driver.walker import Walk
from lanewise.executable.control import control_bytes
from lanewise.executable.table import FIRST_KERNEL, RUN_TASK
from lanewise.exporting.objects import words
from lanewise.shapes.sizes import specialise
from lanewise.targets import TARGETS
from lanewise.tuning.chooser import CHEAPEST
from tests.exporting.machines import build, call, launcher
from tests.kernels.cases import FAMILIES
from tests.kernels.integer_cases import integer_convolution, integer_matrices
from tests.scheduling.chains import TINY_CACHE, LongestChains, banded_chains
from tests.support.guarded import assert_matches, contents_of, seeded_inputs

pytestmark = pytest.mark.slow


def kernels_object(kernels, target, os="linux"):
    kernels = [RunTask(), *kernels]
    symbols = [f"kernel{number}" for number in range(len(kernels))]
    modules = [kernel.ir(target, symbol) for kernel, symbol in zip(kernels, symbols, strict=True)]
    modules += [
        Walk().ir(target, "walk"),
        addresses_module("kernels", [(symbol, 0) for symbol in symbols], symbols),
    ]
    return linked_object(modules, ("walk", "kernels"), target, target.architecture.triples[os])


def sizes_of(plan):
    return [specialise(math.prod(shape)) * dtype.itemsize for shape, dtype in plan.outputs]


def encoded(plan, arrays, kernels, alone):
    """As sweep.c reads it. The arrays end at their fence if `alone`, and otherwise start there."""
    head = [alone, len(plan.steps), plan.arena_bytes, plan.scratch_bytes, plan.workspace_bytes]
    head += [0 if alone else control_bytes(plan.threads), FIRST_KERNEL + len(plan.kernels)]
    head += [len(arrays), len(plan.outputs), len(plan.constants)]
    head += [RUN_TASK, *[FIRST_KERNEL + kernels.index(kernel) for kernel in plan.kernels]]
    constants = [contents_of(buffer).tobytes() for buffer in plan.constants]
    blobs = [*[a.tobytes() for a in arrays], *constants, words(specialise(plan.words), plan.target)]
    return words(specialise(head + sizes_of(plan)), plan.target) + b"".join(
        words([len(blob)], plan.target) + blob for blob in blobs
    )


def decoded(plan, stream):
    return [
        np.frombuffer(stream.read(size), dtype).reshape(specialise(shape))
        for size, (shape, dtype) in zip(sizes_of(plan), plan.outputs, strict=True)
    ]


@pytest.mark.parametrize("name", ["aarch64", "armv7", "sse2"])
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_kernels_match_their_numpy_meaning(family, name, tmp_path):
    check_emulated(family, name, tmp_path)


@pytest.mark.parametrize("family", [integer_convolution, integer_matrices])
def test_dot_products_match_their_numpy_meaning(family, tmp_path):
    check_emulated(family, "dotprod", tmp_path)


@pytest.mark.parametrize("name", ["armv7", "aarch64"])
def test_chains_in_bands_match_their_numpy_meaning(name, tmp_path):
    check_emulated(banded_chains, name, tmp_path, LongestChains(), cache_bytes=TINY_CACHE)


def check_emulated(family, name, tmp_path, chooser=CHEAPEST, **changes):
    target = replace(TARGETS[name], **changes)
    cases = [
        (graph, seeded_inputs(graph), [plan_graph(graph, target, threads, chooser) for threads in (1, 3)])
        for graph in family(target.lanes)
    ]
    kernels = list(dict.fromkeys(kernel for *_, plans in cases for plan in plans for kernel in plan.kernels))
    (tmp_path / "kernels.o").write_bytes(kernels_object(kernels, target))
    program = build(name, tmp_path / "sweep", Path(__file__).with_name("sweep.c"), tmp_path / "kernels.o")
    requests = [encoded(p, arrays, kernels, p is plans[0]) for _, arrays, plans in cases for p in plans]
    request = b"".join([words([len(requests)], target), *requests])
    answers = io.BytesIO(call(*launcher(name, emulated=True), program, input=request))
    for number, (graph, arrays, plans) in enumerate(cases):
        print(number, graph)
        alone, shared = (decoded(plan, answers) for plan in plans)
        assert_matches(alone, graph.evaluate(*arrays))
        for a, b in zip(alone, shared, strict=True):
            np.testing.assert_array_equal(a, b)


@pytest.mark.parametrize(
    ("name", "os"), [("avx512vnni", "linux"), ("aarch64", "macos"), ("armv7", "android")]
)
def test_kernels_that_cannot_run_here_need_no_library(name, os, tmp_path):
    target = TARGETS[name]
    plans = [plan_graph(graph, target, 1) for family in FAMILIES for graph in family(target.lanes)]
    kernels = list(dict.fromkeys(kernel for plan in plans for kernel in plan.kernels))
    (tmp_path / "kernels.o").write_bytes(kernels_object(kernels, target, os))
    assert call("llvm-nm", "--undefined-only", tmp_path / "kernels.o") == b""
