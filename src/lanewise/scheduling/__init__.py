"""Kernel calls to a plan: which run fused, how threads share them, and where tensors lie in the arena."""
