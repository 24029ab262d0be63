import os
import subprocess
import sys

import pytest

from lanewise.cli import COMMANDS
from tests.support.availability import require_module
from tests.support.small_models import two_layers

COMMAND = [sys.executable, "-m", "lanewise"]


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True
    )
    assert done.returncode == 0 and all(name in done.stdout for name in COMMANDS)
    assert not any(package in done.stderr for package in ("numpy", "llvmlite", "onnx"))


@pytest.mark.parametrize("command", COMMANDS)
def test_each_help_has_an_example(cli, command):
    code, out, _ = cli(command, "--help")
    assert code == 0 and f"    lanewise {command} " in out


@pytest.mark.parametrize("command", ["inspect", "verify", "bench", "profile"])
@pytest.mark.parametrize("contents", [None, b"", b"not a model", b"\0\0\0\0TFL3\xff"])
def test_a_bad_model_is_one_line(cli, tmp_path, command, contents):
    if contents is not None:
        (tmp_path / "model").write_bytes(contents)
    code, out, err = cli(command, "model")
    assert (code, out) == (1, "") and err.startswith("error: ") and err.count("\n") == 1


@pytest.mark.parametrize("options", [["--threads", "0"], ["--shape", "1x-3"], ["--frobnicate"]])
def test_bad_usage_exits_with_two(cli, net, options):
    assert cli("bench", net, *options).code == 2


def test_a_closed_pipe_is_silent(net):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "inspect", net], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""


@pytest.mark.parametrize("no_color", ["", "1"])
def test_a_terminal_gets_progress_and_colour_unless_it_declines(tmp_path, no_color):
    ours, theirs = require_module("pty").openpty()
    settings = {"NO_COLOR": no_color, "TERM": "xterm", "LANEWISE_CACHE_DIR": str(tmp_path / "empty")}
    arguments = ["run", two_layers(tmp_path / "net.onnx"), tmp_path / "missing.npy"]
    subprocess.run([*COMMAND, *arguments], stdout=theirs, stderr=theirs, env=os.environ | settings)
    screen = b""
    while b"error" not in screen:
        screen += os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert b"compiling" in screen and (b"\x1b[31m" in screen) == (not no_color)


def test_demo(cli):
    code, out, _ = cli("demo", "--threads", 1)
    assert code == 0
    assert all(
        text in out for text in ("seeded random weights", "matches NumPy", "1 thread", " ms", "GFLOP/s")
    )
