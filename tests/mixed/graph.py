"""A generated graph, in the operators of either format, with the oracle's values of its tensors."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np


class Unfit(Exception):
    """A rule does not suit the tensors that it drew. The builder takes the step back."""


def need(condition, reason="does not suit its operands"):
    if not condition:
        raise Unfit(reason)


class Sample(NamedTuple):
    """A tensor in one call: the oracle's value, and how far from it any element may rightly be."""

    array: np.ndarray
    error: float = 0.0


class Grid(NamedTuple):
    """Quantisation parameters. A scale that is an array runs along `axis`."""

    scale: np.float32 | np.ndarray
    zero: int
    axis: int = 0


@dataclass(eq=False)
class Tensor:
    name: str
    dtype: np.dtype
    samples: list[Sample]  # one for each call; inside a loop, those of the first trip
    grid: Grid | None = None
    is_stored: bool = False  # a constant that the file holds
    open_axes: tuple[int, ...] = ()  # declared open, even if no call varies them
    is_judged: bool = True  # if not, it may hold anything, and only the rule that made it reads it

    @property
    def arrays(self):
        return [sample.array for sample in self.samples]

    @property
    def shapes(self):
        return [array.shape for array in self.arrays]

    @property
    def shape(self):
        """None for an extent that differs between calls."""
        return tuple(ns[0] if len(set(ns)) == 1 else None for ns in zip(*self.shapes, strict=True))

    @property
    def rank(self):
        return self.samples[0].array.ndim

    @property
    def is_exact(self):
        return not any(sample.error for sample in self.samples)

    def extents(self, axis):
        return [shape[axis] for shape in self.shapes]

    def least(self, axis):
        return min(self.extents(axis))

    @property
    def most_elements(self):
        return max(map(math.prod, self.shapes))

    def __str__(self):
        extents = ["|".join(map(str, self.extents(i))) if n is None else n for i, n in enumerate(self.shape)]
        extents = [f"{n}?" if i in self.open_axes else str(n) for i, n in enumerate(extents)]
        grid = f" grid({np.ravel(self.grid.scale)[0]:.4g}, {self.grid.zero})" if self.grid else ""
        return f"{self.name}: {self.dtype}[{', '.join(extents)}]{grid}"


class TensorList(Tensor):
    """A sequence. The array of each sample is a list of them."""

    def __str__(self):
        return f"{self.name}: {'|'.join(str(len(items)) for items in self.arrays)} of {self.dtype}"


@dataclass(eq=False)
class Node:
    kind: str
    inputs: list[Tensor | None]
    outputs: list[Tensor]
    attributes: dict  # a Graph among them is a branch or a loop's body
    evaluate: Callable | None = None  # from {tensor: Sample} to the samples of the outputs
    restart: Callable = lambda: None  # makes `evaluate` forget earlier calls

    @property
    def bodies(self):
        return [value for value in self.attributes.values() if isinstance(value, Graph)]

    @property
    def reads(self):
        captured = [x for body in self.bodies for x in body.captured]
        return [x for x in self.inputs if x] + captured


@dataclass(eq=False)
class Graph:
    inputs: list[Tensor] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)

    @property
    def reads(self):
        return list(dict.fromkeys([x for node in self.nodes for x in node.reads] + self.outputs))

    @property
    def captured(self):
        """What it reads and does not make: stored constants, and the tensors of enclosing graphs."""
        own = {*self.inputs, *[y for node in self.nodes for y in node.outputs]}
        return [x for x in self.reads if x not in own]

    def all_nodes(self):
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.all_nodes()

    def without_dead_nodes(self):
        needed, nodes = set(self.outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.reads)
                nodes.insert(0, node)
        return replace(self, nodes=nodes)

    def evaluate(self, outer, arguments):
        """The samples of its outputs, node by node, given those of enclosing graphs and of its inputs."""
        values = outer | dict(zip(self.inputs, arguments, strict=True))
        for node in self.nodes:
            values.update(zip(node.outputs, node.evaluate(values), strict=True))
        return [values[y] for y in self.outputs]

    def listing(self, indent="  "):
        lines = [f"{indent}input {x}" for x in self.inputs]
        for node in self.nodes:
            bodies = {name: value for name, value in node.attributes.items() if isinstance(value, Graph)}
            words = [_operand(x) for x in node.inputs]
            words += [f"{name}={value}" for name, value in node.attributes.items() if name not in bodies]
            lines.append(f"{indent}{', '.join(map(str, node.outputs))} = {node.kind}({', '.join(words)})")
            for name, body in bodies.items():
                lines += [f"{indent}  {name}:", body.listing(indent + "    ")]
        return "\n".join([*lines, f"{indent}output {', '.join(map(_operand, self.outputs))}"])


def _operand(x):
    if x is None or not x.is_stored:
        return x.name if x else "-"
    return str(x.arrays[0].tolist()) if x.most_elements <= 10 and x.rank <= 2 and not x.grid else f"<{x}>"
