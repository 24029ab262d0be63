"""Every choice of the compiler passes through here, so that a test can force each candidate in turn."""

from collections.abc import Mapping
from typing import Literal, TypeVar

Candidate = TypeVar("Candidate")
Decision = Literal["method", "tile", "fusion", "cut"]


class Chooser:
    def pick(self, decision: Decision, costs: Mapping[Candidate, float], margin: float = 1.0) -> Candidate:
        """The first candidate that costs at most `margin` times the cheapest. Any of them would be right."""
        limit = min(costs.values()) * margin
        return next(candidate for candidate, cost in costs.items() if cost <= limit)


CHEAPEST = Chooser()
