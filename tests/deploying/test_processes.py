"""One compiled file in several processes, where there is only lanewise-runtime."""

import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

import lanewise

pytestmark = pytest.mark.slow

_IN_A_WORKER = """
import json, multiprocessing, operator, os, sys
from concurrent.futures import ProcessPoolExecutor
import numpy as np
import lanewise

model = lanewise.load_compiled(sys.argv[1])
os.remove(sys.argv[1])  # the pickle carries the file
with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
    print(json.dumps(pool.submit(operator.call, model, np.load(sys.argv[2])).result().tolist()))
"""
_RESIDENT = """
import sys
import numpy as np
import lanewise

model = lanewise.load_compiled(sys.argv[1])
model(np.ones((1, 224, 224, 3), np.float32))
print("ready", flush=True)
sys.stdin.read()
"""


def test_a_compiled_model_pickles_into_a_spawned_worker(runtime, classifier, tmp_path):
    pixels = np.random.default_rng(0).random((1, 224, 224, 3), np.float32)
    np.save(tmp_path / "pixels.npy", pixels)
    (copy := tmp_path / "copy.lanewise").write_bytes(classifier.read_bytes())
    found = runtime.run("-c", _IN_A_WORKER, copy, tmp_path / "pixels.npy")
    assert found == lanewise.load_compiled(classifier)(pixels).tolist()


def mapped_bytes(process, path, kind):
    """Of the file's pages in the process, those that are `Shared` or `Private`."""
    mappings = re.split(
        r"^(?=[0-9a-f]+-[0-9a-f]+ )", Path(f"/proc/{process.pid}/smaps").read_text(), flags=re.M
    )
    ours = "".join(text for text in mappings if str(path.resolve()) in text)
    return 1024 * sum(map(int, re.findall(rf"^{kind}_(?:Clean|Dirty): +(\d+) kB", ours, re.M)))


def test_two_processes_share_the_pages_of_the_weights(runtime, classifier, tmp_path):
    (path := tmp_path / "copy.lanewise").write_bytes(classifier.read_bytes())  # which no other test maps
    size = path.stat().st_size
    with ExitStack() as stack:

        def started():
            process = stack.enter_context(runtime.start("-c", _RESIDENT, path, stdin=subprocess.PIPE))
            assert process.stdout.readline() == "ready\n"
            return process

        first = started()
        assert mapped_bytes(first, path, "Private") > 0.8 * size
        for process in (started(), first):
            assert mapped_bytes(process, path, "Shared") > 0.8 * size
            assert mapped_bytes(process, path, "Private") < 0.1 * size
