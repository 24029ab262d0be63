"""Model files for the engines that read only a format of their own."""

import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from lanewise.tools.comparing.engines import Job
from lanewise.tools.comparing.worker import EngineError


def converted(engine: str, job: Job, folder: Path) -> Job:
    """`job` with a file that `engine` reads. `folder` keeps the conversion, or a mark that it failed."""
    if engine not in _CONVERTERS:
        return job
    suffix, convert = _CONVERTERS[engine]
    target = folder.resolve() / (job.path.stem + suffix)
    failed = target.with_suffix(f".{engine}-failed")
    if not target.exists() and not failed.exists():
        # Converters leave files beside their input and in the working folder.
        with TemporaryDirectory() as scratch:
            subprocess.run(convert(job, target, Path(scratch)), cwd=scratch, capture_output=True)
    if not target.exists():
        failed.touch()
        raise EngineError("its converter cannot read this model")
    return replace(job, path=target)


def _to_mnn(job: Job, target: Path, scratch: Path) -> list[str]:
    # Not the mnnconvert command, which reports each use to a remote server.
    program = "import sys, _tools; _tools.mnnconvert(sys.argv)"
    files = ["--modelFile", str(job.path.resolve()), "--MNNModel", str(target)]
    return [sys.executable, "-c", program, "-f", job.format.upper(), *files]


def _to_ncnn(job: Job, target: Path, scratch: Path) -> list[str]:
    package = find_spec("pnnx")
    if package is None or package.origin is None:
        raise EngineError("its converter, pnnx, is not installed")
    (scratch / "model.onnx").write_bytes(job.path.read_bytes())
    shapes = ",".join(str(list(array.shape)).replace(" ", "") for array in job.feeds.values())
    files = [f"ncnnparam={target}", f"ncnnbin={target.with_suffix('.bin')}"]
    program = Path(package.origin).with_name("pnnx")
    return [str(program), "model.onnx", f"inputshape={shapes}", "fp16=0", *files]


_CONVERTERS = {"mnn": (".mnn", _to_mnn), "ncnn": (".ncnn.param", _to_ncnn)}
