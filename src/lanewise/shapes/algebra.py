"""Normal forms of whole-number expressions, by which (n * 8 * h) // (n * h) is known to be 8.

A form only identifies a value. Two expressions with one form are equal at every size; two with different
forms may be equal too, which costs a guard and nothing else.
"""

import math
from collections.abc import Iterable

Factors = tuple[int, ...]  # sorted atoms: a dimension, or an expression that is not looked into
Form = tuple[tuple[Factors, int], ...]  # a sum of products, each with its coefficient; sorted
AtomSpec = tuple[str | int, tuple[Form, ...]]  # of an atom: a function and its operands, or a dimension

_LONGEST = 16  # terms or factors; a longer form becomes an atom, so that a model cannot make one explode


def constant_form(number: int) -> Form:
    return (((), number),) if number else ()


def is_constant(form: Form) -> bool:
    return not form or not form[-1][0]


class Algebra:
    def __init__(self) -> None:
        self._atoms: dict[AtomSpec, int] = {}
        self._definitions: list[AtomSpec] = []
        self._dimensions: list[frozenset[int]] = []  # that each atom depends on
        self._factorings: dict[Form, tuple[int, Factors]] = {}
        self._sums: dict[int, Form] = {}  # the atoms that stand for a sum within a product

    def dimension(self, position: int) -> Form:
        return (((self._atom((position, ()), frozenset([position])),), 1),)

    def opaque(self, function: str, *operands: Form) -> Form:
        return (((self._atom((function, operands), self.dimensions(*operands)),), 1),)

    def dimensions(self, *forms: Form) -> frozenset[int]:
        found = [self._dimensions[atom] for form in forms for factors, _ in form for atom in factors]
        return frozenset().union(*found)

    def apply(self, function: str, left: Form, right: Form) -> Form:
        """For whole numbers. A divisor must not be zero."""
        if function in ("+", "-"):
            form = plus(left, right, 1 if function == "+" else -1)
        elif function == "*":
            (a, left_factors), (b, right_factors) = self._factored(left), self._factored(right)
            form = self._product(a * b, tuple(sorted(left_factors + right_factors)))
        elif function == "//":
            form = self._quotient(left, right)
        else:
            form = self.opaque(function, left, right)
        is_long = len(form) > _LONGEST or any(len(factors) > _LONGEST for factors, _ in form)
        return self.opaque("long", form) if is_long else form

    def factor(self, atom: int) -> Form:
        """What an atom of a product stands for."""
        return self._product(1, (atom,))

    def atoms_behind(self, forms: Iterable[Form]) -> list[tuple[int, AtomSpec]]:
        """All that these forms are made of, each after those in its own definition."""
        found, pending = set[int](), list(forms)
        while pending:
            for atom in {atom for factors, _ in pending.pop() for atom in factors} - found:
                found.add(atom)
                pending += self._definitions[atom][1]
        return [(atom, self._definitions[atom]) for atom in sorted(found)]

    def _atom(self, key: AtomSpec, dimensions: frozenset[int]) -> int:
        if key not in self._atoms:
            self._atoms[key] = len(self._dimensions)
            self._definitions.append(key)
            self._dimensions.append(dimensions)
        return self._atoms[key]

    def _factored(self, form: Form) -> tuple[int, Factors]:
        """A sum is not multiplied out but becomes one factor, so that it can cancel again."""
        if len(form) < 2:
            return (form[0][1], form[0][0]) if form else (0, ())
        if form not in self._factorings:
            common = math.gcd(*[coefficient for _, coefficient in form])
            reduced = tuple([(factors, coefficient // common) for factors, coefficient in form])
            atom = self._atom(("sum", (reduced,)), self.dimensions(reduced))
            self._sums[atom], self._factorings[form] = reduced, (common, (atom,))
        return self._factorings[form]

    def _product(self, coefficient: int, factors: Factors) -> Form:
        if len(factors) == 1 and factors[0] in self._sums:
            return plus((), self._sums[factors[0]], coefficient)
        return ((factors, coefficient),) if coefficient else ()

    def _quotient(self, left: Form, right: Form) -> Form:
        (coefficient, factors), (divisor, cancelled) = self._factored(left), self._factored(right)
        remaining = list(factors)
        for atom in cancelled:
            if atom not in remaining:
                return self.opaque("//", left, right)
            remaining.remove(atom)
        left = self._product(coefficient, tuple(remaining))
        whole = tuple([(factors, n // divisor) for factors, n in left if n // divisor])
        rest = plus(left, whole, -divisor)
        return whole if is_constant(rest) else plus(whole, self.opaque("//", rest, constant_form(divisor)), 1)


def plus(left: Form, right: Form, times: int) -> Form:
    """left + times * right"""
    terms = dict(left)
    for factors, coefficient in right:
        terms[factors] = terms.get(factors, 0) + times * coefficient
    return tuple(sorted([term for term in terms.items() if term[1]]))
