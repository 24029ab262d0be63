"""Every TFLite operator that is native. There is no fallback for the others."""

from lanewise.importers.registry import Rules
from lanewise.importers.tflite import arithmetic, movement, recurrent, spatial

RULES = Rules(arithmetic.RULES | movement.RULES | recurrent.RULES | spatial.RULES)
