"""A pickled model is one call, `lanewise._unpickle(version, files, options, used)`, on built-in values only.

`files` has the contents of the model under None, and of its external data by name. `options` has the
arguments of `load`. `used` is true for a model with state that has had its one call.
Every later release must go on reading every earlier version.
"""

from dataclasses import asdict
from typing import Any

from lanewise.api.loading import LoadedModel
from lanewise.api.options import LoadOptions
from lanewise.api.origin import Origin
from lanewise.errors import ModelError, refusing
from lanewise.graph.limits import Limits, applying

VERSION = 2


def pickle_arguments(model: LoadedModel) -> tuple[Any, ...]:
    options = asdict(model.options)
    if model.options.threads is not None:
        options["threads"] = model.threads  # an int, whatever kind of integer was given
    used = model.single_call is not None and model.single_call.is_used
    with applying(model.options.limits):
        return VERSION, model.origin.files(), options, used


def reload(version: int, *arguments: Any) -> LoadedModel:
    if version > VERSION:
        raise ModelError(f"the model was pickled by a newer lanewise, in version {version} of the format")
    files, options, used = _from_version_1(*arguments) if version == 1 else arguments
    with refusing("the model was pickled by a newer lanewise, with a new option", TypeError):
        known = LoadOptions(**options | {"limits": Limits(**options["limits"])})
    with applying(known.limits):
        model = LoadedModel(Origin.of_files(files), known)
    if used and model.single_call:
        model.single_call.use()
    return model


def _from_version_1(files: Any, options: dict[str, Any]) -> tuple[Any, ...]:
    """Every call of those models started from zero."""
    return files, options | {"state": "reset"}, False
