"""Seeded graphs that mix every feature, compared with ONNX Runtime and LiteRT.

    python -m tests.mixed FIRST COUNT [--jobs N] [--shrink] [--save FOLDER]

A seed makes a case (`cases.py`): a format, lanewise's settings, a graph, and the inputs of a few calls.
The graph grows one rule at a time (`builder.py`, `rules/`). The oracle runs each new node at once, so a rule
sees the real shapes and values of every call, and needs no shape arithmetic of its own.

Each node also has a bound (`bounds.py`): how far a right engine may be from the oracle. It is zero wherever
the result is determined to the bit. A step whose bound is large, such as a comparison near a tie, is taken
back, so every output can be judged (`checking.py`).

Some cases are also compiled to a file or exported, and must then agree with `load` (`ahead.py`).

To add a feature, write a function in `rules/` and list it in that file's `RULES`.
"""
