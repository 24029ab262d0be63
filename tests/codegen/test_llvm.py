import re

import pytest

from lanewise import UnsupportedError
from lanewise.codegen.llvm import assembly, object_code
from lanewise.codegen.system import SystemBuilder
from lanewise.compiler import code
from lanewise.exporting.web.module import UNUSED_MEMORY, WasmObject
from lanewise.settings import host_target
from lanewise.targets import TARGETS


class Sine:
    """No processor has an instruction for it."""

    is_hot = True

    def ir(self, target, symbol):
        return f"""define float @{symbol}(float %x) nounwind {{
            %y = call float @llvm.sin.f32(float %x)
            ret float %y }}"""


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_a_library_call_is_named(target):
    with pytest.raises(UnsupportedError, match=r"need a library for sinf$"):
        code = object_code(f"{UNUSED_MEMORY}\n{Sine().ir(target, 'sine')}", target)
        if target.name == "wasm":
            WasmObject(code, {})


@pytest.mark.portable
def test_nor_is_one_compiled_for_the_host():
    with pytest.raises(UnsupportedError, match="sinf"):
        code.machine_code({"sine": Sine()}, host_target())


@pytest.mark.portable
def test_only_another_architecture_brings_in_its_back_end(script):
    lines = """
        from llvmlite.binding import Target
        from lanewise.compiler.code import machine_code
        from lanewise.driver.worker import Serve
        from lanewise.settings import usable_targets
        from lanewise.targets import TARGETS
        os.environ["LANEWISE_CACHE"], machines = "off", {}
        for name in sorted(["sse2", "aarch64"], key=lambda name: name not in usable_targets()):
            machines[name] = machine_code({name: Serve()}, TARGETS[name])[name][18]  # ELF's e_machine
            try:
                print(Target.from_triple("armv7-unknown-linux-gnueabihf").name)
            except RuntimeError:
                print("none")
        print(machines["sse2"], machines["aarch64"])
    """
    assert script(lines, "").split() == ["none", "arm", "62", "183"]


def with_frame(target, words):
    k = SystemBuilder(target)
    k.store_release(k.scalar(1), k.local(k.word, words) + k.integer_parameter())
    return k.finish("function")


def test_x86_code_keeps_nothing_below_the_stack_pointer():
    text = assembly(with_frame(TARGETS["sse2"], 4), TARGETS["sse2"])
    assert "(%rsp" in text and not re.search(r"-\d+\(%rsp", text)


@pytest.mark.parametrize(("name", "page"), [("sse2", "$4096, %rsp"), ("aarch64", "sp, sp, #1, lsl #12")])
def test_a_large_frame_grows_a_page_at_a_time(name, page):
    assert page in assembly(with_frame(TARGETS[name], 40_000), TARGETS[name])


def test_aarch64_code_leaves_x18_to_the_system():
    k = SystemBuilder(target := TARGETS["aarch64"])
    place = k.pointer_parameter()
    for word in [k.load_acquire(place) for _ in range(40)]:
        k.store_release(word, place)
    text = assembly(k.finish("function"), target)
    assert "x17" in text and "x19" in text and "x18" not in text
