"""Recognises TensorFlow's spelling of a dilated convolution.

before:  SPACE_TO_BATCH_ND -> convolution of stride 1 -> BATCH_TO_SPACE_ND
after:   one convolution that also takes the blocks, paddings and crops of the other two
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lanewise.importers.rules.operation import Operation
from lanewise.importers.tflite.operation import Inserted

_DILATED = {"CONV_2D": Inserted.DILATED_CONV, "DEPTHWISE_CONV_2D": Inserted.DILATED_DEPTHWISE_CONV}


def fold_dilations(operations: Sequence[Operation]) -> Iterator[Operation]:
    """The first two operations stay, for any other reader; without one they are dropped later."""
    producers = {name: operation for operation in operations for name in operation.outputs[:1]}

    for last in operations:
        conv = producers.get(last.inputs[0]) if _is(last, "BATCH_TO_SPACE_ND", 3) else None
        first = producers.get(conv.inputs[0]) if conv and _is_convolution(conv) else None
        if conv and first and _is(first, "SPACE_TO_BATCH_ND", 3):
            inputs = (first.inputs[0], conv.inputs[1], *first.inputs[1:], *last.inputs[1:], *conv.inputs[2:])
            yield replace(conv, kind=_DILATED[conv.kind], inputs=inputs, outputs=last.outputs)
        else:
            yield last


def _is(operation: Operation, kind: str, inputs: int) -> bool:
    return operation.kind == kind and len(operation.inputs) == inputs and all(operation.inputs)


def _is_convolution(operation: Operation) -> bool:
    """With or without a bias."""
    return any(_is(operation, kind, inputs) for kind in _DILATED for inputs in (2, 3))
