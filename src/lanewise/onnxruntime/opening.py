"""Loads a session's model on lanewise, or else on the real ONNX Runtime."""

import warnings
from dataclasses import replace
from pathlib import Path

from lanewise import settings
from lanewise.api.feeds import checked_shapes
from lanewise.api.loading import LoadedModel, warn_of_fallbacks
from lanewise.api.options import LoadOptions
from lanewise.api.origin import Origin
from lanewise.errors import ModelError, UnsupportedError, ignoring
from lanewise.graph.limits import Limits
from lanewise.importers import find_model
from lanewise.importers.locations import inside, nowhere
from lanewise.importers.recognising import ONNX_START, is_ort
from lanewise.onnxruntime import errors
from lanewise.onnxruntime.options import EXTERNAL_FOLDER, SessionOptions
from lanewise.onnxruntime.peer import PeerSession, SessionRequest
from lanewise.program.parts import Fallback, parts_of_kind
from lanewise.targets import Precision

# These would run element by element in Python, far slower than there.
_BETTER_HANDED_OVER = {
    "ai.onnx.ml.TreeEnsemble",
    "ai.onnx.ml.TreeEnsembleClassifier",
    "ai.onnx.ml.TreeEnsembleRegressor",
    "RegexFullMatch",
    "StringConcat",
    "StringNormalizer",
    "StringSplit",
    "TfIdfVectorizer",
}


def find_origin(source: object, options: SessionOptions) -> Origin:
    file, external_data = find_model(source)
    if external_data is nowhere and (folder := options._entries.get(EXTERNAL_FOLDER)):
        external_data = inside(folder)
    return Origin(file, external_data)


def opened(origin: Origin, request: SessionRequest, precision: Precision | None) -> LoadedModel | PeerSession:
    saved = Path(name) if (name := request.options.optimized_model_filepath) else None
    if saved:
        _require_replaceable(saved)
    try:
        model = _loaded(origin, request.options, precision)
        if saved and (len(origin.digests) > 1 or saved.suffix == ".ort"):
            raise UnsupportedError("optimized_model_filepath cannot write a .ort file or external data")
    except UnsupportedError as refusal:
        return PeerSession(origin, request, str(refusal))
    slow = {part.operator for part in parts_of_kind(Fallback, model.program.body)} & _BETTER_HANDED_OVER
    if slow:
        with ignoring(ModelError, errors.Fail):
            return PeerSession(origin, request, f"lanewise has no kernels for {', '.join(sorted(slow))}")
    warn_of_fallbacks(model)
    if saved:
        _save_unoptimised(origin, saved)
    return model


def _loaded(origin: Origin, options: SessionOptions, precision: Precision | None) -> LoadedModel:
    if options.replaces_weights():
        raise UnsupportedError("a session's options cannot replace weights; put them in the model")
    threads, sizes = min(max(options.intra_op_num_threads, 0), settings.MOST_THREADS), options._dimensions
    usual = LoadOptions(threads or None, settings.fallback(), Limits(), precision)
    model = LoadedModel(origin, usual)  # compiles nothing while a dimension is open
    shapes = {
        info.name: [sizes.get(extent, extent) if isinstance(extent, str) else extent for extent in info.shape]
        for info in model.interface.inputs
        if info.shape and not sizes.keys().isdisjoint(info.shape)
    }
    return LoadedModel(origin, replace(usual, shapes=checked_shapes(shapes))) if shapes else model


def _require_replaceable(path: Path) -> None:
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(8)
        if start and not start.startswith(ONNX_START) and not is_ort(start):
            raise errors.Fail(
                f"optimized_model_filepath would replace {str(path)!r}, which is not an ONNX model"
            )


def _save_unoptimised(origin: Origin, path: Path) -> None:
    """Callers load that file later. The model itself will do, since compiled code has its own cache."""
    model = origin.files()[None]
    warnings.warn(f"{str(path)!r} gets a copy of the model, which is not optimised", stacklevel=4)
    # It may be the session's own file, which a failed write would ruin.
    if not path.is_file() or path.read_bytes() != model:
        path.write_bytes(model)
