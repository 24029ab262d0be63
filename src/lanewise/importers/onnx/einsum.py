"""Einsum, as transposes, sums and matrix products."""

from lanewise.importers.rules.registry import Rules

RULES = Rules()
