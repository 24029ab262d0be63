"""Random operators."""

from lanewise.importers.rules.registry import Rules

RULES = Rules()
