"""The part of ONNX Runtime's Python interface that CPU inference uses: `import lanewise.onnxruntime as ort`.

Of the options, only `intra_op_num_threads` has an effect. The rest are kept, so that callers need no change.
"""

import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lanewise.api.model import load
from lanewise.errors import InputError, ignoring
from lanewise.graph.node import Array
from lanewise.graph.source import TensorInfo
from lanewise.targets import Precision

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]
__version__ = "1.22.0"  # of the interface, for callers that compare it

_PROVIDER = "CPUExecutionProvider"
_TYPE_NAMES = {"float32": "float", "float64": "double", "object": "string"}
Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass
class SessionOptions:
    intra_op_num_threads: int = 0  # zero for the default
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    optimized_model_filepath: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise InputError(f"there is no session config entry {key!r}")
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        """Does nothing: a dynamic dimension stays free."""


@dataclass
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Does nothing."""


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0


def _described(infos: Sequence[TensorInfo]) -> list[NodeArg]:
    return [
        NodeArg(i.name, f"tensor({_TYPE_NAMES.get(i.dtype.name, i.dtype.name)})", list(i.shape or ()))
        for i in infos
    ]


class InferenceSession:
    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        precision: Precision | None = None,
        **kwargs: Any,
    ) -> None:
        self.set_providers(providers)
        self._options = sess_options or SessionOptions()
        threads = max(self._options.intra_op_num_threads, 0) or None
        self._model = load(path_or_bytes, threads, precision=precision)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The named outputs, or all of them."""
        output_names = [output_names] if isinstance(output_names, str) else output_names
        known = [info.name for info in self._model.outputs]
        if unknown := [name for name in output_names or () if name not in known]:
            raise InputError(f"the model has no outputs {unknown}; it has {known}")
        if isinstance(input_feed, Mapping) and list in map(type, input_feed.values()):
            input_feed = {name: self._typed(name, value) for name, value in input_feed.items()}
        outputs = self._model.run(input_feed)
        return [outputs[name] for name in output_names or known]

    def _typed(self, name: str, value: ArrayLike) -> ArrayLike:
        """As in ONNX Runtime, a list takes its input's type. The model names whatever does not fit."""
        for info in (*self._model.inputs, *self._model._state().interface.optional_inputs):
            if info.name == name and isinstance(value, list):
                with ignoring(ValueError, TypeError, OverflowError):
                    return np.array(value, info.dtype)
        return value

    def get_inputs(self) -> list[NodeArg]:
        return _described(self._model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _described(self._model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return _described(self._model._state().interface.optional_inputs)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self._model.metadata, **self._model._state().interface.provenance)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_PROVIDER: {}}

    def set_providers(
        self, providers: Providers = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """As in ONNX Runtime, a provider that is not available costs only a warning."""
        names = [provider if isinstance(provider, str) else provider[0] for provider in providers or ()]
        if missing := [name for name in names if name != _PROVIDER]:
            warnings.warn(f"providers {missing} are not available; lanewise runs on the CPU", stacklevel=2)

    def disable_fallback(self) -> None:
        """Does nothing: there is no other provider to fall back to."""

    enable_fallback = disable_fallback


def get_available_providers() -> list[str]:
    return [_PROVIDER]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """Does nothing: lanewise logs nothing."""


set_default_logger_verbosity = set_default_logger_severity


def disable_telemetry_events() -> None:
    """Does nothing: lanewise has no telemetry."""
