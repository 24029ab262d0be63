"""The trigonometric functions that are formulas over the primitives. Each is right to a few ulps."""

import math

from lanewise.graph.expression import Expression, X, call

# The tangent of the angle whose sine is X. Near 1, (1 - X) * (1 + X) keeps the digits that 1 - X * X loses.
_TANGENT = X / call("sqrt", (1 - X) * (1 + X))
_HALF_SINH = call("sinh", X * 0.5)

TAN = call("sin", X) / call("cos", X)
ASIN = call("atan", _TANGENT)
ACOS = call("atan", call("sqrt", (1 - X) / (1 + X))) * 2
COSH = _HALF_SINH * _HALF_SINH * 2 + 1
ACOSH = call("asinh", call("sqrt", (X - 1) * 0.5)) * 2
ATANH = call("asinh", _TANGENT)


def atan2(y: Expression, x: Expression) -> Expression:
    """The angle of the point (x, y), with C's results for zeros of either sign and for infinities."""
    rise, run = call("abs", y), call("abs", x)
    slope = call("where", call("equal", rise, run), call("less", 0, rise), rise / run)  # not 0/0 or inf/inf
    acute, is_left = call("atan", slope), call("less", call("copysign", 1, x), 0)
    return call("copysign", call("where", is_left, math.pi - acute, acute), y)
