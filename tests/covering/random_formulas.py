"""Seeded formulas, each with its value at every point of a small domain, which NumPy computes alongside."""

import math
import operator
from random import Random
from typing import NamedTuple

import numpy as np

from lanewise.covering.conditions import Condition, condition
from lanewise.covering.formulas import Between
from lanewise.shapes.algebra import Form

RELATIONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne}
_FUNCTIONS = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "min": np.minimum,
    "max": np.maximum,
    "floor": lambda a, _: np.floor(a).astype(np.int64),
    "float32": lambda a, _: a.astype(np.float32).astype(np.float64),
}


class Tabulated(NamedTuple):
    form: Form
    values: np.ndarray  # one for each point

    @property
    def is_whole(self):
        return self.values.dtype.kind == "i"


class Grid:
    """Every point of a domain, and random formulas of its variables."""

    def __init__(self, formulas, domain, random):
        self.formulas, self.domain, self.random = formulas, domain, random
        axes = np.meshgrid(*[np.arange(low, high + 1) for low, high in domain.values()], indexing="ij")
        self.columns = dict(zip(domain, map(np.ravel, axes), strict=True))
        self.size = axes[0].size

    @classmethod
    def seeded(cls, formulas, seed, widest=16):
        random, domain = Random(seed), {}
        for name in "abc"[: random.randint(1, 3)]:
            low = random.choice([0, 1, random.randint(-9, 9)])
            domain[formulas.variable(name)] = Between(low, low + random.randint(0, widest))
        return cls(formulas, domain, random)

    def constant(self, number):
        return Tabulated(self.formulas.constant(number), np.full(self.size, number))

    def variable(self, variable):
        return Tabulated(self.formulas.of_variable(variable), self.columns[variable])

    def apply(self, function, a, b=None):
        b = b or self.constant(0)
        is_whole = a.is_whole and b.is_whole and function not in ("/", "floor", "float32")
        form = self.formulas.apply(function, a.form, b.form, is_whole)
        return Tabulated(form, _FUNCTIONS[function](a.values, b.values))

    def whole(self, depth=3):
        random = self.random
        if depth == 0 or random.random() < 0.15:
            if random.random() < 0.7:
                return self.variable(random.choice(list(self.domain)))
            return self.constant(random.randint(-4, 9))
        function = random.choice(["+", "-", "*", "//", "min", "max", "floor"])
        if function == "floor":
            return self.apply(function, self.fraction(depth - 1))
        right = self._divisor if function == "//" else self.whole
        return self.apply(function, self.whole(depth - 1), right(depth - 1))

    def fraction(self, depth=2):
        """As the scales of a Resize give."""
        random = self.random
        if random.random() < 0.5:
            result = self.apply("/", self.whole(depth), self._divisor(depth))
        else:
            result = self.apply("*", self.whole(depth), self.constant(random.choice([0.1, 0.7, 1.5, -0.3])))
        if random.random() < 0.4:
            function = random.choice(["+", "-", "*", "min", "max"])
            result = self.apply(function, result, random.choice([self.constant(0.25), self.whole(0)]))
        return self.apply("float32", result) if random.random() < 0.5 else result

    def _divisor(self, depth):
        """It is never zero, though it may lie on both sides of that."""
        kind, one = self.random.choice(["constant", "positive", "odd"]), self.constant(1)
        if kind == "constant":
            return self.constant(self.random.choice([2, 3, 4, 7, -2]))
        if kind == "positive":
            return self.apply("max", self.whole(depth), one)
        return self.apply("+", self.apply("*", self.whole(depth), self.constant(2)), one)

    def comparison(self, left):
        """A `Condition` or a bool, and whether it holds at each point."""
        random, right = self.random, self.whole(2)
        if random.random() < 0.6:  # a number that the formula comes to, so that the outcome is open
            right = self.constant(math.floor(random.choice(left.values)) + random.choice([-1, 0, 0, 1]))
        relation = random.choice(list(RELATIONS))
        found = condition(self.formulas, relation, left.form, right.form, left.is_whole)
        return found, RELATIONS[relation](left.values, right.values)

    def conditions(self):
        """Some, each with its truth at every point. Several may be on one formula, or on a bare variable."""
        random, truths = self.random, {}
        subjects = [self.whole(0), self.whole(1), self.whole(), random.choice([self.whole, self.fraction])()]
        for _ in range(random.randint(1, 6)):
            found, truth = self.comparison(random.choice(subjects))
            if isinstance(found, Condition):
                truths |= {found: truth} if random.random() < 0.7 else {found.negated(): ~truth}
        return truths

    def everywhere(self, truths):
        """The points at which all of these are true."""
        return np.all([np.ones(self.size, bool), *truths], axis=0)

    def inside(self, domain):
        return self.everywhere(
            [(a <= self.columns[x]) & (self.columns[x] <= b) for x, (a, b) in domain.items()]
        )

    def part(self):
        """A random domain within the whole."""
        return {
            variable: Between(*sorted(self.random.randint(*span) for _ in range(2)))
            for variable, span in self.domain.items()
        }

    def evaluated(self, form):
        """By the code under test, as intervals of single points."""
        points = {variable: (column.astype(np.float64),) * 2 for variable, column in self.columns.items()}
        ((low, high),) = self.formulas.intervals([form], points)
        return np.broadcast_to(low, self.size), np.broadcast_to(high, self.size)

    def truth_of(self, given):
        values = self.evaluated(given.form)[0]
        return ((given.low <= values) & (values <= given.high)) == given.is_inside
