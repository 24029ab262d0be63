"""Loading a model and running it for the first time, with a progress bar for what has to be compiled."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.progress import Progress

import lanewise
from lanewise import settings
from lanewise.api.runner import PartRunner
from lanewise.cli.terminal import progress
from lanewise.errors import InputError
from lanewise.graph.node import Array

if TYPE_CHECKING:
    from onnx import ModelProto

    from lanewise.executable.model import CompiledPlan


@contextmanager
def compile_progress(bars: Progress) -> Iterator[None]:
    from lanewise.compiler import code

    def track(kernels: Sequence[Any]) -> Iterator[Any]:
        bar = bars.add_task("compiling", total=len(kernels))
        yield from bars.track(kernels, task_id=bar)
        bars.remove_task(bar)

    token = code.compile_progress.set(track)
    try:
        yield
    finally:
        code.compile_progress.reset(token)


def load(model: "str | ModelProto", threads: int | None, precision: str | None) -> "lanewise.Model":
    """Commands repeat one input, so every call starts from zero. `run` asks before it takes several."""
    with progress() as bars, compile_progress(bars):
        return lanewise.load(model, threads, state="reset", precision=settings.precision(precision))


def has_state(model: "lanewise.Model") -> bool:
    return model._state().interface.has_state


def first_run(
    model: "lanewise.Model", feeds: Mapping[str, Array]
) -> tuple[dict[str, Array], "list[CompiledPlan]"]:
    """The outputs, and the plan of each subgraph of native operators that made them."""
    plans: dict[tuple[str, ...], CompiledPlan] = {}

    class Noting(PartRunner):
        def native(self, part: Any, program: Any, arrays: Sequence[Array]) -> None:
            plans.setdefault(part.outputs, program.plan)  # in a loop, that of the first trip
            program.run(arrays)

    with progress() as bars, compile_progress(bars):
        return model._run(feeds, Noting()), list(plans.values())


def local_file(address: str) -> Path:
    """For the other engines, which cannot fetch from the hub."""
    from lanewise.importers.locations import locate

    path = locate(address)[0]
    if path.is_fifo():
        raise InputError("this command reads the model twice, so it needs a file and not a pipe")
    return path
