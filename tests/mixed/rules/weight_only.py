"""Weights in a few bits, with float activations."""

RULES = ()
