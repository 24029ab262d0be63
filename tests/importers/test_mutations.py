import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform == "win32", reason="caps memory and time with POSIX calls")
def test_a_damaged_model_is_traced_or_refused():
    command = [sys.executable, "-m", "tests.importers.mutations", "0", "600"]
    child = subprocess.run(
        command, capture_output=True, text=True, cwd=Path(__file__).parents[2], timeout=300
    )
    last_line = child.stdout.splitlines()[-1:]
    assert child.returncode == 0, f"seed {last_line}: {child.stderr}"
    assert 30 < int(last_line[0].split()[1]) < 570, "the damage should be neither harmless nor always fatal"
