import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform == "win32", reason="caps memory and time with POSIX calls")
@pytest.mark.parametrize(
    "arguments", ["0 600", "600 200 --run", pytest.param("1000 2500 --run", marks=pytest.mark.slow)]
)
def test_a_damaged_model_works_or_is_refused(arguments):
    command = [sys.executable, "-m", "tests.importers.mutations", *arguments.split()]
    child = subprocess.run(
        command, capture_output=True, text=True, cwd=Path(__file__).parents[2], timeout=300
    )
    last_line = child.stdout.splitlines()[-1:]
    assert child.returncode == 0, f"seed {last_line}: {child.stderr}"
    _, accepted, _, count = last_line[0].split()
    assert 0.05 < int(accepted) / int(count) < 0.95, "the damage should be neither harmless nor always fatal"
