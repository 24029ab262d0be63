"""Which outputs are the model's own, and what its ends did.

For `run`, the ends add a first output whose first row is the input's size, if that follows the picture's, and
a last one with the boxes, if the model may be a detector.
"""

from collections.abc import Mapping

from lanewise.graph.node import Array
from lanewise.importers.ends.pictures import PictureInput
from lanewise.program.interface import Interface, TensorInfo
from lanewise.program.preprocess import PerChannel, as_numbers
from lanewise.tools.pictures.reading import Picture


def boxes_output(interface: Interface) -> TensorInfo | None:
    return interface.outputs[-1] if interface.ends.postprocess else None


def own_outputs(interface: Interface) -> tuple[TensorInfo, ...]:
    has_added_boxes = interface.ends.is_for_run and interface.ends.postprocess
    return interface.outputs[1 if _gives_size(interface) else 0 : -1 if has_added_boxes else None]


def _gives_size(interface: Interface) -> bool:
    ends = interface.ends
    return bool(ends.is_for_run and ends.preprocess and ends.preprocess.size == "frame")


def described(interface: Interface, outputs: Mapping[str, Array], picture: Picture) -> str:
    """The preprocessing of the call that gave these `outputs`."""
    decoding = f", from a JPEG decoded at 1/{picture.reduction}" if picture.reduction > 1 else ""
    return _settings(interface, outputs) + decoding


def _settings(interface: Interface, outputs: Mapping[str, Array]) -> str:
    settings, info = interface.ends.preprocess, interface.picture
    assert settings
    size = tuple(outputs[interface.outputs[0].name][0]) if _gives_size(interface) else settings.size
    sides = f"{size[0]:g}x{size[1]:g}" if isinstance(size, tuple) else "follow the picture"
    fit = f"{settings.fit} to {sides}"
    if settings.align == "centre" or any(as_numbers(settings.fill)):
        fit += f" at the {settings.align} on {_listed(settings.fill)}"
    if not settings.antialias:
        fit += " without antialiasing"
    values = "pixel - 128" if info and info.dtype == "int8" else "pixels as they are"
    if settings.mean and settings.std:
        values = f"(pixel - {_listed(settings.mean)}) / {_listed(settings.std)}"
        values += ", quantised" if info and info.scale else ""
    if interface.ends.stated_by:
        values += f", as {interface.ends.stated_by} states"
    if not (picture := info and PictureInput.of(info)):
        return f"{fit}, {str(settings.order).upper()}, {values}, as compiled"
    colours = "grey" if picture.channels == 1 else f"{settings.order}a".upper()[: picture.channels]
    layout = "channels first" if picture.channels_first else "channels last"
    return f"{fit}, {colours}, {layout}, {values}, {picture.info.dtype}"


def _listed(numbers: PerChannel | None) -> str:
    return ",".join(f"{number:g}" for number in as_numbers(numbers))
