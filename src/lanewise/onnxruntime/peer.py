"""A session of the real ONNX Runtime, behind our options, values and errors."""

import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np

from lanewise.api.handing_over import Peer
from lanewise.api.origin import Origin
from lanewise.errors import LanewiseError, UnsupportedError
from lanewise.forking import imported
from lanewise.importers.locations import check_inside
from lanewise.importers.recognising import is_ort, is_tflite
from lanewise.onnxruntime import environment, errors
from lanewise.onnxruntime.options import EXTERNAL_FOLDER, RunOptions, SessionOptions
from lanewise.onnxruntime.values import OrtValue

ONNX_RUNTIME = Peer("ONNX Runtime", "onnxruntime", ("onnxruntime",))

ProviderPairs = Sequence[tuple[str, Mapping[str, Any]]]


@dataclass(frozen=True)
class SessionRequest:
    """What a program asked of `InferenceSession`."""

    options: SessionOptions
    providers: ProviderPairs
    keywords: Mapping[str, Any]

    def writing_nothing(self) -> "SessionRequest":
        """For a second session of the same model: the first has written the optimised file."""
        options = self.options.copy()
        options.optimized_model_filepath = ""
        return replace(self, options=options)


class PeerSession:
    """Raises `UnsupportedError` with the `cause` if the model may not go there, or is refused there too."""

    def __init__(self, origin: Origin, request: SessionRequest, cause: str) -> None:
        self._origin, self._request, self.cause = origin, request, cause
        _screen(origin, request.options, cause)
        self._module = module = ONNX_RUNTIME.module(cause)
        environment.pass_on_to(module)
        available = module.get_available_providers()
        providers = [(name, dict(options)) for name, options in request.providers if name in available]
        source, options = self._source(), request.options.copy()
        if isinstance(source, Path):
            options._entries.pop(EXTERNAL_FOLDER, None)
        try:
            self._options = self._session_options(options)  # the session points into the weights that it has
            self.session = module.InferenceSession(
                source, self._options, providers or [(environment.PROVIDER, {})], **request.keywords
            )
        except Exception as error:
            if (kind := errors.counterpart(error)) is None:
                raise
            kind = errors.NotImplemented if issubclass(errors.NotImplemented, kind) else kind
            raise kind(f"{ONNX_RUNTIME.also_refuses(cause)}: {error}") from error

    def run(
        self, names: Sequence[str] | None, feeds: Mapping[str, Any], options: RunOptions | None
    ) -> list[Any]:
        feeds = {name: self._fed(value) for name, value in feeds.items()}
        try:
            return list(self.session.run(names, feeds, options and self._run_options(options)))
        except Exception as error:
            if (kind := errors.counterpart(error)) is None:
                raise
            raise kind(*error.args) from error

    def with_providers(self, providers: ProviderPairs) -> "PeerSession":
        request = replace(self._request.writing_nothing(), providers=providers)
        return PeerSession(self._origin, request, self.cause)

    def __reduce__(self) -> tuple[Any, ...]:
        """As for a model, the files travel."""
        return _unpickled, (self._origin.files(), self._request.writing_nothing(), self.cause)

    def _source(self) -> Path | bytes:
        """A program may delete or replace the files before the first run, which is when some are refused."""
        origin = self._origin
        has_folder = origin.path or EXTERNAL_FOLDER in self._request.options._entries
        if has_folder and origin.is_as_given():
            return origin.path or bytes(origin.contents(None))
        files = origin.files()
        model = files.pop(None)
        if not files:
            return model
        folder = Path(tempfile.mkdtemp(prefix="lanewise-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        for name, contents in files.items():
            check_inside(str(name))
            (path := folder / str(name)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents)
        descriptor, path_name = tempfile.mkstemp(".onnx", dir=folder)
        with open(descriptor, "wb") as file:
            file.write(model)
        return Path(path_name)

    def _session_options(self, options: SessionOptions) -> Any:
        theirs = self._copied(replace(options, enable_profiling=False), self._module.SessionOptions())
        for key, value in options._entries.items():
            theirs.add_session_config_entry(key, value)
        for name, size in options._dimensions.items():
            theirs.add_free_dimension_override_by_name(name, size)
        self._kept = [(method, self._converted(arguments)) for method, arguments in options._for_peer]
        for method, arguments in self._kept:
            getattr(theirs, method)(*arguments)
        return theirs

    def _fed(self, value: Any) -> Any:
        content = value.content if isinstance(value, OrtValue) else value
        if isinstance(content, np.ndarray) and content.dtype.name == "bfloat16":  # which it takes only so
            bits = np.ascontiguousarray(content).view(np.uint16).reshape(content.shape)
            return self._module.OrtValue.ortvalue_from_numpy_with_onnx_type(
                bits, OrtValue(content).element_type()
            )
        return content

    def _run_options(self, options: Any) -> Any:
        if not isinstance(options, RunOptions):  # a program may have the real engine's own
            return options
        theirs = self._copied(options, self._module.RunOptions())
        for key, value in options._entries.items():
            theirs.add_run_config_entry(key, value)
        for adapter in options._adapters:
            theirs.add_active_adapter(adapter.loaded_by(self._module))
        return theirs

    def _copied(self, ours: SessionOptions | RunOptions, theirs: Any) -> Any:
        """Only what the program changed, since an older release lacks some options."""
        for field in fields(ours):
            if field.init and (value := getattr(ours, field.name)) != field.default:
                if isinstance(field.default, Enum):
                    value = getattr(self._module, type(field.default).__name__)(int(value))
                setattr(theirs, field.name, value)
        return theirs

    def _converted(self, value: Any) -> Any:
        if isinstance(value, OrtValue):
            return self._module.OrtValue.ortvalue_from_numpy(value.numpy())
        return list(map(self._converted, value)) if isinstance(value, list | tuple) else value


def _unpickled(files: Mapping[str | None, bytes], request: SessionRequest, cause: str) -> PeerSession:
    request.options._entries.pop(EXTERNAL_FOLDER, None)
    try:
        session = PeerSession(Origin.of_files(files), request, cause)
    except LanewiseError as error:
        raise errors.load_error(error) from error
    ONNX_RUNTIME.warn(None, cause)
    return session


def _screen(origin: Origin, options: SessionOptions, cause: str) -> None:
    """Only a file that is sound and within the limits may be handed over."""
    data = origin.contents(None)
    if is_tflite(data):
        raise UnsupportedError(cause)
    if is_ort(data):
        imported("lanewise.importers.onnx.ort_screening").screen_ort(data)
        return
    in_memory = options.files_in_memory()
    on_disk = origin.external_reader()
    imported("lanewise.importers.onnx.screening").screen_onnx(
        data, lambda name: in_memory.get(name) or on_disk(name), options.external_weights()
    )
