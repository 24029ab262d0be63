"""A file's signatures. Each picks a subgraph, and gives its inputs and outputs names of their own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import tflite

from lanewise.errors import InputError, ModelError
from lanewise.graph.limits import require_within
from lanewise.program.source import Source

APART = "#output "  # before the name of an output, for as long as it must differ from an input's


@dataclass(frozen=True)
class Signature:
    subgraph: int
    inputs: Mapping[str, int]  # the index of each tensor, in the file's order
    outputs: Mapping[str, int]


def signatures_of(model: tflite.Model) -> dict[str, Signature]:
    signatures, count = {}, 0
    for position in range(model.SignatureDefsLength()):
        table = model.SignatureDefs(position)
        count += 1 + table.InputsLength() + table.OutputsLength()
        require_within("nodes", count, "the model's signatures have {} names")
        inputs = _indices(table.Inputs, table.InputsLength())
        outputs = _indices(table.Outputs, table.OutputsLength())
        signatures[_decoded(table.SignatureKey())] = Signature(table.SubgraphIndex(), inputs, outputs)
    return signatures


def chosen_signature(model: tflite.Model, key: str) -> Signature:
    signatures = signatures_of(model)
    if key not in signatures:
        raise InputError(f"the model has no signature {key!r}; it has {list(signatures) or 'none'}")
    signature = signatures[key]
    if signature.subgraph >= model.SubgraphsLength():
        raise ModelError(
            f"there is no subgraph {signature.subgraph}; the model has {model.SubgraphsLength()}"
        )
    return signature


def unique_name(name: str, taken: set[str]) -> str:
    """Without a signature, an input or output has its tensor's name, if that can tell it from the others."""
    if not name or name in taken or name.startswith("#"):
        name = f"tensor_{len(taken)}_{name}"
    taken.add(name)
    return name


def with_outputs_named(source: Source) -> Source:
    """Takes APART off. A program's results go by position, so its own names may stay."""
    outputs = [replace(info, name=info.name.removeprefix(APART)) for info in source.interface.outputs]
    return replace(source, interface=replace(source.interface, outputs=tuple(outputs)))


def _indices(entry_at: Callable[[int], tflite.TensorMap], count: int) -> dict[str, int]:
    return {_decoded(entry.Name()): entry.TensorIndex() for entry in map(entry_at, range(count))}


def _decoded(text: bytes | None) -> str:
    return (text or b"").decode(errors="replace")
