"""ONNX Runtime's fused operators for transformers."""

from lanewise.importers.rules.registry import Rules

RULES = Rules()
