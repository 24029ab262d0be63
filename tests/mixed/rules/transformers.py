"""ONNX Runtime's fused operators for transformers."""

RULES = ()
