"""An export for this processor against the JIT, in turns."""

import re
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import lanewise
from lanewise.settings import host_target
from lanewise.tools.comparing.feeds import sample_feeds
from lanewise.tools.comparing.race import BURST
from lanewise.tools.comparing.worker import time_calls, wait_until_idle

MODELS = ("mobilenetv2_100", "yunet_n_320", "mp_selfie")


def measure(model: Path, threads: int, rounds: int) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        return _measure(model, threads, rounds, Path(folder))


def _measure(model: Path, threads: int, rounds: int, folder: Path) -> dict[str, float]:
    """The fastest call in milliseconds: from Python, and in the sample program."""
    code, _, sample = lanewise.export(model, folder, target=host_target().name, threads=threads)
    subprocess.run(["cc", "-O2", "-pthread", sample, code, "-o", folder / "program"], check=True)
    with lanewise.load(model, threads) as loaded:
        feeds = sample_feeds(loaded.inputs, {})
        files = [folder / f"{number}.bin" for number in range(len(feeds))]
        for array, file in zip(feeds.values(), files, strict=True):
            array.tofile(file)
        jit, exported = [], []
        for _ in range(rounds):
            jit += (burst := time_calls(partial(loaded.run, feeds), BURST))
            wait_until_idle()
            command = [folder / "program", f"-t{threads}", f"-n{len(burst) + 1}", *files]
            exported.append(float(re.search(r"(\S+) ms", subprocess.check_output(command, text=True))[1]))
    return {"jit": min(jit) * 1e3, "export": min(exported)}
