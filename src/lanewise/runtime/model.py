"""Only for pickles from before `lanewise._unpickle`. They name this module first, and then two others."""

import sys
from typing import Any

import lanewise

sys.modules["lanewise.runtime.loading"] = sys.modules["lanewise.runtime.origin"] = sys.modules[__name__]


class Request:
    """Unpickling fills it in."""


def _unpickled(files: object, digests: object) -> object:
    return files


def _reopened(request: Any) -> Any:
    options = {"threads": request.threads, "fallback": request.fallback, "limits": vars(request.limits)}
    return lanewise._unpickle(1, request.origin, options)
