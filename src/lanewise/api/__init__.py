"""`load`, `load_compiled` and `Model`: from a file to a model that can be called."""
