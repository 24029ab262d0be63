"""Only for the pickles of release 0.1.0, which name this module first and then two others."""

import sys

from lanewise.api.loading import Request  # noqa: F401
from lanewise.api.model import _reopened  # noqa: F401
from lanewise.api.origin import _unpickled  # noqa: F401

sys.modules["lanewise.runtime.loading"] = sys.modules["lanewise.runtime.origin"] = sys.modules[__name__]
