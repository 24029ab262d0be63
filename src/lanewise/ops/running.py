"""From calls to a program, and from a caller's arrays to a run of it."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from lanewise.compiler.constants import PackedConstants
from lanewise.compiler.graphs import compile_graph
from lanewise.compiler.pipeline import lower, schedule
from lanewise.compiler.templates import Compiler
from lanewise.errors import InputError, reraise_from_signal_handler
from lanewise.graph.limits import Limits, applying
from lanewise.graph.node import FLOAT, Array, Graph, Input, Node
from lanewise.graph.window import Window
from lanewise.lowering.calls import KernelCall
from lanewise.lowering.rules import sweeps
from lanewise.lowering.views import View
from lanewise.ops.arguments import floats, frozen
from lanewise.ops.bands import bands
from lanewise.ops.layouts import ArrayLayout
from lanewise.passes import optimise
from lanewise.runtime.executor import CallShapes, Executor
from lanewise.runtime.memory import Workspaces, address_of
from lanewise.scheduling.plan import Plan, assemble
from lanewise.settings import host_target, thread_count
from lanewise.shapes.sizes import Shape, ceil_div, unfixed
from lanewise.targets import Target

_MOST_PIECES = 64  # each takes a millisecond to plan
_NO_LIMITS = Limits(rank=32, tensor_bytes=1 << 48, memory_bytes=1 << 48)
_constants, _workspaces = PackedConstants(), Workspaces()


class Work(NamedTuple):
    """What a function does to an array of one shape."""

    shape: Shape  # of the result
    calls: Callable[[Target], Iterable[KernelCall]]
    most_lanes: int | None = None
    in_pieces: Callable[[int], "Work"] | None = None  # the same work, in that share of the memory


def window_work(
    layout: ArrayLayout,
    extents: Shape,
    window: Window,
    compute: Callable[[Node, Window], Node],
    transposed: bool = False,
    pieces: int = 1,
) -> Work:
    """Takes the way of a model, but for where its input and output lie."""
    shape, runs = compute(Input("x", extents)(), window).shape, max(min(extents[0], pieces), 1)
    source, result = layout.view("input", extents), layout.view("output", shape)

    def calls(target: Target) -> Iterable[KernelCall]:
        cut = bands(window, transposed, extents[2], shape[2], ceil_div(pieces, runs))
        for run, band in itertools.product(range(runs), cut):
            images = range(shape[0] * run // runs, shape[0] * (run + 1) // runs)
            read = _part(source, images, band.rows.start, len(band.rows))
            x = Input("x", read.shape)()
            y = compute(x, band.window)
            written = _part(result, images, band.first_row, y.shape[2])
            yield from lower(optimise(Graph((x,), (y,))), [read], [written], target)
        if spare := layout.spare(shape[1]):
            yield from sweeps.fill(result.within_block(shape[1], spare), 0, target.lanes)

    in_pieces = partial(window_work, layout, extents, window, compute, transposed)
    return Work(layout.array_shape(shape), calls, layout.block if layout.blocked else None, in_pieces)


def _part(view: View, images: range, first_row: int, rows: int) -> View:
    shape = unfixed(len(images)), view.shape[1], unfixed(rows), view.shape[3]
    return view._replace(shape=shape, offset=view.step(0, images.start) + view.step(2, first_row))


def _plan(work: Work, given: Shape, shape: Shape, threads: int) -> Plan:
    target = host_target()
    target = replace(target, lanes=min(target.lanes, work.most_lanes or target.lanes))
    calls = list(work.calls(target)) if all(shape) else []

    def planned(threads: int) -> Plan:
        return assemble(schedule(calls, target, threads), [(given, FLOAT)], [(shape, FLOAT)], target)

    alone = planned(1 if work.in_pieces else threads)  # pieces can change rounding, and threads must not
    room = 4 * max(target.cache_bytes, sum([buffer.size for buffer in alone.constants]))
    if work.in_pieces and alone.arena_bytes > room:
        pieces = min(ceil_div(alone.arena_bytes, room), _MOST_PIECES)
        calls = list(work.in_pieces(pieces).calls(target))
    elif threads == 1 or not work.in_pieces:
        return alone
    return planned(threads)


def _new_array(shape: Shape) -> Array:
    try:
        return np.empty(shape, FLOAT)
    except (MemoryError, ValueError) as error:
        reraise_from_signal_handler(error)
        raise InputError(f"x and these options give a result of shape {shape}, too large to hold") from None


class Runner:
    """Runs the work that `describe(x.shape, *options)` gives, and keeps the most recent programs."""

    def __init__(self, describe: Callable[..., Work], kept: int = 256) -> None:
        @lru_cache(kept, typed=True)
        def program(shape: Shape, threads: int | None, *options: Any) -> tuple[Executor, CallShapes, Shape]:
            threads, work = thread_count(threads), describe(shape, *options)
            result = _new_array(tuple(map(int, work.shape))).shape  # before planning for an absurd size
            plan = _plan(work, shape, result, threads)
            ends = Graph((Input("x", shape)(),), (Input("y", result)(),))
            with applying(_NO_LIMITS):
                model = compile_graph(ends, Compiler(plan.target, threads, _constants, lambda *_: plan))
            executor = Executor(model, workspaces=_workspaces)
            request = executor.request((shape,))
            request.expect([_new_array(result)], plan.threads)
            return executor, request, result

        self._program = program

    def run(self, x: Array, out: Array | None, threads: int | None, *options: Any) -> Array:
        """The usual case is settled with the fewest tests, as they can cost more than a small kernel."""
        x = floats("x", x)
        try:
            executor, request, shape = self._program(x.shape, threads, *options)
        except TypeError as error:  # an option cannot be hashed
            reraise_from_signal_handler(error)
            executor, request, shape = self._program(x.shape, *frozen((threads, *options)))
        if out is None:
            out = _new_array(shape)
        if type(out) is np.ndarray and out.dtype is FLOAT and out.shape == shape:
            read, written = address_of(x), address_of(out)
            if x.flags.carray and out.flags.carray and not -out.nbytes < written - read < x.nbytes:
                executor.run_checked(request, [x], [out])
                return out
        _check_out(out, shape, x)
        result = out if out.flags.carray else _new_array(shape)
        executor.run_checked(request, [np.require(x, requirements=["C", "A"])], [result])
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
