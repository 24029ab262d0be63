"""Scan."""

RULES = ()
