"""The options that become a `Preprocess` and `Boxes`, for `run`, `compile` and `export`."""

import inspect
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import wraps
from typing import Annotated, Any, Literal, Self, TypeAlias, get_args

import typer

from lanewise.cli.options import declared_inputs, extents
from lanewise.errors import InputError, LanewiseError, ignoring
from lanewise.importers.ends.pictures import PictureInput
from lanewise.importers.ends.stated import Statements
from lanewise.importers.locations import configs_beside, locate
from lanewise.importers.packed import Numbers
from lanewise.program.boxes import Boxes, HeadName
from lanewise.program.interface import TensorInfo
from lanewise.program.preprocess import PRESETS, Align, Fit, Matrix, Order, PixelFormat, Preprocess, YuvRange

_BOX_OPTIONS = "score", "overlap", "head", "max_boxes", "across_classes"
_KEYWORDS = "|".join(["score", "overlap", "head", *[field.name for field in fields(Preprocess)]])


def _choice(name: str, choices: Sequence[str], help: str) -> Any:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise typer.BadParameter(f"{text!r} is not one of {', '.join(map(repr, choices))}")
        return text.lower()

    return typer.Option(name, parser=parse, metavar=f"[{'|'.join(choices)}]", help=help)


def _numbers(text: str) -> Numbers:
    with ignoring(ValueError):
        if all(map(math.isfinite, numbers := tuple(map(float, re.split(r"[,\s]+", text.strip("[]() ")))))):
            return numbers
    raise typer.BadParameter(f"expected numbers joined by commas, not {text!r}")


def _size(text: str) -> list[int] | Literal["frame"]:
    if text == "frame":
        return "frame"
    if len(sides := extents(text, "--size")) > 2:
        raise typer.BadParameter("expected a width and a height, such as 640x480")
    return sides


_Parsed: TypeAlias = Any  # what a `parser` gives: typer would take a tuple for several arguments

_PRESET = "Pixel values: unit is 0 to 1, signed -1 to 1, raw 0 to 255. Default: what the model states."
_FIT = "Default: what the model states, or else stretch. `run` crops for a classifier."
_SIZE = "For a model that leaves it open. With `frame`, it follows each frame or picture."
_ANTIALIAS = "Resize as Pillow does, which is the default of `run`, or as OpenCV does."
_SCORE = "The least score of a box. Default: 0.25, or 0.5 for an SSD."
_OVERLAP = "A box is dropped if it overlaps a better one of its class by more. Default: 0.45."
_ACROSS_CLASSES = "Drop a box that overlaps a better one of any class."
_HEAD = "The kind of a detector's outputs, where the model leaves that in doubt."


@dataclass(frozen=True)
class EndOptions:
    """Those of all three commands. One that was not given is None."""

    preset: Annotated[str | None, _choice("--preset", list(PRESETS), _PRESET)] = None
    mean: Annotated[
        _Parsed, typer.Option(parser=_numbers, metavar="M[,M,M]", help="Subtracted from each pixel.")
    ] = None
    std: Annotated[
        _Parsed, typer.Option(parser=_numbers, metavar="S[,S,S]", help="Divides each pixel after that.")
    ] = None
    bgr: Annotated[bool | None, typer.Option("--bgr/--rgb", help="The model takes blue first, or red.")] = (
        None
    )
    fit: Annotated[_Parsed, _choice("--fit", get_args(Fit), _FIT)] = None
    fill: Annotated[
        _Parsed, typer.Option(parser=_numbers, metavar="F[,F,F]", help="A letterbox's colour, of 0 to 255.")
    ] = None
    align: Annotated[_Parsed, _choice("--align", get_args(Align), "The picture's place in a letterbox.")] = (
        None
    )
    size: Annotated[_Parsed, typer.Option(parser=_size, metavar="WxH", help=_SIZE)] = None
    antialias: Annotated[bool | None, typer.Option("--antialias/--no-antialias", help=_ANTIALIAS)] = None
    score: Annotated[float | None, typer.Option(metavar="S", help=_SCORE)] = None
    overlap: Annotated[float | None, typer.Option(metavar="IOU", help=_OVERLAP)] = None
    head: Annotated[_Parsed, _choice("--head", get_args(HeadName), _HEAD)] = None
    max_boxes: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="The most boxes. Default: 300.")
    ] = None
    across_classes: Annotated[bool | None, typer.Option("--across-classes", help=_ACROSS_CLASSES)] = None

    @property
    def picture_options(self) -> list[str]:
        """Those that were given for the `Preprocess`, as they are typed."""
        return self._typed([name for name in vars(self) if name not in ("boxes", *_BOX_OPTIONS)])

    @property
    def box_options(self) -> list[str]:
        return self._typed(_BOX_OPTIONS)

    @property
    def keeps_bytes(self) -> bool:
        """For `Ends`."""
        return self.preset == "raw" and not (self.mean or self.std)

    def preprocess(self, path: str, base: Preprocess) -> Preprocess:
        """`base`, with what was given in place of its own."""
        order: Order | None = None if self.bgr is None else "bgr" if self.bgr else "rgb"
        if self.preset == "imagenet":
            order = order or _stated_order(path)
        mean, std = self._mean_and_std(order)
        given = self._given(["fit", "fill", "align", "size", "antialias", "multiple", "matrix", "range"])
        with naming_options():
            return replace(base, order=order, mean=mean, std=std, **given)

    def postprocess(self) -> Boxes:
        given = self._given(_BOX_OPTIONS)
        with naming_options():
            return Boxes(limit=given.pop("max_boxes", Boxes.limit), **given)

    def _mean_and_std(self, order: Order | None) -> tuple[Numbers, Numbers] | tuple[None, None]:
        """If any of the three options is given, neither is left to the model's file."""
        mean, std = self.mean or (), self.std or ()
        if not (self.preset or mean or std):
            return None, None
        # Fractions such as 0.485 are meant for pixels of 0 to 1.
        are_fractions = all(0 <= x <= 1 for x in mean + std) and any(0 < x < 1 for x in mean + std)
        unit, step = 255 if are_fractions else 1, -1 if order == "bgr" else 1
        usual_mean, usual_std = PRESETS[self.preset] if self.preset else ((0,), (unit,))
        return (
            tuple([x * unit for x in mean]) or usual_mean[::step],
            tuple([x * unit for x in std]) or usual_std[::step],
        )

    def _given(self, names: Sequence[str]) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name in names and value is not None}

    def _typed(self, names: Sequence[str]) -> list[str]:
        typed = [
            f"--{'no-' * (x is False)}{name.replace('_', '-')}" for name, x in self._given(names).items()
        ]
        return ["--rgb" if option == "--no-bgr" else option for option in typed]


_SOURCE = "Take a camera frame of this kind, in place of the model's picture."
_MULTIPLE = "With --size frame, open sides are rounded to multiples of this."
_BOXES = "Give a detector's boxes, in place of its outputs. Any option for boxes implies it."


@dataclass(frozen=True)
class CompiledEndOptions(EndOptions):
    """Those of `compile` and `export`, whose models have only the ends that are asked for."""

    boxes: Annotated[bool, typer.Option("--boxes", help=_BOXES)] = False
    source: Annotated[_Parsed, _choice("--source", get_args(PixelFormat), _SOURCE)] = None
    matrix: Annotated[_Parsed, _choice("--matrix", get_args(Matrix), "Of YUV. Default: bt601.")] = None
    range: Annotated[_Parsed, _choice("--range", get_args(YuvRange), "Of YUV. Default: limited.")] = None
    multiple: Annotated[int | None, typer.Option(min=1, metavar="N", help=_MULTIPLE)] = None

    def with_usual_source(self, source: PixelFormat) -> Self:
        """For a platform that has one kind of frame, where any option for pictures implies it."""
        return replace(self, source=source) if self.picture_options and not self.source else self

    def keywords(self, path: str, signature: str | None) -> dict[str, Any]:
        """For `lanewise.compile` and `lanewise.export`."""
        preprocess = self.preprocess(path, Preprocess(self.source)) if self.source else None
        if preprocess is None and self.picture_options:
            raise typer.BadParameter("it is for frames, so give --source", param_hint=self.picture_options[0])
        if preprocess and not preprocess.is_yuv and (idle := self._typed(["matrix", "range"])):
            raise typer.BadParameter(f"it is for nv12 and i420, not {self.source}", param_hint=idle[0])
        if preprocess and self.keeps_bytes:
            preprocess = _keeping_bytes(preprocess, PictureInput.among(declared_inputs(path, signature)).info)
        postprocess = self.postprocess() if self.boxes or self.box_options else None
        return {"preprocess": preprocess, "postprocess": postprocess}


def _keeping_bytes(raw: Preprocess, info: TensorInfo) -> Preprocess:
    """With the mean and std that a quantised input's own scale undoes. An int8 gets -128 to 127."""
    if info.dtype.kind not in "iu" or not info.scale:
        return raw
    return replace(raw, mean=(info.zero_point or 0) + 128 * (info.dtype == "int8"), std=1 / info.scale)


def _stated_order(path: str) -> Order | None:
    with ignoring(LanewiseError, OSError):  # the options say all that is needed
        return Statements(locate(path)[0], {}, configs_beside(path)).stated().order
    return None


def with_end_options(command: Callable[..., None]) -> Callable[..., None]:
    """To typer, the command's parameter `ends`, which is one of the classes above, is all of its fields."""
    own = inspect.signature(command).parameters
    group = own["ends"].annotation
    shared = inspect.signature(group).parameters

    @wraps(command)
    def gathering(**values: Any) -> None:
        ends = group(**{name: values.pop(name) for name in shared})
        command(**values, ends=ends)

    listed = [x for name in own for x in (shared.values() if name == "ends" else [own[name]])]
    parameters = [x.replace(kind=x.KEYWORD_ONLY) for x in listed]
    vars(gathering)["__signature__"] = inspect.Signature(parameters)
    gathering.__annotations__ = {x.name: x.annotation for x in parameters}
    return gathering


@contextmanager
def naming_options() -> Iterator[None]:
    """An error that speaks of the keywords of `Preprocess` and `Boxes` names their options instead."""
    try:
        yield
    except InputError as error:
        text = str(error).replace("size=(width, height)", "--size WxH")
        text = re.sub(rf"\b({_KEYWORDS})=(['\"]?)([\w.-]*)\2(?:,(?= std=))?", r"--\1 \3", text)
        text = re.sub(rf"(^|give )({_KEYWORDS}) and ({_KEYWORDS})\b", r"\1--\2 and --\3", text)
        error.args = (re.sub(rf"^({_KEYWORDS}) (?=must|cannot|is)", r"--\1 ", text),)
        raise
