"""A fair race between lanewise and the other engines that are installed, each in a process of its own."""
