"""Parses a TFLite file into plain records. The bindings are slow, so each field is read once, if at all."""

import copy
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from types import MappingProxyType
from typing import Any

import numpy as np
import tflite
from flatbuffers.number_types import Int32Flags

from lanewise.errors import ModelError, UnsupportedError
from lanewise.graph.limits import MOST_AXES, require_within
from lanewise.graph.node import FLOAT, Array, Constant, Node, constant, made_from
from lanewise.graph.operators.movement import Broadcast
from lanewise.importers.compositions.decompositions import computed_type
from lanewise.importers.parts.defining import source_of
from lanewise.importers.parts.parsed import ParsedModel
from lanewise.importers.rules.operation import Body, Operation
from lanewise.importers.rules.registry import Rules
from lanewise.importers.tflite import calls, fallback
from lanewise.importers.tflite.blockwise import blockwise_values
from lanewise.importers.tflite.dilations import fold_dilations
from lanewise.importers.tflite.quantised import (
    ROUNDING_RULES,
    with_dynamic_range,
    with_real_bias,
    with_roundings,
    with_signed_weights,
)
from lanewise.importers.tflite.recurrent import LSTM, with_lstm_grids
from lanewise.importers.tflite.rules import RULES
from lanewise.importers.tflite.signatures import APART, chosen_signature, unique_name, with_outputs_named
from lanewise.importers.tflite.tensors import TensorEntry, is_blockwise, listed, name_of, shape_of
from lanewise.program.interface import DeclaredShapes, TensorInfo
from lanewise.program.source import Source
from lanewise.snapshots import Contents

_BUILTIN_CODE_SLOT = 10
_READ = {*RULES, *calls.CALLS, *fallback.FUNCTIONS}  # the operators whose options matter
_OPTION_TABLES = {
    code: name for name, code in vars(tflite.BuiltinOptions).items() if name.endswith("Options")
}


def read_tflite(data: Contents, may_fall_back: bool, signature: str | None, shapes: DeclaredShapes) -> Source:
    reader = _Reader(data, signature)
    parsed = reader.parsed().with_shapes(shapes)
    return with_outputs_named(source_of(parsed, may_fall_back))


@cache
def _option_getters(code: int) -> tuple[Any, dict[str, Callable[[Any], Any]]]:
    table = getattr(tflite, _OPTION_TABLES[code])
    getters: dict[str, Callable[..., Any]] = {}
    for name, member in vars(table).items():
        if name.endswith("AsNumpy"):
            getters[name.removesuffix("AsNumpy")] = partial(_listed_option, member)
        elif callable(member) and not name.endswith(("Length", "IsNone")):
            is_scalar_field = member.__code__.co_argcount == 1
            if is_scalar_field:
                getters[name] = member
    return table, getters


def _listed_option(read: Callable[[Any], Any], options: Any) -> tuple[Any, ...]:
    return listed(read(options), MOST_AXES)


def _options(operator: tflite.Operator) -> dict[str, Any]:
    code, stored = operator.BuiltinOptionsType(), operator.BuiltinOptions()
    if stored is None or code not in _OPTION_TABLES:
        custom = operator.CustomOptionsAsNumpy()
        return {} if isinstance(custom, int) else {"custom": custom}
    table, getters = _option_getters(code)
    options = table()
    options.Init(stored.Bytes, stored.Pos)
    return {name: read(options) for name, read in getters.items()}


def _kind(code: tflite.OperatorCode) -> str:
    # The schema has an old and a new field for the operator, and a writer may leave either at zero.
    # The bindings would read only the old one.
    number = max(code.DeprecatedBuiltinCode(), code._tab.GetSlot(_BUILTIN_CODE_SLOT, 0, Int32Flags))
    if number == tflite.BuiltinOperator.CUSTOM:
        return "CUSTOM " + repr((code.CustomCode() or b"").decode(errors="replace"))
    return str(tflite.BUILTIN_OPCODE2NAME.get(number, f"builtin operator {number}"))


class _Reader:
    """Inside the model, tensor 7 is named "#7"; the interface has the file's own names.

    A subgraph that is called has a reader of its own, which adds a suffix to the names.
    """

    def __init__(self, data: Contents, signature: str | None) -> None:
        self.data = data
        self.model = tflite.Model.GetRootAs(data)
        if self.model.Version() != 3 or not self.model.SubgraphsLength():
            raise ModelError(f"expected a TFLite graph of schema version 3, found {self.model.Version()}")
        self.signature = None if signature is None else chosen_signature(self.model, signature)
        self.graph = self.model.Subgraphs(self.signature.subgraph if self.signature else 0)
        require_within("nodes", self.graph.OperatorsLength(), "the model has {} nodes")
        self.tensor_count, self.buffer_count = self.graph.TensorsLength(), self.model.BuffersLength()
        self.tensors: dict[str, TensorEntry] = {}
        self.kinds = [_kind(self.model.OperatorCodes(i)) for i in range(self.model.OperatorCodesLength())]
        self.taken: set[str] = set()
        self.suffix, self.callers, self.given = "", tuple[int, ...](), dict[int, str]()
        self.work = itertools.count(1)  # subgraphs that call each other twice can spell a billion nodes

    def parsed(self) -> ParsedModel:
        input_names, output_names = map(self._names, self._ends())  # an output may repeat
        inputs = {name: self._info(name) for name in input_names}
        outputs = {name: inputs.get(name) or self._info(name) for name in dict.fromkeys(output_names)}
        listed_outputs = [outputs[name] for name in output_names]
        if self.signature:
            for name, inner in zip(self.signature.inputs, input_names, strict=True):
                inputs[inner] = replace(inputs[inner], name=name)
            named = zip(listed_outputs, self.signature.outputs, strict=True)
            listed_outputs = [replace(info, name=name) for info, name in named]
        given = {info.name for info in inputs.values()}
        listed_outputs = [replace(y, name=APART + y.name) if y.name in given else y for y in listed_outputs]
        operations = list(self._operations())
        every = list(calls.everywhere(operations))
        self._check_variables(every, output_names)
        computed = {*inputs, *[name for operation in every for name in operation.outputs]}
        constants = {}
        for name, tensor in self.tensors.items():
            with made_from(f"tensor {name}"):
                if name in computed:
                    if tensor.is_packed or is_blockwise(tensor.table):
                        raise UnsupportedError("only weights may be blockwise or have fewer than 8 bits")
                elif node := self._constant(tensor):
                    constants[name] = node

        def rewritten(
            operations: Sequence[Operation],
            inputs: Mapping[str, TensorInfo] = MappingProxyType({}),
            outputs: Iterable[tuple[str, TensorInfo]] = (),
        ) -> Iterator[Operation]:
            operations = [with_dynamic_range(operation, self.tensors, constants) for operation in operations]
            operations = [with_real_bias(operation, self.tensors, constants) for operation in operations]
            rounded = with_roundings(fold_dilations(operations), self.tensors, inputs, outputs)
            return fallback.reshape_as_reals(list(rounded))

        main = rewritten(operations, inputs, zip(output_names, listed_outputs, strict=True))
        return ParsedModel(
            operations=list(calls.expanded(main, rewritten)),
            constants=constants,
            inputs=list(inputs.values()),
            outputs=listed_outputs,
            rules=Rules(RULES | ROUNDING_RULES),
            metadata=self._metadata(),
            interpret=fallback.interpret,
            declared_types={name: tensor.computed for name, tensor in self.tensors.items()},
        )

    def _check_variables(self, operations: Sequence[Operation], outputs: Sequence[str]) -> None:
        """An LSTM's own states are zeros on every call. Any other reader would expect them to change."""
        states = [name for op in operations if op.kind == LSTM for name in op.inputs]
        uses = Counter([*outputs, *[name for op in operations for name in op.inputs]])
        for name in filter(None, states):
            if uses[name] > 1 and self.tensors[name].table.IsVariable():
                raise UnsupportedError(f"the state variable {name_of(self.tensors[name].table)!r} is shared")

    def _ends(self) -> tuple[Any, Any]:
        """The indices of the inputs, and those of the outputs."""
        if not self.signature:
            return self.graph.InputsAsNumpy(), self.graph.OutputsAsNumpy()
        inputs, outputs = list(self.signature.inputs.values()), list(self.signature.outputs.values())
        if sorted(inputs) != sorted(listed(self.graph.InputsAsNumpy())):
            raise ModelError("the signature's inputs are not those of its subgraph")
        return np.array(inputs, np.int64), np.array(outputs, np.int64)

    def _subgraph(self, index: int) -> tflite.SubGraph:
        if not 0 <= index < self.model.SubgraphsLength():
            raise ModelError(f"there is no subgraph {index}; the model has {self.model.SubgraphsLength()}")
        return self.model.Subgraphs(index)

    def unchanged(self, index: int) -> set[int]:
        graph = self._subgraph(index)
        pairs = zip(listed(graph.InputsAsNumpy()), listed(graph.OutputsAsNumpy()), strict=False)
        return {position for position, (taken, given) in enumerate(pairs) if taken == given}

    def called(self, index: int, given: Sequence[str | None]) -> Body:
        if index in self.callers:
            raise ModelError(f"subgraph {index} calls itself")
        inner = copy.copy(self)
        inner.graph, inner.callers = self._subgraph(index), (*self.callers, index)
        inner.tensor_count, inner.suffix = inner.graph.TensorsLength(), f"/{next(self.work)}"
        taken = listed(inner.graph.InputsAsNumpy())
        if len(taken) != len(given) or len(set(taken)) != len(taken):
            raise ModelError(f"gives {len(given)} inputs to subgraph {index}, which takes {list(taken)}")
        inner.given = {tensor: name for tensor, name in zip(taken, given, strict=True) if name}
        inputs, outputs = (
            inner._names(inner.graph.InputsAsNumpy()),
            inner._names(inner.graph.OutputsAsNumpy()),
        )
        if not all(inputs + outputs):
            raise ModelError(f"an input or output of subgraph {index} is missing")
        return Body(list(inner._operations()), inputs, outputs)

    def _names(self, indices: Any) -> tuple[str, ...]:
        names = []
        for index in listed(indices):
            name = "" if index == -1 else self.given.get(index, f"#{index}{self.suffix}")
            if name and name not in self.tensors:
                self.tensors[name] = tensor = self._entry(index)
                if self.callers and tensor.table.IsVariable():
                    raise UnsupportedError(f"the state variable {name_of(tensor.table)!r} is in a subgraph")
            names.append(name)
        return tuple(names)

    def _entry(self, index: int) -> TensorEntry:
        if not 0 <= index < self.tensor_count:
            raise ModelError(f"there is no tensor {index}; the model has {self.tensor_count}")
        with made_from(f"tensor #{index}"):
            return TensorEntry.read(self.graph.Tensors(index))

    def _info(self, inner_name: str) -> TensorInfo:
        tensor = self.tensors[inner_name]
        name = unique_name(name_of(tensor.table), self.taken)
        if tensor.dtype.hasobject or (tensor.params and tensor.params.scale.shape):
            raise UnsupportedError(f"{name!r} is neither plain numbers nor quantised with one scale")
        extents = listed(tensor.table.ShapeSignatureAsNumpy(), MOST_AXES) or shape_of(tensor.table)
        info = TensorInfo(name, tuple([None if extent < 0 else extent for extent in extents]), tensor.dtype)
        if tensor.params:
            return replace(
                info, scale=float(tensor.params.scale.value()), zero_point=int(tensor.params.zero.value())
            )
        return info

    def _operations(self) -> Iterator[Operation]:
        kinds = self.kinds
        for position in range(self.graph.OperatorsLength()):
            operator = self.graph.Operators(position)
            with made_from(f"operator {position}"):
                require_within("nodes", next(self.work), "the model has {} nodes or more")
                code = operator.OpcodeIndex()
                if code >= len(kinds):
                    raise ModelError(f"there is no operator code {code}; the model has {len(kinds)}")
                inputs = self._names(operator.InputsAsNumpy())
                outputs = self._names(operator.OutputsAsNumpy())
            if not outputs or not outputs[0]:
                continue
            kind, result = kinds[code], self.tensors[outputs[0]]
            options = _options(operator) if kind in _READ and kind != "DEQUANTIZE" else {}
            label = f"{kind} {name_of(result.table).partition(';')[0] or outputs[0]!r}"
            while inputs and not inputs[-1]:
                inputs = inputs[:-1]
            last = self.tensors[outputs[-1] or outputs[0]]
            options |= {"type": computed_type(result.dtype), "last type": computed_type(last.dtype)}
            op = Operation(kind, label, inputs, outputs, options)
            if kind in calls.CALLS:
                with made_from(label):
                    found = list(calls.inlined(op, operator, self))
                yield from found
            else:
                yield with_lstm_grids(with_signed_weights(op, self.tensors), self.tensors)

    def _bytes(self, index: int) -> Array:
        if index >= max(self.buffer_count, 1):
            raise ModelError(f"there is no buffer {index}; the model has {self.buffer_count}")
        if not index:
            return np.zeros(0, np.uint8)
        buffer = self.model.Buffers(index)
        data = buffer.DataAsNumpy()
        if not isinstance(data, int):
            return np.asarray(data)
        offset, size = buffer.Offset(), buffer.Size()  # large models keep their weights after the graph
        if offset > 1 and offset + size > len(self.data):
            raise ModelError(
                f"buffer {index} ends at byte {offset + size}, but the file has {len(self.data)}"
            )
        return np.frombuffer(self.data, np.uint8, size if offset > 1 else 0, offset)

    def _elements(self, tensor: TensorEntry) -> Array | None:
        data = self._bytes(tensor.table.Buffer())
        if len(data) or 0 in shape_of(tensor.table):
            return tensor.elements(data)
        return None

    def _constant(self, tensor: TensorEntry) -> Node | None:
        if (elements := self._elements(tensor)) is not None:
            node = Constant(elements)()
            if is_blockwise(tensor.table):
                return blockwise_values(tensor.table, node, lambda index: self._elements(self._entry(index)))
            return tensor.values(node)
        if tensor.table.IsVariable():  # the state of a recurrent operator
            return Broadcast(shape_of(tensor.table))(constant(0, FLOAT))
        return None

    def _metadata(self) -> dict[str, str]:
        """The entries that are text; others hold flatbuffers of their own."""
        entries = {b"description": self.model.Description() or b""}
        for position in range(self.model.MetadataLength()):
            entry = self.model.Metadata(position)
            entries[entry.Name() or b""] = self._bytes(entry.Buffer()).tobytes().rstrip(b"\0")
        return {
            key.decode(errors="replace"): value.decode(errors="replace")
            for key, value in entries.items()
            if value and b"\0" not in value
        }
