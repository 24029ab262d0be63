"""Puts `Ends` around a compiled file that has none, for `lanewise run`.

They are compiled now, as a model of one operator, whose fallback calls the file.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from lanewise.api.compiled import CompiledFileModel
from lanewise.api.loading import LoadedModel
from lanewise.api.model import Model
from lanewise.api.options import LoadOptions
from lanewise.api.origin import Origin
from lanewise.errors import InputError, ignoring
from lanewise.graph.limits import Limits
from lanewise.graph.node import Array
from lanewise.importers.ends.pictures import PictureInput
from lanewise.importers.ends.ranges import side_ranges
from lanewise.importers.ends.splicing import source_with_ends
from lanewise.importers.locations import nowhere
from lanewise.importers.parts.parsed import ParsedModel
from lanewise.importers.rules.interpreting import Interpreted
from lanewise.importers.rules.operation import Operation
from lanewise.importers.rules.registry import Rules
from lanewise.program.ends import NO_ENDS, Ends
from lanewise.program.interface import DeclaredShapes, computed_type
from lanewise.program.source import Source

_LABEL = "the compiled file"


def load_compiled_with_ends(
    file: str | bytes, threads: int | None, state: Literal["reset"] | None, ends: Ends
) -> Model:
    """From a path, or from the file's contents."""
    origin = _CompiledOrigin(CompiledFileModel(file, threads, "reset"))
    options = LoadOptions(threads, "warn", Limits(), origin.compiled.target.precision, state=state, ends=ends)
    return Model(LoadedModel(origin, options))


class _CompiledOrigin(Origin):
    def __init__(self, compiled: CompiledFileModel) -> None:
        if compiled.interface.ends.preprocess or compiled.interface.ends.postprocess:
            raise InputError("the file was compiled for frames or boxes, so it cannot be given other ones")
        super().__init__(compiled.contents()[0][None], nowhere, was_read_from_disk=True)
        self.compiled = compiled

    def source(
        self,
        fallback: Literal["warn", "error"],
        signature: str | None,
        shapes: DeclaredShapes | None,
        exposes_variables: bool,
        ends: Ends = NO_ENDS,
    ) -> Source:
        parsed, file = _as_parsed(self.compiled), self.contents(None)
        if (asked := ends.preprocess) and asked.size is None:
            framed = source_with_ends(parsed, True, replace(ends, postprocess=None), file)
            if not _takes_its_size(parsed, framed):
                ends = replace(ends, preprocess=replace(asked, size="frame"))
        if (boxes := ends.postprocess) and (head := self.compiled.head) and not boxes.head:
            with ignoring(InputError):  # the name alone may not tell classes from masks
                return source_with_ends(
                    parsed, True, replace(ends, postprocess=replace(boxes, head=head)), file
                )
        return source_with_ends(parsed, True, ends, file)


def _takes_its_size(parsed: ParsedModel, source: Source) -> bool:
    """The size that a model states may lie outside the ranges that it was compiled for."""
    picture, settled = PictureInput.among(parsed.inputs), source.interface.ends.preprocess
    if not (settled and isinstance(settled.size, tuple)):
        return True
    heights, widths = side_ranges(parsed.ranges[picture.info.name], picture)
    return settled.size[0] in widths and settled.size[1] in heights


def _as_parsed(compiled: CompiledFileModel) -> ParsedModel:
    interface, count = compiled.interface, len(compiled.input_names)
    state = [replace(x, input=f"\0state {i}", output=f"\0next {i}") for i, x in enumerate(interface.state)]
    inputs = *compiled.input_names, *[x.input for x in state]
    # A model may give an input back, under the same name.
    names = [f"{name} (output)" if name in inputs else name for name in compiled.output_names]
    types = [computed_type(info.dtype) for info in interface.outputs] + [x.initial.dtype for x in state]

    def run(arrays: Sequence[Any]) -> Sequence[Array]:
        feeds = {
            x.name: y.astype(x.dtype, copy=False) for x, y in zip(interface.inputs, arrays, strict=False)
        }
        return compiled.check_and_run(feeds, arrays[count:])[0]

    return ParsedModel(
        [Operation(_LABEL, _LABEL, inputs, (*names, *[x.output for x in state]))],
        constants={},
        inputs=interface.inputs,
        outputs=[replace(info, name=name) for info, name in zip(interface.outputs, names, strict=True)],
        rules=Rules(),
        metadata=interface.metadata,
        interpret=lambda operation, operands: Interpreted(run, types, foldable=False),
        state=state,
        ranges=interface.ranges,
    )
