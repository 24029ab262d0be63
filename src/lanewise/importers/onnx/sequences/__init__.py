"""Sequences of tensors, which a native program does not have: `rewriting.py` turns them into tensors."""
