"""A model as an object file, a C header and a sample program, for machines that have no Python."""
