"""What an engine costs beside its kernels: a call, a trip of a loop, and a shape that it has not seen."""

from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import onnx

from benchmarks import changing
from lanewise.tools.comparing.race import BURST, typical
from lanewise.tools.comparing.worker import time_calls

Seconds = dict[str, float]  # by engine

_HEADER = '<ir_version: 8, opset_import: ["" : 17]>'
_ADD = "add (float[4] x) => (float[4] y) <float one = {1}> { y = Add(x, one) }"
_LOOP = """
loop (int64 trips, float[4] x) => (float[4] y) <bool always = {1}, float one = {1}> {
    y = Loop(trips, always, x) <body = trip (int64 i, bool go, float[4] a) => (bool again, float[4] b) {
        again = Identity(go)
        b = Add(a, one)
    }>
}
"""
_FEW_TRIPS, _MANY_TRIPS = 100, 1100
# The noise of a long call can hide what a new shape adds, so each model also gets small shapes.
SHAPES = {
    "ppocr_det": {
        "small": ([1], [3], range(32, 321, 32), range(32, 321, 32)),
        "usual": changing.SHAPES["ppocr_det"],
    },
    "ppocr_rec": {"small": ([1], [3], [48], range(48, 321)), "usual": changing.SHAPES["ppocr_rec"]},
}
_WARMING = 30


def call_and_trip(rounds: int, baseline: Path | None) -> dict[str, Seconds]:
    """A call of one Add of four floats, and the slope of time over the trips of a loop around that Add."""
    x = np.zeros(4, np.float32)
    with TemporaryDirectory() as folder, changing.engines(baseline) as in_turn:
        add, loop = Path(folder, "add.onnx"), Path(folder, "loop.onnx")
        for path, text in ((add, _ADD), (loop, _LOOP)):
            onnx.save(onnx.parser.parse_model(_HEADER + text), path)
        cases = [(add, {"x": x}, 1)]
        cases += [(loop, {"trips": np.array(n, np.int64), "x": x}, n) for n in (_FEW_TRIPS, _MANY_TRIPS)]
        bursts = in_turn(_burst, cases * rounds)
    calls, trips = {}, {}
    for label, times in bursts.items():
        calls[label], few, many = (typical(times[case :: len(cases)]) for case in range(len(cases)))
        trips[label] = (many - few) / (_MANY_TRIPS - _FEW_TRIPS)
    return {"a call": calls, "a trip": trips}


def new_shape(path: Path, sizes: str, rounds: int, baseline: Path | None) -> Seconds:
    """The median of a shape's first call less its second, so a template that comes late does not count."""
    batches = changing.batches(SHAPES[path.stem][sizes], _WARMING, rounds)
    with changing.engines(baseline) as in_turn:
        extras = in_turn(partial(_first_less_second, path), batches)
    return {label: median(np.concatenate(seconds[1:]).tolist()) for label, seconds in extras.items()}


# The rest runs in each engine's own process.
def _burst(case: tuple[Path, dict[str, np.ndarray], int]) -> float:
    path, feeds, additions = case
    call = partial(changing.session(path, 1).run, None, feeds)
    np.testing.assert_array_equal(call()[0], feeds["x"] + additions)
    return typical(time_calls(call, BURST))


def _first_less_second(path: Path, shapes: list[changing.Shape]) -> list[float]:
    session, random, extras = changing.session(path, 1), np.random.default_rng(0), []
    for shape in shapes:
        feeds, times = {session.get_inputs()[0].name: random.random(shape, np.float32)}, []
        for _ in range(2):
            start = perf_counter()
            session.run(None, feeds)
            times.append(perf_counter() - start)
        extras.append(times[0] - times[1])
    return extras
