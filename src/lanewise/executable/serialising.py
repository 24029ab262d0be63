"""A compiled part as bytes. The format is private to one version of the source, which keys the cache.

The constants come first, aligned, so that they are used where they were read. Then come the table, its gaps,
the recipe, the code, a JSON description of the rest, and the description's size.
"""

import json
import pickle
from collections.abc import Iterable, MutableMapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import xxhash

from lanewise.executable.model import CompiledPart, CompiledPlan, Template, Wiring
from lanewise.executable.table import ALIGNMENT, StepInfo
from lanewise.graph.node import Array
from lanewise.graph.source import Interface, TensorInfo
from lanewise.graph.tape import Slot, Tape
from lanewise.targets import TARGETS

_SIZE_BYTES = 8
_USER_DEFINED = 2  # a value of `dtype.isbuiltin`

ByContents = MutableMapping[str, Array]  # packed constants by `contents_name`, so that none is stored twice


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


def contents_name(array: Array) -> str:
    contents = np.ascontiguousarray(array).ravel().view(np.uint8)
    return f"{len(contents)} {xxhash.xxh3_128_hexdigest(contents.data)}"


def serialise(part: CompiledPart, stored: ByContents) -> list[Any]:
    """Buffers to write end to end. Raises TypeError for a model whose types or texts are not plain data."""
    template, plan, tape = part.template, part.template.blank, part.template.tape
    digests = [contents_name(array) for array in plan.constants]
    new = {name: array for name, array in zip(digests, plan.constants, strict=True) if name not in stored}
    tables = [plan.table.tobytes(), template.gaps.tobytes(), pickle.dumps(template.recipe)]
    blocks: list[Array | bytes] = [*new.values(), *tables, *plan.code.values()]
    pieces, starts = side_by_side(blocks)
    blank = vars(plan) | {
        "target": plan.target.name,
        "code": list(plan.code),
        "constants": digests,
        "table": None,
    }
    description = vars(part) | {
        "digests": list(part.digests.items()),
        "template": {
            "blank": blank,
            "tape": [tape.constants, tape.calculations, tape.results],
            "varying": template.varying,
        },
        "new": list(new),
        "spans": [(start, start + len(block)) for start, block in zip(starts, blocks, strict=True)],
    }
    text = json.dumps(description, default=_plain).encode()
    stored.update(new)
    return [*pieces, text, len(text).to_bytes(_SIZE_BYTES)]


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return vars(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.dtype) and value.isbuiltin != _USER_DEFINED:
        return value.str
    raise TypeError(f"{value!r} is not plain data")


def deserialise(data: Array, stored: ByContents) -> CompiledPart | None:
    """Its arrays are views of `data`, which must be aligned. None if it needs a constant that is missing."""
    size = int.from_bytes(data[-_SIZE_BYTES:])
    part = json.loads(data[-_SIZE_BYTES - size : -_SIZE_BYTES].tobytes(), object_hook=_with_tuples)
    template, plan, interface = part["template"], part["template"]["blank"], part["interface"]
    blocks = iter([data[start:end] for start, end in part.pop("spans")])
    new = {digest: next(blocks) for digest in part.pop("new")}
    constants = [new.get(digest, stored.get(digest)) for digest in plan["constants"]]
    if any(array is None for array in constants):
        return None
    stored.update(new)
    table, gaps, recipe, *objects = blocks
    plan |= {
        "target": TARGETS[plan["target"]],
        "code": {symbol: code.tobytes() for symbol, code in zip(plan["code"], objects, strict=True)},
        "table": table.view(np.int64),
        "constants": tuple(constants),
        "outputs": tuple([(shape, np.dtype(dtype)) for shape, dtype in plan["outputs"]]),
        "steps": tuple([StepInfo(**step) for step in plan["steps"]]),
    }
    template |= {
        "blank": CompiledPlan(**plan),
        "tape": Tape(*template["tape"]),
        "gaps": gaps.view(np.int64).reshape(2, -1),
        "recipe": pickle.loads(recipe.data),
    }
    for role in ("inputs", "outputs", "optional_inputs"):
        tensors = [TensorInfo(**info | {"dtype": np.dtype(info["dtype"])}) for info in interface[role]]
        interface[role] = tuple(tensors)
    part |= {
        "interface": Interface(**interface),
        "digests": dict(part["digests"]),
        "parts": part["parts"] and tuple([Wiring(*wiring) for wiring in part["parts"]]),
        "template": Template(**template),
    }
    return CompiledPart(**part)


def _with_tuples(value: Any) -> Any:
    if type(value) is dict:
        if value.keys() == {"index"} and type(value["index"]) is int:
            return Slot(value["index"])
        return {key: _with_tuples(item) if type(item) is list else item for key, item in value.items()}
    return tuple(map(_with_tuples, value)) if type(value) is list else value
