"""Every ONNX operator that is native."""

from lanewise.importers.onnx import (
    attention,
    elementwise,
    movement,
    quantised,
    recurrent,
    reductions,
    spatial,
)
from lanewise.importers.registry import Rules

RULES = Rules(
    attention.RULES
    | elementwise.RULES
    | movement.RULES
    | quantised.RULES
    | recurrent.RULES
    | reductions.RULES
    | spatial.RULES
)
