"""Generated code gets into the process, on every system."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise
from lanewise.codegen.llvm import object_code
from lanewise.runtime.loader import load_code
from lanewise.settings import host_target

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
