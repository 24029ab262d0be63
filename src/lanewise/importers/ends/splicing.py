"""A parsed model with its ends, as a `Source`."""

from dataclasses import replace

from lanewise.errors import InputError, UnsupportedError
from lanewise.graph.node import FLOAT
from lanewise.importers.ends.boxes import BOXES, Decoder
from lanewise.importers.ends.finding import find_head
from lanewise.importers.ends.for_run import for_run
from lanewise.importers.ends.frames import PLACEMENT, with_frame
from lanewise.importers.ends.pictures import PictureInput
from lanewise.importers.ends.settling import settled
from lanewise.importers.ends.stated import Statements
from lanewise.importers.packed import PackedFile
from lanewise.importers.parts.defining import source_of
from lanewise.importers.parts.parsed import ParsedModel
from lanewise.program.boxes import Boxes
from lanewise.program.ends import FRAME, Ends
from lanewise.program.interface import TensorInfo
from lanewise.program.source import Source

_USUAL_SCORE, _USUAL_SSD_SCORE = 0.25, 0.5  # the least that each format's own tools show


def source_with_ends(parsed: ParsedModel, may_fall_back: bool, ends: Ends, file: PackedFile) -> Source:
    """The frame has the name of the input that it replaces."""
    statements = Statements(file, parsed.metadata, ends.configs)
    names = {} if ends.is_for_run else {BOXES: "boxes"}
    required = [info for info in parsed.inputs if info.name not in parsed.constants]
    pictures = list(filter(None, map(PictureInput.of, required)))
    picture = pictures[0] if len(pictures) == 1 else None
    if ends.preprocess:
        picture = PictureInput.among(required)
        asked = ends.preprocess
        asked = for_run(asked, ends.picks_resizing, picture, statements) if ends.is_for_run else asked
        preprocess, stated_by = settled(asked, ends, picture, parsed.outputs, statements)
        ends, names[FRAME] = replace(ends, preprocess=preprocess, stated_by=stated_by), picture.info.name
    if ends.postprocess:  # first, as it looks at the model as the file has it
        parsed, ends = _with_boxes(parsed, picture, ends.postprocess, ends, statements)
    if ends.preprocess and picture:
        parsed = with_frame(parsed, picture, ends.preprocess)
        if ends.is_for_run and ends.preprocess.size == "frame":  # it prints the size, from the first output
            parsed = replace(parsed, outputs=[TensorInfo(PLACEMENT, (4, 2), FLOAT), *parsed.outputs])
    source = source_of(parsed, may_fall_back)
    inputs, outputs = (
        tuple([replace(info, name=names.get(info.name, info.name)) for info in infos])
        for infos in (source.interface.inputs, source.interface.outputs)
    )
    interface = replace(source.interface, inputs=inputs, outputs=outputs, ends=replace(ends, configs=()))
    replaced = picture.info if picture and ends.preprocess else None
    return replace(source, interface=replace(interface, picture=replaced))


def _with_boxes(
    parsed: ParsedModel, picture: PictureInput | None, asked: Boxes, ends: Ends, statements: Statements
) -> tuple[ParsedModel, Ends]:
    """`run` serves any model, so unless it was told the head, an error only leaves it without boxes."""
    is_optional = ends.is_for_run and not asked.head
    if picture and ends.preprocess and isinstance(size := ends.preprocess.size, tuple):
        picture = picture._replace(width=size[0], height=size[1])
    try:
        finding = find_head(parsed, picture, statements, asked.head)
    except (InputError, UnsupportedError) as error:
        if not is_optional:
            raise
        return parsed, replace(ends, postprocess=None, question=str(error))

    head = finding.head
    if head is None:
        if not is_optional:
            raise InputError(finding.question("head={!r}"))
        if any(other.is_raw and other.is_likely for other in finding.candidates):
            ends = replace(ends, question=finding.question("--head {}"))
        if (head := next((other for other in finding.candidates if other.shows_in_values), None)) is None:
            return parsed, replace(ends, postprocess=None)
    if picture is None and (head.name == "yolox" or not ends.is_for_run):
        listed = ", ".join([f"{info.name!r} {info.shape}" for info in parsed.inputs]) or "nothing"
        raise InputError(
            f"boxes need a model with one picture of 1, 3 or 4 channels, but this takes {listed}"
        )

    usual_score = _USUAL_SSD_SCORE if head.name == "ssd" else _USUAL_SCORE
    score = usual_score if asked.score is None else asked.score
    boxes = replace(asked, head=asked.head or head.name, score=score)
    ends = replace(ends, postprocess=boxes, checks_values=not finding.head)
    decoder = Decoder(head, boxes, picture, bool(ends.preprocess), is_optional, ends.checks_values)
    operations = [*parsed.operations, *decoder.operations()]
    outputs = [*(parsed.outputs if ends.is_for_run else ()), decoder.output]
    return replace(parsed, operations=operations, outputs=outputs), ends
