"""A compiled model as an object holds it: the symbols of its data, and the layout of its workspace.

The workspace is: three words of state, the walker's control block, the frame, the addresses that the driver
is given, each subgraph's choice and room, and last the memory for tensors, arenas and scratch.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.compiler.model import Compilation
from lanewise.executable.assembler import assemble
from lanewise.executable.control import LINE, control_bytes
from lanewise.executable.frame import ChoiceField, header_of
from lanewise.executable.model import Template
from lanewise.executable.table import ALIGNMENT
from lanewise.executable.template import PlanHead, TemplateHead
from lanewise.exporting.interface import CInterface
from lanewise.graph.limits import Limits
from lanewise.shapes.sizes import round_up

CONTROL = LINE  # offset in the workspace


class LinkedTemplate(NamedTuple):
    template: Template
    words: str  # symbols
    kernels: str  # their addresses
    offsets: str  # of its constants in the weights
    start: int  # of its memory in the workspace: a pointer to its choice, the choice, and its room


class Linked:
    def __init__(self, compilation: Compilation, interface: CInterface, limits: Limits, name: str) -> None:
        self.model = model = compilation.model
        self.assembly = assemble(model.program, limits, compilation.most_bytes)
        self.threads = max([template.threads for template in model.templates], default=1)
        self.serve = next(filter(None, [template.serve for template in model.templates]), None)
        self.instructions, self.shapes = f"{name}.instructions", f"{name}.shapes"
        ends = interface.inputs + interface.outputs
        self.headers = [word for tensor in ends for word in header_of(tensor.shape, tensor.dtype)]

        counts = [self.assembly.frame_words, 2 + len(ends)]
        counts += [1 + len(ChoiceField) + template.room_words for template in model.templates]
        sizes = [
            round_up(count * interface.target.architecture.word_bits // 8, ALIGNMENT) for count in counts
        ]
        starts = itertools.accumulate(sizes, initial=CONTROL + control_bytes(self.threads))
        self.frame_start, self.addresses_start, *template_starts, self.memory_start = starts
        self.templates: Sequence[LinkedTemplate] = [
            LinkedTemplate(template, f"{name}.words.{i}", f"{name}.kernels.{i}", f"{name}.offsets.{i}", start)
            for i, (template, start) in enumerate(zip(model.templates, template_starts, strict=True))
        ]
        arena_bytes = max(map(_workspace_bytes, model.templates), default=0)
        self.memory_bytes = self.assembly.reserved_bytes + round_up(arena_bytes, ALIGNMENT)

    @property
    def workspace_bytes(self) -> int:
        """A whole number of alignments, as `aligned_alloc` wants."""
        return self.memory_start + self.memory_bytes


def _workspace_bytes(template: Template) -> int:
    plan = TemplateHead(*template.words[: len(TemplateHead._fields)]).plan
    return int(PlanHead(*template.words[plan:][: len(PlanHead._fields)]).workspace_bytes)
