"""From a file's operations to a program: subgraphs, branches, loops and fallbacks."""
