"""Weights in a few bits, as files store them, with their real values by the formula."""

import contextlib
import io
import json
import tempfile
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from lanewise.cli import main

MS = {"domain": "com.microsoft"}


def packed_bytes(model, precision="float32"):
    """As `lanewise inspect` reports them."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()) as report:
        path = Path(folder, "model")
        path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        with contextlib.suppress(SystemExit):
            main(["inspect", str(path), "--json", "--precision", precision])
    return json.loads(report.getvalue())["packed_weight_bytes"]


def packed_rows(values, bits):
    """Each row in whole bytes, lowest bits first."""
    flags = np.unpackbits(values.astype(np.uint8)[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(flags.reshape(*values.shape[:-1], -1), axis=-1, bitorder="little")


class Blocks:
    """Unsigned values in blocks of shape `block`. `zeros` is "none", "whole" or "float"."""

    def __init__(self, shape, block, bits=4, zeros="whole", seed=0):
        random, self.block, self.bits, self.kind = np.random.default_rng([seed, *shape]), block, bits, zeros
        grid = [-(-extent // size) for extent, size in zip(shape, block, strict=True)]
        self.values = random.integers(0, 1 << bits, shape, np.uint8)
        size = random.uniform(0.5, 2, grid) / 2**bits / max(shape) ** 0.5
        self.scales = np.float32(size * random.choice([-1, 1], grid))
        self.zeros = {
            "none": np.full(grid, 1 << bits - 1, np.uint8),
            "whole": random.integers(0, 1 << bits, grid, np.uint8),
            "float": np.float32(random.uniform(-1, 1 << bits, grid)),
        }[zeros]

    @property
    def real(self):
        places = tuple(i // size for i, size in zip(np.indices(self.values.shape), self.block, strict=True))
        return (np.float32(self.values) - self.zeros[places]) * self.scales[places]

    def typed(self, signed=False):
        """The inputs of a DequantizeLinear. Without zero points they are signed."""
        signed |= self.kind == "none"
        name, shift = f"{'' if signed else 'U'}INT{self.bits}", signed << self.bits - 1
        dtype = helper.tensor_dtype_to_np_dtype(getattr(TensorProto, name))
        values, zeros = ((np.int16(x) - shift).astype(dtype) for x in (self.values, self.zeros))
        return values, self.scales, None if self.kind == "none" else zeros

    def matmul_nbits(self):
        """The inputs after the first, and the attributes."""
        (outputs, depth), size = self.values.shape, self.block[1]
        whole = np.pad(self.values, [(0, 0), (0, -depth % size)]).reshape(outputs, -1, size)
        zeros = {"none": None, "whole": packed_rows(self.zeros, self.bits), "float": self.zeros}[self.kind]
        attributes = {"K": depth, "N": outputs, "bits": self.bits, "block_size": size}
        return (packed_rows(whole, self.bits), self.scales, zeros), attributes
