"""LiteRT's `interpreter` module. Its errors are ValueError and RuntimeError, as there."""

import os
from collections.abc import Callable, Sequence
from enum import Enum
from functools import partial, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import tflite
from numpy.typing import ArrayLike

from lanewise import settings
from lanewise.api.feeds import checked_shapes
from lanewise.api.loading import LoadedModel, load_origin
from lanewise.api.options import LoadOptions
from lanewise.api.origin import Origin
from lanewise.errors import ModelError, UnsupportedError, ignoring, refusing
from lanewise.graph.limits import Limits
from lanewise.graph.node import Array
from lanewise.importers import contents_of, find_model
from lanewise.importers.recognising import is_tflite, refuse_other_kinds
from lanewise.importers.tflite.handles import HANDLE
from lanewise.importers.tflite.options import kind_of
from lanewise.importers.tflite.signatures import Signature, chosen_signature, signatures_of
from lanewise.litert.details import DeclaredTensor
from lanewise.litert.peer import LITERT, handed_over
from lanewise.litert.tensors import SubgraphTensors, raising
from lanewise.litert.variables import Variables
from lanewise.program.interface import DeclaredShapes

_Delegated = TypeVar("_Delegated", bound=Callable[..., Any])


class OpResolverType(Enum):
    """LiteRT's choices of kernels. They all get lanewise's."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: str, options: object = None) -> Any:
    """The real LiteRT's delegate. An interpreter that is given one is handed over."""
    with raising(ValueError):
        module = LITERT.module(_no_delegates(library))
    return module.load_delegate(library, options)


def _no_delegates(library: object) -> str:
    return f"cannot use the delegate {library!r}: lanewise runs the whole model on the CPU"


def _or_on_peer(method: _Delegated) -> _Delegated:
    """Sends a method to the real interpreter once there is one. A refusal hands the model over."""

    def on_peer(self: "Interpreter | SignatureRunner", arguments: Any, keywords: Any, peer: Any) -> Any:
        return getattr(self._counterpart(peer), method.__name__)(*arguments, **keywords)

    @wraps(method)
    def call(self: "Interpreter | SignatureRunner", /, *arguments: Any, **keywords: Any) -> Any:
        interpreter = self if isinstance(self, Interpreter) else self._interpreter
        if interpreter._peer is not None:
            return on_peer(self, arguments, keywords, interpreter._peer)
        try:
            return method(self, *arguments, **keywords)
        except (RuntimeError, ValueError) as error:
            if not isinstance(error.__cause__, UnsupportedError):
                raise
            kind, cause = type(error), str(error)
        with raising(kind):
            return interpreter._hand_over(cause, partial(on_peer, self, arguments, keywords))

    return cast(_Delegated, call)


class SignatureRunner:
    def __init__(
        self, interpreter: "Interpreter", key: str, signature: Signature, tensors: SubgraphTensors
    ) -> None:
        self._interpreter, self._key = interpreter, key
        self._inputs = dict(sorted(signature.inputs.items()))
        self._outputs = dict(sorted(signature.outputs.items()))
        self._tensors = tensors

    def _counterpart(self, peer: Any) -> Any:
        """A new one for each call, since LiteRT's interpreter does little else while a runner is alive."""
        return peer.get_signature_runner(self._key)

    @_or_on_peer
    def __call__(self, /, **arrays: ArrayLike) -> dict[str, Array]:
        """Resizes the inputs to fit the arrays."""
        if arrays.keys() != self._inputs.keys():
            raise ValueError(f"the signature takes {list(self._inputs)}, not {list(arrays)}")
        for name, array in arrays.items():
            self._tensors.resize(self._inputs[name], np.shape(array), strict=False)
        self._tensors.allocate()
        for name, array in arrays.items():
            self._tensors.fill(self._inputs[name], array)
        self._tensors.invoke()
        return {name: self._tensors.array(index).copy() for name, index in self._outputs.items()}

    @_or_on_peer
    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._tensors.details(index) for name, index in self._inputs.items()}

    @_or_on_peer
    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return {name: self._tensors.details(index) for name, index in self._outputs.items()}


class Interpreter:
    """Reads a TFLite file. `allocate_tensors` compiles it. One thread at a time may use it."""

    _registerers: Sequence[object] = ()

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        **tuning: bool,
    ) -> None:
        if unknown := [name for name in tuning if not name.startswith("experimental_")]:
            raise TypeError(f"Interpreter has no arguments {unknown}")
        if bool(model_path) == bool(model_content):
            raise ValueError("give either model_path or model_content")
        if num_threads is not None and not (isinstance(num_threads, int) and num_threads >= 1):
            raise ValueError(f"num_threads must be an int of 1 or more, not {num_threads!r}")
        self._peer: Any = None  # the real LiteRT's interpreter, once the model has been handed over
        self._arguments: dict[str, Any] = tuning | {
            "experimental_delegates": experimental_delegates,
            "num_threads": num_threads,
            "experimental_op_resolver_type": experimental_op_resolver_type,
            "experimental_preserve_all_tensors": experimental_preserve_all_tensors,
        }
        if self._registerers:
            self._arguments["custom_op_registerers"] = list(self._registerers)
        self._variables = Variables()
        self._by_signature: dict[str | None, SubgraphTensors] = {}  # None has the interpreter's own
        with raising(ValueError):
            file, external_data = find_model(os.fsdecode(model_path) if model_path else model_content)
            self._path, self._data = file if isinstance(file, Path) else None, contents_of(file)
            with refusing("the model is damaged"):
                self._read()
            origin = Origin(self._data, external_data, was_read_from_disk=isinstance(file, Path))
            self._load = partial(_load, origin, num_threads and min(num_threads, settings.MOST_THREADS))
            try:
                self._main = self._by_signature[None] = self._main_tensors()
            except UnsupportedError as refusal:
                self._hand_over(str(refusal))
            else:
                self._look_ahead(origin)

    def _read(self) -> None:
        refuse_other_kinds(self._data)
        if not is_tflite(self._data):
            raise ModelError("expected a TFLite model, but this is not one")
        self._file = tflite.Model.GetRootAs(self._data)
        if not self._file.SubgraphsLength():
            raise ModelError("the model has no subgraph")
        self._signatures = dict(sorted(signatures_of(self._file).items()))

    def _main_tensors(self) -> SubgraphTensors:
        if self._arguments["experimental_preserve_all_tensors"]:
            raise UnsupportedError(
                "lanewise keeps no inner tensors, as experimental_preserve_all_tensors asks"
            )
        for delegate in self._arguments["experimental_delegates"] or ():
            raise UnsupportedError(
                _no_delegates(getattr(getattr(delegate, "_library", None), "_name", delegate))
            )
        with refusing("the model is damaged"):
            return SubgraphTensors(self._file.Subgraphs(0), None, partial(self._load, None), self._variables)

    def _look_ahead(self, origin: Origin) -> None:
        """Resource variables cannot move to LiteRT, so no signature starts here if one is refused."""
        if not any(signature.subgraph for signature in self._signatures.values()):
            return
        with refusing("the model is damaged"):
            kinds = {kind_of(self._file.OperatorCodes(i)) for i in range(self._file.OperatorCodesLength())}
        for key in self._signatures if HANDLE in kinds else ():
            with ignoring(ModelError):  # a call of that signature reports it
                try:
                    origin.source("warn", key, None, exposes_variables=True)
                except UnsupportedError as refusal:
                    self._hand_over(f"signature {key!r}: {refusal}")
                    return

    def _hand_over(self, cause: str, call: Callable[[Any], Any] = lambda peer: None) -> Any:
        """Makes the call on the real interpreter. Ours stays as it was if that fails."""
        if changed := self._variables.changed_resources():
            raise UnsupportedError(
                f"{cause}. LiteRT cannot take over, as it cannot be given the values of {changed}"
            )
        subgraphs = dict.fromkeys(self._by_signature.values())
        peer, result = handed_over(self._data, self._arguments, subgraphs, cause, call)
        LITERT.warn(self._path, cause)
        self._peer = peer
        return result

    def _counterpart(self, peer: Any) -> Any:
        return peer

    @_or_on_peer
    def allocate_tensors(self) -> None:
        self._main.allocate()

    @_or_on_peer
    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._main.details(index) for index in self._main.inputs]

    @_or_on_peer
    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._main.details(index) for index in self._main.outputs]

    @_or_on_peer
    def get_tensor_details(self, subgraph_index: int = 0) -> list[dict[str, Any]]:
        """An inner tensor has the shape that the file declares, and cannot be read."""
        if subgraph_index not in range(self.num_subgraphs()):
            raise ValueError(f"there is no subgraph {subgraph_index}; the model has {self.num_subgraphs()}")
        with raising(ValueError), refusing("the model is damaged"):
            graph = self._file.Subgraphs(subgraph_index)
            tensors = [DeclaredTensor.read(graph, index) for index in range(graph.TensorsLength())]
        ends = self._main.inputs + self._main.outputs if subgraph_index == 0 else ()
        return [self._main.details(x.index) if x.index in ends else x.details(x.shape) for x in tensors]

    def num_subgraphs(self) -> int:
        return int(self._file.SubgraphsLength())

    @_or_on_peer
    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int], strict: bool = False) -> None:
        shape = np.array(tensor_size, np.int32)
        if shape.ndim != 1:
            raise ValueError(f"expected a list of sizes, not {tensor_size!r}")
        self._main.resize(input_index, shape.tolist(), strict)

    @_or_on_peer
    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        self._main.fill(tensor_index, value)

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives a view of the tensor. No view may be alive when the model is invoked."""
        return partial(self._view, tensor_index)

    def _view(self, index: int) -> Array:
        view: Array = self._main.lend(index) if self._peer is None else self._peer.tensor(index)()
        return view

    @_or_on_peer
    def invoke(self) -> None:
        self._main.invoke()

    @_or_on_peer
    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Array:
        if subgraph_index:
            raise ValueError("the tensors of another subgraph than 0 are reached by get_signature_runner()")
        return self._main.array(tensor_index).copy()

    @_or_on_peer
    def reset_all_variables(self) -> None:
        """Resets the variable tensors, such as an LSTM's states, but no resource variable."""
        for tensors in self._by_signature.values():
            tensors.reset()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": sorted(signature.inputs), "outputs": sorted(signature.outputs)}
            for key, signature in self._signatures.items()
        }

    @_or_on_peer
    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        if signature_key is None:
            if len(self._signatures) != 1:
                raise ValueError(f"name a signature; the model has {list(self._signatures) or 'none'}")
            (signature_key,) = self._signatures
        with raising(ValueError), refusing("the model is damaged"):
            signature = chosen_signature(self._file, signature_key)
            if signature_key not in self._by_signature:
                self._by_signature[signature_key] = self._tensors_of(signature_key, signature)
        return SignatureRunner(self, signature_key, signature, self._by_signature[signature_key])

    def _tensors_of(self, key: str, signature: Signature) -> SubgraphTensors:
        """As in LiteRT, a signature of the first subgraph shares its tensors with the interpreter."""
        has_same_inputs = set(signature.inputs.values()) == set(self._main.inputs)
        has_known_outputs = set(signature.outputs.values()) <= set(self._main.outputs)
        if signature.subgraph == 0 and has_same_inputs and has_known_outputs:
            return self._main
        graph = self._file.Subgraphs(signature.subgraph)
        return SubgraphTensors(graph, signature, partial(self._load, key), self._variables)


class InterpreterWithCustomOps(Interpreter):
    """The registerers are called only for a model that is handed over."""

    def __init__(self, custom_op_registerers: Sequence[object] | None = None, **kwargs: Any) -> None:
        self._registerers = custom_op_registerers or ()
        super().__init__(**kwargs)


def _load(origin: Origin, threads: int | None, signature: str | None, shapes: DeclaredShapes) -> LoadedModel:
    options = LoadOptions(
        threads,
        settings.fallback(),
        Limits(),
        signature=signature,
        shapes=checked_shapes(shapes),
        exposes_variables=True,
    )
    return load_origin(origin, options)
