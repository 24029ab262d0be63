"""Every TFLite operator that is native."""

from lanewise.importers.rules.registry import Rules
from lanewise.importers.tflite import (
    arithmetic,
    choosing,
    detection,
    mediapipe,
    movement,
    recurrent,
    spatial,
)

RULES = Rules(
    arithmetic.RULES
    | choosing.RULES
    | detection.RULES
    | mediapipe.RULES
    | movement.RULES
    | recurrent.RULES
    | spatial.RULES
)
