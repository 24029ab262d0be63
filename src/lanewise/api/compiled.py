"""`load_compiled`. With all that it imports, it is the distribution `lanewise-runtime`."""

import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from lanewise import settings
from lanewise.api.model import Model
from lanewise.api.running import OpenModel
from lanewise.api.state import check_state
from lanewise.errors import InputError, ModelError
from lanewise.executable.header import read_interface
from lanewise.graph.node import Array
from lanewise.program.interface import computed_type
from lanewise.runtime.calls import Calls
from lanewise.runtime.finished import FinishedProgram
from lanewise.runtime.mapping import OpenFile
from lanewise.targets import TARGETS


def load_compiled(
    path: str | os.PathLike[str], threads: int | None = None, state: Literal["reset"] | None = None
) -> Model:
    """Opens a file that `lanewise.compile` wrote. It holds machine code, so trust it as you would a program.

    `threads` and `state` are those of `load`.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a compiled file, not {type(path).__name__}")
    if (name := os.fsdecode(path)).startswith("hf://"):
        raise InputError(
            f"a compiled file holds machine code, so it is never run from a hub address such as {name!r}. "
            "If you trust it, download it and give its path"
        )
    return Model(CompiledFileModel(name, threads, state))


class CompiledFileModel(OpenModel):
    def __init__(self, source: str | bytes, threads: int | None, state: Literal["reset"] | None) -> None:
        check_state(state)
        count = settings.thread_count(threads)
        self._file, self._options = OpenFile(source), {"threads": threads and count, "state": state}
        interface, declared = read_interface(self._file.reader)
        self.head = self._file.reader.header.get("head")  # of a detector, if its graph proved one
        chosen = _best_target(self._file)
        target = replace(TARGETS[chosen["name"]], precision=self._file.reader.header["precision"])
        super().__init__(interface, target, count, state)
        inputs, outputs = (
            [(x.name, computed_type(x.dtype)) for x in ends]
            + [(x.name, x.initial.dtype) for x in interface.state]
            for ends in (interface.inputs, interface.outputs)
        )
        program = FinishedProgram(self._file, chosen, count, outputs, settings.default_seed)
        self._calls = Calls(program, [dtype for _, dtype in inputs], declared)

    def executor(self, optional: frozenset[str], arrays: Sequence[Array]) -> Calls:
        return self._calls

    def contents(self) -> tuple[dict[str | None, bytes], dict[str, Any]]:
        return {None: self._file.contents()}, {"compiled": self._options}


def _best_target(file: OpenFile) -> Mapping[str, Any]:
    """The best that the file and the processor both have, or the one that LANEWISE_TARGET names."""
    stored = {entry["name"]: entry for entry in file.reader.header["targets"]}
    if is_forced := bool(settings.target_switch()):
        usable: Sequence[str] = [settings.host_target().name]
    else:
        usable = settings.usable_targets()
    if name := next(filter(stored.__contains__, usable), None):
        return dict(stored[name])
    runs = f"this processor ({platform.machine()}) runs {', '.join(usable) or 'no target'}"
    raise ModelError(
        f"{file.name} was compiled for {', '.join(stored)}, but "
        + (f"LANEWISE_TARGET is {usable[0]}" if is_forced else runs)
        + (f"; compile it again with --target {usable[0]}" if usable else "")
    )
