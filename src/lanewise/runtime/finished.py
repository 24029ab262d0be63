"""One of a compiled file's programs, with its code loaded. It knows only the stable part of the format."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from lanewise.errors import ModelError
from lanewise.executable.frame import Base, FrameField, Stop
from lanewise.executable.header import Steps, read_steps
from lanewise.graph.limits import Limits
from lanewise.graph.node import DType
from lanewise.runtime.frames import CallFrame
from lanewise.runtime.loader import executable_copy
from lanewise.runtime.mapping import OpenFile
from lanewise.runtime.memory import Workspaces, address_of
from lanewise.runtime.randomness import RandomGenerator
from lanewise.runtime.stops import ProgramResult, Shared, StoppedCall, drive_function

_placed = cache(lambda code: executable_copy(zlib.decompress(code)))  # code is never unloaded


@dataclass(frozen=True)
class _StoredTemplate:
    threads: int
    checks: Sequence[tuple[str, str]]
    value_count: int
    compressed_steps: bytes

    @cached_property
    def steps(self) -> Steps:
        return read_steps(zlib.decompress(self.compressed_steps))


class FinishedProgram(Shared):
    def __init__(
        self,
        file: OpenFile,
        target: Mapping[str, Any],
        threads: int,
        results: Sequence[tuple[str, DType]],
        seed: int | None,
    ) -> None:
        """Takes the program that is cut for the fewest threads that suffice, or else for the most."""
        reader, programs = file.reader, target["programs"]
        program = next((x for x in programs if x["threads"] >= threads), programs[-1])
        self._tables = reader.words(program["tables"])
        self._weights, self._frame_words = file.weights(), program["frame_words"]
        self._settings = reader.words(program["settings"]).reshape(-1, 3).T
        self._refusals, self._generator = dict(program["refusals"]), RandomGenerator(seed)
        self._templates = [
            _StoredTemplate(min(x["threads"], threads), x["checks"], x["values"], reader.section(x["steps"]))
            for x in program["templates"]
        ]
        code = reader.section(target["code"])
        file.check()  # so all that was read is what the checksum vouched for
        self._code = _placed(code)
        super().__init__(
            drive=file.guarded(drive_function(self._code + program["drive"])),
            outputs=[
                ProgramResult(name, at, dtype)
                for (name, dtype), at in zip(results, program["outputs"], strict=True)
            ],
            stops={position: Stop(**stop) for position, stop in program["stops"]},
            only_subgraph=program["only_subgraph"],
            limits=Limits(**reader.header["limits"]),
            workspaces=Workspaces(),
            threads=max([template.threads for template in self._templates], default=1),
            serve=0 if program["serve"] is None else self._code + program["serve"],
        )

    def new_frame(self) -> CallFrame:
        memory, (positions, bases, offsets) = np.zeros(self._frame_words, np.intp), self._settings
        addresses = np.zeros(len(Base), np.intp)
        addresses[Base.CODE], addresses[Base.GENERATOR] = self._code, address_of(self._generator.numbers)
        for base, array in ((Base.FRAME, memory), (Base.TABLES, self._tables), (Base.WEIGHTS, self._weights)):
            addresses[base] = address_of(array)
        memory[positions] = addresses[bases] + offsets
        return CallFrame(memory)

    def template(self, frame: CallFrame, subgraph: int) -> _StoredTemplate:
        return self._templates[frame.words[FrameField.TEMPLATE]]

    def supply(self, call: StoppedCall, stop: Stop) -> None:
        shapes = ", ".join([str(call.frame.shape(register)) for register in stop.inputs])
        example = self._refusals.get(stop.subgraph)
        raise ModelError(
            f"the model cannot take tensors of shapes {shapes} with these values"
            + (f". When it was compiled, one such case gave: {example}" if example else "")
        )
