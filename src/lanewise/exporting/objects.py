"""Programs, their templates, their weights and the C functions, linked into one object."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from lanewise.codegen import cpuid
from lanewise.codegen.linking import addresses_module, data_module
from lanewise.codegen.llvm import linked_object
from lanewise.compiler.code import Generator
from lanewise.driver.tape import Evaluate
from lanewise.errors import UnsupportedError
from lanewise.executable.frame import Base
from lanewise.executable.image import StoredWeights
from lanewise.executable.model import Code
from lanewise.executable.table import ALIGNMENT
from lanewise.exporting.entries import (
    CPU_IS_ABLE,
    INITIAL_STATE,
    MEASURE,
    MEASURING_TAPE,
    WEIGHTS,
    EntryPoints,
)
from lanewise.exporting.interface import STATE_ALIGNMENT
from lanewise.exporting.linked import Linked
from lanewise.exporting.seals import BLANK_SEAL
from lanewise.forking import llvm_lock
from lanewise.graph.node import Array
from lanewise.targets import Target

_MOST_WEIGHT_BYTES = 1 << 30  # linkers reach two gigabytes, and the rest of the program needs room


class IrModules:
    """A compiler's `generate`. The templates of one export share most kernels, so each is written once."""

    def __init__(self) -> None:
        self.generators: list[Generator] = []
        self._written: dict[str, bytes] = {}

    def __call__(self, generators: Mapping[str, Generator], target: Target) -> dict[str, bytes]:
        for symbol in generators.keys() - self._written.keys():
            self._written[symbol] = generators[symbol].ir(target, symbol).encode()
            self.generators.append(generators[symbol])
        return {symbol: self._written[symbol] for symbol in generators}


def model_object(entries: EntryPoints, weights: StoredWeights) -> bytes:
    interface, target = entries.interface, entries.interface.target
    if weights.size > _MOST_WEIGHT_BYTES:
        raise UnsupportedError(f"the weights take {weights.size} bytes; an object holds {_MOST_WEIGHT_BYTES}")
    modules, functions = model_modules(entries, {})
    modules.append(data_module(WEIGHTS, b"".join([*weights.pieces, BLANK_SEAL]), ALIGNMENT))
    with llvm_lock:
        return linked_object(modules, functions, target, target.architecture.triples[interface.os])


def model_modules(entries: EntryPoints, more_code: Code) -> tuple[list[str], list[str]]:
    """All but the weights, and the symbols of the C functions."""
    interface, target, functions = entries.interface, entries.interface.target, entries.modules()
    code = {symbol: ir for linked in entries.programs for symbol, ir in linked.model.all_code.items()}
    modules = [
        *[module for linked in entries.programs for module in _image_modules(linked, target)],
        *_shape_modules(entries),
        *map(bytes.decode, {**code, **more_code}.values()),
        *cpuid.check_modules(CPU_IS_ABLE, target, interface.os),
        *functions.values(),
    ]
    return modules, list(functions)


def words(numbers: Array | Sequence[int], target: Target) -> bytes:
    """As the target's own integers."""
    array = np.asarray(numbers, np.int64)
    require_addressable(target, int(np.maximum(array, ~array).max(initial=0)))  # -2**31 fits
    return array.astype(f"<i{target.architecture.word_bits // 8}").tobytes()


def require_addressable(target: Target, *sizes: int) -> None:
    bits = target.architecture.word_bits
    if max(sizes, default=0) >= 1 << bits - 1:
        raise UnsupportedError(
            f"the model needs an array of {max(sizes)} bytes, too large for the {bits} bits of {target.name}"
        )


def _image_modules(linked: Linked, target: Target) -> Iterator[str]:
    settings = linked.image.settings
    symbols: dict[Base | str, str] = {Base.TABLES: linked.tables, Base.WEIGHTS: WEIGHTS}
    functions = {x.base: x.base for x in settings if isinstance(x.base, str)}
    positions = [number for x in settings for number in (x.position, x.base == Base.FRAME)]
    addresses = [((symbols | functions).get(x.base), x.offset) for x in settings]
    yield data_module(linked.tables, words(linked.image.tables, target), ALIGNMENT)
    yield data_module(linked.positions, words(positions, target), ALIGNMENT)
    yield addresses_module(linked.addresses, addresses, functions)


def _shape_modules(entries: EntryPoints) -> Iterator[str]:
    target = entries.interface.target
    if tape := entries.measures.tape.words:
        yield data_module(MEASURING_TAPE, words(tape, target), ALIGNMENT)
        yield Evaluate().ir(target, MEASURE)
    if state := entries.interface.state:
        padded = [array.tobytes() + bytes(-array.nbytes % STATE_ALIGNMENT) for array in state]
        yield data_module(INITIAL_STATE, b"".join(padded), ALIGNMENT)
