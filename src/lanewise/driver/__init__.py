"""Generated code that is not a kernel. It runs a program, and walks the table of each plan."""
