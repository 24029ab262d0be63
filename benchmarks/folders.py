"""`lanewise run` on a folder: python -m benchmarks.folders CHECK MODEL [-- OPTIONS OF RUN]. Needs Linux.

Each figure is of whole processes, start-up included, with a warm cache.
"""

import multiprocessing
import os
import shutil
import subprocess
import sys
import tarfile
import time
from concurrent.futures import ProcessPoolExecutor
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import numpy as np
import typer
from PIL import Image

from benchmarks.startup import memory

app = typer.Typer(add_completion=False)
RunOptions = Annotated[list[str] | None, typer.Argument()]

_ROOT = Path(__file__).parents[1]
_PHOTOS = [_ROOT.parent / "shared/images" / name for name in ("astronaut.png", "cat.png", "coffee.png")]

# The peak that `wait4` reports would include that of this process, from before the fork.
_MEASURED_RUN = """
import atexit, sys
from lanewise.cli import main
atexit.register(lambda: print(*[line for line in open("/proc/self/status") if "VmHWM" in line]))
main(sys.argv[1:])
"""


def _fill(folder: Path, files: int, size: tuple[int, int]) -> float:
    """Enlarged photos, whose grain brings 12 megapixels to a camera's 3 to 4 MB. Gives their mean MB."""
    folder.mkdir()
    grain = np.random.default_rng(0).normal(0, 6, (*size[::-1], 1)).astype(np.int16)
    for number in range(files):
        path = folder / f"{number:05}.jpg"
        if number >= len(_PHOTOS):
            shutil.copyfile(folder / f"{number % len(_PHOTOS):05}.jpg", path)
            continue
        with Image.open(_PHOTOS[number]) as photo:
            pixels = np.asarray(photo.convert("RGB").resize(size)) + grain
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=90)
    return sum(path.stat().st_size for path in folder.iterdir()) / files / 1e6


def _seconds(source: Path, arguments: list[object]) -> float:
    command, start = [sys.executable, "-m", "lanewise", "run", *map(str, arguments)], time.perf_counter()
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(source)}, check=True, capture_output=True)
    return time.perf_counter() - start


@app.command()
def speed(
    model: Path, options: RunOptions = None, files: int = 100, against: str = "5c57d6d", rounds: int = 3
) -> None:
    """12-megapixel JPEGs, in turns with an earlier commit. The first round fills the caches."""
    archive = subprocess.check_output(["git", "archive", against, "src"], cwd=_ROOT)
    with TemporaryDirectory() as name, tarfile.open(fileobj=BytesIO(archive)) as earlier:
        earlier.extractall(work := Path(name), filter="data")
        print(f"{files} files of {_fill(work / 'photos', files, (4032, 3024)):.1f} MB")
        sources = {against: work / "src", "now": _ROOT / "src"}
        for source in sources.values():
            _seconds(source, [model, *sorted((work / "photos").iterdir())[:8], *(options or ())])
        arguments = [model, work / "photos", *(options or ())]
        tries = [[_seconds(source, arguments) for source in sources.values()] for _ in range(rounds)]
    before, now = np.min(tries, axis=0)
    print(f"{against}: {before:.2f} s, now: {now:.2f} s, {before / now:.1f}x")


def _peak(arguments: list[object]) -> str:
    output = subprocess.check_output([sys.executable, "-c", _MEASURED_RUN, "run", *map(str, arguments)])
    return f"{int(output.split()[-2]) * 1024 / 1e6:.0f} MB"


def _peaks_on_dask(arguments: list[object]) -> str:
    from distributed import LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        client = _peak([*arguments, "--scheduler", cluster.scheduler_address])
        worker, scheduler = max(memory("VmHWM", x.pid) for x in cluster.workers.values()), memory("VmHWM")
    return f"the client {client}, a worker {worker / 1e6:.0f} MB, the scheduler {scheduler / 1e6:.0f} MB"


@app.command("memory")
def peaks(model: Path, options: RunOptions = None) -> None:
    """Peak memory for 1,000 and 10,000 small files, here and on a new cluster of two workers."""
    with TemporaryDirectory() as name:
        for files in (8, 1_000, 10_000):  # the first fills the cache
            _fill(folder := Path(name, str(files)), files, (160, 120))
            arguments = [model, folder, "-o", Path(name, "results.csv"), "--force", *(options or ())]
            here = _peak(arguments)
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as scheduler:
                on_dask = scheduler.submit(_peaks_on_dask, arguments).result()
            if files > 8:
                print(f"{files} files: {here} here; on Dask, {on_dask}")


if __name__ == "__main__":
    app()
