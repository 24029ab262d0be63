"""A compiled model as an object holds it: the symbols of its data, and the layout of its workspace.

The workspace is: each `HeadWord`, the walker's control block, the frame, and the driver's arguments.
Then comes what depends on the shapes: the next state, each register's buffer, and the arena with the scratch.
"""

import itertools
from enum import IntEnum, auto

from lanewise.covering.program import Cover
from lanewise.executable.assembler import assemble
from lanewise.executable.control import LINE, control_bytes
from lanewise.executable.frame import HEADER_WORDS
from lanewise.executable.image import ProgramImage, WeightOffset
from lanewise.executable.table import ALIGNMENT
from lanewise.graph.limits import Limits
from lanewise.shapes.sizes import round_up

CONTROL = LINE  # offset in the workspace


class HeadWord(IntEnum):
    PREPARED = 0  # the address of the tables that the workspace was prepared for
    ARRIVALS = auto()
    DONE = auto()  # one more than the run's result, once that is known
    OUTPUTS = auto()  # the caller's, which are told their shapes
    STATE = auto()  # the caller's
    ROW_BYTES = auto()  # the hidden input that goes with a frame


class Linked:
    def __init__(
        self, cover: Cover, offset: WeightOffset, limits: Limits, word_bytes: int, name: str
    ) -> None:
        self.cover, self.model = cover, cover.model
        self.assembly = assemble(self.model.program, limits)
        self.image = ProgramImage(self.model, self.assembly, offset, word_bytes)
        self.arena_needs = list(cover.calls.arena_needs())
        self.threads = max([template.threads for template in self.model.templates], default=1)
        self.serve = next(filter(None, [template.serve for template in self.model.templates]), None)
        # For each of the image's settings: its position and 1 if it counts from the frame, and its address.
        self.tables, self.positions, self.addresses = (
            f"{name}.{x}" for x in ("tables", "positions", "addresses")
        )

        tensors = len(cover.inputs) + len(self.assembly.outputs)
        header_words = tensors * HEADER_WORDS + sum([len(x.shape) for x in cover.inputs])
        counts = self.image.frame_words, 2, tensors, header_words
        sizes = [round_up(count * word_bytes, ALIGNMENT) for count in counts]
        starts = itertools.accumulate(sizes, initial=CONTROL + control_bytes(self.threads))
        self.frame_start, self.free_start, self.arrays_start, self.shapes_start, self.memory_start = starts
