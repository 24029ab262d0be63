"""Loading a model and running it for the first time, with a progress bar for what has to be compiled."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.progress import Progress

import lanewise
from lanewise import settings
from lanewise.cli.terminal import progress
from lanewise.errors import InputError
from lanewise.graph.limits import Limits
from lanewise.graph.node import Array
from lanewise.importers import find_model
from lanewise.runtime.watching import ReadyPlan, Watcher

if TYPE_CHECKING:
    from onnx import ModelProto

    from lanewise.tools.running.variants import Variants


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
    """Commands repeat one input, so every call starts afresh. `run` asks before it takes several."""
    with progress() as bars, compile_progress(bars):
        return lanewise.load(model, threads, state="reset", precision=settings.precision(precision))


def is_compiled_path(path: str) -> bool:
    """The name decides, so that code never runs from a file that passes for a model."""
    return Path(path).suffix.lower() == ".lanewise"


def load_runnable(path: str, threads: int | None, precision: str | None) -> "lanewise.Model":
    """`load`, for a command that also takes a compiled file."""
    if not is_compiled_path(path):
        return load(path, threads, precision)
    model = lanewise.load_compiled(path, threads, state="reset")
    if precision and settings.precision(precision) != (own := model._loaded().target.precision):
        raise InputError(f"{path!r} was compiled with --precision {own}; compile it again to change that")
    return model


def open_variants(path: str, threads: int, precision: str | None) -> "Variants":
    """`load_runnable`, for `run`, which picks the ends for each input. Nothing is parsed yet."""
    from lanewise.api.options import LoadOptions
    from lanewise.api.origin import Origin
    from lanewise.tools.running.variants import Variants

    options = LoadOptions(
        threads, settings.fallback(), Limits(), settings.precision(precision), state="reset"
    )
    if not is_compiled_path(path):
        return Variants(Origin(*find_model(path)), options)
    compiled = load_runnable(path, threads, precision)._loaded()
    return Variants(compiled, replace(options, precision=compiled.target.precision))


def has_state(model: "lanewise.Model") -> bool:
    return bool(model.interface.state)


class _FirstPlans(Watcher):
    def __init__(self) -> None:
        self.plans: dict[int, ReadyPlan] = {}

    def plan(self, plan: ReadyPlan) -> None:
        self.plans.setdefault(plan.subgraph, plan)  # in a loop, that of the first trip


def first_run(
    model: "lanewise.Model", feeds: Mapping[str, Array]
) -> tuple[dict[str, Array], list[ReadyPlan]]:
    """The outputs, and the plan of each subgraph of native operators that made them."""
    loaded, watcher = model._loaded(), _FirstPlans()
    with progress() as bars, compile_progress(bars):
        outputs = loaded.run(feeds, watcher)
    return outputs, list(watcher.plans.values())


def local_file(address: str) -> Path:
    """For the other engines, which cannot fetch from the hub."""
    from lanewise.importers.locations import locate

    path = locate(address)[0]
    if path.is_fifo():
        raise InputError("this command reads the model twice, so it needs a file and not a pipe")
    return path
