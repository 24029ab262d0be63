"""Fourier transforms and windows."""

RULES = ()
