"""What an import rule is, and how rules are run over a file's operations to build a graph."""
