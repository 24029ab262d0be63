"""Generated code gets into the process, on every system."""

import ctypes
import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise
from lanewise.codegen.llvm import object_code
from lanewise.runtime.loader import load_code
from lanewise.settings import host_target
from tests.support.onnx_models import Net, noise

pytestmark = pytest.mark.portable


def loaded(name, ir):
    address = load_code({name: object_code(ir, host_target())})[name]
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address)


@pytest.mark.parametrize("bits", [8, 16, 32, 64, 128])
def test_constants_are_found_pages_away_from_the_code(bits):
    name, numbers = f"reads_{bits}", np.arange(20_001) % 97
    ir = f"""
    @table = internal constant [20001 x i{bits}] [{", ".join(f"i{bits} {n}" for n in numbers)}]
    @last = internal constant i{bits} 100, align {bits // 8}
    define i64 @{name}(i64 %i) nounwind {{
      %place = getelementptr i{bits}, ptr @table, i64 %i
      %a = load volatile i{bits}, ptr %place
      %b = load volatile i{bits}, ptr @last
      %sum = add i{bits} %a, %b
      %low = bitcast i{bits} %sum to <{bits // 8} x i8>
      %byte = extractelement <{bits // 8} x i8> %low, i32 0
      %result = zext i8 %byte to i64
      ret i64 %result
    }}"""
    read = loaded(name, ir)
    assert [read(i) for i in (0, 5, 20_000)] == [100 + numbers[i] for i in (0, 5, 20_000)]


def test_a_frame_of_many_pages_on_a_new_stack():
    ir = """
    define i64 @deep(i64 %i) nounwind {
      %frame = alloca [20000 x i64]
      store volatile i64 %i, ptr %frame
      %value = load volatile i64, ptr %frame
      ret i64 %value
    }"""
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(loaded("deep", ir), 7).result() == 7


def test_writable_data_is_refused():
    ir = """
    @total = internal global i64 1
    define i64 @writes(i64 %i) nounwind {
      store volatile i64 %i, ptr @total
      ret i64 %i
    }"""
    with pytest.raises(lanewise.LanewiseError, match="writable"):
        loaded("writes", ir)


@pytest.mark.parametrize(
    ("build", "meaning"),
    [
        (lambda net, x: net.Pow(x, np.float32(1.7)), lambda x: x**1.7),
        (lambda net, x: net.Mish(x), lambda x: x * np.tanh(np.log1p(np.exp(x)))),
    ],
    ids=["Pow", "Mish"],
)
def test_a_lone_operator_with_many_constants(build, meaning):
    """As COFF objects, these made LLVM abort on Windows."""
    net, x = Net(), np.abs(noise(1, 8, 9, 9))
    build(net, net.input(x))
    np.testing.assert_allclose(lanewise.load(net.model())(x), meaning(x.astype(float)), rtol=1e-5)


def test_code_is_loaded_on_both_sides_of_three_gigabytes(empty_cache):
    """Pages that are never touched cost nothing, yet put later code out of reach of a 32-bit offset."""
    held, x = [], noise(3, 5)
    for step in range(4):
        net = Net()
        net.Tanh(net.Add(net.input(x), np.float32(0.731 + step)))
        np.testing.assert_allclose(lanewise.load(net.model())(x), np.tanh(x + 0.731 + step), atol=1e-5)
        held.append(mmap.mmap(-1, 1 << 30))
