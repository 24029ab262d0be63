"""Options of a session and of a run. Those that only tune ONNX Runtime are kept for a model that it gets."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from types import ModuleType
from typing import Any, Self

from lanewise.onnxruntime import errors
from lanewise.onnxruntime.values import OrtValue

EXTERNAL_FOLDER = "session.model_external_initializers_file_folder_path"
_FILES_IN_MEMORY = "add_external_initializers_from_files_in_memory"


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


@dataclass(eq=False)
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
    profile_file_prefix: str = "onnxruntime_profile_"
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _dimensions: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    # Calls of methods that only the real options can honour, with their arguments.
    _for_peer: tuple[tuple[str, tuple[Any, ...]], ...] = field(default=(), init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _config_entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, value: int) -> None:
        self._dimensions[name] = value

    def add_free_dimension_override_by_denotation(self, denotation: str, value: int) -> None:
        """On lanewise the dimension stays free, and takes this size among others."""
        self._for_peer += (("add_free_dimension_override_by_denotation", (denotation, value)),)

    def register_custom_ops_library(self, path: str) -> None:
        """The library is loaded only for a model that lanewise refuses."""
        self._for_peer += (("register_custom_ops_library", (os.fspath(path),)),)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        self._for_peer += (("add_initializer", (name, value)),)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        self._for_peer += (("add_external_initializers", (list(names), list(values))),)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        files = [
            bytes(memoryview(data).cast("B")[:size]) for data, size in zip(buffers, lengths, strict=True)
        ]
        self._for_peer += ((_FILES_IN_MEMORY, (list(names), files, list(map(len, files)))),)

    def replaces_weights(self) -> bool:
        return any("initializer" in method for method, _ in self._for_peer)

    def external_weights(self) -> set[str]:
        calls = [arguments for method, arguments in self._for_peer if method == "add_external_initializers"]
        return {name for names, _ in calls for name in names}

    def files_in_memory(self) -> dict[str, bytes]:
        calls = [arguments for method, arguments in self._for_peer if method == _FILES_IN_MEMORY]
        return {name: data for names, files, _ in calls for name, data in zip(names, files, strict=True)}

    def copy(self) -> Self:
        """A program may change its options once a session has them."""
        copied = copy.copy(self)
        copied._entries, copied._dimensions = dict(self._entries), dict(self._dimensions)
        return copied


class LoraAdapter:
    """A run that uses one is handed over."""

    def __init__(self) -> None:
        self._path, self._loaded = "", None

    def Load(self, file_path: str | os.PathLike[str]) -> None:
        self._path, self._loaded = os.path.abspath(file_path), None

    def loaded_by(self, peer: ModuleType) -> Any:
        if self._loaded is None:
            adapter = peer.LoraAdapter()
            adapter.Load(self._path)
            self._loaded = adapter
        return self._loaded


@dataclass(eq=False)
class RunOptions:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False
    terminate: bool = False  # stops calls that have not yet begun
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _adapters: tuple[LoraAdapter, ...] = field(default=(), init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _config_entry(self._entries, key)

    def add_active_adapter(self, adapter: LoraAdapter) -> None:
        self._adapters += (adapter,)


def _config_entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise errors.BadCall(f"there is no config entry {key!r}")
    return entries[key]
