"""Runs compiled plans: the loader, memory, the thread pool and CPU detection. It needs no compiler."""
