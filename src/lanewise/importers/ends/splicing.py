"""A parsed model with its ends, as a `Source`."""

from dataclasses import replace

from lanewise.importers.ends.frames import with_frame
from lanewise.importers.ends.pictures import PictureInput
from lanewise.importers.ends.settling import settled
from lanewise.importers.ends.stated import Statements
from lanewise.importers.packed import PackedFile
from lanewise.importers.parts.defining import source_of
from lanewise.importers.parts.parsed import ParsedModel
from lanewise.program.ends import FRAME, Ends
from lanewise.program.source import Source


def source_with_ends(parsed: ParsedModel, may_fall_back: bool, ends: Ends, file: PackedFile) -> Source:
    """The frame has the name of the input that it replaces."""
    statements, names = Statements(file, parsed.metadata, ends.configs), {}
    if ends.preprocess:
        picture = PictureInput.among([info for info in parsed.inputs if info.name not in parsed.constants])
        preprocess, stated_by = settled(ends.preprocess, ends, picture, parsed.outputs, statements)
        ends = replace(ends, preprocess=preprocess, stated_by=stated_by)
        parsed, names[FRAME] = with_frame(parsed, picture, preprocess), picture.info.name
    source = source_of(parsed, may_fall_back)
    inputs = tuple([replace(info, name=names.get(info.name, info.name)) for info in source.interface.inputs])
    return replace(source, interface=replace(source.interface, inputs=inputs, ends=replace(ends, configs=())))
