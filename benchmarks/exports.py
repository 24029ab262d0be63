"""An export for this processor against the JIT, in turns."""

import re
import subprocess
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

import lanewise
from lanewise.settings import host_target
from lanewise.tools.comparing.feeds import sample_feeds
from lanewise.tools.comparing.race import BURST
from lanewise.tools.comparing.worker import time_calls, wait_until_idle
from lanewise.tools.demo_network import mobilenet_v2


def measure(model, threads: int, rounds: int, folder: Path) -> tuple[float, float]:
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
    return min(jit) * 1e3, min(exported)


def main(models: Annotated[list[Path] | None, typer.Argument()] = None, rounds: int = 15) -> None:
    """Time models with fixed shapes, by default MobileNetV2, on one thread and on two."""
    for path in models or [None]:
        name = path.stem if path else "MobileNetV2"
        for threads in (1, 2):
            with TemporaryDirectory() as folder:
                jit, exported = measure(path or mobilenet_v2(), threads, rounds, Path(folder))
            print(f"{name} x{threads}: JIT {jit:.2f} ms, export {exported:.2f} ms")


if __name__ == "__main__":
    typer.run(main)
