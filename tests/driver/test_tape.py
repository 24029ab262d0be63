"""Arithmetic on Sizes, through the recorder, its algebra and the native tape, against plain numbers."""

import ctypes
import itertools
import math
import operator
import random
from pathlib import Path

import numpy as np
import pytest

from lanewise.codegen.llvm import linked_object, object_code
from lanewise.driver.tape import Evaluate
from lanewise.executable.elf import ElfObject
from lanewise.exporting.objects import words
from lanewise.exporting.web.module import UNUSED_MEMORY, WasmObject
from lanewise.runtime.loader import native_function
from lanewise.runtime.memory import address_of, as_argument
from lanewise.shapes.functions import float64_bits
from lanewise.shapes.recorder import Recorder
from lanewise.shapes.sizes import ceil_div, dimension, float_bits, larger, smaller, tape_of, to_float32
from lanewise.shapes.tape import Tape, TapeEntry, TapeOp
from lanewise.targets import TARGETS, WEB
from tests.exporting.machines import build, call, launcher
from tests.support.generated import address_of_function
from tests.web.node import Node

OPERATIONS = [
    operator.add,
    operator.sub,
    operator.mul,
    operator.floordiv,
    operator.mod,
    ceil_div,
    smaller,
    larger,
    min,
    lambda a, b: abs(a - b),
    lambda a, b: a * b // b,  # which the algebra cancels
    lambda a, b: math.floor(a / b),
    lambda a, b: a + 1 if a == b else b,
    lambda a, b: math.ceil(to_float32(a * 0.7) - b / 3),
    lambda a, b: math.floor(smaller(a, b + 0.5) + larger(a * 1.5, b)),
    lambda a, b: a if a / 2 < b * 0.5 else -b if a * 0.5 == b else b,
    lambda a, b: float_bits(a / 7 + 0.1) % 1000 + math.floor(a * 0.5 // 0.3),
]
EVERY_CALL = list(itertools.product(range(5), repeat=3))


def random_program(seed):
    """Gives a function of three dimensions. Each step combines two earlier values."""
    rng = random.Random(seed)
    constants = [rng.randint(-3, 8) for _ in range(2)]
    steps = [(rng.choice(OPERATIONS), rng.randrange(n), rng.randrange(n)) for n in range(5, 11)]

    def run(dimensions):
        values = [*dimensions, *constants]
        for operation, left, right in steps:
            values.append(operation(values[left], values[right]))
        return values

    return run


def or_none(program, dimensions):
    try:
        return program(dimensions)
    except ZeroDivisionError:
        return None


def on_the_host(tape, calls):
    """For each call the tape's values, or None if it is turned away."""
    evaluate, code = native_function(address_of_function(Evaluate()), ctypes.c_int), words_of(tape)
    for values in rooms_for(tape, calls):
        addresses = address_of(code), address_of(code) + code.nbytes, address_of(values)
        yield None if evaluate(*map(as_argument, addresses)) else values.tolist()


def words_of(tape):
    return np.array([tape.dimensions, *itertools.chain(*tape.entries)], np.int64)


def rooms_for(tape, calls):
    return np.array([[*call, *[0] * len(tape.entries)] for call in calls], np.int64)


_IN_NODE = """
    const memory = new WebAssembly.Memory({ initial: 256, maximum: 256 }), start = 1 << 17;
    const { exports } = (await WebAssembly.instantiate(module.data, { env: { memory } })).instance;
    const end = start + tape.data.byteLength, [count, length] = rooms.shape, place = Math.ceil(end / 8) * 8;
    const values = new BigInt64Array(memory.buffer, place, length), answers = [];
    exports.stack.value = start;
    new Int32Array(memory.buffer, start).set(tape.data);
    for (let i = 0; i < count; i++) {
        values.set(rooms.data.subarray(i * length, (i + 1) * length));
        answers.push(BigInt(exports.evaluate(start, end, place)), ...values);
    }
    return { data: BigInt64Array.from(answers), shape: [count, 1 + length] };
"""


def in_node(node):
    target, exports = TARGETS["wasm"], {"evaluate": "evaluate"}
    modules = [UNUSED_MEMORY, Evaluate().ir(target, "evaluate")]
    module, _ = WasmObject(
        linked_object(modules, exports, target, target.architecture.triples[WEB]), exports
    ).module({}, "")

    def evaluate(tape, calls):
        arrays = {"tape": words_of(tape).astype(np.int32), "rooms": rooms_for(tape, calls)}
        answers = node.evaluate(_IN_NODE, module=np.frombuffer(module, np.uint8), **arrays)
        return [None if status else values for status, *values in answers.tolist()]

    return evaluate


@pytest.fixture(
    scope="module", params=["host", *[pytest.param(x, marks=pytest.mark.slow) for x in ("armv7", "wasm")]]
)
def evaluate(request, tmp_path_factory):
    """`on_the_host`, or the like for an export's interpreter under emulation or Node."""
    if request.param == "host":
        return on_the_host
    if request.param == "wasm":
        request.addfinalizer((node := Node()).close)
        return in_node(node)
    folder, target = tmp_path_factory.mktemp("tape"), TARGETS[request.param]
    modules, triple = [Evaluate().ir(target, "evaluate")], target.architecture.triples["linux"]
    (folder / "tape.o").write_bytes(linked_object(modules, ["evaluate"], target, triple))
    program = build(target.name, folder / "tape", Path(__file__).with_name("tape.c"), folder / "tape.o")

    def emulated(tape, calls):
        code, rooms = words_of(tape), rooms_for(tape, calls)
        given = words([len(code), rooms.shape[1], *code], target) + rooms.tobytes()
        answers = np.frombuffer(call(*launcher(target.name), program, input=given), np.int64)
        return [None if status else values for status, *values in answers.reshape(len(calls), -1).tolist()]

    return emulated


def recorded(program, planned, calls, evaluate):
    """The program's results for each call, or None where a guard fails."""
    recorder = Recorder()
    results = program([dimension(recorder, n) for n in planned])
    tape, value_of = tape_of(recorder, results)
    places = [value_of(size).index for size in results]
    return [values and [values[place] for place in places] for values in evaluate(tape, calls)]


def test_a_tape_gives_the_plain_results_or_turns_the_call_away(evaluate):
    served = refused_divisions = 0
    for seed in range(300):
        program = random_program(seed)
        expected = {sizes: or_none(program, sizes) for sizes in EVERY_CALL}
        if not (possible := [sizes for sizes in EVERY_CALL if expected[sizes]]):
            continue
        planned = random.Random(seed).choice(possible)
        found = dict(zip(EVERY_CALL, recorded(program, planned, EVERY_CALL, evaluate), strict=True))
        assert found[planned] == expected[planned], f"seed {seed}"
        for sizes in EVERY_CALL:
            assert found[sizes] in (None, expected[sizes]), f"seed {seed}, planned {planned}, given {sizes}"
            served += found[sizes] is not None
            refused_divisions += expected[sizes] is None
    assert served > 10_000 and refused_divisions > 1000


def wide_integers():
    rng = random.Random(0)
    sizes = [(1 << bits) + step for bits in (0, 2, 31, 32, 53, 62, 63) for step in (-1, 0, 1)]
    sizes += [rng.getrandbits(bits) for bits in range(3, 64, 3)]
    return [n for size in sizes for n in (size, -size) if fitting(n) is not None]


def fitting(number):
    return number if -(2**63) <= number < 2**63 else None


def results_of(opcode, calls, evaluate):
    return [values and values[-1] for values in evaluate(Tape(2, [TapeEntry(opcode, 0, 1)]), calls)]


@pytest.mark.parametrize(
    ("opcode", "meaning"),
    [
        (TapeOp.ADD, lambda a, b: fitting(a + b)),
        (TapeOp.SUBTRACT, lambda a, b: fitting(a - b)),
        (TapeOp.MULTIPLY, lambda a, b: fitting(a * b)),
        (TapeOp.FLOOR_DIVIDE, lambda a, b: fitting(a // b) if b else None),
        (TapeOp.TO_FLOAT, lambda a, b: float64_bits(a) if abs(a) <= 2**53 else None),
    ],
)
def test_integers_are_exact_in_all_of_their_range(opcode, meaning, evaluate):
    calls = list(itertools.product(wide_integers(), repeat=2))
    assert results_of(opcode, calls, evaluate) == [meaning(a, b) for a, b in calls]


def test_a_floor_is_exact_in_all_of_its_range(evaluate):
    numbers = [n * scale for n in wide_integers() for scale in (1.0, 0.7, 2.0, 1e-320, 1e200)]
    numbers += [math.nextafter(x, side) for x in numbers for side in (-math.inf, math.inf)]
    found = results_of(TapeOp.FLOAT_FLOOR, [(float64_bits(x), 0) for x in numbers], evaluate)
    assert found == [fitting(math.floor(x)) for x in numbers]


def test_a_constant_is_put_together_from_its_halves(evaluate):
    numbers = wide_integers()
    halves = np.array(numbers, "<i8").view("<i4").reshape(-1, 2).tolist()
    tape = Tape(0, [TapeEntry(TapeOp.CONSTANT, low, high) for low, high in halves])
    assert list(evaluate(tape, [()])) == [numbers]


@pytest.mark.parametrize("is_hot", [False, True])
def test_the_interpreter_needs_no_library_on_32_bits(is_hot):
    target = TARGETS["armv7"]
    code = object_code(Evaluate().ir(target, "evaluate"), target, None, is_hot)
    assert ElfObject(code).undefined_names() == []


@pytest.mark.parametrize(
    "divide", [operator.floordiv, lambda a, b: float_bits(a / b), lambda a, b: a * b // b]
)
def test_a_zero_divisor_is_turned_away(divide, evaluate):
    found = recorded(lambda sizes: [divide(sizes[0], sizes[1] - 1)], (6, 3), [(8, 5), (8, 1)], evaluate)
    assert found == [[divide(8, 4)], None]


@pytest.mark.parametrize(
    "function",
    [
        lambda n: n * n,
        lambda n: n + (2**63 - 10),
        lambda n: (10 - 2**63) - n,
        lambda n: math.floor(n * 1e10),
        lambda n: float_bits(n * 1e300),
        lambda n: float_bits(to_float32(n * 1e30)),
    ],
)
def test_a_number_that_does_not_fit_turns_the_call_away(function, evaluate):
    found = recorded(lambda sizes: [function(sizes[0])], (3,), [(4,), (1 << 40,)], evaluate)
    assert found == [[function(4)], None]


@pytest.mark.parametrize("function", [lambda n: int((n + (2**63 - 1)) > 0), lambda n: smaller(n, 2**64)])
def test_the_call_that_was_planned_is_taken_even_if_it_passes_int64_on_the_way(function, evaluate):
    found = recorded(lambda sizes: [function(sizes[0])], (3,), [(3,), (4,)], evaluate)
    assert found == [[function(3)], None]
