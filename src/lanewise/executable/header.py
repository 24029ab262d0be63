"""The parts of a compiled file's header that say what it takes and gives, to JSON and back."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from lanewise.executable.container import FileReader, FileWriter
from lanewise.executable.steps import StepInfo
from lanewise.program.interface import DeclaredShape, Interface, TensorInfo, Variable
from lanewise.shapes.tape import TapeValue

Steps = Sequence[StepInfo[int | TapeValue]]


def interface_entries(
    interface: Interface, declared: Sequence[DeclaredShape], writer: FileWriter
) -> dict[str, Any]:
    """`declared` has, for the inputs and then the state, the extents that the templates take as fixed."""
    fixed = [[isinstance(extent, int) for extent in shape or ()] for shape in declared]
    inputs = [
        _entry(info) | {"ranges": [[x[0], x[-1], x.step] for x in interface.ranges[info.name]], "fixed": own}
        for info, own in zip(interface.inputs, fixed, strict=False)
    ]
    state = [
        _entry(TensorInfo(x.name, x.initial.shape, x.initial.dtype))
        | {"fixed": own, "initial": writer.compressed(x.initial.tobytes())}
        for x, own in zip(interface.state, fixed[len(inputs) :], strict=True)
    ]
    outputs = list(map(_entry, interface.outputs))
    return {"inputs": inputs, "outputs": outputs, "state": state, "metadata": dict(interface.metadata)}


def read_interface(reader: FileReader) -> tuple[Interface, list[DeclaredShape]]:
    header, state = reader.header, []
    for entry in header["state"]:
        initial = np.frombuffer(reader.decompressed(entry["initial"]), entry["dtype"]).reshape(entry["shape"])
        state.append(Variable(entry["name"], entry["name"], entry["name"], initial))
    interface = Interface(
        tuple(map(_info, header["inputs"])),
        tuple(map(_info, header["outputs"])),
        state=tuple(state),
        metadata=header["metadata"],
        ranges={
            x["name"]: tuple([range(a, b + 1, step) for a, b, step in x["ranges"]]) for x in header["inputs"]
        },
    )
    declared: list[DeclaredShape] = [
        tuple([n if is_fixed else None for n, is_fixed in zip(x["shape"], x["fixed"], strict=False)])
        for x in header["inputs"] + header["state"]
    ]
    return interface, declared


def _entry(info: TensorInfo) -> dict[str, Any]:
    return asdict(info) | {"dtype": info.dtype.name}


def _info(entry: Mapping[str, Any]) -> TensorInfo:
    shape = None if entry["shape"] is None else tuple(entry["shape"])
    return TensorInfo(entry["name"], shape, np.dtype(entry["dtype"]), entry["scale"], entry["zero_point"])


def steps_text(steps: Steps) -> bytes:
    """An amount that the tape computes is a list, of its position among the values."""
    listed = [step.converted(lambda x: [x.index] if isinstance(x, TapeValue) else x) for step in steps]
    return json.dumps(list(map(asdict, listed))).encode()


def read_steps(text: bytes) -> Steps:
    steps = [StepInfo[Any](**entry) for entry in json.loads(text)]
    steps = [replace(x, nodes=tuple(x.nodes), kernels=tuple(x.kernels), notes=tuple(x.notes)) for x in steps]
    return [step.converted(lambda x: TapeValue(*x) if isinstance(x, list) else x) for step in steps]
