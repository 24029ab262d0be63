"""Runs the file in the current folder, which compile_for_all.py wrote. See .ci/one-file."""

import sysconfig
import threading
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import lanewise


def check():
    assert not find_spec("lanewise.compiler"), "this is not lanewise-runtime"
    model, system = lanewise.load_compiled("model.lanewise", threads=2), sysconfig.get_platform()
    cases = sorted(Path().glob("*.npz"))
    for path in cases:
        with np.load(path) as case:
            found = model(case["x"])
            np.testing.assert_allclose(
                found, case["expected"], rtol=0, atol=float(case["limit"]), strict=True
            )
            if "aarch64" not in system:
                assert found.tobytes() == case["avx2"].tobytes(), "these are not the bits of `load` on Linux"
    assert cases and threading.active_count() == 2
    print(f"{system}: {len(cases)} shapes match, on two threads")


if __name__ == "__main__":
    check()
