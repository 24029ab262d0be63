import sys

import pytest

from lanewise import UnsupportedError
from lanewise.codegen.llvm import object_code
from lanewise.compiler import code
from lanewise.settings import host_target
from lanewise.targets import TARGETS


class Sine:
    """No processor has an instruction for it."""

    def ir(self, target, symbol):
        return f"""define float @{symbol}(float %x) nounwind {{
            %y = call float @llvm.sin.f32(float %x)
            ret float %y }}"""


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_a_library_call_is_named(target):
    with pytest.raises(UnsupportedError, match=r"need a library for sinf$"):
        object_code(Sine().ir(target, "sine"), target, target.architecture.triples["linux"])


@pytest.mark.skipif(sys.platform != "linux", reason="only ELF objects are read")
def test_the_jit_does_not_load_one():
    with pytest.raises(UnsupportedError, match="sinf"):
        code.addresses([Sine()], host_target())
