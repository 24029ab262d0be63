"""Operators whose weights are stored in a few bits, with a scale for each block."""

from lanewise.importers.rules.registry import Rules

RULES = Rules()
