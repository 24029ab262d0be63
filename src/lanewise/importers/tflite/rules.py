"""Every TFLite operator that is native."""

from lanewise.importers.rules.registry import Rules
from lanewise.importers.tflite import (
    arithmetic,
    choosing,
    detection,
    fourier,
    mediapipe,
    movement,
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
    | recurrent.RULES
    | spatial.RULES
    | stablehlo.RULES
)
