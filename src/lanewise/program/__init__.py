"""A whole model as plain data: calls of subgraphs, branches, loops, fallbacks and state."""
