"""Every ONNX operator that is native."""

from lanewise.importers.onnx import (
    attention,
    elementwise,
    fused,
    movement,
    quantised,
    recurrent,
    reductions,
    sampling,
    spatial,
)
from lanewise.importers.registry import Rules

RULES = Rules(
    attention.RULES
    | elementwise.RULES
    | fused.RULES
    | movement.RULES
    | quantised.RULES
    | recurrent.RULES
    | reductions.RULES
    | sampling.RULES
    | spatial.RULES
)
