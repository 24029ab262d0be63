"""Every ONNX operator that is native."""

from lanewise.importers.onnx import (
    attention,
    choosing,
    elementwise,
    fused,
    movement,
    quantised,
    recurrent,
    reductions,
    resizing,
    sampling,
    spatial,
)
from lanewise.importers.rules.registry import Rules

RULES = Rules(
    attention.RULES
    | choosing.RULES
    | elementwise.RULES
    | fused.RULES
    | movement.RULES
    | quantised.RULES
    | recurrent.RULES
    | reductions.RULES
    | resizing.RULES
    | sampling.RULES
    | spatial.RULES
)
