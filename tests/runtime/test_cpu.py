from dataclasses import replace

import llvmlite.binding as llvm
import pytest

from lanewise.executable import features
from lanewise.runtime import cpu
from lanewise.targets import TARGETS


@pytest.mark.portable
def test_each_feature_is_found_exactly_where_llvm_finds_it():
    host = llvm.get_process_triple().split("-")[0].replace("arm64", "aarch64")
    for target in TARGETS.values():
        if target.architecture.name != host:
            assert not cpu.can_run(target)
        elif host == "aarch64":  # LLVM reads /proc/cpuinfo, which an emulator does not provide
            assert cpu.can_run(TARGETS["aarch64"])
        else:
            for feature in (*target.features, "avxvnni", "avx512vnni"):
                found = cpu.can_run(replace(target, features=(feature,)))
                assert found == llvm.get_host_cpu_features()[feature], feature


@pytest.mark.parametrize(
    ("leaf", "subleaf", "register", "bit", "feature"),
    [(7, 1, 0, 4, "avxvnni"), (7, 0, 2, 11, "avx512vnni"), (7, 0, 1, 16, "avx512f")],
)
def test_a_processor_that_lacks_one_bit_lacks_one_feature(monkeypatch, leaf, subleaf, register, bit, feature):
    def ask(routine, eax, ecx):
        answers = [0xFFFF_FFFF] * 3
        if (routine, eax, ecx) == (features.CPUID_CODE, leaf, subleaf):
            answers[register] ^= 1 << bit
        return answers

    monkeypatch.setattr(cpu, "_ask", ask)
    names = ("avx2", "avxvnni", "avx512f", "avx512vnni")
    assert [name for name in names if not cpu._x86_has((name,))] == [feature]
