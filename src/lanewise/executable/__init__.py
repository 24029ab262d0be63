"""A compiled model as plain data, which the compiler writes and the runtime and the exporter read."""
