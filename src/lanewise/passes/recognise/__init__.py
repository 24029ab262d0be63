"""Operators that files spell out in primitives."""
