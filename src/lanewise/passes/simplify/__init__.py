"""Rewrites that give the same result with less work."""
