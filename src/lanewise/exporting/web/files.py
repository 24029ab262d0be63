"""The files of an export for the web."""

from dataclasses import replace

import xxhash

from lanewise.codegen.linking import data_module
from lanewise.codegen.llvm import linked_object
from lanewise.codegen.values import LOWEST_WASM_ADDRESS
from lanewise.executable.table import ALIGNMENT
from lanewise.exporting.entries import WEIGHTS, EntryPoints
from lanewise.exporting.objects import model_modules, require_addressable
from lanewise.exporting.web.memory import MemoryMap
from lanewise.exporting.web.module import WasmObject
from lanewise.exporting.web.script import script_files
from lanewise.exporting.web.weights import EXPAND, ShippedWeights
from lanewise.forking import llvm_lock
from lanewise.shapes.sizes import specialise
from lanewise.targets import RELAXED_SIMD

_UNUSED = "lanewise.unused"


def web_names(name: str) -> list[str]:
    """Of the files that every export has."""
    return [f"{name}.{suffix}" for suffix in ("mjs", "d.mts", "wasm", "relaxed.wasm", "weights")]


def web_files(entries: EntryPoints, weights: ShippedWeights) -> dict[str, bytes]:
    """By name. The two modules are one IR compiled twice, so they agree on every address."""
    interface, target, name = entries.interface, entries.interface.target, entries.interface.name
    modules, symbols = model_modules(entries, weights.code)
    exports = {symbol.removeprefix(f"{name}_"): symbol for symbol in symbols} | {"expand": EXPAND}
    # Data lies in this order. The weights are not in the object: their symbol only marks the end of the rest.
    modules = [
        f"@{_UNUSED} = constant [{LOWEST_WASM_ADDRESS} x i8] zeroinitializer",
        *modules,
        *weights.modules(),
        data_module(WEIGHTS, b"\0", ALIGNMENT),
    ]
    plain = replace(target, features=tuple([x for x in target.features if x != RELAXED_SIMD]))
    codes, edition = {}, xxhash.xxh3_64(contents := weights.file())
    for file, variant in {f"{name}.relaxed.wasm": target, f"{name}.wasm": plain}.items():
        with llvm_lock:
            codes[file] = linked_object(
                modules, exports.values(), variant, target.architecture.triples[interface.os]
            )
        edition.update(codes[file])
    files, places = {}, set()
    for file, code in codes.items():
        linked = WasmObject(code)
        if linked.extent(_UNUSED).start or linked.extent(WEIGHTS).stop != linked.data_end:
            raise AssertionError("LLVM has laid out the data in another order")
        files[file], flags_position = linked.module(exports, edition.hexdigest())
        places.add((linked.extent(WEIGHTS).start, flags_position))
    ((start, flags_position),) = places
    memory = MemoryMap(
        weights=start + weights.file_start,
        weights_bytes=len(contents),
        expanding_end=start + weights.expanding_end,
        free=start + weights.size,
        flags_position=flags_position,
        edition=edition.hexdigest(),
    )
    require_addressable(target, memory.expanding_end)
    files[f"{name}.weights"] = contents + memory.edition.encode()
    texts = script_files(interface, memory, *specialise([entries.measures.most.workspace]))
    return files | {file: text.encode() for file, text in texts.items()}
