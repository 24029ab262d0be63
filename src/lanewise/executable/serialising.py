"""A compiled model as bytes. The format is private to one version of the source, which keys the cache.

The constants come first, aligned, so that they are used where they were read. Then come the table, the
code, a JSON description of the rest, and the description's size.
"""

import json
from collections.abc import Iterable
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from lanewise.executable.model import CompiledModel, CompiledPlan
from lanewise.executable.table import ALIGNMENT, StepInfo
from lanewise.graph.node import Array
from lanewise.graph.source import Interface, TensorInfo
from lanewise.targets import TARGETS

_SIZE_BYTES = 8
_USER_DEFINED = 2  # a value of `dtype.isbuiltin`


def side_by_side(blocks: Iterable[Any]) -> tuple[list[Any], list[int]]:
    """The pieces to write so that each of these buffers starts aligned, and where each then starts."""
    pieces, starts, end = [], [], 0
    for block in blocks:
        size = memoryview(block).nbytes
        padding = bytes(-size % ALIGNMENT)
        pieces += [block, padding]
        starts.append(end)
        end += size + len(padding)
    return pieces, starts


def serialise(model: CompiledModel) -> list[Any]:
    """Buffers to write end to end. Raises TypeError for a model whose types or texts are not plain data."""
    plan = model.plan
    blocks: list[Array | bytes] = [*plan.constants, plan.table.view(np.uint8), *plan.code.values()]
    pieces, starts = side_by_side(blocks)
    fields = vars(plan) | {"target": plan.target.name, "code": list(plan.code)}
    del fields["constants"], fields["table"]
    spans = [(start, start + len(block)) for start, block in zip(starts, blocks, strict=True)]
    description = vars(model) | {"digests": list(model.digests.items()), "plan": fields, "spans": spans}
    text = json.dumps(description, default=_plain).encode()
    return [*pieces, text, len(text).to_bytes(_SIZE_BYTES)]


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return vars(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.dtype) and value.isbuiltin != _USER_DEFINED:
        return value.str
    raise TypeError(f"{value!r} is not plain data")


def deserialise(data: Array) -> CompiledModel:
    """The constants and the table are views of `data`, which must be aligned."""
    size = int.from_bytes(data[-_SIZE_BYTES:])
    model = json.loads(data[-_SIZE_BYTES - size : -_SIZE_BYTES].tobytes(), object_hook=_with_tuples)
    plan, interface = model["plan"], model["interface"]
    blocks = [data[start:end] for start, end in model.pop("spans")]
    objects = {symbol: blocks.pop().tobytes() for symbol in reversed(plan["code"])}
    plan |= {
        "target": TARGETS[plan["target"]],
        "code": objects,
        "table": blocks[-1].view(np.int64),
        "constants": tuple(blocks[:-1]),
        "outputs": tuple([(shape, np.dtype(dtype)) for shape, dtype in plan["outputs"]]),
        "steps": tuple([StepInfo(**step) for step in plan["steps"]]),
    }
    for role in ("inputs", "outputs", "optional_inputs"):
        tensors = [TensorInfo(**info | {"dtype": np.dtype(info["dtype"])}) for info in interface[role]]
        interface[role] = tuple(tensors)
    model |= {"interface": Interface(**interface), "digests": dict(model["digests"])}
    return CompiledModel(**model | {"plan": CompiledPlan(**plan)})


def _with_tuples(value: Any) -> Any:
    if type(value) is dict:
        return {key: _with_tuples(item) if type(item) is list else item for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if type(value) is list else value
