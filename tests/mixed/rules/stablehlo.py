"""The StableHLO operators that converters write."""

RULES = ()
