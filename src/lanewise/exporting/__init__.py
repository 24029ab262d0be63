"""A model compiled ahead of time: to a file for `load_compiled`, or to an object file and a C header."""
