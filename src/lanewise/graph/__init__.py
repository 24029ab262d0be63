"""Tensors, nodes and a small operator set, each operator with its shape rule and NumPy meaning."""
