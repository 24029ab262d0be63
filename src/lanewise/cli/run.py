"""`lanewise run`."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from lanewise import Model, Stream
from lanewise.cli.answers import Answer, ChoiceError, Reporter, show_answer
from lanewise.cli.loading import compile_progress, has_state, load_runnable
from lanewise.cli.options import Force, Json, PrecisionOption, RunnablePath, Threads, extents
from lanewise.cli.terminal import note, progress, reason, show, show_error, show_json
from lanewise.errors import InputError, LanewiseError, ModelError
from lanewise.exporting.model_files import model_files
from lanewise.graph.node import Array
from lanewise.importers.ends.stated import Stated, Statements
from lanewise.importers.locations import configs_beside, locate
from lanewise.importers.packed import Numbers
from lanewise.program.interface import Ranges, TensorInfo
from lanewise.tools.files import arrays
from lanewise.tools.files.labels import LabelError, labels_within, read_labels
from lanewise.tools.files.samples import SampleFiles, destinations, find_samples, require_clear_order
from lanewise.tools.pictures.detections import Scene
from lanewise.tools.pictures.preprocessing import Fit, Frame, Preset, Recipe, read_picture

_PRESETS = "Pixel values: unit is 0 to 1, signed -1 to 1, raw 0 to 255. Default: what the model states."
_TOP = "Classes to print (5 by default), or boxes (by default all that score well)."
_FITS = "Default: crop for a classifier, otherwise stretch."
_STATES = "For a model with state: run the inputs as one stream, in order, or reset it for each."


class RunState(StrEnum):
    STREAM = "stream"
    RESET = "reset"


def run(
    path: RunnablePath,
    inputs: Annotated[list[Path], typer.Argument(metavar="INPUT", help="Pictures, folders, .npy or .npz.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="Save as .npz, .npy or .png. Several inputs make a folder of that name."
        ),
    ] = None,
    labels: Annotated[
        Path | None, typer.Option(help="Class names, one to a line, for the top classes or the boxes.")
    ] = None,
    top: Annotated[int | None, typer.Option(min=1, metavar="N", help=_TOP)] = None,
    select: Annotated[
        str | None, typer.Option(metavar="NAME", help="The output for labels, .npy and .png.")
    ] = None,
    preset: Annotated[Preset | None, typer.Option(case_sensitive=False, help=_PRESETS)] = None,
    mean: Annotated[str | None, typer.Option(metavar="M[,M,M]", help="Subtracted from each pixel.")] = None,
    std: Annotated[str | None, typer.Option(metavar="S[,S,S]", help="Divides each pixel after that.")] = None,
    bgr: Annotated[
        bool | None, typer.Option("--bgr/--rgb", help="The model takes blue first, or red.")
    ] = None,
    fit: Annotated[Fit | None, typer.Option(case_sensitive=False, help=_FITS)] = None,
    size: Annotated[str | None, typer.Option(metavar="WxH", help="For a model that leaves it open.")] = None,
    state: Annotated[RunState | None, typer.Option("--state", help=_STATES)] = None,
    force: Force = False,
    threads: Threads = None,
    precision: PrecisionOption = None,
    as_json: Json = False,
) -> None:
    """Pictures are fitted to the model's size, layout and type.

    \b
      lanewise run mobilenet.tflite cat.jpg --preset signed --labels labels.txt
      lanewise run detector.tflite street.jpg -o boxes.png
      lanewise run segmenter.onnx photos/ --preset unit -o masks.png
      lanewise run model.onnx input.npy -o out.npz
    """
    means, stds, sides = _numbers(mean, "--mean"), _numbers(std, "--std"), size and extents(size, "--size")
    if sides and len(sides) > 2:
        raise typer.BadParameter("expected a width and a height, such as 640x480", param_hint="--size")
    names = read_labels(labels) if labels else None
    with load_runnable(path, threads, precision) as model:
        samples = find_samples(inputs, len(model.inputs))
        if len(samples) > 1 and has_state(model) and state is None:
            raise InputError(
                "the model has state. To carry that from each input to the next, give --state stream. "
                "If every input should start afresh, give --state reset"
            )
        is_stream = state is RunState.STREAM
        if is_stream:
            require_clear_order(inputs)
        runner = model.stream() if is_stream else model
        several = len(samples) > 1 or inputs[0].is_dir()
        other_inputs = chain([labels] if labels else [], model_files(path))
        files = destinations(output, samples, several, other_inputs, force) if output else None
        chosen = [info for info in model.outputs if select in (None, info.name)]
        if not chosen:
            raise ChoiceError(model.outputs)

        recipe = None
        if any(sample[0].suffix.lower() not in arrays.SUFFIXES for sample in samples):
            frame = _frame(model.inputs, model.interface.ranges)
            frame = frame.resized((sides[0], sides[-1])) if sides else frame
            takes_plain_bytes = frame.info.dtype.kind in "iu" and not frame.info.scale
            stated = _stated(path, model, is_needed=not (preset or means or stds or takes_plain_bytes))
            recipe = Recipe.choose(frame, fit or _usual_fit(model.outputs), bgr, preset, means, stds, stated)
        elif preset or means or stds or bgr is not None or fit or size:
            raise InputError("arrays go to the model as they are; the preprocessing options are for pictures")
        own_names = labels_within(locate(path)[0], model.metadata)
        reporter = Reporter(chosen, names, own_names, top, bool(recipe and recipe.bgr), files)

        def answer(index: int) -> Answer:
            outputs, scene = _call(runner, samples[index], recipe)
            preprocessing = {"preprocessing": recipe.describe(scene.size)} if recipe and scene else {}
            return preprocessing | reporter.answer(outputs, index, scene)

        answers = _answer_each(samples, answer, several, as_json, stops_at_error=is_stream)
    if as_json:
        show_json({"model": path, "results": answers})
    if any("error" in answer for answer in answers):
        raise typer.Exit(1)


def _answer_each(
    samples: Sequence[SampleFiles],
    answer_for: Callable[[int], Answer],
    several: bool,
    as_json: bool,
    stops_at_error: bool,
) -> list[Answer]:
    answers = []
    note_once = cache(note)
    with progress() as bars, compile_progress(bars):
        bar = bars.add_task("running", total=len(samples), visible=several)
        for index, sample in enumerate(samples):
            answer: Answer = {"input": " ".join(map(str, sample))}
            try:
                answer |= answer_for(index)
            except (LabelError, ChoiceError):
                raise
            except (LanewiseError, OSError, MemoryError) as error:
                answer["error"] = reason(error).removeprefix(f"{answer['input']}: ")
                show_error(f"{answer['input']}: {answer['error']}")
            if not as_json and "error" not in answer:
                if "preprocessing" in answer:
                    note_once(f"preprocessing: {answer['preprocessing']}")
                if several:
                    show(answer["input"], "bold")
                show_answer(answer)
            answers.append(answer)
            if stops_at_error and "error" in answer:
                break
            bars.advance(bar)
    return answers


def _call(
    model: Model | Stream, sample: SampleFiles, recipe: Recipe | None
) -> tuple[dict[str, Array], Scene | None]:
    if recipe is None or sample[0].suffix.lower() in arrays.SUFFIXES:
        return model.run(arrays.read_arrays(sample, model.inputs)), None
    picture, name = read_picture(sample[0]), recipe.frame.info.name
    size, rounded = recipe.frame.size_for(picture.size), recipe.frame.size_for(picture.size, 32)
    # Networks that halve a picture five times and double it again need the rounded size.
    for attempt in dict.fromkeys([size, rounded]):
        try:
            outputs = model.run({name: recipe.apply(picture, attempt)})
        except ModelError as error:
            refusal = error
        else:
            return outputs, Scene(picture, attempt, recipe.seen_region(picture.size, attempt))
    if recipe.frame.width and recipe.frame.height:
        raise refusal
    raise InputError(f"the model cannot take {size[0]}x{size[1]}, so choose a --size: {refusal}")


def _frame(inputs: Sequence[TensorInfo], ranges: Mapping[str, Ranges]) -> Frame:
    if len(inputs) != 1:
        names = ", ".join(info.name for info in inputs)
        raise InputError(f"the model takes {len(inputs)} inputs ({names}); give one .npz, or a .npy for each")
    return Frame.of(inputs[0], ranges.get(inputs[0].name))


def _stated(path: str, model: Model, is_needed: bool) -> Stated | None:
    """Where the range is known already, it gives only the order of channels, and may be damaged."""
    try:
        stated = Statements(locate(path)[0], model.metadata, configs_beside(path)).stated()
        return stated if stated.mean else None
    except (LanewiseError, OSError):
        if is_needed:
            raise
        return None


def _usual_fit(outputs: Sequence[TensorInfo]) -> Fit:
    axes = [extent for info in outputs for extent in (info.shape or ())[1:] if extent != 1]
    return Fit.CROP if len(axes) == 1 else Fit.STRETCH


def _numbers(text: str | None, option: str) -> Numbers:
    if text is None:
        return ()
    try:
        numbers = tuple(map(float, re.split(r"[,\s]+", text.strip("[]() "))))
    except ValueError:
        numbers = (math.nan,)
    if not all(map(math.isfinite, numbers)):
        raise typer.BadParameter(f"expected numbers joined by commas, not {text!r}", param_hint=option)
    return numbers
