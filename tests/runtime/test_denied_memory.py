"""A service that may not make memory executable."""

import sys

import pytest

import lanewise
from tests.support.availability import require

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs prctl")

# The two ways in which systemd applies MemoryDenyWriteExecute. Each ends the process if it is not to be had.
_PRCTL = """
import ctypes, errno, platform, struct
def prctl(*words):
    if ctypes.CDLL(None).prctl(*map(ctypes.c_ulong, [*words, 0, 0, 0][:5])):
        print("unavailable")
        sys.exit()
"""
_DENIALS = {
    "prctl": "prctl(65, 1)  # PR_SET_MDWE",
    "seccomp": """
mprotect = {"x86_64": 10, "aarch64": 226}[platform.machine()]
rules = [(0x20, 0, 0, 0), (0x15, 0, 3, mprotect)]  # if the call is mprotect
rules += [(0x20, 0, 0, 32), (0x45, 0, 1, 4)]  # and its third argument has PROT_EXEC
rules += [(6, 0, 0, 0x5_0000 | errno.EPERM), (6, 0, 0, 0x7FFF_0000)]  # fail, else allow
rules = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
program = ctypes.create_string_buffer(struct.pack("HP", 6, ctypes.addressof(rules)))
prctl(38, 1)  # PR_SET_NO_NEW_PRIVS
prctl(22, 2, ctypes.addressof(program))  # PR_SET_SECCOMP
""",
}
_LOAD = """
def size():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[0]) * os.sysconf("SC_PAGESIZE")
try:
    lanewise.load(path, 1)
except lanewise.LanewiseError as error:
    print(error)
from lanewise.runtime.loader import executable_copy
code, before = bytes(64 << 20), size()
try:
    executable_copy(code)
except lanewise.LanewiseError:
    print("leaked" if size() - before >= len(code) else "freed")
"""


@pytest.mark.parametrize("way", _DENIALS)
def test_the_error_names_the_cause_and_the_way_out(fixed, script, way):
    printed = script(_PRCTL + _DENIALS[way] + _LOAD, fixed)
    require(printed != "unavailable\n", "needs Linux 6.3, with seccomp")
    message, mapping = printed.splitlines()
    assert "MemoryDenyWriteExecute" in message and "lanewise export" in message
    assert mapping == "freed"


def test_so_does_that_for_a_compiled_file(fixed, script, tmp_path):
    compiled = lanewise.compile(fixed, tmp_path / "fixed.lanewise", threads=1)
    program = _PRCTL + _DENIALS["seccomp"] + _LOAD.replace("lanewise.load(", "lanewise.load_compiled(")
    printed = script(program, compiled)
    require(printed != "unavailable\n", "needs seccomp")
    assert "MemoryDenyWriteExecute" in printed and "lanewise export" in printed
