"""Compiles, ahead of time, a template for every call that inputs within given ranges can lead to.

`program.py` follows all those inputs through a program at once, with each extent as a formula. At a `Call`,
`calls.py` plans for one point, and asks `solver.py` for a point that the guards of that template turn away,
until there is none.
"""
