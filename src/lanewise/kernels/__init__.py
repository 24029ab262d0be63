"""Code generators. Each sees lanes and registers, never the name of an instruction set."""
