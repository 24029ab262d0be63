"""The StableHLO operators that converters write."""

from lanewise.importers.rules.registry import Rules

RULES = Rules()
