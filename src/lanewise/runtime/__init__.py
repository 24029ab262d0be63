"""Loaded code, the compile cache, memory, the thread pool and `Model`."""
