"""Every TFLite operator that is native."""

from lanewise.importers.registry import Rules
from lanewise.importers.tflite import arithmetic, calls, mediapipe, movement, recurrent, spatial

RULES = Rules(
    arithmetic.RULES | calls.RULES | mediapipe.RULES | movement.RULES | recurrent.RULES | spatial.RULES
)
