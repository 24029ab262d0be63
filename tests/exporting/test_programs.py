"""Branches and loops, exported."""

import subprocess

import numpy as np
import pytest

import lanewise
from lanewise.settings import host_target
from tests.exporting.machines import build, launcher, run_sample
from tests.support.onnx_models import noise, parsed, runtime_session

# Swaps its carried tensors, branches on the data and scans. A second loop runs for as long as the data says.
LOOPS = parsed("""(float[6, 5] x, float[5] h, int64 n) => (y, z, rows, h, doubled, y2)
        <int64 six = {6}, float zero = {0}, int64[1] far = {9}, float[5] ones = {1, 1, 1, 1, 1}> {
    y, z, rows = Loop (six, "", h, ones) <body = b (int64 i, bool c, a, k) => (c, k, e, e) {
        row = Gather (x, i)
        total = ReduceSum <keepdims = 0> (row)
        positive = Greater (total, zero)
        e = If (positive) <
            then_branch = t () => (p) { p = Add (a, row) },
            else_branch = f () => (q) { q = Mul (k, row) }>
    }>
    doubled = Loop (n, "", rows) <body = d (int64 j, bool g, u) => (g, v) { v = Add (u, u) }>
    first = ReduceMin <keepdims = 0> (h)
    bad = Greater (first, zero)
    y2 = If (bad) <
        then_branch = r () => (s) { s = Reshape (y, far) },
        else_branch = w () => (o) { o = Identity (y) }>
}""")


@pytest.mark.parametrize("target", dict.fromkeys([host_target().name, "aarch64", "armv7"]))
def test_loops_and_branches_match_and_keep_their_limit(target, tmp_path):
    code, _, main = lanewise.export(LOOPS, tmp_path, target=target, limits=lanewise.Limits(nodes=40))
    program = [*launcher(target), build(target, tmp_path / "program", main, code)]
    for trips, threads in [(3, "1"), (0, "2"), (34, "2")]:
        feeds = {"x": noise(6, 5, seed=trips), "h": noise(5) - 1, "n": np.array(trips)}
        expected = list(runtime_session(LOOPS)(feeds).values())
        found = run_sample([*program, "-t", threads], tmp_path, feeds.values(), expected)
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-6)

    files = [tmp_path / f"{number}.bin" for number in range(9)]
    for position, value, message in [(2, np.array(35), b"trips"), (1, np.ones(5, np.float32), b"branch")]:
        value.tofile(files[position])
        for threads in "12":
            done = subprocess.run([*program, "-t", threads, *files], capture_output=True)
            assert done.returncode == 1 and message in done.stderr
        np.array(1).tofile(files[2])
