"""Digests of a model's answers to seeded inputs. It needs only lanewise-runtime.

`python answering.py FILE CALLS.json PICTURE.npy` prints those of a compiled file.
"""

import hashlib
import json
import os
import sys
from pathlib import Path

import numpy as np

import lanewise


def answers(model, calls, picture):
    """`calls` has the shapes of each call's inputs, by name. All go through one stream if there is state."""
    runner = model.stream() if model.interface.state else model
    results = []
    for seed, shapes in enumerate(calls):
        random = np.random.default_rng(seed)
        feeds = {info.name: _input(info, shapes[info.name], picture, random) for info in model.inputs}
        try:
            outputs = runner.run(feeds)
        except lanewise.LanewiseError:
            results.append(None)
        else:
            results.append({"digest": _digest(outputs), "found": _found(*outputs.values())})
    return results


def _input(info, shape, picture, random):
    if info.name == "sr":
        return np.array(random.choice([8000, 16000]))
    if info.dtype == np.int8:
        return random.integers(-128, 128, shape, np.int8)
    if len(shape) != 4:
        return random.uniform(-1, 1, shape).astype(np.float32)
    # Crops of the tiled picture. A detector finds nothing in a faint one, and much in a harsh one.
    batch, _, height, width = shape
    crops = []
    for top, left in random.integers(0, 1000, (batch, 2)):
        rows = picture.take(range(top, top + height), axis=1, mode="wrap")
        crops.append(rows.take(range(left, left + width), axis=2, mode="wrap"))
    return np.stack(crops) * np.float32(max(0, random.uniform(-0.1, 2)))


def _digest(outputs):
    digest = hashlib.sha256()
    for name, array in outputs.items():
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.data)
    return digest.hexdigest()


def _found(output, *others):
    """For a detector, the count of its boxes or of the pixels that it takes for text."""
    if output.shape[-1] == 6:
        return int((output[..., 4] > 0).sum())
    return int((output > 0.3).sum()) if output.ndim == 4 else None


def _refuse_writing(event, arguments):
    """Permissions do not stop root. An exit, unlike an error, cannot be caught and ignored."""
    if event == "os.mkdir" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)):
        print(f"wrote to {arguments[0]}", file=sys.stderr, flush=True)
        os._exit(1)


if __name__ == "__main__":
    sys.addaudithook(_refuse_writing)
    compiled, calls, picture = map(Path, sys.argv[1:])
    model = lanewise.load_compiled(compiled, threads=2)
    print(json.dumps(answers(model, json.loads(calls.read_bytes()), np.load(picture))))
