"""Finds the program for a subgraph's inputs: a recent one, or else one from a template."""

import hashlib
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.errors import refusing
from lanewise.executable.model import Template
from lanewise.graph.node import Array
from lanewise.lru import LruCache
from lanewise.program.source import Subgraph, holds_dimensions
from lanewise.runtime.memory import Workspaces
from lanewise.runtime.program import Program
from lanewise.runtime.templates import plan_from

_KEPT_TEMPLATES, _KEPT_PROGRAMS, _KEPT_BYTES = 64, 128, 32 << 20  # for each subgraph


class PlanKey(NamedTuple):
    """All that a plan depends on."""

    signature: str  # the types and ranks of the inputs, and a digest of each that is compiled in
    dimensions: tuple[int, ...]

    @classmethod
    def of(cls, subgraph: Subgraph, arrays: Sequence[Array]) -> "PlanKey":
        signature, dimensions = "", list[int]()
        for name, array in zip(subgraph.inputs, arrays, strict=True):
            if name not in subgraph.by_value:
                signature += f"{array.dtype.str} {array.ndim};"
                dimensions += array.shape
            elif holds_dimensions(array):
                signature += f"{array.dtype.str} {array.shape};"
                dimensions += array.ravel().tolist()
            else:
                signature += f"{array.dtype} {array.shape} {hashlib.sha256(array.tobytes()).hexdigest()};"
        return cls(signature, tuple(dimensions))


class _Filled(NamedTuple):
    program: Program
    own_bytes: int  # that it does not share with its template


def _fitting_programs(programs: Sequence[_Filled]) -> int:
    totals = itertools.accumulate([filled.own_bytes for filled in programs[1:]])
    return 1 + sum([total <= _KEPT_BYTES for total in totals])


def _fitting_templates(templates: Sequence[Template]) -> int:
    """Older templates are charged for their tables, and for constants that no newer one shares.

    There is always room for two more packings of the weights, so that a large model keeps a few too.
    """
    newest, *older = [template.blank for template in templates]
    counted = set(map(id, newest.constants))
    room = max(_KEPT_BYTES, 2 * sum([array.nbytes for array in newest.constants]))
    for count, plan in enumerate(older, 1):
        own = {id(array): array.nbytes for array in plan.constants if id(array) not in counted}
        counted.update(own)
        room -= plan.table.nbytes + sum(own.values())
        if room < 0:
            return count
    return len(templates)


class Plans:
    """The templates of one subgraph, and the programs that have been filled in from them."""

    def __init__(self, workspaces: Workspaces) -> None:
        self._workspaces = workspaces
        self._templates = LruCache(_KEPT_TEMPLATES, _fitting_templates)
        self._programs = LruCache(_KEPT_PROGRAMS, _fitting_programs)

    def add(self, signature: str, template: Template) -> None:
        if self._templates.put((signature, id(template)), template):
            self._programs.clear()  # they would keep the constants of a dropped template alive

    def program(self, key: PlanKey) -> Program | None:
        """None if no template takes the key."""
        if filled := self._programs.get(key):
            return filled.program
        with refusing("the model cannot be compiled"):
            for (signature, number), template in self._templates.newest_first():
                if signature == key.signature and (plan := plan_from(template, key.dimensions)):
                    self._templates.get((signature, number))  # which makes it the newest
                    program = Program(plan, self._workspaces, template.blank)
                    filled = _Filled(program, plan.table.nbytes)
                    self._programs.put(key, filled)
                    return filled.program
        return None
