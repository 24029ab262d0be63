"""From one sample's files to its result. It is the same in a thread here and on a worker of a cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from PIL import Image

from lanewise.api.model import Model
from lanewise.errors import InputError, LanewiseError, ModelError
from lanewise.graph.node import Array
from lanewise.importers.labels import LabelError
from lanewise.program.ends import Ends
from lanewise.program.interface import Interface
from lanewise.tools.files import arrays
from lanewise.tools.files.sending import InputFile
from lanewise.tools.pictures.reading import PictureSize, as_frame, least_size, read_picture
from lanewise.tools.running.answers import ChoiceError, Reporter, SampleResult, Scene
from lanewise.tools.running.outputs import boxes_output, described, own_outputs
from lanewise.tools.running.variants import Variants
from lanewise.tools.text import reason

_SAMPLE_FAULTS = LanewiseError, OSError, MemoryError
_USUAL_MULTIPLE = 32  # networks that halve a picture five times and double it again need that of its sides
_ROW_LENGTH = 6  # of `Boxes`


class Decoded(NamedTuple):
    feeds: Mapping[str, Array]
    scene: Scene | None = None


@dataclass
class StreamState:
    """A stream's state. It goes from one variant of the model to another."""

    state: Sequence[Array] | None = None


@dataclass(frozen=True)
class RunJob:
    variants: Variants
    ends: Ends  # as asked for, for pictures
    reporter: Reporter
    reports_boxes: bool
    reduces: bool  # whether JPEGs are decoded at a reduced size

    def __call__(self, files: Sequence[InputFile]) -> SampleResult:
        return self.answer(self.decode(files))

    def decode(self, files: Sequence[InputFile]) -> Decoded | SampleResult:
        """A bad file has its result already."""
        is_picture = files[0].suffix.lower() not in arrays.SUFFIXES
        model = self._model(is_picture)  # if that fails, it is not the file's fault
        try:
            if is_picture:
                return self._decode_picture(files[0], model.interface)
            return Decoded(arrays.read_arrays(files, model.inputs))
        except _SAMPLE_FAULTS as error:
            return failure(error)

    def answer(self, decoded: Decoded | SampleResult, carried: StreamState | None = None) -> SampleResult:
        if isinstance(decoded, SampleResult):
            return decoded
        try:
            interface, outputs = self._run(decoded, carried or StreamState())
            rows = outputs[boxes.name] if self.reports_boxes and (boxes := boxes_output(interface)) else None
            rows = rows if rows is not None and rows.shape[1] == _ROW_LENGTH else None
            own = {info.name: outputs[info.name] for info in own_outputs(interface)}
            answer, file = self.reporter.result(own, rows, decoded.scene)
        except (LabelError, ChoiceError):
            raise
        except _SAMPLE_FAULTS as error:
            return failure(error)
        if decoded.scene:
            answer = {"preprocessing": described(interface, outputs, decoded.scene.picture)} | answer
        return SampleResult(answer, file)

    def _model(self, is_picture: bool) -> Model:
        return self.variants.with_ends(self.ends if is_picture else for_arrays(self.ends))

    def _decode_picture(self, file: InputFile, interface: Interface) -> Decoded:
        settings, name = interface.ends.preprocess, interface.inputs[0].name
        assert settings
        size, ranges = settings.size, interface.ranges.get(name, [range(1, 2)] * 2)

        def needed(whole: PictureSize) -> PictureSize:
            if not isinstance(size, tuple) or ranges[0].step > 1 or ranges[1].step > 1:
                return whole
            width, height = least_size(whole, (size[0], size[1]), settings.fit)
            return max(width, ranges[1].start), max(height, ranges[0].start)

        def read_whole() -> Image.Image:
            if picture.reduction == 1:
                return picture.image
            with file.open("rb") as stream:
                return read_picture(stream).image

        with file.open("rb") as stream:
            picture = read_picture(stream, needed if self.reduces else None)
        frame = as_frame(picture.image, settings.source)
        return Decoded({name: frame}, Scene(picture, read_whole))

    def _run(self, decoded: Decoded, carried: StreamState) -> tuple[Interface, dict[str, Array]]:
        model, asked = self._model(is_picture=bool(decoded.scene)), self.ends.preprocess
        try:
            return _call(model, decoded.feeds, carried)
        except ModelError as error:
            follows_picture = asked and model.preprocess and model.preprocess.size == "frame"
            if not (decoded.scene and asked and follows_picture) or self.variants.has_own_ends:
                raise
            rounding = replace(self.ends, preprocess=replace(asked, size="frame", multiple=_USUAL_MULTIPLE))
            try:
                return _call(self.variants.with_ends(rounding), decoded.feeds, carried)
            except ModelError:
                width, height = decoded.scene.picture.whole_size
                raise InputError(
                    f"the model cannot take {width}x{height}, so choose a --size: {error}"
                ) from None


def _call(
    model: Model, feeds: Mapping[str, Array], carried: StreamState
) -> tuple[Interface, dict[str, Array]]:
    loaded = model._loaded()
    results = loaded.check_and_run(feeds, carried.state or loaded.initial_state)[0]
    carried.state = results[len(model.outputs) :]
    return model.interface, dict(zip(loaded.output_names, results, strict=False))


def failure(error: Exception) -> SampleResult:
    return SampleResult({"error": reason(error)})


def for_arrays(ends: Ends) -> Ends:
    return Ends(None, ends.postprocess, is_for_run=True)
