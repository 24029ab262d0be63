"""The time that a model takes to compile for a wide target and for a narrow one. Any host can measure it."""

import math
from dataclasses import replace
from time import process_time

from benchmarks.loops import fixed_graph
from lanewise.codegen.llvm import object_code
from lanewise.compiler.pipeline import plan_graph
from lanewise.targets import TARGETS, Precision
from lanewise.tools.comparing.engines import Job

NARROW, WIDE = "avx2", "avx512vnni"
# The suites for each kind of arithmetic, and the precision that gives it.
KINDS = {
    "float32": (("classic", "recent"), "float32"),
    "fast": (("dense",), "fast"),
    "int8": (("quantised",), "float32"),
}


def measure(job: Job, precision: Precision, repeats: int) -> dict[str, float]:
    """The least CPU seconds to plan the model and to compile all its kernels, by target."""
    shapes = {name: array.shape for name, array in job.feeds.items()}
    seconds = {NARROW: math.inf, WIDE: math.inf}
    for name in [NARROW, WIDE] * repeats:
        target = replace(TARGETS[name], precision=precision)
        graph = fixed_graph(job.path, shapes)
        start = process_time()
        for kernel in plan_graph(graph, target, 1).kernels:
            object_code(kernel.ir(target, "kernel"), target, target.architecture.triples["linux"])
        seconds[name] = min(seconds[name], process_time() - start)
    return seconds
