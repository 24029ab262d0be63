"""PP-OCR from compiled files, against ONNX Runtime and against `load`. Memory needs Linux.

lanewise-runtime and ONNX Runtime each get a fresh environment, which takes a package index.
"""

import json
import os
import random
import subprocess
import sys
import venv
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

import numpy as np

import lanewise
from benchmarks.changing import SHAPES, Shape
from benchmarks.startup import memory
from lanewise.tools.comparing.race import BURST, typical

RANGES = {
    "ppocr_det": (1, 3, range(32, 1601, 32), range(32, 1601, 32)),
    "ppocr_rec": (range(1, 9), 3, 48, range(16, 3201)),
}
FIRST = {"ppocr_det": (1, 3, 640, 640), "ppocr_rec": (1, 3, 48, 320)}
STEADY = {
    "ppocr_det": [(1, 3, 96, 160), (1, 3, 320, 320), (1, 3, 736, 960), (1, 3, 1600, 1600)],
    "ppocr_rec": [(1, 3, 48, 64), (1, 3, 48, 320), (6, 3, 48, 640), (2, 3, 48, 3200)],
}
PAGES, THREADS = 20, 2
_PARKING = 0.05  # seconds, after which a process's workers no longer spin

# Each line that it reads asks for a model's calls at a shape, for some seconds but at least once.
_PROGRAM = """
import json, sys, time
import numpy as np

def opened(engine, threads, path):
    if engine != "onnxruntime":
        import lanewise
        return getattr(lanewise, engine)(path, threads).run
    import onnxruntime
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    return lambda feeds: session.run(None, feeds)

engine, threads, paths = json.loads(sys.argv[1])
models = {name: opened(engine, threads, path) for name, path in paths.items()}
for line in sys.stdin:
    name, shape, seconds = json.loads(line)
    x, times = np.empty(shape, np.float32), []
    x[...] = np.sin(np.arange(shape[-1]))
    while not times or sum(times) < seconds:
        start = time.perf_counter()
        models[name]({"x": x})
        times.append(time.perf_counter() - start)
    print(json.dumps(times), flush=True)
"""


@dataclass(frozen=True)
class Resident:
    process: subprocess.Popen

    def times(self, model: str, shape: Shape, seconds: float = 0) -> list[float]:
        print(json.dumps([model, shape, seconds]), file=self.process.stdin, flush=True)
        if not (line := self.process.stdout.readline()):
            raise RuntimeError(f"the process ended with status {self.process.wait()}")
        return json.loads(line)

    def peak(self) -> int:
        return memory("VmHWM", self.process.pid)


@dataclass(frozen=True)
class Deployment:
    python: Path
    engine: str  # onnxruntime, or the function of lanewise that opens the files
    files: Mapping[str, Path]

    @contextmanager
    def started(self, threads: int, models: Sequence[str]) -> Iterator[Resident]:
        request = json.dumps([self.engine, threads, {name: str(self.files[name]) for name in models}])
        # Without a cache, `load` plans for the very size that it is first given, which is its best.
        variables = os.environ | {"LANEWISE_CACHE": "off", "ORT_DISABLE_TELEMETRY": "1"}
        command, pipe = [self.python, "-I", "-c", _PROGRAM, request], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=variables) as process:
            yield Resident(process)


def measure(root: Path, shared: Path, threads: Sequence[int], rounds: int) -> dict[str, dict]:
    with TemporaryDirectory() as name:
        folder = Path(name)
        models = {name: shared.resolve() / f"models/onnx/{name}.onnx" for name in RANGES}
        compiled = {
            name: lanewise.compile(path, folder / f"{name}.lanewise", shapes={"x": RANGES[name]})
            for name, path in models.items()
        }
        ours = Deployment(_environment(folder / "ours", root / "runtime"), "load_compiled", compiled)
        theirs = Deployment(_environment(folder / "theirs", "onnxruntime"), "onnxruntime", models)
        deployments = {"lanewise": ours, "reference": theirs}
        costs = starts(deployments, rounds)
        for label, deployment in deployments.items():
            costs[label]["environment"] = _bytes_under(deployment.python.parents[1] / "lib")
            costs[label]["models"] = sum(path.stat().st_size for path in deployment.files.values())
        pair = {"file": ours, "load": Deployment(Path(sys.executable), "load", models)}
        speeds = {
            f"{model}, {'x'.join(map(str, shape))}": {
                str(count): steady(pair, model, shape, count, rounds) for count in threads
            }
            for model, shapes in STEADY.items()
            for shape in shapes
        }
    return {"costs": costs, "steady": speeds}


def _environment(folder: Path, requirement: str | Path) -> Path:
    """The Python of a new environment, which has no pip of its own."""
    venv.create(folder, symlinks=True)
    python = folder / "bin/python"
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "-q", requirement], check=True
    )
    return python


def _bytes_under(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def starts(deployments: Mapping[str, Deployment], rounds: int) -> dict[str, dict[str, float]]:
    """Medians of new processes that take turns. One more round comes first, to fill the page cache."""
    runs: dict[str, list[dict[str, float]]] = {label: [] for label in deployments}
    for _ in range(1 + rounds):
        for label in random.sample(list(deployments), len(deployments)):
            runs[label].append(_start(deployments[label]))
    return {
        label: {key: median(run[key] for run in each[1:]) for key in each[0]} for label, each in runs.items()
    }


def _start(deployment: Deployment) -> dict[str, float]:
    """Seconds to the first answer, and the peak in bytes by then and after pages of changing sizes."""
    sizes, start = np.random.default_rng(0), perf_counter()
    with deployment.started(THREADS, list(FIRST)) as resident:
        for model, shape in FIRST.items():
            resident.times(model, shape)
        costs = {"seconds": perf_counter() - start, "first peak": resident.peak()}
        for model in list(FIRST) * PAGES:
            resident.times(model, tuple(int(sizes.choice(axis)) for axis in SHAPES[model]))
        return costs | {"last peak": resident.peak()}


def steady(
    deployments: Mapping[str, Deployment], model: str, shape: Shape, threads: int, rounds: int
) -> dict[str, dict]:
    """The typical milliseconds of a call, over all and in each round, as `ratio_of_times` takes them."""
    bursts: dict[str, list[list[float]]] = {label: [] for label in deployments}
    with ExitStack() as stack:
        residents = {
            label: stack.enter_context(x.started(threads, [model])) for label, x in deployments.items()
        }
        for resident in residents.values():
            resident.times(model, shape)
        for _ in range(rounds):
            for label in random.sample(list(residents), len(residents)):
                sleep(_PARKING)
                residents[label].times(model, shape)  # wakes the threads and fills the caches
                bursts[label].append([1e3 * x for x in residents[label].times(model, shape, BURST)])
    return {
        label: {"ms": typical(np.concatenate(each)), "rounds": list(map(typical, each))}
        for label, each in bursts.items()
    }
