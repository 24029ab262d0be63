"""Einsum."""

RULES = ()
