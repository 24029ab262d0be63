"""The most memory that a call can need, as arithmetic on its inputs' dimensions that a tape can repeat."""

import math
from collections.abc import Iterable, Mapping
from functools import reduce

from lanewise.covering.calls import Need
from lanewise.covering.formulas import Domain, hulls
from lanewise.covering.space import Space
from lanewise.shapes.algebra import Form
from lanewise.shapes.functions import FUNCTIONS
from lanewise.shapes.sizes import Dim, Real, Size, applied, larger, smaller
from lanewise.shapes.tape import LARGEST_EXACT

_RISING = ("sum", "long", "+", "min", "max", "floor", "float32")  # functions that rise with each operand


class Bounds:
    def __init__(self, space: Space, inputs: Mapping[int, Dim] | None) -> None:
        """`inputs` has the values of the inputs' variables. Without them, a bound holds for all."""
        self._space, self._inputs = space, inputs

    def most(self, needs: Iterable[Need], limit: int) -> Dim:
        """No need is greater than `limit`, since a call that has one is refused."""
        found: list[Dim] = [0]
        for form, domain in hulls(needs).items():
            most = self._space.span(form, domain).high
            variables = self._space.ranges.keys() & self._space.variables(form, *self._ceilings(form))
            is_one_shape = all(domain[x].low == domain[x].high for x in variables & domain.keys())
            if self._inputs is None or most > LARGEST_EXACT or (is_one_shape and variables <= domain.keys()):
                found.append(min(most, limit))
            else:
                found.append(
                    smaller(_Extremes(self._space, self._inputs, domain).whole(form), min(most, limit))
                )
        return reduce(larger, found)

    def _ceilings(self, form: Form) -> set[Form]:
        found, pending = set[Form](), [form]
        while pending:
            new = {
                x for variable in self._space.variables(pending.pop()) for x in self._space.ceilings[variable]
            }
            pending += new - found
            found |= new
        return found


class _Extremes:
    """Interval arithmetic in which an input's variable is one point. It holds for inputs within the domain.

    It may not ask about a Size, so it takes signs from the intervals over the whole domain. Where they do not
    tell which end gives the greater result, it takes those intervals themselves.
    """

    def __init__(self, space: Space, inputs: Mapping[int, Dim], domain: Domain) -> None:
        self._space, self._inputs, self._region = space, inputs, domain
        self._ends: dict[int, tuple[Real, Real]] = {}  # of the atoms
        self._is_positive: dict[int, bool] = {}  # or zero

    def whole(self, form: Form) -> Dim:
        """The upper end of a whole number."""
        atoms = [pair for pair in self._space.algebra.atoms_behind([form]) if pair[0] not in self._ends]
        forms: list[Form] = [(((atom,), 1),) for atom, _ in atoms]
        intervals = self._space.intervals(forms, self._space.as_intervals(self._region, form))
        for (atom, (function, operands)), (low, high) in zip(atoms, intervals, strict=True):
            self._is_positive[atom] = bool(low >= 0)
            self._ends[atom] = self._of_atom(function, operands) or (_plain(low), _plain(high))
        return math.floor(self._of_form(form)[1])

    def _of_atom(self, function: str | int, operands: tuple[Form, ...]) -> tuple[Real, Real] | None:
        if isinstance(function, int):
            return self._of_variable(function)
        if not operands:
            return (float(function),) * 2
        a, b = map(self._of_form, (*operands, ())[:2])
        if function in ("/", "//"):
            if self._space.span(operands[1], self._region).low < 1:
                return None
            b = (larger(b[0], 1),) * 2 if b[0] is b[1] else (larger(b[0], 1), larger(b[1], 1))
        if function in ("sum", "long"):
            return a
        if a[0] is a[1] and b[0] is b[1]:
            return (_applied(function, a[0], b[0]),) * 2
        if function not in _RISING:
            if min(self._space.span(x, self._region).low for x in operands) < 0 and function != "-":
                return None
            b = b if function == "*" else b[::-1]
        return _applied(function, a[0], b[0]), _applied(function, a[1], b[1])

    def _of_variable(self, variable: int) -> tuple[Real, Real] | None:
        if variable in self._inputs:
            return (self._inputs[variable],) * 2
        space, (low, high) = self._space, self._region[variable]
        if not (ceilings := space.ceilings[variable]):
            return None
        ends = [_Extremes(space, self._inputs, space.whole_domain).whole(ceiling) for ceiling in ceilings]
        return low, smaller(reduce(larger, ends), high)

    def _of_form(self, form: Form) -> tuple[Real, Real]:
        low: Real = 0
        high: Real = 0
        is_point = True
        for factors, coefficient in form:
            ends = [self._ends[atom] for atom in factors]
            is_exact = all(a is b for a, b in ends)
            least: Real
            most: Real
            if is_exact or len(factors) == 1 or all(map(self._is_positive.get, factors)):
                least = most = coefficient
                for first, last in ends:
                    least, most = least * first, most * last
                least, most = (least, most) if coefficient > 0 else (most, least)
            else:
                least, most = self._space.span(((factors, coefficient),), self._region)
            low, high, is_point = low + least, high + most, is_point and is_exact
        return low, low if is_point else high


def _applied(function: str, a: Real, b: Real) -> Real:
    is_recorded = isinstance(a, Size) or isinstance(b, Size)
    result: Real = applied(function, a, b) if is_recorded else FUNCTIONS[function].value(a, b)
    return result


def _plain(number: float) -> float:
    return int(number) if number % 1 == 0 else float(number)
