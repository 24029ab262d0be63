"""Emulation says nothing of speed, so the assembly of the loops that do the arithmetic is checked instead."""

from functools import cache

import pytest

from benchmarks.loops import NATIVE_TARGETS, fixed_graph, inner_loops
from lanewise.codegen.llvm import assembly
from lanewise.compiler.pipeline import plan_graph
from lanewise.graph.operators.movement import Transpose
from lanewise.targets import TARGETS
from lanewise.tools.demo_network import mobilenet_v2
from tests.support.graphs import graph_of, tensor
from tests.support.guarded import FLOAT_TARGETS
from tests.test_real_models import path_of


def loops_of(model, name):
    plan = plan_graph(fixed_graph(model, {}), TARGETS[name], 1)
    return [(kernel, inner_loops(kernel, plan.target)) for kernel in plan.kernels]


@cache
def mobilenet_loops(name):
    return loops_of(mobilenet_v2(), name)


def assert_clean(kernels):
    arithmetic = [(kernel.label, loop) for kernel, loops in kernels for loop in loops if loop.multiply_adds]
    assert len(arithmetic) > 5
    for label, loop in arithmetic:
        assert (loop.calls, loop.vector_spills) == (0, 0), label


@pytest.mark.parametrize("name", FLOAT_TARGETS)
def test_no_calls_and_no_vector_spills_in_mobilenet(name):
    assert_clean(mobilenet_loops(name))


@pytest.mark.slow
@pytest.mark.parametrize("name", FLOAT_TARGETS)
@pytest.mark.parametrize("model", ["yunet_n_320.onnx", "mp_selfie.tflite", "derived_deeplabv3_s2b.tflite"])
def test_no_calls_and_no_vector_spills(shared, model, name):
    assert_clean(loops_of(path_of(shared, model), name))


@pytest.mark.parametrize(
    "name",
    [name if name == "dotprod" else pytest.param(name, marks=pytest.mark.slow) for name in NATIVE_TARGETS],
)
def test_integer_loops_are_clean_and_use_the_targets_product(shared, name):
    kernels, target = loops_of(path_of(shared, "mobilenet_v2_int8.tflite"), name), TARGETS[name]
    assert_clean(kernels)
    instruction = "vmlal" if name == "armv7" else target.products[0]
    register = {4: "", 8: "%ymm", 16: "%zmm"}[target.lanes]
    for kernel, loops in kernels:
        if kernel.label.startswith("conv 1x1") and kernel.tiling.large > 1:
            busiest = loops[0]
            assert all(instruction in line and register in line for line in busiest.arithmetic)
            assert busiest.multiply_adds >= (0.7 * len(busiest.instructions) if name == "dotprod" else 1)


def pointwise_loops(name):
    """Of the widest tile of each 1x1 kernel. A classifier's lone pixel needs a load for each multiply-add."""
    found = [
        loops[0]
        for kernel, loops in mobilenet_loops(name)
        if kernel.label.startswith("conv 1x1") and kernel.tiling.large > 1
    ]
    assert found
    return found


def test_the_aarch64_1x1_loop_is_mostly_multiply_adds():
    for loop in pointwise_loops("aarch64"):
        assert loop.multiply_adds >= 0.7 * len(loop.instructions) and loop.spills == 0


@pytest.mark.parametrize(("name", "mark"), [("aarch64", ".s["), ("armv7", "], "), ("avx512", "%zmm")])
def test_multiply_adds_are_by_lane_or_full_width(name, mark):
    for loop in pointwise_loops(name):
        assert all(mark in line + ", " for line in loop.arithmetic)


@pytest.mark.parametrize(("name", "shuffles"), [("aarch64", ("zip", "trn")), ("armv7", ("vzip", "vtrn"))])
def test_arm_transposes_in_registers(name, shuffles):
    target = TARGETS[name]
    (kernel,) = plan_graph(graph_of(Transpose((1, 0)), tensor(16, 16)), target, 1).kernels
    text = assembly(kernel.ir(target, "kernel"), target, target.architecture.triples["linux"])
    assert any(f"\t{shuffle}" in text for shuffle in shuffles) and "tbl" not in text


def test_the_reader_sees_spills_and_calls():
    class Clumsy:
        def ir(self, target, symbol):
            return """declare void @other()
            define void @kernel(<4 x float> %x, i64 %n, ptr %out) {
            start: br label %loop
            loop: %i = phi i64 [0, %start], [%next, %loop]
                %sum = phi <4 x float> [%x, %start], [%more, %loop]
                call void @other()
                %more = fmul <4 x float> %sum, %x
                %next = add i64 %i, 1
                %again = icmp slt i64 %next, %n
                br i1 %again, label %loop, label %end
            end: store <4 x float> %more, ptr %out
                ret void }"""

    for name in ("aarch64", "avx2"):
        (loop,) = inner_loops(Clumsy(), TARGETS[name])
        assert loop.calls == 1 and loop.vector_spills > 0
