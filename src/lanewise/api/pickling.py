"""A pickled model is one call, `lanewise._unpickle(version, files, options)`, on built-in values only.

`files` has the contents of the model under None, and of its external data by name. `options` has the
arguments of `load`. Every later release must go on reading every earlier version.
"""

from dataclasses import asdict
from typing import Any

from lanewise.api.loading import LoadedModel, LoadOptions
from lanewise.api.origin import Origin
from lanewise.errors import ModelError, reraise_from_signal_handler
from lanewise.graph.limits import Limits, applying

VERSION = 1


def pickle_arguments(model: LoadedModel) -> tuple[Any, ...]:
    options = asdict(model.options)
    if model.options.threads is not None:
        options["threads"] = model.threads  # an int, whatever kind of integer was given
    with applying(model.options.limits):
        return VERSION, model.origin.files(), options


def reload(version: int, *arguments: Any) -> LoadedModel:
    if version > VERSION:
        raise ModelError(f"the model was pickled by a newer lanewise, in version {version} of the format")
    files, options = arguments
    try:
        known = LoadOptions(**options | {"limits": Limits(**options["limits"])})
    except TypeError as error:
        reraise_from_signal_handler(error)
        raise ModelError(f"the model was pickled by a newer lanewise, with a new option: {error}") from None
    with applying(known.limits):
        return LoadedModel(Origin.of_files(files), known)
