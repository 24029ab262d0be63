"""Fourier transforms and complex numbers."""

from lanewise.importers.rules.registry import Rules

RULES = Rules()
