"""The files of an export for the web, but for its page."""

from dataclasses import replace
from functools import partial

import xxhash

from lanewise.codegen.llvm import linked_object
from lanewise.compiler.templates import Compiler
from lanewise.covering.program import Cover
from lanewise.executable.table import ALIGNMENT
from lanewise.exporting.compilation import Compilation, constants_of
from lanewise.exporting.entries import WEIGHTS, EntryPoints
from lanewise.exporting.interface import CInterface
from lanewise.exporting.objects import IrModules, model_modules, require_addressable
from lanewise.exporting.web.expansion import EXPAND
from lanewise.exporting.web.memory import STACK_BYTES, MemoryMap
from lanewise.exporting.web.module import UNUSED_MEMORY, WasmObject
from lanewise.exporting.web.script import script_files
from lanewise.exporting.web.variants import BYTE_PRODUCTS, VARIANTS, Variant
from lanewise.exporting.web.weights import RecordedConstants, ShippedWeights
from lanewise.forking import llvm_lock
from lanewise.kernels.convolution import Convolution
from lanewise.kernels.formats.plain import CentredInt16
from lanewise.shapes.sizes import round_up
from lanewise.targets import Target


def web_names(name: str) -> list[str]:
    """Of the files that every export has."""
    return [f"{name}.{suffix}" for suffix in ("mjs", "d.mts", "weights", *[x.suffix for x in VARIANTS])]


def web_files(compilation: Compilation, target: Target) -> tuple[CInterface, dict[str, bytes]]:
    """By name."""
    ir = IrModules()
    compiler = Compiler(target, 1, constants := RecordedConstants(), generate=ir)
    covers: dict[Target, list[Cover]] = {target: compilation.covers(compiler)}
    variants = VARIANTS + BYTE_PRODUCTS * any(map(_multiplies_quantised, ir.generators))
    for own in [variant.planned_for(target) for variant in variants[len(VARIANTS) :]]:
        covers[own] = compilation.covers(replace(compiler, target=own))
    weights = ShippedWeights({own: constants_of(found) for own, found in covers.items()}, constants)
    entries = {
        own: compilation.entry_points(own, covers[own], partial(weights.offset, own)) for own in covers
    }
    objects = {x: _object(x, entries[x.planned_for(target)], weights, ir) for x in variants}

    contents, start = weights.file(), round_up(max([x.data_end for x in objects.values()]), ALIGNMENT)
    edition = xxhash.xxh3_64_hexdigest(b"".join([contents, *[x.code for x in objects.values()]]))
    name, workspace = compilation.name, max([x.workspace_bytes for x in weights.expansions.values()])
    memory = MemoryMap(
        weights=start + weights.file_start,
        weights_bytes=len(contents),
        expanding_end=start + weights.file_end + workspace,
        free=start + weights.constants_end,
        edition=edition,
    )
    require_addressable(target, memory.expanding_end + STACK_BYTES)
    files, flags = {f"{name}.weights": contents + edition.encode()}, {}
    for variant, linked in objects.items():
        files[f"{name}.{variant.suffix}"], flags[variant] = linked.module({WEIGHTS: start}, edition)
    interface, most = entries[target].interface, max([x.workspace_bytes for x in entries.values()])
    scripts = script_files(interface, memory, most, flags)
    return interface, {file: text.encode() for file, text in scripts.items()} | files


def _multiplies_quantised(kernel: object) -> bool:
    return isinstance(kernel, Convolution) and isinstance(kernel.format, CentredInt16)


def _object(variant: Variant, entries: EntryPoints, weights: ShippedWeights, ir: IrModules) -> WasmObject:
    interface, target = entries.interface, entries.interface.target
    code = Compiler(target, 1, generate=ir).code(*weights.expansions[target].generators)
    modules, symbols = model_modules(entries, code)
    exports = {symbol: symbol.removeprefix(f"{interface.name}_") for symbol in symbols} | {EXPAND: "expand"}
    modules = [UNUSED_MEMORY, *modules, *weights.expanding_modules(target)]
    with llvm_lock:
        linked = linked_object(
            modules, exports, variant.compiled_for(target), target.architecture.triples[interface.os]
        )
    return WasmObject(linked, exports)
