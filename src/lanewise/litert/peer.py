"""An interpreter of the real LiteRT, brought to the point that ours had reached."""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import Any

import numpy as np

from lanewise.api.handing_over import Peer
from lanewise.errors import UnsupportedError, ignoring, refusing
from lanewise.forking import imported
from lanewise.litert.tensors import SubgraphTensors
from lanewise.snapshots import Contents

LITERT = Peer("LiteRT", "ai-edge-litert", ("ai_edge_litert.interpreter", "tflite_runtime.interpreter"))


def handed_over(
    data: Contents,
    arguments: Mapping[str, Any],
    subgraphs: Iterable[SubgraphTensors],
    cause: str,
    call: Callable[[Any], Any],
) -> tuple[Any, Any]:
    """The real interpreter, and the result there of the call that was refused."""
    imported("lanewise.importers.tflite.screening").screen_tflite(data)
    module = LITERT.module(cause)
    theirs = {
        name: module.OpResolverType[value.name] if isinstance(value, Enum) else value
        for name, value in arguments.items()
    }
    with refusing(LITERT.also_refuses(cause), ValueError, RuntimeError, raising=UnsupportedError):
        kind = module.InterpreterWithCustomOps if "custom_op_registerers" in theirs else module.Interpreter
        peer = kind(model_content=bytes(data), **theirs)
        for tensors in subgraphs:
            _restore(peer._interpreter, tensors)
        return peer, call(peer)


def _restore(native: Any, tensors: SubgraphTensors) -> None:
    """LiteRT's public methods reach only the first subgraph, so this does as its signature runner does."""
    for index, shape in tensors.input_shapes().items():
        native.ResizeInputTensor(index, np.array(shape, np.int32), False, tensors.subgraph)
    if values := tensors.values():
        native.AllocateTensors(tensors.subgraph)
        for index, array in values.items():
            # LiteRT gives an output whose shape follows from data no memory before it runs.
            with ignoring(*[ValueError] if index in tensors.outputs and index not in tensors.inputs else []):
                native.SetTensor(index, array, tensors.subgraph)
