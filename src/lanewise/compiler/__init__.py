"""The driver: from a traced graph to a plan, and from a plan to machine code."""
