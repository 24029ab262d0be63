"""`InferenceSession`, as a front for a lanewise Model, or for the real session of one that is refused."""

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from lanewise.api.feeds import checked_shapes
from lanewise.api.loading import LoadedModel
from lanewise.api.model import Model
from lanewise.errors import BadValueError, InputError, LanewiseError, UnsupportedError
from lanewise.forking import lock_of
from lanewise.graph.node import Array
from lanewise.onnxruntime import errors
from lanewise.onnxruntime.binding import IOBinding
from lanewise.onnxruntime.environment import PROVIDER
from lanewise.onnxruntime.feeds import as_taken_there, ranks_of_scalars
from lanewise.onnxruntime.opening import find_origin, opened
from lanewise.onnxruntime.options import RunOptions, SessionOptions
from lanewise.onnxruntime.peer import ONNX_RUNTIME, PeerSession, SessionRequest
from lanewise.onnxruntime.profiling import CallLog
from lanewise.onnxruntime.values import OrtValue, type_name
from lanewise.program.interface import TensorInfo
from lanewise.targets import Precision

Providers = Sequence[str | tuple[str, Mapping[str, Any]]] | None
ProviderOptions = Sequence[Mapping[str, Any]] | None


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0

    def __hash__(self) -> int:
        return hash(self.graph_name)


class InferenceSession:
    """It has a `_model`, a `_peer`, or both if a run was refused. The peer then gets every later run."""

    # Defaults of the class, since older pickles lack them.
    _call_log: CallLog | None = None
    _peer: PeerSession | None = None
    _request: SessionRequest | None = None
    _reranked: tuple[object, Model] | None = None  # the model for scalars that are given with axes

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers = None,
        provider_options: ProviderOptions = None,
        *,
        precision: Precision | None = None,
        **kwargs: Any,
    ) -> None:
        is_proto = hasattr(path_or_bytes, "SerializeToString")
        if not is_proto and not isinstance(path_or_bytes, str | os.PathLike | bytes | bytearray | memoryview):
            raise errors.BadSource(f"expected a path or bytes, not {type(path_or_bytes).__name__}")
        self._options = options = sess_options or SessionOptions()
        request = SessionRequest(options.copy(), _paired(providers, provider_options), kwargs)
        try:
            origin = find_origin(path_or_bytes, options)
            engine = opened(origin, request, precision)
        except LanewiseError as error:
            raise errors.load_error(error) from error
        if isinstance(engine, PeerSession):
            self._use_peer(engine, origin.path)
        else:
            self._model, self._request = Model(engine), request.writing_nothing()
        self._note_providers(request.providers)
        if options.enable_profiling:
            self._call_log = CallLog(options.profile_file_prefix)

        # ONNX Runtime's private attributes, which libraries read.
        self._model_path = os.fspath(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else None
        self._model_bytes = path_or_bytes if isinstance(path_or_bytes, bytes) else None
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
        if log := self._call_log:
            return log.timed(partial(self._run, output_names, input_feed, run_options))
        return self._run(output_names, input_feed, run_options)

    def _run(
        self, names: Sequence[str] | None, feeds: Mapping[str, ArrayLike], options: RunOptions | None
    ) -> list[Array]:
        if (peer := self._peer) is None:
            try:
                return self._run_model(names, feeds, options)
            except UnsupportedError as refusal:
                peer = self._hand_over(str(refusal))
            except LanewiseError as error:
                raise errors.run_error(error) from error
        return peer.run(names, feeds, options)

    def _run_model(
        self, names: Sequence[str] | None, feeds: Mapping[str, ArrayLike], options: RunOptions | None
    ) -> list[Array]:
        known = [info.name for info in self._model.outputs]
        if unknown := [name for name in names or () if name not in known]:
            raise InputError(f"the model has no outputs {unknown}; it has {known}")
        if isinstance(options, RunOptions) and options._adapters:
            raise UnsupportedError("lanewise has no LoRA adapters; merge the adapter into the model")
        try:
            outputs = self._model.run(feeds)
        except InputError as error:
            if isinstance(error, BadValueError) or not isinstance(feeds, Mapping):
                raise
            # Only now, so that the usual call pays nothing for ONNX Runtime's leniency.
            feeds = as_taken_there(self._model.interface, feeds)
            outputs = self._model_for(ranks_of_scalars(self._model.interface, feeds)).run(feeds)
        return [outputs[name] for name in names or known]

    def _model_for(self, ranks: tuple[tuple[str, int], ...]) -> Model:
        if not ranks:
            return self._model
        with lock_of(self):
            if self._reranked is None or self._reranked[0] != ranks:
                loaded = self._loaded()
                shapes = {**(loaded.options.shapes or {}), **{name: (None,) * rank for name, rank in ranks}}
                options = replace(loaded.options, shapes=checked_shapes(shapes))
                self._reranked = ranks, Model(LoadedModel(loaded.origin, options, loaded.generator))
            return self._reranked[1]

    def _loaded(self) -> LoadedModel:
        loaded = self._model._loaded()
        assert isinstance(loaded, LoadedModel)
        return loaded

    def _hand_over(self, cause: str) -> PeerSession:
        with lock_of(self):
            if (peer := self._peer) is None:
                loaded = self._loaded()
                try:
                    peer = PeerSession(
                        loaded.origin, self._request or SessionRequest(self._options, (), {}), cause
                    )
                except LanewiseError as error:
                    raise errors.load_error(error) from error
                self._use_peer(peer, loaded.origin.path)
                self._note_providers(())
            return peer

    def _use_peer(self, peer: PeerSession, path: Path | None) -> None:
        ONNX_RUNTIME.warn(path, peer.cause)  # first, for a program whose warnings are errors
        self._peer = peer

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

    def get_inputs(self) -> list[NodeArg]:
        return _copied(self._peer.session.get_inputs()) if self._peer else _described(self._model.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _copied(self._peer.session.get_outputs()) if self._peer else _described(self._model.outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        if self._peer:
            return _copied(self._peer.session.get_overridable_initializers())
        return _described(self._model.interface.optional_inputs)

    def get_modelmeta(self) -> ModelMetadata:
        if self._peer:
            theirs = self._peer.session.get_modelmeta()
            return ModelMetadata(*[getattr(theirs, field.name) for field in fields(ModelMetadata)])
        return ModelMetadata(self._model.metadata, **self._model.interface.provenance)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return list(self._peer.session.get_providers()) if self._peer else [PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return dict(self._peer.session.get_provider_options()) if self._peer else {PROVIDER: {}}

    def set_providers(self, providers: Providers = None, provider_options: ProviderOptions = None) -> None:
        asked = _paired(providers, provider_options)
        if self._peer:
            self._peer = self._peer.with_providers(asked)
        elif self._request:
            self._request = replace(self._request, providers=asked)
        self._note_providers(asked)

    def disable_fallback(self) -> None:
        """Does nothing: there is no other provider to fall back to."""

    enable_fallback = disable_fallback

    def _note_providers(self, asked: Sequence[tuple[str, object]]) -> None:
        """As in ONNX Runtime, a provider that is not available costs only a warning."""
        self._providers, self._provider_options = self.get_providers(), self.get_provider_options()
        if missing := [name for name, _ in asked if name not in self._providers]:
            warnings.warn(
                f"providers {missing} are not available; the model runs on {self._providers}", stacklevel=3
            )


def _paired(providers: Providers, options: ProviderOptions) -> list[tuple[str, Mapping[str, Any]]]:
    pairs = zip(providers or (), chain(options or (), repeat({})), strict=False)
    return [(name, given) if isinstance(name, str) else (name[0], name[1]) for name, given in pairs]


def _described(infos: Sequence[TensorInfo]) -> list[NodeArg]:
    return [NodeArg(info.name, type_name(info.dtype), list(info.shape or ())) for info in infos]


def _copied(arguments: Sequence[Any]) -> list[NodeArg]:
    return [NodeArg(argument.name, argument.type, argument.shape) for argument in arguments]
