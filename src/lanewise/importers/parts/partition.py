"""Divides a model's operations into constants, native subgraphs and fallbacks."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from lanewise.errors import ModelError, UnsupportedError, refusing
from lanewise.graph.node import Array, DType, Node, made_from
from lanewise.importers.compositions.decompositions import computed_type
from lanewise.importers.parts import loops
from lanewise.importers.parts.ordering import running_order
from lanewise.importers.parts.parsed import UNDECLARED, ParsedModel
from lanewise.importers.rules.interpreting import folded_results
from lanewise.importers.rules.operation import Body, Operation
from lanewise.importers.rules.registry import ImportRule, OperandInfo, Operands
from lanewise.importers.rules.tracing import BoundRule, Tracer
from lanewise.program.source import Fallback, Loop, Part, Source, Subgraph, TensorInfo


def source_of(parsed: ParsedModel, may_fall_back: bool) -> Source:
    names = [info.name for info in parsed.inputs]
    if len(set(names)) != len(names) or not all(names):
        raise ModelError(f"inputs need distinct names; found {names}")
    outputs = [info.name for info in parsed.outputs]
    if not outputs or not all(outputs):
        raise ModelError("the model has no outputs, or one without a name")
    order = running_order(parsed.operations, {*names, *parsed.constants}, outputs)

    usual = _Partition(parsed, frozenset(), may_fall_back)
    usual_parts = usual.divide(order)
    typed = tuple([_typed(info, usual.operands[info.name].dtype) for info in parsed.outputs])

    @lru_cache(maxsize=8)
    def parts(fed: frozenset[str]) -> tuple[Part, ...]:
        with refusing("the model is damaged"):
            return _Partition(parsed, fed, may_fall_back).divide(order) if fed else usual_parts

    required = tuple([info for info in parsed.inputs if info.name not in parsed.constants])
    optional = tuple([info for info in parsed.inputs if info.name in parsed.constants])
    return Source(required, typed, parts, optional_inputs=optional, metadata=parsed.metadata)


class _Partition:
    """Gives each operation the earliest round in which its inputs are ready.

    Round r runs native subgraph r, and then the fallbacks and loops that need its results.
    """

    def __init__(self, parsed: ParsedModel, fed: frozenset[str], may_fall_back: bool) -> None:
        self.parsed = parsed
        self.may_fall_back = may_fall_back
        self.constants = {name: node for name, node in parsed.constants.items() if name not in fed}
        self.operands = {
            info.name: OperandInfo(computed_type(info.dtype), None if info.shape is None else len(info.shape))
            for info in parsed.inputs
        }
        self.operands |= {name: _fixed(node) for name, node in self.constants.items()}
        self.made_in: dict[str, int] = {}  # the subgraph that computes a tensor
        self.ready: dict[str, int] = defaultdict(int)  # the first subgraph that can read it
        self.bound_rules: dict[int, list[BoundRule]] = defaultdict(list)
        self.by_value: dict[int, set[str]] = defaultdict(set)
        self.in_python: dict[int, list[Fallback | Loop]] = defaultdict(list)  # after each subgraph
        self.refused: dict[str, str] = {}
        self.unknown: set[str] = set()  # tensors of unknown type, which follow from a refused operation
        self.counted: set[str] = set()  # counts, and the tensors that follow from them
        self.countings: dict[Hashable, tuple[str, ...]] = {}  # the results of each that has been placed
        self.rules_used: dict[BoundRule, ImportRule] = {}

    def divide(self, order: Sequence[Operation]) -> tuple[Part, ...]:
        for operation in order:
            with made_from(operation.label):
                bound = self._place(operation)
            if bound:
                self._build_now(bound)
            elif not self.counted.isdisjoint(operation.reads):
                self.counted.update(operation.outputs)
        if self.refused:
            listed = "; ".join([f"{what} (first at {where})" for what, where in self.refused.items()])
            raise UnsupportedError(f"unsupported operators: {listed}")
        return self._parts()

    def _build_now(self, bound: BoundRule) -> None:
        bound.apply(self.constants)
        for name in filter(None, bound.operation.outputs):
            self.operands[name] = _fixed(self.constants[name])

    def _place(self, operation: Operation) -> BoundRule | None:
        """Give the operation its round. If it reads only constants, return it to be built at once instead."""
        rule = self.parsed.rules.get(operation.kind)
        if not self.unknown.isdisjoint(operation.reads):
            is_native = rule or operation.body
            if not is_native and not (self.may_fall_back and self.parsed.interpret(operation, ())):
                self.refused.setdefault(_printable(operation.kind), operation.label)
            self._skip(operation)
            return None
        operands = self._operands_of(operation)
        if operation.body:
            self._loop(operation, operation.body, operands)
            return None
        if rule is None:
            return self._interpret(operation, operands, _printable(operation.kind))
        rule.check_arity(operation)
        if objection := rule.objection(operation, operands):
            return self._interpret(operation, operands, f"{operation.kind} {objection}")
        if rule.results:
            results = rule.results(operation, operands)
        else:
            results = [self.operands[operation.inputs[rule.main]].dtype] * len(operation.outputs)
        if rule.counted and rule.counted.results:
            operation = replace(operation, inputs=self._counting(operation, rule, results))
            results, rule = rule.counted.results(operation, operands), rule.counted
        return self._native(operation, rule, results)

    def _counting(self, operation: Operation, rule: ImportRule, results: Sequence[DType]) -> tuple[str, ...]:
        """An operation such as NonZero runs in two halves. This places the first, which gives the count.

        Exporters repeat a NonZero for each use of a mask, and the copies share that half.
        """
        key = operation.kind, operation.reads, repr(operation.attributes)
        if key not in self.countings:
            names = tuple([f"{next(filter(None, operation.outputs))} ({i})" for i in range(len(results))])
            if bound := self._native(replace(operation, outputs=names), rule, results):
                self._build_now(bound)
            if not self.counted.isdisjoint(operation.reads):
                self.counted.update(names)
            self.countings[key] = names
        if self.operands[self.countings[key][0]].is_data:
            self.counted.update([self.countings[key][0], *operation.outputs])
        return self.countings[key]

    def _skip(self, operation: Operation) -> None:
        """Note what is known of the results of an operation that will not run, to check their readers."""
        inputs = filter(None, operation.inputs)
        is_data = any(name in self.unknown or self.operands[name].is_data for name in inputs)
        for name in filter(None, operation.outputs):
            if name in self.parsed.declared_types:
                self.operands[name] = OperandInfo(self.parsed.declared_types[name], is_data=is_data)
            else:
                self.unknown.add(name)

    def _native(self, operation: Operation, rule: ImportRule, results: Sequence[DType]) -> BoundRule | None:
        types = {name: self.operands[name].dtype for name in operation.inputs if name and rule.exact_types}
        bound = BoundRule(operation, rule.build, results, types)
        subgraph, is_data, is_fixed = self.ready[operation.guard], False, True
        spared = rule.may_be_dynamic(operation, self._operands_of(operation))
        needed = []  # run-time data whose values the rule must know
        for position, name in enumerate(operation.inputs):
            if name and name not in self.constants:
                is_fixed = False
                subgraph = max(subgraph, self.ready[name])
                if self.operands[name].is_data and position not in rule.needs_shape:
                    is_data = True
                    if position in rule.needs_value and position not in spared:
                        needed.append(name)
                        subgraph = max(subgraph, self.made_in.get(name, -1) + 1)
        if is_fixed:
            return bound
        self.bound_rules[subgraph].append(bound)
        self.by_value[subgraph].update(needed)
        self.rules_used[bound] = rule
        for name, dtype in self._named(operation, results):
            self.operands[name] = OperandInfo(dtype, is_data=is_data)
            self.made_in[name] = self.ready[name] = subgraph
        return None

    def _interpret(self, operation: Operation, operands: Operands, what: str) -> BoundRule | None:
        interpreted = self.parsed.interpret(operation, operands)
        if interpreted and interpreted.fault:
            what, interpreted = f"{what}, as {interpreted.fault}", None
        if interpreted and interpreted.foldable and not any(x and x.is_data for x in operands):
            return self._native(
                operation, ImportRule(partial(folded_results, interpreted)), interpreted.results
            )
        if not (interpreted and self.may_fall_back):
            self.refused.setdefault(what, operation.label)
        if not interpreted:
            self._skip(operation)
            return None

        fixed = self._values(operation.reads)
        inputs = self._computed(operation.reads)
        outputs = dict(self._named(operation, interpreted.results))

        def run(arrays: Sequence[Array]) -> list[Array]:
            values = fixed | dict(zip(inputs, arrays, strict=True))
            if operation.guard and not values[operation.guard].size:
                return [np.zeros(0, dtype) for dtype in outputs.values()]
            with made_from(operation.label), refusing("cannot take these inputs"):
                results = interpreted.run([values.get(name) for name in operation.inputs])
                return [results[position] for position, name in enumerate(operation.outputs) if name]

        self._between_subgraphs(Fallback(inputs, tuple(outputs), run, what, operation.label), outputs)
        return None

    def _loop(self, operation: Operation, body: Body, operands: Operands) -> None:
        """The body is divided like a model of its own."""
        constants = {name: self.constants[name] for name in operation.inputs if name in self.constants}
        given = {name: self.operands[name] for name in operation.inputs if name}
        given |= loops.body_operands(body, operands)
        made = [name for name in body.outputs if name in constants or name not in given]
        wanted = [TensorInfo(name, None, UNDECLARED) for name in made]
        parsed = replace(self.parsed, constants=constants, inputs=(), outputs=wanted)
        inner = _Partition(parsed, frozenset(), self.may_fall_back)
        inner.operands |= given
        parts = inner.divide(running_order(body.operations, given, body.outputs))
        types = [inner.operands[name].dtype for name in body.outputs]
        loops.check_results([given[name].dtype for name in body.inputs], types)

        outputs = dict(self._named(operation, types[1:]))
        fixed = self._values([*operation.inputs[: len(body.inputs)], operation.guard])
        trips = loops.Trips(operation, body, parts, types[1:], fixed)
        loop = Loop(self._computed(operation.reads), tuple(outputs), parts, trips, operation.label)
        self._between_subgraphs(loop, outputs)

    def _operands_of(self, operation: Operation) -> Operands:
        return [self.operands[name] if name else None for name in operation.inputs]

    def _values(self, names: Sequence[str]) -> dict[str, Array]:
        return {name: self.constants[name].value() for name in names if name in self.constants}

    def _computed(self, names: Sequence[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys([name for name in names if name and name not in self.constants]))

    def _between_subgraphs(self, part: Fallback | Loop, outputs: Mapping[str, DType]) -> None:
        after = max([self.made_in.get(name, self.ready[name] - 1) for name in part.inputs], default=-1)
        self.in_python[after].append(part)
        for name, dtype in outputs.items():
            self.operands[name] = OperandInfo(dtype)
            self.ready[name] = after + 1

    @staticmethod
    def _named(operation: Operation, results: Sequence[DType]) -> list[tuple[str, DType]]:
        if any(operation.outputs[len(results) :]):
            raise ModelError(f"gives at most {len(results)} outputs, but has {len(operation.outputs)}")
        return [(name, dtype) for name, dtype in zip(operation.outputs, results, strict=False) if name]

    def _parts(self) -> tuple[Part, ...]:
        reads = {
            subgraph: dict.fromkeys([name for bound in bound_rules for name in bound.operation.reads if name])
            for subgraph, bound_rules in self.bound_rules.items()
        }
        wanted = [info.name for info in self.parsed.outputs]
        interpreted = [fallback for group in self.in_python.values() for fallback in group]
        produced = {*self.made_in, *[name for fallback in interpreted for name in fallback.outputs]}
        exported: dict[int, dict[str, DType]] = defaultdict(dict)
        for name in wanted:
            if name not in produced:  # a constant or an input, which the first subgraph copies
                reads.setdefault(0, {})[name] = None
                exported[0][name] = self.operands[name].dtype
        wanted += [name for fallback in interpreted for name in fallback.inputs]
        wanted += [name for at, names in reads.items() for name in names if self.made_in.get(name) != at]
        for name in wanted:
            if name in self.made_in:
                exported[self.made_in[name]][name] = self.operands[name].dtype

        parts: list[Part] = []
        for at in sorted({*reads, *self.in_python}):
            if at in reads:
                parts.append(self._subgraph(at, list(reads[at]), exported[at]))
            parts += self.in_python[at]
        return tuple(parts)

    def _subgraph(self, at: int, reads: Sequence[str], outputs: Mapping[str, DType]) -> Subgraph:
        constants = {name: self.constants[name] for name in reads if name in self.constants}
        inputs = tuple([name for name in reads if name not in constants and self.made_in.get(name) != at])
        counted = self.counted.intersection(inputs)
        derived = {name for name in inputs if not self.operands[name].is_data}
        # What follows from a count changes on every call, so it goes by value only where it must.
        if counted:
            derived -= counted - self._needed_values(at)
        by_value = self.by_value[at] | derived
        trace = Tracer(inputs, constants, self.bound_rules[at], outputs)
        return Subgraph(inputs, tuple(outputs), trace, frozenset(by_value), frozenset(counted))

    def _needed_values(self, at: int) -> set[str]:
        """The tensors without whose values a subgraph cannot be built."""
        needed: set[str] = set()
        for bound in reversed(self.bound_rules[at]):
            operation, rule = bound.operation, self.rules_used[bound]
            folds = not needed.isdisjoint(filter(None, operation.outputs)) or not self._takes_data(operation)
            for position, name in enumerate(operation.inputs):
                if position in rule.needs_value or (folds and position not in rule.needs_shape):
                    needed.add(name)
        return needed

    def _takes_data(self, operation: Operation) -> bool:
        """Whether it would still be native if all its inputs but the constants were run-time data."""
        if not (rule := self.parsed.rules.get(operation.kind)):
            return False
        operands = self._operands_of(operation)
        as_data = [x and replace(x, is_data=not x.constant) for x in operands]
        return bool(rule.counted) or not rule.objection(operation, as_data)


def _typed(output: TensorInfo, found: DType) -> TensorInfo:
    if output.dtype == UNDECLARED:
        return replace(output, dtype=found)
    if found != computed_type(output.dtype):
        raise ModelError(f"output {output.name!r} is declared as {output.dtype}, but is {found}")
    return output


def _fixed(node: Node) -> OperandInfo:
    return OperandInfo(node.dtype, len(node.shape), constant=node, is_data=False)


def _printable(kind: str) -> str:
    return kind if kind.isprintable() else repr(kind)
