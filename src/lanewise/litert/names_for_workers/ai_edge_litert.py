"""What `import ai_edge_litert` finds in a worker. It gives up its place to lanewise."""

import sys
from functools import partial

del sys.modules[__name__]  # before the slow import, or other threads would take this module meanwhile

import lanewise.litert as _package  # noqa: E402

_package.install()
__getattr__ = partial(getattr, _package)  # for a thread that took this module before it ran
