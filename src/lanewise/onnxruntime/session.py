"""`InferenceSession`, as a front for a lanewise Model."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lanewise import settings
from lanewise.api.feeds import checked_shapes
from lanewise.api.loading import LoadedModel, load_origin
from lanewise.api.model import Model
from lanewise.api.options import LoadOptions
from lanewise.api.origin import Origin
from lanewise.errors import LanewiseError, ignoring
from lanewise.graph.limits import Limits
from lanewise.graph.node import Array
from lanewise.importers import find_model
from lanewise.onnxruntime import errors
from lanewise.onnxruntime.binding import IOBinding
from lanewise.onnxruntime.environment import PROVIDER
from lanewise.onnxruntime.options import RunOptions, SessionOptions
from lanewise.onnxruntime.profiling import CallLog
from lanewise.onnxruntime.values import OrtValue, type_name
from lanewise.program.interface import TensorInfo
from lanewise.targets import Precision

Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None

_ONNX_START = b"\x08"  # the tag of `ir_version`, which is a model's first field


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


class InferenceSession:
    _call_log: CallLog | None = None  # a default of the class, since older pickles lack it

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
        is_proto = hasattr(path_or_bytes, "SerializeToString")
        if not is_proto and not isinstance(path_or_bytes, str | os.PathLike | bytes | bytearray | memoryview):
            raise errors.BadSource(f"expected a path or bytes, not {type(path_or_bytes).__name__}")
        _warn_of_other_providers(providers)
        self._options = options = sess_options or SessionOptions()
        try:
            loaded = _loaded(path_or_bytes, options, precision)
        except LanewiseError as error:
            raise errors.load_error(error) from error
        self._model = Model(loaded)
        if options.optimized_model_filepath:
            _save_unoptimised(loaded.origin, Path(options.optimized_model_filepath))
        if options.enable_profiling:
            self._call_log = CallLog(options.profile_file_prefix)

        # ONNX Runtime's private attributes, which libraries read.
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
        self._providers, self._provider_options = [PROVIDER], self.get_provider_options()
        self._sess_options = options

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: RunOptions | None = None,
    ) -> list[Array]:
        """The named outputs, or all of them."""
        if run_options is not None and run_options.terminate:
            raise errors.Fail("the call was not made, since its options have `terminate` set")
        output_names = [output_names] if isinstance(output_names, str) else output_names
        known = [info.name for info in self._model.outputs]
        if unknown := [name for name in output_names or () if name not in known]:
            raise errors.InvalidArgument(f"the model has no outputs {unknown}; it has {known}")
        if isinstance(input_feed, Mapping) and list in map(type, input_feed.values()):
            input_feed = {name: self._typed(name, value) for name, value in input_feed.items()}
        try:
            log = self._call_log
            outputs = log.timed(self._model.run, input_feed) if log else self._model.run(input_feed)
        except LanewiseError as error:
            raise errors.run_error(error) from error
        return [outputs[name] for name in output_names or known]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        callback: Callable[[list[Array], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback` with the outputs, `user_data`, and an error's text or ""."""

        def run_and_report(feeds: Mapping[str, ArrayLike]) -> None:
            try:
                outputs, problem = self.run(output_names, feeds, run_options), ""
            except Exception as error:  # the caller may be waiting, so the callback must come
                outputs, problem = [], f"{type(error).__name__}: {error}"
            callback(outputs, user_data, problem)

        threading.Thread(target=run_and_report, args=(dict(input_feed),)).start()

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return [OrtValue(array) for array in self.run(output_names, input_dict_ort_values, run_options)]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        iobinding._run(self, run_options)

    def end_profiling(self) -> str:
        """Writes the trace and returns its path, or "" if the session is not being profiled."""
        log, self._call_log = self._call_log, None
        return log.save() if log else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._call_log.started_ns if self._call_log else 0

    def _typed(self, name: str, value: ArrayLike) -> ArrayLike:
        """As in ONNX Runtime, a list takes its input's type. The model names whatever does not fit."""
        for info in (*self._model.inputs, *self._model.interface.optional_inputs):
            if info.name == name and isinstance(value, list):
                with ignoring(ValueError, TypeError, OverflowError):
                    return np.array(value, info.dtype)
        return value

    def get_inputs(self) -> list[NodeArg]:
        return _described(self._model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _described(self._model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return _described(self._model.interface.optional_inputs)

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(self._model.metadata, **self._model.interface.provenance)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {PROVIDER: {}}

    def set_providers(
        self, providers: Providers = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        _warn_of_other_providers(providers)

    def disable_fallback(self) -> None:
        """Does nothing: there is no other provider to fall back to."""

    enable_fallback = disable_fallback


def _loaded(source: Any, options: SessionOptions, precision: Precision | None) -> LoadedModel:
    threads, sizes = max(options.intra_op_num_threads, 0) or None, options._dimensions
    origin, usual = (
        Origin(*find_model(source)),
        LoadOptions(threads, settings.fallback(), Limits(), precision),
    )
    model = load_origin(origin, usual)  # compiles nothing while a dimension is open
    shapes = {
        info.name: [sizes.get(extent, extent) if isinstance(extent, str) else extent for extent in info.shape]
        for info in model.interface.inputs
        if info.shape and not sizes.keys().isdisjoint(info.shape)
    }
    return load_origin(origin, replace(usual, shapes=checked_shapes(shapes))) if shapes else model


def _save_unoptimised(origin: Origin, path: Path) -> None:
    """Callers load that file later. The model itself will do, since compiled code has its own cache."""
    files = origin.files()
    if len(files) > 1 or path.suffix == ".ort":
        raise errors.NotImplemented("optimized_model_filepath cannot write a .ort file or external data")
    existing = path.read_bytes() if path.is_file() else b""
    is_there = existing == files[None]  # perhaps as the session's own file, which a failed write would ruin
    if existing and not is_there and not existing.startswith(_ONNX_START):
        raise errors.Fail(f"optimized_model_filepath would replace {str(path)!r}, which is not an ONNX model")
    warnings.warn(f"{str(path)!r} gets a copy of the model, which is not optimised", stacklevel=3)
    if not is_there:
        path.write_bytes(files[None])


def _warn_of_other_providers(providers: Providers) -> None:
    """As in ONNX Runtime, a provider that is not available costs only a warning."""
    names = [provider if isinstance(provider, str) else provider[0] for provider in providers or ()]
    if missing := [name for name in names if name != PROVIDER]:
        warnings.warn(f"providers {missing} are not available; lanewise runs on the CPU", stacklevel=3)


def _described(infos: Sequence[TensorInfo]) -> list[NodeArg]:
    return [NodeArg(info.name, type_name(info.dtype), list(info.shape or ())) for info in infos]
