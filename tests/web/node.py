"""Runs exports for the web on NumPy arrays, in one long-lived Node process.

with Node() as node, node.load(folder, threads=2, relaxed=False) as model:
    outputs = model.run({"x": array})
"""

import base64
import itertools
import json
import subprocess
import threading
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import numpy as np

from tests.support.availability import require_program

_DTYPES = {
    f"{'Big' * name.endswith('int64')}{name.capitalize()}Array": np.dtype(name)
    for name in ["float32", "float64", *[f"{kind}{n}" for kind in ("int", "uint") for n in (8, 16, 32, 64)]]
}
_ARRAYS = {dtype.name: name for name, dtype in _DTYPES.items()} | {"bool": "Uint8Array"}


class NodeError(Exception):
    """What JavaScript threw: the message of a plain Error, or else the stack."""


class Node(AbstractContextManager):
    """If the process dies or a call takes over `seconds`, the call fails and the next starts another."""

    def __init__(self, *flags, seconds=120):
        self._command = require_program("node"), *flags, Path(__file__).with_suffix(".mjs")
        self._seconds, self._process, self._numbers = seconds, None, itertools.count()
        self.warnings = []  # of the last call

    def evaluate(self, body, /, **values):
        """The result of an async function. An array travels as { data, shape }, and all else as JSON."""
        if not self._process:
            self._process = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        process, watchdog = self._process, threading.Timer(self._seconds, self._process.kill)
        request, line = json.dumps({"body": body, "values": values}, default=_encoded), b""
        watchdog.start()
        try:
            process.stdin.write(request.encode() + b"\n")
            process.stdin.flush()
            line = process.stdout.readline()
        finally:
            watchdog.cancel()
            if not line:
                self.close()
        assert line, f"Node crashed or hung, with status {process.returncode}"
        reply = json.loads(line, object_hook=_decoded)
        self.warnings = reply["warnings"]
        if "error" in reply:
            raise NodeError(reply["error"])
        return reply.get("result")

    def address(self, folder, name="model"):
        """To import. Each is new, since Node would remember what a folder held before."""
        return f"{Path(folder, f'{name}.mjs').resolve().as_uri()}?{next(self._numbers)}"

    def load(self, folder, name="model", **options):
        body = "(await import(address)).load(options)"
        return self.hold(body, address=self.address(folder, name), options=options)

    def hold(self, expression, /, **values):
        body = f"const model = await {expression}; held.set(key, model); return {{ ...model }}"
        return NodeModel(self, key := next(self._numbers), self.evaluate(body, key=key, **values))

    def close(self):
        if process := self._process:
            self._process = None
            process.kill()
            with suppress(BrokenPipeError):
                process.communicate()

    def __exit__(self, *_):
        self.close()


class NodeModel(AbstractContextManager):
    """A model or a stream. It has the `inputs`, `outputs`, `threads` and `relaxed` of JavaScript's."""

    def __init__(self, node, key, fields):
        self._node, self._key = node, key
        vars(self).update(fields)

    def evaluate(self, body, /, **values):
        """As `Node.evaluate`, with this as `model`."""
        return self._node.evaluate(f"const model = held.get({self._key}); {body}", **values)

    def run(self, feeds):
        found = self.evaluate("return model.run(feeds)", feeds=feeds)
        return {info["name"]: found[info["name"]].view(info["type"]) for info in self.outputs}

    def stream(self):
        return self._node.hold(f"held.get({self._key}).stream()")

    def reset(self):
        self.evaluate("model.reset()")

    def close(self):
        self.evaluate("model?.close()")

    def __exit__(self, *_):
        self.close()


def _encoded(array):
    """16-bit floats are passed as float32."""
    array = np.asarray(array, np.float32 if array.dtype.name in ("float16", "bfloat16") else None)
    text = base64.b64encode(array.tobytes()).decode()
    return {"base64Of": _ARRAYS[array.dtype.name], "text": text, "shape": array.shape}


def _decoded(fields):
    if "base64Of" not in fields:
        return fields
    contents = bytearray(base64.b64decode(fields["text"]))
    return np.frombuffer(contents, _DTYPES[fields["base64Of"]]).reshape(fields["shape"])
