"""A parsed model with its ends, as a `Source`."""

from dataclasses import replace

from lanewise.errors import InputError, UnsupportedError
from lanewise.graph.node import FLOAT
from lanewise.importers.ends.boxes import BOXES, with_boxes
from lanewise.importers.ends.for_run import RunEnds
from lanewise.importers.ends.frames import PLACEMENT, with_frame
from lanewise.importers.ends.heads import FIRST_CLASS, find_head, is_likely, question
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


def source_with_ends(parsed: ParsedModel, may_fall_back: bool, ends: Ends, file: PackedFile) -> Source:
    """The frame has the name of the input that it replaces."""
    statements, names = Statements(file, parsed.metadata, ends.configs), {}
    if not ends.is_for_run:
        names[BOXES] = "boxes"
    required = [info for info in parsed.inputs if info.name not in parsed.constants]
    pictures = list(filter(None, map(PictureInput.of, required)))
    picture = pictures[0] if len(pictures) == 1 else None
    if isinstance(ends, RunEnds):
        ends = ends.for_model(picture, statements)
    if ends.preprocess:
        picture = PictureInput.among(required)
        preprocess, stated_by = settled(ends.preprocess, ends, picture, parsed.outputs, statements)
        ends = replace(ends, preprocess=preprocess, stated_by=stated_by)
    if ends.postprocess:
        parsed, ends = _with_postprocess(parsed, picture, ends.postprocess, ends, statements)
    if ends.preprocess and picture:
        parsed, names[FRAME] = with_frame(parsed, picture, ends.preprocess), picture.info.name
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


def _with_postprocess(
    parsed: ParsedModel, picture: PictureInput | None, asked: Boxes, ends: Ends, statements: Statements
) -> tuple[ParsedModel, Ends]:
    sized, size = picture, ends.preprocess and ends.preprocess.size
    if picture and isinstance(size, tuple):
        sized = picture._replace(width=size[0], height=size[1])
    try:
        head, candidates = find_head(parsed, sized, statements, asked.head)
    except (InputError, UnsupportedError) as error:
        if asked.head or not ends.is_for_run:
            raise
        return parsed, replace(ends, postprocess=None, question=str(error))

    is_proven = bool(head)
    if not ends.is_for_run:
        if not head:
            raise InputError(question(candidates, parsed.outputs, "head={!r}"))
        PictureInput.among([info for info in parsed.inputs if info.name not in parsed.constants])
    elif not head:
        if any(other.name in FIRST_CLASS and is_likely(other) for other in candidates):
            ends = replace(ends, question=question(candidates, parsed.outputs, "--head {}"))
        head = next((other for other in candidates if other.shows_in_values), None)
        if not head:
            return parsed, replace(ends, postprocess=None)

    usual_score = 0.5 if head.name == "ssd" else 0.25
    boxes = replace(
        asked, head=asked.head or head.name, score=usual_score if asked.score is None else asked.score
    )
    spliced = with_boxes(parsed, picture, head, boxes, bool(ends.preprocess), checks_values=not is_proven)
    kept = parsed.outputs if ends.is_for_run else []
    return replace(spliced, outputs=[*kept, *spliced.outputs]), replace(ends, postprocess=boxes)
