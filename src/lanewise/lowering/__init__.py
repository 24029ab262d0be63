"""A graph to kernel calls, in three phases: methods, layouts, then the rules that name the kernels."""
