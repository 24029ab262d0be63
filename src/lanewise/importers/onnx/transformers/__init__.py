"""ONNX Runtime's fused operators for attention and positions, as its kernels for the CPU compute them."""

from lanewise.importers.onnx.transformers import grouped, multihead, rotary
from lanewise.importers.rules.registry import Rules

RULES = Rules(grouped.RULES | multihead.RULES | rotary.RULES)
