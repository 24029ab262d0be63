"""How each image operator is lowered: which layouts it needs, and which stages compute it."""

from lanewise.graph.expression import IDENTITY
from lanewise.graph.node import Node
from lanewise.graph.operators.spatial import Conv, ConvTranspose, Pool, Resample
from lanewise.lowering import stages
from lanewise.lowering.convolution_rules import lower_convolution
from lanewise.lowering.emitter import Emitter
from lanewise.lowering.stages import Result
from lanewise.lowering.views import View
from lanewise.passes.operators import Fused, Select


def lower_image(e: Emitter, node: Node) -> View:
    fused = node.op if isinstance(node.op, Fused) else Fused(node.op, len(node.inputs), IDENTITY)
    op, inputs = fused.producer, node.inputs[: fused.arity]
    target = e.image_target(node)
    operands = tuple([e.operand(x, target) for x in node.inputs[fused.arity :]])
    source, result = e.view(inputs[0]), Result(target, fused.expression, operands)
    if isinstance(op, Conv | ConvTranspose):
        return lower_convolution(e, op, source, result, *inputs[1:])
    if isinstance(op, Pool):
        e.emit([stages.channelwise(e.image(source), result, op.window, op.kind, e.target)])
    elif isinstance(op, Resample):
        places = [x.value() for x in inputs[1:]]
        e.emit([stages.resampling(e.image(source), result, places, op.linear, e.lanes)])
    else:
        assert isinstance(op, Select)
        e.emit([stages.selection([e.image(e.view(x)) for x in inputs], result, op.picks, e.lanes)])
    return target
