"""The C header and the sample program. No text of the model's reaches them unescaped."""

import re
from collections.abc import Iterator, Sequence
from importlib.resources import files
from string import Template
from urllib.parse import quote

from lanewise.exporting.interface import (
    ERROR_ARGUMENT,
    ERROR_CPU,
    ERROR_INPUT,
    ERROR_SHAPE,
    ERROR_TRIPS,
    CArray,
    CInterface,
)
from lanewise.program.interface import ranges_text

_LONGEST_NAME = 48
_C_TYPES = {"float32": "float", "float64": "double", "bool": "uint8_t"}


def c_sources(interface: CInterface, workspace_bytes: int) -> tuple[str, str]:
    """The header and the sample program."""
    prefix = interface.name.upper()
    fields: dict[str, object] = {
        "name": interface.name,
        "NAME": prefix,
        "target": interface.target.name,
        "os": interface.os,
        "threads": interface.threads,
        "workspace_bytes": workspace_bytes,
        "error_cpu": ERROR_CPU,
        "error_argument": ERROR_ARGUMENT,
        "error_input": ERROR_INPUT,
        "error_trips": ERROR_TRIPS,
        "error_shape": ERROR_SHAPE,
        "most_trips": interface.most_trips,
        "most_rank": interface.most_rank,
        "state_bytes": interface.state_offsets[-1],
        "arguments": f"[-t THREADS] [-n RUNS] {'[-s SHAPE]... ' * interface.is_shaped}[INPUT... [OUTPUT...]]",
        "ranges": " ".join([ranges_text(x.ranges) for x in interface.inputs if not x.is_fixed]) or "none",
        "shapes": "\n".join(map(_least_shape, interface.inputs)),
    }
    constants, stems = [], []
    for role, tensors in (("INPUT", interface.inputs), ("OUTPUT", interface.outputs)):
        fields[f"{role.lower()}s"] = len(tensors)
        for index, (tensor, word) in enumerate(zip(tensors, _identifiers(tensors), strict=True)):
            stem = f"{prefix}_{role}_{word}"
            constants.append("\n".join(_constants(stem, index, tensor)))
            stems.append(stem)
    fields |= {
        "constants": "\n\n".join(constants),
        "sizes": "\n".join(f"    {stem}_BYTES," for stem in stems),
        "reports": "\n".join(f"    SHOW_LARGEST({stem});" for stem in stems[len(interface.inputs) :]),
    }
    fields["seeding"] = _filled("seed.h.in", fields) if interface.draws else ""
    kind = "shaped" if interface.is_shaped else "fixed"
    fields |= {"functions": _filled(f"{kind}.h.in", fields), "program": _filled(f"{kind}.c.in", fields)}
    return _filled("model.h.in", fields), _filled("main.c.in", fields)


def _least_shape(tensor: CArray) -> str:
    """A row of the sample's table of inputs."""
    extents = ", ".join([str(x[0]) for x in tensor.ranges]) or "0"
    return (
        f"    {{{tensor.dtype.itemsize}, {int(not tensor.is_fixed)}, {len(tensor.ranges)}, {{{extents}}}}},"
    )


def _filled(template: str, fields: dict[str, object]) -> str:
    return Template((files(__package__) / template).read_text("ascii")).substitute(fields)


def _identifiers(tensors: Sequence[CArray]) -> list[str]:
    """Letters and digits of each name, in upper case. The position tells apart names that end up alike."""
    chosen: list[str] = []
    for index, tensor in enumerate(tensors):
        word = "_".join(re.findall("[A-Za-z0-9]+", tensor.name)).upper()[:_LONGEST_NAME].rstrip("_")
        word = word or str(index)
        while word in chosen:
            word += f"_{index}"
        chosen.append(word)
    return chosen


def _constants(stem: str, index: int, tensor: CArray) -> Iterator[str]:
    """No suffix ends in another, or two tensors' names could give one macro."""
    kind = tensor.dtype.name  # an input that nothing reads can be of any type
    c_type = f"{kind}_t" if tensor.dtype.kind in "iu" else _C_TYPES.get(kind, "void")
    values: dict[str, object] = {"INDEX": index, "TYPE": c_type}
    values["BYTES" if tensor.is_fixed else "CAPACITY"] = tensor.most_bytes
    if tensor.shape is not None:
        values["RANK"] = len(tensor.shape)
        values |= {f"DIM{axis}": size for axis, size in enumerate(tensor.shape) if size is not None}
    for axis, extents in enumerate(tensor.ranges):
        if len(extents) > 1:
            values |= {f"MIN{axis}": extents[0], f"MAX{axis}": extents[-1], f"STEP{axis}": extents.step}
    if tensor.scale is not None:
        values |= {"SCALE": f"{tensor.scale:.8e}f", "ZERO_POINT": f"({tensor.zero_point or 0})"}
    name = quote(tensor.name, safe=" /:;,", errors="backslashreplace")
    yield f'/* "{name}" */'
    for suffix, value in values.items():
        yield f"#define {stem}_{suffix} {value}"
