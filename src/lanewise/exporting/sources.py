"""The C header and the sample program. No text of the model's reaches them unescaped."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib.resources import files
from string import Template
from textwrap import fill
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
from lanewise.program.boxes import Boxes
from lanewise.program.interface import ranges_text
from lanewise.program.preprocess import Preprocess

_LONGEST_NAME = 48
_C_TYPES = {"float32": "float", "float64": "double", "bool": "uint8_t"}
_YUV_LAYOUTS = {
    "nv12": "\n   The rows of U and V pairs follow straight after the rows of Y, at the same distance.",
    "i420": "\n   U and then V follow straight after the rows of Y, two of their rows end to end in each.",
}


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
            is_frame = bool(interface.preprocess) and tensor is interface.inputs[0]
            constants.append("\n".join(_constants(stem, index, tensor, is_frame)))
            stems.append(stem)
    shows = [f"    SHOW_LARGEST({stem});" for stem in stems[len(interface.inputs) :]]
    if interface.postprocess:
        shows[-1] = f"    SAVE({stems[-1]});\n    show_boxes(&outputs[{stems[-1]}_INDEX]);"
    fields |= _end_fields(interface, fields) | {
        "constants": "\n\n".join(constants),
        "sizes": "\n".join(f"    {stem}_BYTES," for stem in stems),
        "reports": "\n".join(shows),
    }
    fields["seeding"] = _filled("seed.h.in", fields) if interface.draws else ""
    kind = "shaped" if interface.is_shaped else "fixed"
    fields |= {"functions": _filled(f"{kind}.h.in", fields), "program": _filled(f"{kind}.c.in", fields)}
    return _filled("model.h.in", fields), _filled("main.c.in", fields)


def _end_fields(interface: CInterface, fields: dict[str, object]) -> dict[str, object]:
    """The pieces that only a model with a frame or boxes has."""
    pieces = dict.fromkeys(["row_bytes", "ends", "frame_needs_shape", "show_boxes"], "")
    if frame := interface.preprocess:
        own = {"SOURCE": frame.source.upper(), "settings": _call_text(frame)}
        own["dims"] = ", ".join(map(str, frame.frame_shape))
        own["layout"] = _YUV_LAYOUTS.get(frame.source, "")
        pieces["ends"] += _filled("frame.h.in", fields | own)
        pieces["row_bytes"] = "\n    size_t row_bytes; /* of the frame; no other tensor's is read */"
        if not interface.inputs[0].is_fixed:
            pieces["frame_needs_shape"] = _filled("frame.c.in", fields | own)
    if boxes := interface.postprocess:
        own = {"settings": _call_text(boxes), "pixels": "the frame" if frame else "the model's input"}
        pieces["ends"] += _filled("boxes.h.in", fields | own)
        pieces["show_boxes"] = _filled("boxes.c.in", fields)
    return {**pieces}


def _call_text(settings: Preprocess | Boxes) -> str:
    """Its values are numbers and words of our own."""
    keywords = ", ".join([f"{name}={x!r}" for name, x in asdict(settings).items() if x is not None])
    indent = " " * 5
    text = f"lanewise.{type(settings).__name__}({keywords})"
    return fill(text, 110, initial_indent=indent, subsequent_indent=indent * 2, break_on_hyphens=False)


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


def _constants(stem: str, index: int, tensor: CArray, is_frame: bool) -> Iterator[str]:
    """No suffix ends in another, or two tensors' names could give one macro."""
    kind = tensor.dtype.name  # an input that nothing reads can be of any type
    c_type = f"{kind}_t" if tensor.dtype.kind in "iu" else _C_TYPES.get(kind, "void")
    values: dict[str, object] = {"INDEX": index, "TYPE": c_type}
    if tensor.is_fixed or not is_frame:  # nobody should allocate for the largest frame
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
