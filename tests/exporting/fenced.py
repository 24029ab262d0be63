"""An export, called through its C interface with a protected page beside every buffer. See fenced.c."""

import math
import re
import subprocess
from pathlib import Path

import numpy as np

import lanewise
from tests.exporting.machines import build, launcher

_TYPES = {"float": "float32", "double": "float64"}


class ExportError(Exception):
    """Has the name of the C error, such as ERROR_SHAPE."""


class FencedExport:
    """Its calls are one stream."""

    def __init__(self, model, folder, target, **options):
        code, header, _ = lanewise.export(model, folder, target=target, **options)
        self.macros = dict(re.findall(r"#define MODEL_(\w+) (\S+)", text := header.read_text()))
        self.is_shaped = "STATE_BYTES" in self.macros
        self._outputs = re.findall(r"#define MODEL_(OUTPUT_\w+)_INDEX ", text)
        flags = f"-I{folder}", *["-DTAKES_FRAME"] * ("preprocess" in options)
        program = build(target, folder / "fenced", *flags, Path(__file__).with_suffix(".c"), code)
        self._command, self._calls = [*launcher(target), program], 0

    def __enter__(self):
        self._process = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return self

    def __exit__(self, *error):
        self._process.__exit__(*error)

    def run(self, feeds, threads=1):
        """`feeds` is in the model's order. The buffers end at the fence in every other call."""
        return self._call([(x.shape, x.tobytes()) for x in map(np.asarray, feeds.values())], threads)

    def run_frame(self, frame, *others, threads=1, row_bytes=None, size=None):
        """Its rows stay as far apart as they are, unless the call is told of other `row_bytes` or `size`."""
        span = (len(frame) - 1) * frame.strides[0] + frame[0].size
        contents = np.lib.stride_tricks.as_strided(frame, (span,), (1,)).tobytes()[:size]
        tensors = [(frame.shape, contents), *[(x.shape, x.tobytes()) for x in others]]
        return self._call(tensors, threads, frame.strides[0] if row_bytes is None else row_bytes)

    def _call(self, tensors, threads, *row_bytes):
        self._calls += 1
        self._send(threads, self._calls % 2, *[self.macros.get(f"{x}_BYTES", 0) for x in self._outputs])
        for shape, contents in tensors:
            self._send(len(shape), *shape, len(contents))
            self._process.stdin.write(contents)
        self._send(*row_bytes)
        (status,) = self._receive(1)
        if status:
            errors = {int(n): name for name, n in self.macros.items() if name.startswith("ERROR_")}
            raise ExportError(errors[status])
        return list(map(self._output, self._outputs))

    def _output(self, stem):
        """It must be as the header says."""
        said = {name[len(stem) + 1 :]: x for name, x in self.macros.items() if name.startswith(f"{stem}_")}
        dtype = np.dtype(_TYPES.get(said["TYPE"]) or said["TYPE"].removesuffix("_t"))
        room, rank = self._receive(2)
        shape = self._receive(rank)
        if not self.is_shaped:
            shape = [int(said[f"DIM{axis}"]) for axis in range(int(said["RANK"]))]
        for suffix, number in {"RANK": len(shape), **{f"DIM{i}": n for i, n in enumerate(shape)}}.items():
            assert int(said.get(suffix, number)) == number
        size = math.prod(shape) * dtype.itemsize
        assert size <= room <= int(said.get("BYTES") or said["CAPACITY"])
        self._send(size)
        return np.frombuffer(self._read(size), dtype).reshape(shape)

    def _send(self, *numbers):
        self._process.stdin.write(np.array(list(map(int, numbers)), np.uint32).tobytes())

    def _receive(self, count):
        return np.frombuffer(self._read(4 * count), np.uint32).tolist()

    def _read(self, size):
        self._process.stdin.flush()
        contents = self._process.stdout.read(size)
        assert len(contents) == size, f"the program ended with {self._process.wait()}"
        return contents
