"""Reads a subgraph's operators. The bindings are slow, so each field is read once, if at all."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import tflite

from lanewise.errors import ModelError
from lanewise.graph.limits import require_within
from lanewise.graph.node import made_from
from lanewise.importers.rules.operation import Body, Operation
from lanewise.importers.tflite import calls, handles, recurrent, stablehlo
from lanewise.importers.tflite.operation import LiteOperation
from lanewise.importers.tflite.options import kind_of, options_of
from lanewise.importers.tflite.quantised import with_signed_weights
from lanewise.importers.tflite.rules import RULES
from lanewise.importers.tflite.tensors import TensorEntry, listed, name_of

# The operators whose options matter.
_HAS_OPTIONS = {*RULES, *calls.CALLS, handles.HANDLE, handles.CALL_ONCE} - {"DEQUANTIZE"}


@dataclass
class FileContents:
    """What the readers of all subgraphs share."""

    model: tflite.Model
    tensors: dict[str, TensorEntry] = field(default_factory=dict)
    variable_tensors: set[str] = field(default_factory=set)  # as `handles.tensor_variable` names them

    def __post_init__(self) -> None:
        self.kinds = [kind_of(self.model.OperatorCodes(i)) for i in range(self.model.OperatorCodesLength())]
        self._work = itertools.count(1)

    def number(self) -> int:
        """A new one each time, up to a limit: subgraphs that call each other can spell a billion nodes."""
        number = next(self._work)
        require_within("nodes", number, "the model has {} nodes or more")
        return number

    def subgraph(self, index: int) -> tflite.SubGraph:
        if not 0 <= index < self.model.SubgraphsLength():
            raise ModelError(f"there is no subgraph {index}; the model has {self.model.SubgraphsLength()}")
        return self.model.Subgraphs(index)


class SubgraphReader:
    """Tensor 7 is named "#7". A subgraph that is called has a reader of its own, which adds a suffix.

    Operators use a variable tensor in place. Here each use becomes a READ_VARIABLE or an ASSIGN_VARIABLE,
    and the tensor's own name is left to its first value.
    """

    def __init__(self, file: FileContents, index: int, callers: tuple[int, ...] = ()) -> None:
        if index in callers:
            raise ModelError(f"subgraph {index} calls itself")
        self.index, self.graph = index, file.subgraph(index)
        self.inputs = listed(self.graph.InputsAsNumpy())
        self._file, self._callers, self._tensors = file, callers, file.tensors
        self._suffix = f"/{file.number()}" if callers else ""
        self._tensor_count = self.graph.TensorsLength()
        self._given: Mapping[int, str] = {}
        self._entries: dict[int, TensorEntry] = {}
        self._variables: dict[int, str] = {}  # the variable tensors that have been used
        self._callees: list[SubgraphReader] = []  # of the operator that is being read

    def body(self, outputs: Sequence[int]) -> Body:
        require_within("nodes", self.graph.OperatorsLength(), "the model has {} nodes")
        if -1 in (*self.inputs, *outputs):
            raise ModelError(f"an input or output of subgraph {self.index} is missing")
        inputs, operations = tuple(map(self.name, self.inputs)), list(self._operations())
        reads, results = self._reading(outputs)
        given = [self._first_assignment(index) for index in self._variables if index in self.inputs]
        return Body([*given, *operations, *reads], inputs, results)

    def resets(self) -> list[Operation]:
        """They give the body's variable tensors their first values."""
        return [self._first_assignment(index) for index in self._variables if index not in self.inputs]

    def called(self, index: int, given: Sequence[str | None]) -> Body:
        inner = SubgraphReader(self._file, index, (*self._callers, self.index))
        taken = inner.inputs
        if len(taken) != len(given) or len(set(taken)) != len(taken):
            raise ModelError(f"gives {len(given)} inputs to subgraph {index}, which takes {list(taken)}")
        inner._given = {tensor: name for tensor, name in zip(taken, given, strict=True) if name}
        self._callees.append(inner)
        return inner.body(listed(inner.graph.OutputsAsNumpy()))

    def called_afresh(self, index: int) -> list[Operation]:
        """The operations of a subgraph that has no inputs."""
        body = self.called(index, ())
        return [*self._callees.pop().resets(), *body.operations]

    def unchanged(self, index: int) -> set[int]:
        inner = SubgraphReader(self._file, index)
        pairs = enumerate(zip(inner.inputs, listed(inner.graph.OutputsAsNumpy()), strict=False))
        return {i for i, (taken, given) in pairs if taken == given and not inner.entry(taken).is_variable}

    def entry(self, index: int) -> TensorEntry:
        if index not in self._entries:
            if not 0 <= index < self._tensor_count:
                raise ModelError(f"there is no tensor {index}; the model has {self._tensor_count}")
            with made_from(f"tensor #{index}"):
                self._entries[index] = TensorEntry.read(self.graph.Tensors(index))
        return self._entries[index]

    def name(self, index: int) -> str:
        if index == -1:
            return ""
        name = self._given.get(index, f"#{index}{self._suffix}")
        self._tensors.setdefault(name, self.entry(index))
        return name

    def _operations(self) -> Iterator[Operation]:
        for position in range(self.graph.OperatorsLength()):
            operator = self.graph.Operators(position)
            with made_from(f"operator {position}"):
                self._file.number()
                code, kinds = operator.OpcodeIndex(), self._file.kinds
                if code >= len(kinds):
                    raise ModelError(f"there is no operator code {code}; the model has {len(kinds)}")
                kind, taken = kinds[code], listed(operator.InputsAsNumpy())
                given = listed(operator.OutputsAsNumpy())
                reads, inputs = self._reading(taken)
                assignments, outputs = self._assigning([*given, *self._updated(kind, taken)])
            while inputs and not inputs[-1]:
                inputs = inputs[:-1]
            label = f"{kind} (operator {position})"
            if outputs and outputs[0]:
                label = f"{kind} {name_of(self._tensors[outputs[0]].table).partition(';')[0] or outputs[0]!r}"
            op = LiteOperation(
                kind,
                label,
                inputs,
                outputs,
                options_of(operator) if kind in _HAS_OPTIONS else {},
                input_tensors=tuple(map(self._tensors.get, inputs)),
                output_tensors=tuple(map(self._tensors.get, outputs)),
            )
            if kind in stablehlo.BODY_OPTIONS:
                op = self._with_body(op)
            yield from reads
            yield from (self._call(op) if kind in calls.CALLS else [with_signed_weights(op, self._tensors)])
            yield from assignments

    def _with_body(self, op: LiteOperation) -> LiteOperation:
        """The body takes an old and a new value for each result."""
        with made_from(op.label):
            body = self.called(op.integer(stablehlo.BODY_OPTIONS[op.kind]), [None] * 2 * len(op.outputs))
        return replace(op, attributes={**op.attributes, **stablehlo.body_options(body)})

    def _call(self, op: Operation) -> list[Operation]:
        """LiteRT frees a subgraph's tensors after each IF, WHILE or composite, which resets variable ones."""
        self._callees = []
        with made_from(op.label):
            operations = list(calls.inlined(op, self, f"#call {self._file.number()}"))
        return [reset for callee in self._callees for reset in callee.resets()] + operations

    def _updated(self, kind: str, inputs: Sequence[int]) -> list[int]:
        """The inputs that an operator changes in place. Its rule gives their new values as more results."""
        states = inputs[recurrent.STATES] if kind == recurrent.LSTM else ()
        return [index if self._is_variable(index) else -1 for index in states]

    def _reading(self, indices: Sequence[int]) -> tuple[list[Operation], tuple[str, ...]]:
        copies = self._copies(indices)
        reads = [handles.reading(self._variable(index), name) for index, name in copies.items()]
        return reads, tuple([copies.get(index) or self.name(index) for index in indices])

    def _assigning(self, indices: Sequence[int]) -> tuple[list[Operation], tuple[str, ...]]:
        copies = self._copies(indices)
        assignments = [handles.assigning(self._variable(index), name) for index, name in copies.items()]
        return assignments, tuple([copies.get(index) or self.name(index) for index in indices])

    def _copies(self, indices: Sequence[int]) -> dict[int, str]:
        """A new tensor for each variable one."""
        copies = {}
        for index in filter(self._is_variable, indices):
            copies[index] = f"{self.name(index)} ({self._file.number()})"
            self._tensors[copies[index]] = replace(self.entry(index), is_variable=False)
        return copies

    def _is_variable(self, index: int) -> bool:
        return index != -1 and self.entry(index).is_variable

    def _variable(self, index: int) -> str:
        variable = self._variables[index] = handles.tensor_variable(self.index, index)
        self._file.variable_tensors.add(variable)
        return variable

    def _first_assignment(self, index: int) -> Operation:
        return handles.assigning(self._variables[index], self.name(index))
