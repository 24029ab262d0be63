"""Targets, the builder that owns every intrinsic, and LLVM IR to object code."""
