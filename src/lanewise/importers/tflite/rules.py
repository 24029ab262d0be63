"""Every TFLite operator that is native."""

from lanewise.importers.rules.registry import Rules
from lanewise.importers.tflite import (
    arithmetic,
    choosing,
    detection,
    fourier,
    mediapipe,
    movement,
    randomness,
    recurrent,
    spatial,
    stablehlo,
)

RULES = Rules(
    arithmetic.RULES
    | choosing.RULES
    | detection.RULES
    | fourier.RULES
    | mediapipe.RULES
    | movement.RULES
    | randomness.RULES
    | recurrent.RULES
    | spatial.RULES
    | stablehlo.RULES
)
