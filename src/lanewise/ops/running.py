"""From operations to a program, and from a caller's arrays to a run of it."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from lanewise.codegen.targets import Target
from lanewise.errors import InputError
from lanewise.graph.node import FLOAT, Array, Graph, Input, Node
from lanewise.graph.sizes import Shape
from lanewise.lowering import sweeps
from lanewise.lowering.operations import Operation
from lanewise.lowering.plan import assemble
from lanewise.lowering.planner import lower
from lanewise.lowering.steps import schedule
from lanewise.ops.arguments import floats, frozen
from lanewise.ops.layouts import ArrayLayout
from lanewise.passes import optimise
from lanewise.runtime.memory import Constants, address_of
from lanewise.runtime.program import Program, Workspaces
from lanewise.settings import host_target, thread_count

_constants, _workspaces = Constants(), Workspaces()


class Work(NamedTuple):
    """What a function does to an array of one shape."""

    shape: Shape  # of the result
    operations: Callable[[Target], Iterable[Operation]]
    most_lanes: int | None = None


def image_work(layout: ArrayLayout, extents: Shape, compute: Callable[[Node], Node]) -> Work:
    """Takes the way of a model, but for where its input and output lie."""
    x = Input("x", extents)()
    y = compute(x)
    source, result = layout.view("input", extents), layout.view("output", y.shape)

    def operations(target: Target) -> Iterable[Operation]:
        yield from lower(optimise(Graph((x,), (y,))), [source], [result], target)
        if spare := layout.spare(y.shape[1]):
            yield from sweeps.zeros(result.within_block(y.shape[1], spare), target.lanes)

    return Work(layout.array_shape(y.shape), operations, layout.block if layout.blocked else None)


def _new_array(shape: Shape) -> Array:
    try:
        return np.empty(shape, FLOAT)
    except (MemoryError, ValueError):
        raise InputError(f"x and these options give a result of shape {shape}, too large to hold") from None


class Runner:
    """Runs the work that `describe(x.shape, *options)` gives, and keeps the most recent programs."""

    def __init__(self, describe: Callable[..., Work], kept: int = 256) -> None:
        @lru_cache(kept, typed=True)
        def program(shape: Shape, threads: int | None, *options: Any) -> tuple[Program, Shape]:
            threads, work, target = thread_count(threads), describe(shape, *options), host_target()
            result = _new_array(tuple(map(int, work.shape))).shape  # before planning for an absurd size
            target = replace(target, lanes=min(target.lanes, work.most_lanes or target.lanes))
            steps = schedule(list(work.operations(target)) if all(result) else [], target, threads)
            return Program(assemble(steps, 1, [(result, FLOAT)], target), 1, _constants, _workspaces), result

        self._program = program

    def run(self, x: Array, out: Array | None, threads: int | None, *options: Any) -> Array:
        """The usual case is settled with the fewest tests, as they can cost more than a small kernel."""
        if type(x) is not np.ndarray or x.dtype is not FLOAT:
            x = floats("x", x)
        try:
            program, shape = self._program(x.shape, threads, *options)
        except TypeError:  # an option cannot be hashed
            program, shape = self._program(x.shape, *frozen((threads, *options)))
        if out is None:
            out = _new_array(shape)
        if type(out) is np.ndarray and out.dtype is FLOAT and out.shape == shape:
            source, target = addresses = address_of(x), address_of(out)
            if x.flags.carray and out.flags.carray and not -out.nbytes < target - source < x.nbytes:
                program.run_at(addresses)
                return out
        _check_out(out, shape, x)
        result = out if out.flags.carray else _new_array(shape)
        program.run([np.require(x, requirements="CA"), result])
        if result is not out:
            out[...] = result
        return out


def _check_out(out: Array, shape: Shape, x: Array) -> None:
    if not isinstance(out, np.ndarray):
        raise InputError(f"out must be a NumPy array, not {type(out).__name__}")
    if floats("out", out).shape != shape:
        raise InputError(f"out has shape {out.shape}, but the result has shape {shape}")
    if not out.flags.writeable:
        raise InputError("out is read-only")
    if np.shares_memory(out, x):
        raise InputError("out overlaps the input")
