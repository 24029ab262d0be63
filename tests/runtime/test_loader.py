"""Generated code gets into the process, on every system."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import llvmlite.binding
import numpy as np
import pytest

import lanewise
from lanewise.codegen.llvm import object_code
from lanewise.codegen.system import SystemBuilder
from lanewise.executable.linking import link
from lanewise.runtime import loader
from lanewise.runtime.loader import native_function
from lanewise.settings import host_target
from lanewise.targets import X86_64
from tests.support.generated import address_of_ir

pytestmark = pytest.mark.portable


def loaded(ir, arguments=1):
    return native_function(address_of_ir(ir), ctypes.c_int64, *[ctypes.c_int64] * arguments)


@pytest.mark.parametrize("bits", [8, 16, 32, 64, 128])
def test_constants_are_found_pages_away_from_the_code(bits):
    numbers = np.arange(20_001) % 97
    ir = f"""
    @table = internal constant [20001 x i{bits}] [{", ".join(f"i{bits} {n}" for n in numbers)}]
    @last = internal constant i{bits} 100, align {bits // 8}
    define i64 @function(i64 %i) nounwind {{
      %place = getelementptr i{bits}, ptr @table, i64 %i
      %a = load volatile i{bits}, ptr %place
      %b = load volatile i{bits}, ptr @last
      %sum = add i{bits} %a, %b
      %low = bitcast i{bits} %sum to <{bits // 8} x i8>
      %byte = extractelement <{bits // 8} x i8> %low, i32 0
      %result = zext i8 %byte to i64
      ret i64 %result
    }}"""
    read = loaded(ir)
    assert [read(i) for i in (0, 5, 20_000)] == [100 + numbers[i] for i in (0, 5, 20_000)]


def test_a_frame_of_many_pages_on_a_new_stack():
    k = SystemBuilder(host_target())
    number, frame = k.integer_parameter(), k.local(k.word, 40_000)
    k.store_release(number, frame + number)
    deep = loaded(k.finish("function", k.load_acquire(frame + 7)))
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(deep, 7).result() == 7


def test_seven_arguments_arrive_whole_and_in_order():
    k = SystemBuilder(host_target())
    total = sum(k.integer_parameter() * 10**place for place in range(7))
    numbers = [n * (1 + (1 << 32)) for n in range(1, 8)]
    assert loaded(k.finish("function", total), 7)(*numbers) == 7654321 * (1 + (1 << 32))


@pytest.mark.skipif(host_target().architecture != X86_64, reason="only x86 has two conventions")
def test_the_adapter_keeps_the_registers_that_windows_expects_and_aligns_the_stack():
    """Python may have nothing in them, so the caller is written here. It runs on any system."""
    llvmlite.binding.initialize_native_asmparser()
    kept = ["rdi", "rsi", *[f"xmm{n}" for n in range(6, 16)]]
    wipe = ["xor %edi, %edi", "xor %esi, %esi", *[f"pxor %xmm{n}, %xmm{n}" for n in range(6, 16)]]
    callee = address_of_ir(f"""define i64 @function() naked nounwind {{
        call void asm sideeffect "{"; ".join(wipe)}; mov %rsp, %rax; ret", ""()
        unreachable }}""")
    moves = [("mov" if name[0] == "r" else "movups", name, 16 * i) for i, name in enumerate(kept)]
    lines = ["push %rbx", "mov %rdi, %rbx", "sub $$64, %rsp"]
    lines += [f"{move} {offset}(%rbx), %{name}" for move, name, offset in moves]
    lines += [f"movabs $${loader._adapter(callee)}, %rax", "call *%rax"]
    lines += [f"{move} %{name}, {offset}(%rbx)" for move, name, offset in moves]
    caller = loaded(f"""define i64 @function(i64 %registers) naked nounwind {{
        call void asm sideeffect "{"; ".join(lines)}; add $$64, %rsp; pop %rbx; ret", ""()
        unreachable }}""")
    registers = np.arange(1, 25, dtype=np.int64)
    assert caller(registers.ctypes.data) % 16 == 8  # the callee's stack pointer, below a return address
    assert registers.tolist() == list(range(1, 25))


def test_writable_data_is_refused():
    ir = """
    @total = internal global i64 1
    define i64 @function(i64 %i) nounwind {
      store volatile i64 %i, ptr @total
      ret i64 %i
    }"""
    with pytest.raises(lanewise.LanewiseError, match="writable"):
        loaded(ir)


def test_an_image_runs_from_any_page():
    ir = """
    @number = internal constant i64 {0}
    define i64 @gives_{0}() nounwind {{
      %number = load volatile i64, ptr @number
      ret i64 %number
    }}"""
    image, offsets = link({f"gives_{n}": object_code(ir.format(n), host_target()) for n in (5, 6)})
    for start in (0, 3 * 4096):
        base = loader.executable_copy(bytes(start) + image) + start
        assert [native_function(base + offsets[f"gives_{n}"], ctypes.c_int64)() for n in (5, 6)] == [5, 6]
