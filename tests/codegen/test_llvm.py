import pytest

from lanewise import UnsupportedError
from lanewise.codegen.llvm import object_code
from lanewise.compiler import code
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
        object_code(Sine().ir(target, "sine"), target, target.architecture.triples["linux"])


@pytest.mark.portable
def test_nor_is_one_compiled_for_the_host():
    with pytest.raises(UnsupportedError, match="sinf"):
        code.machine_code({"sine": Sine()}, host_target())
