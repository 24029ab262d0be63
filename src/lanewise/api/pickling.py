"""A pickled model is one call, `lanewise._unpickle(version, files, options, used)`, on built-in values only.

`files` has the contents of the model under None, and of its external data by name. `options` has the
arguments of `load`; for a compiled file, it has those of `load_compiled` under the key "compiled".
`used` is true for a model with state that has had its one call.
Every later release must go on reading every earlier version.
"""

from typing import Any

from lanewise.api.running import OpenModel
from lanewise.distributions import with_compiler
from lanewise.errors import ModelError, refusing
from lanewise.forking import imported
from lanewise.graph.limits import Limits, applying
from lanewise.program.ends import Ends

VERSION = 2


def pickle_arguments(model: OpenModel) -> tuple[Any, ...]:
    return VERSION, *model.contents(), model.single_call is not None and model.single_call.is_used


def reload(version: int, *arguments: Any) -> OpenModel:
    if version > VERSION:
        raise ModelError(f"the model was pickled by a newer lanewise, in version {version} of the format")
    files, options, used = _from_version_1(*arguments) if version == 1 else arguments
    if "compiled" in options:
        model: OpenModel = imported("lanewise.api.compiled").CompiledFileModel(
            files[None], **options["compiled"]
        )
    else:
        loading = with_compiler("lanewise.api.loading", "a model pickled from `load`")
        with refusing("the model was pickled by a newer lanewise, with a new option", TypeError):
            ends = Ends.of(options.get("ends", {}))
            known = loading.LoadOptions(**options | {"limits": Limits(**options["limits"]), "ends": ends})
        with applying(known.limits):
            model = loading.LoadedModel(loading.Origin.of_files(files), known)
    if used and model.single_call:
        model.single_call.use()
    return model


def _from_version_1(files: Any, options: dict[str, Any]) -> tuple[Any, ...]:
    """Every call of those models started from zero."""
    return files, options | {"state": "reset"}, False
