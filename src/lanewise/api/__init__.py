"""`load` and `Model`: from a file, by way of the cache or the compiler, to a model that can be called."""
