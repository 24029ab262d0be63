"""Every TFLite operator that is native. There is no fallback for the others."""

from lanewise.importers.registry import Rules
from lanewise.importers.tflite import arithmetic, movement, spatial

RULES = Rules(arithmetic.RULES | movement.RULES | spatial.RULES)
