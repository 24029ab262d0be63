"""Every ONNX operator that is native."""

from lanewise.importers.onnx import (
    attention,
    choosing,
    einsum,
    elementwise,
    fourier,
    fused,
    movement,
    quantised,
    randomness,
    recurrent,
    reductions,
    resizing,
    sampling,
    spatial,
    transformers,
    weight_only,
)
from lanewise.importers.rules.registry import Rules

RULES = Rules(
    attention.RULES
    | choosing.RULES
    | einsum.RULES
    | elementwise.RULES
    | fourier.RULES
    | fused.RULES
    | movement.RULES
    | quantised.RULES
    | randomness.RULES
    | recurrent.RULES
    | reductions.RULES
    | resizing.RULES
    | sampling.RULES
    | spatial.RULES
    | transformers.RULES
    | weight_only.RULES
)
