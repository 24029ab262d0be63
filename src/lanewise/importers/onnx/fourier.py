"""Fourier transforms and their windows."""

from lanewise.importers.rules.registry import Rules

RULES = Rules()
