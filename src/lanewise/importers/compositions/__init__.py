"""Operators that both formats have, composed from those of the graph."""
