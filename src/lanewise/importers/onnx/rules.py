"""Every ONNX operator that is native."""

from lanewise.importers.onnx import elementwise, movement, quantised, reductions, spatial
from lanewise.importers.registry import Rules

RULES = Rules(elementwise.RULES | movement.RULES | quantised.RULES | reductions.RULES | spatial.RULES)
