"""Recognises TensorFlow's spelling of a dilated convolution.

before:  SPACE_TO_BATCH_ND -> convolution of stride 1 -> BATCH_TO_SPACE_ND
after:   one convolution that also takes the blocks, paddings and crops of the other two
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lanewise.importers.operation import Operation

DILATED = "(dilated convolution)"


def fold_dilations(operations: Sequence[Operation]) -> Iterator[Operation]:
    """The first two operations stay, for any other reader; without one they are dropped later."""
    producers = {operation.outputs[0]: operation for operation in operations}

    def source(operation: Operation | None, kinds: tuple[str, ...], inputs: range) -> Operation | None:
        if (
            operation
            and operation.kind in kinds
            and len(operation.inputs) in inputs
            and all(operation.inputs)
        ):
            return producers.get(operation.inputs[0], operation)
        return None

    for last in operations:
        conv = source(last, ("BATCH_TO_SPACE_ND",), range(3, 4))
        first = source(conv, ("CONV_2D", "DEPTHWISE_CONV_2D"), range(2, 4))
        if conv and first and source(first, ("SPACE_TO_BATCH_ND",), range(3, 4)):
            inputs = (first.inputs[0], conv.inputs[1], *first.inputs[1:], *last.inputs[1:], *conv.inputs[2:])
            attributes = {**conv.attributes, "kind": conv.kind}
            yield replace(conv, kind=DILATED, inputs=inputs, outputs=last.outputs, attributes=attributes)
        else:
            yield last
