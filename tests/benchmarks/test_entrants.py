from dataclasses import replace

import pytest

from benchmarks.entrants import from_checkout
from lanewise.tools.comparing.engines import Job
from lanewise.tools.comparing.worker import EngineError, EngineProcess

OTHER_VERSION = """
import os, types

def load(path, threads):
    from lanewise.errors import MARK
    return types.SimpleNamespace(run=lambda feeds: {"y": [MARK, os.environ["LANEWISE_PRECISION"]]})
"""


def test_a_baseline_imports_only_its_own_checkout(tmp_path):
    job = Job(tmp_path, {}, ("y",), 1)
    with pytest.raises(EngineError, match="not a checkout"):
        EngineProcess(from_checkout(tmp_path), job)
    package = tmp_path / "src/lanewise"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(OTHER_VERSION)
    (package / "errors.py").write_text("MARK = 'other'")
    with EngineProcess(replace(from_checkout(tmp_path), precision="fast"), job) as process:
        assert process.outputs[0].tolist() == ["other", "fast"]
